"""Gathers one host's hardware. hardware.py says what each fact means."""

from __future__ import annotations

from dataclasses import dataclass
from pathlib import Path
from typing import TypedDict

from .._common.findings import Finding, FleetError
from .._common.foreign import AnsibleData
from .._common.network import machine_id, own_address
from .driver import Driver, read_driver
from .fabric import fabric_ports
from .gids import choose_gid, gid_table, is_link_local
from .hardware import AnsibleFacts, DriverFacts, HardwareFacts, HardwareOptions, Nic, Port
from .ports import is_named
from .smi import Smi, candidates
from .smi_links import Nearness, parse_topology
from .sysfs import nvme_drives, rdma_ports

# The argument spec of HardwareOptions.
HARDWARE_OPTIONS: AnsibleData = {
    "nvidia_smi": {"type": "path"},
    "sysfs_root": {"type": "path", "default": "/sys"},
    "timeout": {"type": "float", "default": 60},
    "fabric_ports": {"type": "list", "elements": "str"},
}


class FactsResult(TypedDict):
    """The result of gpu_facts."""

    changed: bool
    ansible_facts: AnsibleFacts
    findings: list[Finding]


@dataclass
class Hardware:
    facts: HardwareFacts
    smi: Smi | None  # the one that answered
    findings: list[Finding]  # what was wrong with the driver or with its answer


def gather(options: HardwareOptions, also_ask: tuple[str, ...] = ()) -> Hardware:
    """With a broken driver `gpus` is None, never empty, and a finding says why.

    `also_ask` is a call of nvidia-smi that the caller will make, and that is begun here.
    """
    sysfs = Path(options["sysfs_root"])
    ports = addressed_ports(sysfs)
    nearness: dict[str, Nearness] = {}
    try:
        driver = read_driver(candidates(options["nvidia_smi"], options["timeout"]))
        # Only now, as each call would leave a process stuck in a driver that hangs.
        if also_ask and driver.smi:
            driver.smi.begin(*also_ask)
        if ports and driver.smi:
            nearness = parse_topology(driver.smi.ask("topo", "-m").text)["nics"]
    except FleetError as error:
        unknown = DriverFacts(driver_version=None, cuda_version=None, attached_gpus=None, gpus=None)
        driver = Driver(unknown, smi=None, findings=[error.finding])

    gpus = len(driver.facts["gpus"] or [])
    facts: HardwareFacts = {
        **driver.facts,
        "driver_in_container": driver.smi.in_container if driver.smi else None,
        "nics": as_nics(ports, nearness, gpus, options["fabric_ports"]),
        "nvme": nvme_drives(sysfs),
        "address": own_address(),
        "machine_id": machine_id(),
    }
    return Hardware(facts, driver.smi, driver.findings)


def read_facts(options: HardwareOptions, check_mode: bool) -> FactsResult:
    """The work of gpu_facts."""
    hardware = gather(options)
    return FactsResult(
        changed=False,
        ansible_facts=AnsibleFacts(gpufleet=hardware.facts),
        findings=hardware.findings,
    )


def addressed_ports(sysfs: Path) -> list[Port]:
    ports = rdma_ports(sysfs)
    for port in ports:
        _add_address(port, sysfs)
    return ports


def as_nics(
    ports: list[Port], nearness: dict[str, Nearness], gpus: int, named: list[str] | None
) -> list[Nic]:
    """Each with its place, and whether it is of the fabric. `named` is the user's word on that."""
    placed = [port.copy() for port in ports]
    for port in placed:
        _place(port, nearness)
    return _mark_fabric(placed, gpus, named)


def _place(port: Port, nearness: dict[str, Nearness]) -> None:
    """Adds to the port how near it is to the GPUs."""
    if port["name"] in nearness:
        port["gpu_distance"] = nearness[port["name"]]["gpu_distance"]
        port["nearest_gpus"] = nearness[port["name"]]["nearest_gpus"]
    else:
        port["gpu_distance"] = None
        port["nearest_gpus"] = []


def _add_address(port: Port, sysfs: Path) -> None:
    gid = choose_gid(gid_table(sysfs, port["name"], port["port"]), port["link_layer"])
    port["gid_index"] = gid["index"] if gid else None
    port["ip_address"] = None
    if gid and port["link_layer"] == "Ethernet" and not is_link_local(gid):
        port["ip_address"] = gid["address"]


def _mark_fabric(ports: list[Port], gpus: int, named: list[str] | None) -> list[Nic]:
    if named is None:
        fabric = fabric_ports(ports, gpus)
    else:
        fabric = [port for port in ports if is_named(port, named)]
    return [{**port, "fabric": port in fabric} for port in ports]
