"""What the health rules need to know of a host beyond its facts."""

from __future__ import annotations

import math
import os
import re
import resource
import time
from dataclasses import dataclass, field
from pathlib import Path

from ..._common.findings import Finding, FleetError
from ..smi import Smi
from ..smi_links import Nvlinks, parse_nvlinks
from ..sysfs import read
from . import pci
from .kernel_log import Xid, kernel_records, xids

NVLINK_STATUS = ("nvlink", "--status")

_PEER_MEMORY_MODULES = ("nvidia_peermem", "nv_peer_mem", "efa_nv_peermem")
_DMA_BUF_KERNEL = (5, 12)
_FABRIC_MANAGER = "nv-fabricmanage"  # the kernel cuts names at 15 characters
_OCTAL_ESCAPE = re.compile(r"\\([0-7]{3})")  # how /proc/mounts writes a space


@dataclass
class Evidence:
    """The defaults are those of a healthy host. None is something that could not be read."""

    gpus_on_bus: int = 0  # also those that the driver has lost
    xids: list[Xid] | None = field(default_factory=list)  # since the host booted
    nvlinks: dict[int, Nvlinks] | None = field(default_factory=dict)  # by the GPU's index
    has_nvswitch: bool = False
    fabric_manager_runs: bool = True  # looked for only on a host with an NVSwitch
    adapters_without_ports: list[str] = field(default_factory=list)  # by PCI address
    exclusive_rdma: bool = False  # an RDMA device shows only in the network namespace that has it
    peer_memory: bool = True  # a kernel module for GPUDirect RDMA is loaded
    dma_buf: bool = True  # driver and kernel can do GPUDirect RDMA without such a module
    # The PCIe switch ports above GPUs that send peer-to-peer traffic by way of the CPU.
    acs_switches: list[str] | None = field(default_factory=list)
    memlock_bytes: float = math.inf  # how much memory this session may lock
    shm_bytes: float = math.inf  # the size of /dev/shm
    disks_used: dict[str, float] = field(default_factory=dict)  # percent, by mount point
    faults: list[Finding] = field(default_factory=list)  # met while collecting


def collect(
    smi: Smi | None, sysfs: Path, nvme_paths: list[str], proc: Path = Path("/proc")
) -> Evidence:
    """Reads this machine. `smi` is None if the driver is broken."""
    has_nvswitch = pci.has_nvswitch(sysfs) or any(proc.glob("driver/nvidia-nvswitch/devices/*"))
    disks = _nvme_mounts(proc, nvme_paths)
    evidence = Evidence(
        gpus_on_bus=len(pci.gpus(sysfs)),
        xids=_xids(),
        nvlinks=None,
        has_nvswitch=has_nvswitch,
        fabric_manager_runs=has_nvswitch and _fabric_manager_runs(proc),
        adapters_without_ports=pci.adapters_without_ports(sysfs),
        exclusive_rdma=read(sysfs / "module/ib_core/parameters/netns_mode") == "N",
        peer_memory=any((sysfs / "module" / name).exists() for name in _PEER_MEMORY_MODULES),
        dma_buf=_has_dma_buf(proc),
        acs_switches=_acs_switches(sysfs),
        memlock_bytes=_memlock_bytes(),
        shm_bytes=_size_bytes("/dev/shm"),
        disks_used={path: percent_used(os.statvfs(path)) for path in disks},
    )
    if smi:
        try:
            evidence.nvlinks = _nvlinks(smi)
        except FleetError as error:
            evidence.faults.append(error.finding)
    return evidence


def _xids() -> list[Xid] | None:
    try:
        return xids(kernel_records(Path("/dev/kmsg")), time.monotonic())
    except OSError:
        return None


def _nvlinks(smi: Smi) -> dict[int, Nvlinks] | None:
    answer = smi.ask(*NVLINK_STATUS)
    links = parse_nvlinks(answer.text)
    if answer.exit_code and not links:
        return None
    return links


def _fabric_manager_runs(proc: Path) -> bool:
    """A driver container's processes show here too."""
    return any(read(name) == _FABRIC_MANAGER for name in proc.glob("[0-9]*/comm"))


def _has_dma_buf(proc: Path) -> bool:
    driver = read(proc / "driver/nvidia/version") or ""
    major_and_minor = re.findall(r"\d+", os.uname().release)[:2]
    kernel = tuple(map(int, major_and_minor))
    return "Open Kernel Module" in driver and kernel >= _DMA_BUF_KERNEL


def _acs_switches(sysfs: Path) -> list[str] | None:
    try:
        return pci.switches_with_acs(sysfs)
    except OSError:
        return None


def _memlock_bytes() -> float:
    soft_limit, _hard_limit = resource.getrlimit(resource.RLIMIT_MEMLOCK)
    if soft_limit == resource.RLIM_INFINITY:
        return math.inf
    return soft_limit


def _nvme_mounts(proc: Path, named: list[str]) -> list[str]:
    """One mount point for each NVMe file system. A RAID or LVM volume counts only if named."""
    by_device: dict[str, str] = {}
    mounts = read(proc / "mounts") or ""
    for line in mounts.splitlines():
        device, path = line.split()[:2]
        if device.startswith("/dev/nvme") and not path.startswith("/boot"):
            by_device.setdefault(device, _unescaped(path))
    each_once = dict.fromkeys([*named, *by_device.values()])
    return [path for path in each_once if os.path.isdir(path)]


def _unescaped(path: str) -> str:
    return _OCTAL_ESCAPE.sub(lambda escape: chr(int(escape[1], 8)), path)


def _size_bytes(path: str) -> int:
    if not os.path.isdir(path):
        return 0
    stat = os.statvfs(path)
    return stat.f_blocks * stat.f_frsize


def percent_used(stat: os.statvfs_result) -> float:
    used = stat.f_blocks - stat.f_bfree
    return 100 * used / max(used + stat.f_bavail, 1)  # as df counts: the reserve is not available
