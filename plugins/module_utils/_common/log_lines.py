"""Takes off a log line what terminals and launchers put on it."""

from __future__ import annotations

import re

_ESCAPE = re.compile(r"\x1b\[[0-?]*[ -/]*[@-~]")


def without_colour(text: str) -> str:
    """Drops colours and cursor movements."""
    return _ESCAPE.sub("", text)
