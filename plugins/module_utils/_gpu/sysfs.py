"""RDMA ports and NVMe drives, as the kernel shows them."""

from __future__ import annotations

import re
from pathlib import Path

from .hardware import NvmeDrive, Port
from .ports import is_active, rate_gbit

# Those that point at the port's own link. Timeouts and retries rise at both ends of a bad path.
LINK_ERROR_COUNTERS = (
    "link_downed",
    "link_error_recovery",
    "local_link_integrity_errors",
    "port_rcv_errors",
    "symbol_error",
)
_NVSWITCH_BRIDGE_MARK = "SW_MNG"  # in the adapter's product data, where the fabric manager looks
_NVSWITCH_BRIDGE_GBIT = 100
_SECTOR_BYTES = 512  # sysfs counts these whatever the drive's block size
_RATE = re.compile(r"\d+(?P<fraction>\.\d+)?")  # as in `2.5 Gb/sec (1X SDR)`


def read(path: Path) -> str | None:
    """One attribute; None if it is empty or unreadable, as some are on a port that is down."""
    try:
        return path.read_text(errors="replace").strip() or None
    except OSError:
        return None


def rdma_ports(sysfs: Path) -> list[Port]:
    """Every port, whatever its state and its use."""
    folders = _in_natural_order(sysfs / "class/infiniband", "*/ports/[0-9]*")
    return [_port(folder) for folder in folders]


def with_current_link(sysfs: Path, port: Port) -> Port | None:
    """The port with the state and the rate that it has now. None if it is gone."""
    folder = sysfs / "class/infiniband" / port["name"] / "ports" / str(port["port"])
    current = port.copy()
    current["state"] = _state(folder / "state")
    if is_active(current):
        current["rate_gbit"] = _rate_gbit(folder / "rate")
    elif folder.exists():
        current["physical_state"] = _state(folder / "phys_state")
    else:
        return None
    return current


def port_counter(sysfs: Path, device: str, port: int, name: str) -> int | None:
    """As link_downed. Drivers keep it in one of two folders, or not at all."""
    return _counter(sysfs / "class/infiniband" / device / "ports" / str(port), name)


def nvme_drives(sysfs: Path) -> list[NvmeDrive]:
    controllers = _in_natural_order(sysfs / "class/nvme", "nvme*")
    return [_drive(controller) for controller in controllers]


def _in_natural_order(folder: Path, pattern: str) -> list[Path]:
    """mlx5_2 before mlx5_10."""
    return sorted(folder.glob(pattern), key=_with_padded_numbers)


def _with_padded_numbers(path: Path) -> str:
    return re.sub(r"\d+", lambda number: number[0].zfill(10), str(path))


def _port(port: Path) -> Port:
    device = port.parent.parent
    facts = Port(
        name=device.name,
        port=int(port.name),
        state=_state(port / "state"),
        physical_state=_state(port / "phys_state"),
        rate_gbit=_rate_gbit(port / "rate"),
        link_layer=read(port / "link_layer"),
        firmware=read(device / "fw_ver"),
        model=read(device / "hca_type"),
        board_id=read(device / "board_id"),
        card=read(device / "sys_image_guid"),
        netdev=_netdev(port),
        driver=_link_target(device / "device/driver"),
        pci_address=_link_target(device / "device"),
        physical_function=_link_target(device / "device/physfn"),
        manages_nvswitch=False,
        has_received=None,
    )
    # These two ask the adapter's firmware, so they are read only where they can matter.
    if facts["link_layer"] == "InfiniBand" and rate_gbit(facts) <= _NVSWITCH_BRIDGE_GBIT:
        facts["manages_nvswitch"] = _NVSWITCH_BRIDGE_MARK in (read(device / "device/vpd") or "")
    if not is_active(facts) and not facts["manages_nvswitch"]:
        facts["has_received"] = bool(_counter(port, "port_rcv_data"))
    return facts


def _link_target(link: Path) -> str | None:
    if not link.exists():
        return None
    return link.resolve().name


def _netdev(port: Path) -> str | None:
    """RoCE names it in the first GID, Soft-RoCE as its parent, and IPoIB only by the adapter."""
    device = port.parent.parent
    named = read(port / "gid_attrs/ndevs/0") or read(device / "parent")
    if named:
        return named
    for interface in sorted(device.glob("device/net/*")):
        if read(interface / "dev_port") == str(int(port.name) - 1):
            return interface.name
    return None


def _counter(port: Path, name: str) -> int | None:
    for folder in ("counters", "hw_counters"):
        value = read(port / folder / name)
        if value and value.isdigit():
            return int(value)
    return None


def _state(path: Path) -> str | None:
    """`4: ACTIVE` gives `ACTIVE`."""
    state = read(path)
    if state is None:
        return None
    return state.rpartition(":")[2].strip()


def _rate_gbit(path: Path) -> float | None:
    """A whole rate is an int, so that a message says 200 and not 200.0."""
    rate = _RATE.match(read(path) or "")
    if not rate:
        return None
    if rate["fraction"]:
        return float(rate[0])
    return int(rate[0])


def _drive(controller: Path) -> NvmeDrive:
    sectors = 0
    for path in controller.glob("nvme*n*/size"):
        size = read(path)
        if size and size.isdigit():
            sectors += int(size)
    return NvmeDrive(
        name=controller.name,
        model=read(controller / "model"),
        serial=read(controller / "serial"),
        firmware=read(controller / "firmware_rev"),
        size_bytes=sectors * _SECTOR_BYTES,
    )
