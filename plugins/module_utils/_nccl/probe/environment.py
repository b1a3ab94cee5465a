"""Chooses the probe's network where it runs: a pod sees other devices than its node does."""

from __future__ import annotations

import os
from pathlib import Path

from ..._common.findings import Json
from ..._gpu.fabric import fabric_ports, is_named
from ..._gpu.sysfs import rdma_ports

_MULTUS_INTERFACE = "net1"


def probe_ports(
    settings: Json, sysfs: Path = Path("/sys"), devices: Path = Path("/dev/infiniband")
) -> list[Json]:
    ports = rdma_ports(sysfs)
    if named := settings["hcas"]:
        return [port for port in ports if is_named(port, named)]
    return fabric_ports([port for port in ports if _can_open(port["name"], sysfs, devices)], gpus=0)


def probe_interface(
    settings: Json, sysfs: Path = Path("/sys"), routes: Path = Path("/proc/net/route")
) -> str | None:
    if settings["interface"]:
        return str(settings["interface"])
    if settings["attached"] and (sysfs / "class/net" / _MULTUS_INTERFACE).exists():
        return _MULTUS_INTERFACE
    rows = [line.split() for line in routes.read_text().splitlines()[1:]]
    defaults = sorted((int(row[6]), row[0]) for row in rows if row[1] == row[7] == "00000000")
    return defaults[0][1] if defaults else None


def variables(
    settings: Json, ports: list[Json], interface: str | None, log_folder: str
) -> dict[str, str]:
    """What was discovered yields to the environment, and that to what the check was told."""
    discovered = {
        **_network([f"{port['name']}:{port['port']}" for port in ports], interface),
        "OMP_NUM_THREADS": 1,
    }
    told = {
        **_network(settings["hcas"], settings["interface"]),
        "NCCL_NET_GDR_LEVEL": settings["gdr_level"],
        "NCCL_IB_GID_INDEX": settings["gid_index"],
        # On two nodes a tree reports more than the wire can carry.
        "NCCL_ALGO": "Ring" if settings["nodes"] == 2 else None,
        "NCCL_DEBUG": "INFO",
        "NCCL_DEBUG_SUBSYS": "INIT,NET,P2P,SHM",
        # A user's command has ranks on other hosts, which can report only through its output.
        "NCCL_DEBUG_FILE": None if settings["command"] else f"{log_folder}/%h.%p",
    }
    layers: list[Json] = [discovered, dict(os.environ), told]
    return {
        name: str(value) for layer in layers for name, value in layer.items() if value is not None
    }


def _network(hcas: list[str] | None, interface: str | None) -> Json:
    # Without the `=`, NCCL matches prefixes, and mlx5_1 brings in mlx5_10.
    return {
        "NCCL_IB_HCA": "=" + ",".join(hcas) if hcas else None,
        "NCCL_SOCKET_IFNAME": interface and f"={interface}",
        "GLOO_SOCKET_IFNAME": interface,
    }


def _can_open(name: str, sysfs: Path, devices: Path) -> bool:
    """A pod may see all of its node's adapters in sysfs, yet have device files for only some."""
    verbs = [
        path.name
        for path in (sysfs / "class/infiniband" / name).glob("device/infiniband_verbs/uverbs*")
    ]
    return not verbs or any((devices / each).exists() for each in verbs)
