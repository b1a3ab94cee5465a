"""Says how far this host has come since it booted."""

from __future__ import annotations

import time
from typing import TypedDict

from .._common.findings import FindingDict, errors
from .._gpu.facts import gather
from .._gpu.hardware import HardwareFacts, HardwareOptions
from .._gpu.ports import is_active
from .._nccl.host_lock import host_lock
from .reboot import read_boot

_SETTLING_SECONDS = 180  # after a boot, for links to train and for their managers to find them


class HostReadiness(TypedDict):
    boot_id: str
    driver_fault: FindingDict | None  # why the driver does not answer
    is_settling: bool  # it has only just booted, and a link is not up yet
    runs_a_check: bool  # over SSH


def read_readiness(options: HardwareOptions) -> HostReadiness:
    hardware = gather(options)
    driver_fault = None
    if not hardware.facts["gpus"]:
        driver_fault = errors(hardware.findings)[0].as_dict()
    with host_lock() as lock:
        runs_a_check = lock is None
    has_just_booted = time.monotonic() < _SETTLING_SECONDS  # on Linux it counts from the boot
    return HostReadiness(
        boot_id=read_boot()["boot_id"],
        driver_fault=driver_fault,
        is_settling=has_just_booted and not _links_are_up(hardware.facts),
        runs_a_check=runs_a_check,
    )


def _links_are_up(facts: HardwareFacts) -> bool:
    """Any port counts, as one that is down may not be known for a fabric port."""
    for gpu in facts["gpus"] or []:
        if gpu["fabric_state"] not in (None, "Completed"):
            return False
    return all(is_active(port) for port in facts["nics"])
