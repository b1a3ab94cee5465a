"""The sweep playbook."""

from __future__ import annotations

from typing import Literal

Code = Literal[
    # A sweep had too little of its budget left for a check, or for the next round of one.
    # Fix: The next sweep begins with these hosts. If they never get their turn, raise budget in
    # gpufleet_sweep, or lower the check's timeout.
    "sweep_out_of_time",
]
