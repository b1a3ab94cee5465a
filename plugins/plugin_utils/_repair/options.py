"""The options of node_repair. Its documentation says what each means."""

from __future__ import annotations

from typing import Literal

from ...module_utils._common.findings import FleetError
from ...module_utils._kube.config import ClusterOptions


class RepairOptions(ClusterOptions):
    select: Literal["faulty", "all"]
    reboot: bool
    at_once: int
    max_out_percent: float
    return_repeat_offenders: bool
    take_over: bool
    force: bool
    wait_for_save: bool
    out_timeout: int
    reboot_timeout: int
    ready_timeout: int
    output_dir: str | None


def require_sensible(options: RepairOptions) -> None:
    at_least_one = {
        "at_once": options["at_once"],
        "out_timeout": options["out_timeout"],
        "reboot_timeout": options["reboot_timeout"],
        "ready_timeout": options["ready_timeout"],
    }
    for name, value in at_least_one.items():
        if value < 1:
            raise FleetError("bad_option", f"{name} is {value}.", "Give 1 or more.")
    percent = options["max_out_percent"]
    if not 0 <= percent <= 100:
        raise FleetError("bad_option", f"max_out_percent is {percent:g}.", "Give 0 to 100.")
