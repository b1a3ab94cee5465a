"""Chooses the probe's network where it runs: a pod sees other devices than its node does."""

from __future__ import annotations

import os
from pathlib import Path

from ..._gpu.fabric import fabric_ports, is_named
from ..._gpu.hardware import Port
from ..._gpu.sysfs import rdma_ports
from .settings import ProbeSettings

_MULTUS_INTERFACE = "net1"

# The columns of /proc/net/route.
_INTERFACE = 0
_DESTINATION = 1
_METRIC = 6
_MASK = 7
_ANY_ADDRESS = "00000000"


def probe_ports(
    settings: ProbeSettings, sysfs: Path = Path("/sys"), devices: Path = Path("/dev/infiniband")
) -> list[Port]:
    """The ports that the settings name, or else the fabric ports that this process can open."""
    ports = rdma_ports(sysfs)
    named = settings["hcas"]
    if named:
        return [port for port in ports if is_named(port, named)]
    usable = [port for port in ports if _can_open(port["name"], sysfs, devices)]
    return fabric_ports(usable, gpus=0)


def probe_interface(
    settings: ProbeSettings, sysfs: Path = Path("/sys"), routes: Path = Path("/proc/net/route")
) -> str | None:
    """The interface for bootstrap traffic; None if there is no default route to go by."""
    if settings["interface"]:
        return settings["interface"]
    if settings["attached"] and (sysfs / "class/net" / _MULTUS_INTERFACE).exists():
        return _MULTUS_INTERFACE
    return _default_route_interface(routes)


def variables(
    settings: ProbeSettings, ports: list[Port], interface: str | None, log_folder: str
) -> dict[str, str]:
    """What was discovered yields to the environment, and that to what the check was told."""
    hcas = [f"{port['name']}:{port['port']}" for port in ports]
    discovered = _network_variables(hcas, interface)
    discovered["OMP_NUM_THREADS"] = "1"
    return {**discovered, **os.environ, **_told_variables(settings, log_folder)}


def _told_variables(settings: ProbeSettings, log_folder: str) -> dict[str, str]:
    told = _network_variables(settings["hcas"], settings["interface"])
    told["NCCL_DEBUG"] = "INFO"
    told["NCCL_DEBUG_SUBSYS"] = "INIT,NET,P2P,SHM"
    if settings["gdr_level"] is not None:
        told["NCCL_NET_GDR_LEVEL"] = settings["gdr_level"]
    if settings["gid_index"] is not None:
        told["NCCL_IB_GID_INDEX"] = str(settings["gid_index"])
    # On two nodes a tree reports more than the wire can carry.
    if settings["nodes"] == 2:
        told["NCCL_ALGO"] = "Ring"
    # A user's command has ranks on other hosts, which can report only through its output.
    if not settings["command"]:
        told["NCCL_DEBUG_FILE"] = f"{log_folder}/%h.%p"
    return told


def _network_variables(hcas: list[str] | None, interface: str | None) -> dict[str, str]:
    # Without the `=`, NCCL matches prefixes, and mlx5_1 brings in mlx5_10.
    network = {}
    if hcas:
        network["NCCL_IB_HCA"] = "=" + ",".join(hcas)
    if interface:
        network["NCCL_SOCKET_IFNAME"] = f"={interface}"
        network["GLOO_SOCKET_IFNAME"] = interface
    return network


def _default_route_interface(routes: Path) -> str | None:
    """That of the default route with the lowest metric."""
    defaults = []
    for line in routes.read_text().splitlines()[1:]:
        row = line.split()
        if row[_DESTINATION] == _ANY_ADDRESS and row[_MASK] == _ANY_ADDRESS:
            defaults.append((int(row[_METRIC]), row[_INTERFACE]))
    if not defaults:
        return None
    _metric, interface = min(defaults)
    return interface


def _can_open(adapter: str, sysfs: Path, devices: Path) -> bool:
    """A pod may see all of its node's adapters in sysfs, yet have device files for only some."""
    folder = sysfs / "class/infiniband" / adapter
    verbs = list(folder.glob("device/infiniband_verbs/uverbs*"))
    if not verbs:
        return True
    return any((devices / path.name).exists() for path in verbs)
