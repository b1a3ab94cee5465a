"""Downloads one file over http or https."""

from __future__ import annotations

import base64
import http.client
import shutil
import urllib.request
from pathlib import Path
from urllib.parse import quote, unquote, urlsplit

from .._common.findings import FleetError


def shown(url: str) -> str:
    """The address without a password or signature."""
    parts = urlsplit(url)
    return parts._replace(netloc=parts.netloc.rpartition("@")[2], query="").geturl()


def download(url: str, target: Path) -> None:
    with open(target, "wb") as file:
        try:
            with urllib.request.urlopen(_request(url), timeout=60) as response:
                shutil.copyfileobj(response, file, 1 << 20)
                if response.length:  # what it had promised and not sent
                    raise EOFError(f"it broke off {response.length:,} bytes early")
        except (OSError, EOFError, ValueError, http.client.HTTPException) as error:
            message = f"{shown(url)} could not be downloaded: {error}."
            raise FleetError("origin_failed", message, "Check src, or name a copy that this host can reach.") from None


def _request(url: str) -> urllib.request.Request:
    parts = urlsplit(url)
    login, _, host = parts.netloc.rpartition("@")
    request = urllib.request.Request(quote(parts._replace(netloc=host).geturl(), safe="%/:?&=+,;@[]~!$'()*"))
    if login:
        request.add_unredirected_header("Authorization", f"Basic {base64.b64encode(unquote(login).encode()).decode()}")
    return request
