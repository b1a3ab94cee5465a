"""The repair playbook."""

from __future__ import annotations

from typing import Literal

Code = Literal[
    # A repair would take too much of a pool out.
    # Fix: Put other nodes back first.
    "repair_refused",
]
