"""The repair playbook."""

from __future__ import annotations

from typing import Literal

Code = Literal[
    # A repair would take too much of a pool out.
    # Fix: Put other nodes back first, or raise `repair_max_out_percent`.
    "repair_refused",
    # Another repair is at work on the host, or has taken it over.
    # Fix: Let that one end. If its controller is gone, add `-e repair_take_over=true`.
    "repair_under_way",
    # An operator has taken the host out for a reason of their own, so it is not put back.
    # Fix: Name it in `--limit` once that work is done.
    "repair_left_out",
    # The host has passed, and stays out because it has failed too often.
    # Fix: Give its archive to the vendor, or add `-e repair_return_repeat_offenders=true`.
    "repair_repeat_offender",
    # The host has passed, and the quarantine or the launch gate of a check still holds it.
    # Fix: See that check's last report, and repair the host again.
    "repair_still_held",
    # The host is not rebooted, as its GPUs could not be seen to be idle.
    # Fix: If nothing of value runs there, add `-e repair_force=true`.
    "repair_maybe_busy",
]
