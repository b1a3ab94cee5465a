"""How the probe reports: JSON lines among the rest of its output, so that its log is its whole result."""

from __future__ import annotations

import json
import os

from ..._common.findings import Json

_MARK = "GPUFLEET-PROBE "


def emit(event: str, **details: object) -> None:
    # One write, on a line of its own, as the ranks share this pipe.
    os.write(1, f"\n{_MARK}{json.dumps({'event': event, **details})}\n".encode())


def parse(line: str) -> Json | None:
    if not line.startswith(_MARK):
        return None
    try:
        event: Json = json.loads(line[len(_MARK) :])
    except ValueError:
        return None
    return event
