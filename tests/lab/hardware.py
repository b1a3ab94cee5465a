"""The simulated hardware of a node, and what the GPU Operator would tell Kubernetes about it."""

import random
import re
import uuid
from collections import Counter
from collections.abc import Sequence

from tests.lab.nvidia_smi import Gpu, Host, MigDevice
from tests.lab.shape import Node

MODEL = "NVIDIA A100-SXM4-80GB"
GPUS = 8
NVLINKS = 12
FABRIC_PORTS = 8
MIG_GPUS = 2
MIG_PROFILE = "1g.10gb"
MIG_SLICES = 7


def make_host(
    count: int = GPUS, name: str = MODEL, memory_mib: int = 81920, mig: Sequence[str] = ()
) -> Host:
    """A healthy host with new UUIDs. `mig` lists the profiles of every card's slices."""
    gpus = [make_gpu(index, name, memory_mib, mig) for index in range(count)]
    return {"driver_version": "550.127.08", "cuda_version": "12.4", "gpus": gpus}


def make_gpu(
    index: int, name: str = MODEL, memory_mib: int = 81920, mig: Sequence[str] = ()
) -> Gpu:
    mig_mode = "Enabled" if mig else "Disabled"
    return {
        "name": name,
        "architecture": "Ampere",
        "uuid": f"GPU-{uuid.uuid4()}",
        "serial": f"165{random.randrange(10**10):010}",
        "minor_number": index,
        "vbios": "92.00.45.00.05",
        "bus_id": f"00000000:{0x07 + 8 * index:02X}:00.0",
        "pcie_generation": 4,
        "pcie_generation_max": 4,
        "link_width": 16,
        "link_width_max": 16,
        "memory_mib": memory_mib,
        "mig_current": mig_mode,
        "mig_pending": mig_mode,
        "mig_devices": [_mig_device(profile) for profile in mig],
        "ecc_correctable": 0,
        "ecc_uncorrectable": 0,
        "remapped_rows_correctable": 0,
        "remapped_rows_uncorrectable": 0,
        "remap_pending": False,
        "remap_failure": False,
        "clock_events": ["gpu_idle"],
        "temperature_c": 31,
        "power_draw_w": 61.5,
        "power_limit_w": 400.0,
        "processes": [],
        "nvlinks_active": NVLINKS,
        "nvlinks": NVLINKS,
    }


def _mig_device(profile: str) -> MigDevice:
    size = re.search(r"(\d+)gb", profile)
    if not size:
        raise ValueError(f"{profile!r} is not a MIG profile such as 1g.10gb")
    # A slice offers a little less than its name says.
    return {
        "profile": profile,
        "uuid": f"MIG-{uuid.uuid4()}",
        "memory_mib": int(size[1]) * 1024 - 512,
    }


def gpus_of(node: Node) -> Host:
    return make_host(MIG_GPUS, mig=[MIG_PROFILE] * MIG_SLICES) if node.has_mig else make_host()


def mig_layout(node: Node) -> str:
    return f"all-{MIG_PROFILE}" if node.has_mig else "all-disabled"


def partition(gpu: Gpu, profiles: Sequence[str]) -> None:
    gpu["mig_current"] = gpu["mig_pending"] = "Enabled" if profiles else "Disabled"
    gpu["mig_devices"] = [_mig_device(profile) for profile in profiles]


def resources(host: Host) -> dict[str, str]:
    counts: Counter[str] = Counter()
    for gpu in host["gpus"]:
        counts.update(f"mig-{device['profile']}" for device in gpu["mig_devices"])
    counts.update("gpu" for gpu in host["gpus"] if gpu["mig_current"] != "Enabled")
    counts["hostdev"] = FABRIC_PORTS
    return {f"nvidia.com/{name}": str(count) for name, count in counts.items()}


def operator_labels(node: Node) -> dict[str, str]:
    return {
        "nvidia.com/gpu.present": "true",
        "nvidia.com/gpu.product": MODEL.replace(" ", "-"),
        "nvidia.com/gpu.count": str(MIG_GPUS if node.has_mig else GPUS),
        "nvidia.com/mig.strategy": "mixed",
        "nvidia.com/mig.config": mig_layout(node),
        "nvidia.com/mig.config.state": "success",
    }


def sysfs_classes() -> dict[str, str]:
    """The files under /sys/class, by relative path."""
    ports = [("InfiniBand", "200 Gb/sec (4X HDR)", True)] * FABRIC_PORTS
    ports += [("Ethernet", "100 Gb/sec (4X EDR)", True), ("Ethernet", "40 Gb/sec (4X QDR)", False)]
    files = {
        # The kernel keeps the drive's padding.
        "nvme/nvme0/model": "SAMSUNG MZQL23T8HCLS-00A07".ljust(40),
        "nvme/nvme0/serial": f"S64HNE0T{random.randrange(10**6):06}".ljust(20),
        "nvme/nvme0/firmware_rev": "GDC5602Q",
        "nvme/nvme0/nvme0n1/size": "7501476528",  # in sectors of 512 bytes
    }
    for index, (link_layer, rate, is_up) in enumerate(ports):
        device = {
            "fw_ver": "20.39.1002",
            "board_id": "MT_0000000223" if link_layer == "InfiniBand" else "MT_0000000225",
            "hca_type": "MT4123",
            "ports/1/state": "4: ACTIVE" if is_up else "1: DOWN",
            "ports/1/phys_state": "5: LinkUp" if is_up else "3: Disabled",
            "ports/1/rate": rate,
            "ports/1/link_layer": link_layer,
            "ports/1/counters/link_downed": "0",
            "ports/1/counters/symbol_error": "0",
        }
        files |= {f"infiniband/mlx5_{index}/{name}": value for name, value in device.items()}
    return files
