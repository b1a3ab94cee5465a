"""Gathers one host's hardware."""

from __future__ import annotations

from pathlib import Path

from .._common.findings import FleetError, Json
from .fabric import active_fabric_ports
from .smi import Smi
from .smi_output import parse_query
from .sysfs import nvme_drives, rdma_ports


def gather(options: Json) -> Json:
    smi = Smi.find(options["nvidia_smi"], options["timeout"])
    driver = parse_query(smi.output("-q", "-x"), smi.output("-L"))
    if not driver["gpus"]:
        raise FleetError(
            "no_gpus", "The NVIDIA driver sees no GPU.", "Compare `lspci -d 10de:` with the NVRM lines in `dmesg`."
        )
    sysfs = Path(options["sysfs_root"])
    ports = rdma_ports(sysfs)
    fabric = active_fabric_ports(ports)
    return {**driver, "nics": [{**port, "fabric": port in fabric} for port in ports], "nvme": nvme_drives(sysfs)}
