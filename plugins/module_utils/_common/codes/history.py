"""The nodes' history."""

from __future__ import annotations

from typing import Literal

Code = Literal[
    # A machine has failed again and again.
    # Fix: Read its history, and send it for repair.
    "repeat_offender",
]
