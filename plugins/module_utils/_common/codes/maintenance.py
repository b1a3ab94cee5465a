"""Taking a node out, and putting it back."""

from __future__ import annotations

from typing import Literal

Code = Literal[
    # A node is out, and its GPUs are still in use.
    # Fix: End what the message names, or raise timeout.
    "gpus_not_idle",
]
