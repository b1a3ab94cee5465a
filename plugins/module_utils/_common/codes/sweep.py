"""The sweep playbook."""

from __future__ import annotations

from typing import Literal

Code = Literal[
    # A sweep left a host unchecked.
    # Fix: None. The next sweep tries again.
    "sweep_skipped",
]
