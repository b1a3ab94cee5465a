"""What the health rules need to know of a host beyond its facts."""

from __future__ import annotations

import os
import re
import resource
import time
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path

from ..._common.findings import Finding, FleetError, Json
from ..smi import Smi
from ..smi_links import parse_nvlinks
from ..sysfs import read
from . import pci
from .kernel_log import Xid, kernel_records, xids

_PEER_MEMORY_MODULES = ("nvidia_peermem", "nv_peer_mem", "efa_nv_peermem")
_DMA_BUF_KERNEL = (5, 12)


@dataclass
class Evidence:
    """The defaults are those of a healthy host. None is something that could not be read."""

    gpus_on_bus: int = 0
    xids: list[Xid] | None = field(default_factory=list)
    nvlinks: dict[int, Json] | None = field(default_factory=dict)
    has_nvswitch: bool = False
    fabric_manager_runs: bool = True
    peer_memory: bool = True
    dma_buf: bool = True
    acs_switches: list[str] | None = field(default_factory=list)
    memlock_bytes: float = float("inf")
    shm_bytes: float = float("inf")
    disks_used: dict[str, float] = field(default_factory=dict)  # percent, by mount point
    faults: list[Finding] = field(default_factory=list)  # met while collecting


def collect(
    smi: Smi | None, sysfs: Path, nvme_paths: list[str], proc: Path = Path("/proc")
) -> Evidence:
    has_nvswitch = pci.has_nvswitch(sysfs) or any(proc.glob("driver/nvidia-nvswitch/devices/*"))
    memlock = resource.getrlimit(resource.RLIMIT_MEMLOCK)[0]
    kernel = tuple(map(int, re.findall(r"\d+", os.uname().release)[:2]))
    evidence = Evidence(
        gpus_on_bus=len(pci.gpus(sysfs)),
        xids=None,
        nvlinks=None,
        has_nvswitch=has_nvswitch,
        # The kernel cuts names at 15 characters. A driver container's processes show here too.
        fabric_manager_runs=has_nvswitch
        and any(read(name) == "nv-fabricmanage" for name in proc.glob("[0-9]*/comm")),
        peer_memory=any((sysfs / "module" / name).exists() for name in _PEER_MEMORY_MODULES),
        dma_buf="Open Kernel Module" in (read(proc / "driver/nvidia/version") or "")
        and kernel >= _DMA_BUF_KERNEL,
        acs_switches=None,
        memlock_bytes=float("inf") if memlock == resource.RLIM_INFINITY else memlock,
        shm_bytes=_size("/dev/shm"),
        disks_used={path: _percent_used(path) for path in _nvme_mounts(proc, nvme_paths)},
    )
    with suppress(OSError):
        evidence.xids = xids(kernel_records(Path("/dev/kmsg")), time.monotonic())
    with suppress(OSError):
        evidence.acs_switches = pci.switches_with_acs(sysfs)
    if smi:
        try:
            answer = smi.ask("nvlink", "--status")
        except FleetError as error:
            evidence.faults.append(error.finding)
        else:
            links = parse_nvlinks(answer.text)
            evidence.nvlinks = links if links or not answer.exit_code else None
    return evidence


def _nvme_mounts(proc: Path, named: list[str]) -> list[str]:
    """One mount point for each NVMe file system; a RAID or LVM volume is known only by being named."""
    by_device: dict[str, str] = {}
    for device, path, *_rest in map(str.split, (read(proc / "mounts") or "").splitlines()):
        if device.startswith("/dev/nvme") and not path.startswith("/boot"):
            by_device.setdefault(
                device, re.sub(r"\\([0-7]{3})", lambda code: chr(int(code[1], 8)), path)
            )
    return [path for path in dict.fromkeys([*named, *by_device.values()]) if os.path.isdir(path)]


def _size(path: str) -> int:
    if not os.path.isdir(path):
        return 0
    stat = os.statvfs(path)
    return stat.f_blocks * stat.f_frsize


def _percent_used(path: str) -> float:
    stat = os.statvfs(path)
    used = stat.f_blocks - stat.f_bfree
    return 100 * used / max(used + stat.f_bavail, 1)  # as df counts: the reserve is not available
