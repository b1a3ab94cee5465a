"""Downloads one file over http or https."""

from __future__ import annotations

import base64
import http.client
import math
import re
import urllib.error
import urllib.request
from collections.abc import Callable, Iterator
from http import HTTPStatus
from pathlib import Path
from urllib.parse import quote, unquote, urlsplit

from .._common.findings import FleetError
from . import disk
from .meter import Meter
from .partial_file import Range

_BLOCK = 1 << 18
_LOGIN = re.compile(r"(?<=://)[^/:]*(?::[^?]*)?@")
_ALREADY_LEGAL = "%/:?&=+,;@[]~!$'()*"  # in an address, so these are not quoted
_FAULTS = (OSError, EOFError, ValueError, http.client.HTTPException)


class RangesIgnoredError(Exception):
    """The server has answered a request for a range with something else."""


def shown(url: str) -> str:
    """The address without a password or signature."""
    return _LOGIN.sub("", url).partition("?")[0]


def download(
    url: str,
    target: Path,
    meter: Meter,
    timeout: float,
    require_room: disk.RequireRoom,
    ranges_above: float = math.inf,
) -> int | None:
    """Carries on from what `target` holds, for as long as each try gets further.

    If it holds nothing, and the server offers ranges of a file of more than `ranges_above` bytes,
    the size of that file is returned instead. The caller checks the checksum.
    """
    target.touch()
    while True:
        size_before = target.stat().st_size
        try:
            with _opened(url, f"{size_before}-" if size_before else None, timeout) as response:
                size = response.length or 0
                offers_ranges = response.headers.get("Accept-Ranges") == "bytes"
                if offers_ranges and size > ranges_above and not size_before:
                    return size
                _save(response, target, meter, require_room)
            return None
        except _FAULTS as error:
            if _says_nothing_is_left(error):
                return None
            if disk.is_full(error):
                raise
            if target.stat().st_size <= size_before:
                raise _failure(url, error) from None


def range_reader(url: str, part: Range, timeout: float) -> Callable[[int], bytes]:
    """Reads a range, and carries on for as long as each try gets further.

    It raises FleetError or RangesIgnoredError.
    """
    blocks = _blocks(url, part, timeout)
    return lambda _size: next(blocks, b"")


def _blocks(url: str, part: Range, timeout: float) -> Iterator[bytes]:
    offset = part.start
    while offset < part.end:
        offset_before = offset
        wanted = f"{offset}-{part.end - 1}"
        try:
            with _opened(url, wanted, timeout) as response:
                if not response.headers.get("Content-Range", "").startswith(f"bytes {wanted}/"):
                    raise RangesIgnoredError
                while offset < part.end:
                    block = response.read1(min(_BLOCK, part.end - offset))
                    if not block:
                        raise EOFError(f"it broke off {part.end - offset:,} bytes early")
                    offset += len(block)
                    yield block
        except _FAULTS as error:
            if offset == offset_before:
                raise _failure(url, error) from None


def _opened(url: str, byte_range: str | None, timeout: float) -> http.client.HTTPResponse:
    request = _request(url)
    if byte_range:
        request.add_header("Range", f"bytes={byte_range}")
    response: http.client.HTTPResponse = urllib.request.urlopen(request, timeout=timeout)
    return response


def _save(
    response: http.client.HTTPResponse, target: Path, meter: Meter, require_room: disk.RequireRoom
) -> None:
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
