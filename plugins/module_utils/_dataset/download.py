"""Downloads one file over http or https."""

from __future__ import annotations

import base64
import http.client
import re
import urllib.error
import urllib.request
from http import HTTPStatus
from pathlib import Path
from urllib.parse import quote, unquote, urlsplit

from .._common.findings import FleetError
from . import disk
from .meter import Meter

_LOGIN = re.compile(r"(?<=://)[^/:]*(?::[^?]*)?@")
_ALREADY_LEGAL = "%/:?&=+,;@[]~!$'()*"  # in an address, so these are not quoted
_FAULTS = (OSError, EOFError, ValueError, http.client.HTTPException)


def shown(url: str) -> str:
    """The address without a password or signature."""
    return _LOGIN.sub("", url).partition("?")[0]


def download(
    url: str, target: Path, meter: Meter, timeout: float, require_room: disk.RequireRoom
) -> None:
    """Carries on from what `target` holds, for as long as each try gets further.

    The caller checks the checksum.
    """
    target.touch()
    while True:
        size_before = target.stat().st_size
        try:
            _fetch_rest(url, target, meter, timeout, require_room)
            return
        except _FAULTS as error:
            if _says_nothing_is_left(error):
                return
            if disk.is_full(error):
                raise
            if target.stat().st_size <= size_before:
                raise _failure(url, error) from None


def _fetch_rest(
    url: str, target: Path, meter: Meter, timeout: float, require_room: disk.RequireRoom
) -> None:
    request = _request(url)
    offset = target.stat().st_size
    if offset:
        request.add_header("Range", f"bytes={offset}-")
    with urllib.request.urlopen(request, timeout=timeout) as response:
        promised = response.length or 0
        require_room([promised])
        meter.expected = meter.total + promised
        # A server that ignores the range sends the whole file.
        mode = "ab" if response.status == HTTPStatus.PARTIAL_CONTENT else "wb"
        with open(target, mode) as file:
            meter.copy("origin", response.read1, file)
        if response.length:  # what it had promised and not sent
            raise EOFError(f"it broke off {response.length:,} bytes early")


def _request(url: str) -> urllib.request.Request:
    """A login in the address becomes a header, which no redirect passes on."""
    parts = urlsplit(url)
    login, _at, host = parts.netloc.rpartition("@")
    without_login = parts._replace(netloc=host).geturl()
    request = urllib.request.Request(quote(without_login, safe=_ALREADY_LEGAL))
    if login:
        credentials = base64.b64encode(unquote(login).encode()).decode()
        request.add_unredirected_header("Authorization", f"Basic {credentials}")
    return request


def _says_nothing_is_left(error: Exception) -> bool:
    if not isinstance(error, urllib.error.HTTPError):
        return False
    return error.code == HTTPStatus.REQUESTED_RANGE_NOT_SATISFIABLE


def _failure(url: str, error: Exception) -> FleetError:
    reason = str(error)
    if isinstance(error, http.client.InvalidURL):  # its text may quote a password
        reason = "its address is malformed"
    message = f"{shown(url)} could not be downloaded: {reason}."
    fix = "Check src, or add mirrors that this host can reach."
    return FleetError("origin_failed", message, fix)
