"""The end of an attempt's log, as a terminal would show it and without the run's secrets."""

from __future__ import annotations

import os
from pathlib import Path
from typing import TypedDict

from ..._common.findings import FleetError
from ..._common.log_lines import without_colour
from .. import masking
from .files import NodeFiles

_MOST_BYTES = 4 << 20
_LONGEST_LINE = 2000  # characters


class Tail(TypedDict):
    log: str


def tail(run: str, path: str, lines: int) -> Tail:
    """The last `lines` that are not blank. Raises FleetError if the log is gone."""
    try:
        with open(path, "rb") as file:
            start = max(os.fstat(file.fileno()).st_size - _MOST_BYTES, 0)
            file.seek(start)
            text = file.read(_MOST_BYTES).decode(errors="replace")
    except FileNotFoundError as error:
        message = f"The log {path} is no longer there."
        raise FleetError("log_missing", message, "Ask for another host's.") from error

    files = NodeFiles(run)
    files.masks = Path(path).with_name(files.masks.name)  # the ranks' user may not be this one
    fingerprints = files.fingerprints()
    logged = text.split("\n")
    if start > 0:  # the first was cut, perhaps within a secret
        logged[0] = logged[0].partition("\r")[2]
    shown: list[str] = []
    while logged and len(shown) < lines:
        # A progress bar draws itself again and again on one line.
        line = without_colour(logged.pop())
        drawings = list(filter(str.strip, line.split("\r")))
        if drawings:
            shown.append(_masked_start(drawings[-1], fingerprints, salt=run))
    return Tail(log="\n".join(reversed(shown)))


def _masked_start(line: str, fingerprints: list[masking.Fingerprint], salt: str) -> str:
    """A long line is cut after it is masked, with enough to spare that no secret is halved."""
    spare = max((fingerprint["length"] for fingerprint in fingerprints), default=0)
    masked = masking.masked_by_fingerprints(line[: _LONGEST_LINE + spare], fingerprints, salt)
    if len(line) > _LONGEST_LINE + spare:
        return masked[: len(masked) - spare]
    return masked
