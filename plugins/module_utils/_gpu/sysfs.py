"""RDMA ports and NVMe drives, as the kernel shows them."""

from __future__ import annotations

import re
from pathlib import Path

from .._common.findings import Json

_SECTOR_BYTES = 512  # sysfs counts these whatever the drive's block size


def read(path: Path) -> str | None:
    """One attribute. Some raise EINVAL or EIO when read on a port that is down."""
    try:
        return path.read_text(errors="replace").strip() or None
    except OSError:
        return None


def in_natural_order(folder: Path, pattern: str = "*") -> list[Path]:
    """mlx5_2 before mlx5_10."""
    return sorted(
        folder.glob(pattern), key=lambda path: re.sub(r"\d+", lambda n: n[0].zfill(10), str(path))
    )


def rdma_ports(sysfs: Path) -> list[Json]:
    return [_port(port) for port in in_natural_order(sysfs / "class/infiniband", "*/ports/[0-9]*")]


def nvme_drives(sysfs: Path) -> list[Json]:
    return [_drive(controller) for controller in in_natural_order(sysfs / "class/nvme", "nvme*")]


def _port(port: Path) -> Json:
    device = port.parent.parent
    rate = re.match(r"\d+(\.\d+)?", read(port / "rate") or "")
    return {
        "name": device.name,
        "port": int(port.name),
        "state": _without_code(read(port / "state")),
        "physical_state": _without_code(read(port / "phys_state")),
        "rate_gbit": None if rate is None else float(rate[0]) if rate[1] else int(rate[0]),
        "link_layer": read(port / "link_layer"),
        "firmware": read(device / "fw_ver"),
        "model": read(device / "hca_type"),
        "board_id": read(device / "board_id"),
        "card": read(device / "sys_image_guid"),  # the same for both ports of a dual-port adapter
    }


def _without_code(state: str | None) -> str | None:
    """`4: ACTIVE` gives `ACTIVE`."""
    return state and state.rpartition(":")[2].strip()


def _drive(controller: Path) -> Json:
    sizes = [read(path) or "" for path in controller.glob("nvme*n*/size")]
    return {
        "name": controller.name,
        "model": read(controller / "model"),
        "serial": read(controller / "serial"),
        "firmware": read(controller / "firmware_rev"),
        "size_bytes": sum(int(sectors) for sectors in sizes if sectors.isdigit()) * _SECTOR_BYTES,
    }
