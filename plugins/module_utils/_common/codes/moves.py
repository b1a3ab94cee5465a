"""Moving a supervised run off a host."""

from __future__ import annotations

from typing import Literal

Code = Literal[
    # A run on the host has no spare to move to.
    # Fix: Add a spare, or set force to stop the run.
    "no_spare",
]
