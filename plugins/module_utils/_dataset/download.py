"""Downloads one file over http or https."""

from __future__ import annotations

import base64
import errno
import http.client
import re
import urllib.error
import urllib.request
from collections.abc import Callable
from pathlib import Path
from types import SimpleNamespace
from urllib.parse import quote, unquote, urlsplit

from .._common.findings import FleetError
from .meter import Meter

_THE_REST = 206
_NOTHING_LEFT = 416


def shown(url: str) -> str:
    """The address without a password or signature."""
    return re.sub(r"(?<=://)[^/:]*(?::[^?]*)?@", "", url).partition("?")[0]


def download(
    url: str, target: Path, meter: Meter, timeout: float, require_room: Callable[[list[int]], None]
) -> None:
    """Carries on from what `target` holds, for as long as each try gets further. The caller checks the checksum."""
    target.touch()
    while True:
        had = target.stat().st_size
        try:
            return _fetch_rest(url, target, meter, timeout, require_room)
        except (OSError, EOFError, ValueError, http.client.HTTPException) as error:
            if isinstance(error, urllib.error.HTTPError) and error.code == _NOTHING_LEFT:
                return None
            if getattr(error, "errno", None) in (errno.ENOSPC, errno.EDQUOT):
                raise
            if target.stat().st_size <= had:
                reason = (
                    "its address is malformed"
                    if isinstance(error, http.client.InvalidURL)
                    else error
                )
                message = f"{shown(url)} could not be downloaded: {reason}."
                raise FleetError(
                    "origin_failed", message, "Check src, or add mirrors that this host can reach."
                ) from None


def _fetch_rest(
    url: str, target: Path, meter: Meter, timeout: float, require_room: Callable[[list[int]], None]
) -> None:
    request = _request(url)
    if had := target.stat().st_size:
        request.add_header("Range", f"bytes={had}-")
    with urllib.request.urlopen(request, timeout=timeout) as response:
        require_room([response.length or 0])
        meter.expected = sum(meter.moved.values()) + (response.length or 0)
        with open(target, "ab" if response.status == _THE_REST else "wb") as file:
            meter.copy("origin", SimpleNamespace(read=response.read1), file)
        if response.length:  # what it had promised and not sent
            raise EOFError(f"it broke off {response.length:,} bytes early")


def _request(url: str) -> urllib.request.Request:
    parts = urlsplit(url)
    login, _at, host = parts.netloc.rpartition("@")
    request = urllib.request.Request(
        quote(parts._replace(netloc=host).geturl(), safe="%/:?&=+,;@[]~!$'()*")
    )
    if login:
        request.add_unredirected_header(
            "Authorization", f"Basic {base64.b64encode(unquote(login).encode()).decode()}"
        )
    return request
