"""Gathers one host's hardware."""

from __future__ import annotations

from dataclasses import dataclass, field
from pathlib import Path

from .._common.findings import Finding, FleetError, Json
from .._common.network import machine_id, own_address
from .._common.text import last_line, some
from . import smi_output
from .fabric import fabric_ports, is_named
from .smi import Smi, candidates
from .smi_errors import NO_GPUS_FIX, known_error
from .smi_links import parse_topology
from .smi_text import text_tree
from .sysfs import nvme_drives, rdma_ports

HARDWARE_OPTIONS: Json = {
    "nvidia_smi": {"type": "path"},
    "sysfs_root": {"type": "path", "default": "/sys"},
    "timeout": {"type": "float", "default": 60},
    "fabric_ports": {"type": "list", "elements": "str"},
}


@dataclass
class Hardware:
    facts: Json
    smi: Smi | None = None  # the one that answered
    findings: list[Finding] = field(default_factory=list)


def gather(options: Json) -> Hardware:
    """With a broken driver `gpus` is None, never empty, and a finding says why."""
    sysfs = Path(options["sysfs_root"])
    ports, nearness = rdma_ports(sysfs), {}
    try:
        hardware = _ask_any(candidates(options["nvidia_smi"], options["timeout"]))
        if ports and hardware.smi:
            nearness = parse_topology(hardware.smi.ask("topo", "-m").text)["nics"]
    except FleetError as error:
        unknown = dict.fromkeys(
            ("driver_version", "cuda_version", "driver_in_container", "attached_gpus", "gpus")
        )
        hardware = Hardware(unknown, findings=[error.finding])
    ports = [
        {**port, "gpu_distance": None, "nearest_gpus": [], **nearness.get(port["name"], {})}
        for port in ports
    ]
    if options["fabric_ports"] is None:
        fabric = fabric_ports(ports, len(hardware.facts["gpus"] or []))
    else:
        fabric = [port for port in ports if is_named(port, options["fabric_ports"])]
    hardware.facts.update(
        nics=[{**port, "fabric": port in fabric} for port in ports],
        nvme=nvme_drives(sysfs),
        address=own_address(),
        machine_id=machine_id(),
    )
    return hardware


def as_facts(hardware: Hardware) -> Json:
    return {
        "changed": False,
        "ansible_facts": {"gpufleet": hardware.facts},
        "findings": hardware.findings,
    }


def _ask_any(programs: list[Smi]) -> Hardware:
    """The first that answers. If none does, the last one's fault: the driver container's, where there is one."""
    for smi in programs[:-1]:
        try:
            return _ask(smi)
        except FleetError as error:
            if error.finding.code == "smi_timeout":
                raise
    return _ask(programs[-1])


def _ask(smi: Smi) -> Hardware:
    answer, findings = smi.ask("-q", "-x"), []
    try:
        tree = smi_output.xml_tree(answer.text)
    except FleetError as unreadable:
        if error := known_error(answer.text):
            raise error from None
        if answer.exit_code:
            message = f"nvidia-smi exited with {answer.exit_code}: {last_line(answer.text) or 'it printed nothing'}"
            fix = "Look for NVRM lines in `dmesg`; reload or reinstall the driver, or reboot the host."
            raise FleetError("driver_broken", message, fix) from None
        tree = text_tree(smi.ask("-q").text)
        if not smi_output.is_whole(tree):
            raise
        message = f"{unreadable.finding.message} Its plain output was read instead."
        findings.append(Finding("smi_unreadable", message, "Upgrade the driver.", "warning"))
    has_slices = tree.find("gpu/mig_devices/mig_device") is not None
    facts = smi_output.describe(tree, smi.ask("-L").text if has_slices else "")
    if not facts["gpus"]:
        raise FleetError("no_gpus", "The NVIDIA driver sees no GPU.", NO_GPUS_FIX)
    if answer.exit_code:
        message = f"nvidia-smi answered, but exited with {answer.exit_code}: {_beside_document(answer.text)}"
        findings.append(
            Finding("smi_complaint", message, "Run nvidia-smi on the host to see more.", "warning")
        )
    return Hardware(
        {**facts, "driver_in_container": smi.in_container}, smi, [*findings, *_gaps(facts["gpus"])]
    )


def _beside_document(text: str) -> str:
    return (
        last_line(
            "\n".join(line for line in text.splitlines() if not line.lstrip().startswith("<"))
        )
        or "no message"
    )


def _gaps(gpus: list[Json]) -> list[Finding]:
    findings = []
    for gpu in gpus:
        missing = [
            name for name in ("name", "uuid", "memory_mib", "mig_enabled") if gpu[name] is None
        ]
        if any(device["profile"] is None for device in gpu["mig_devices"]):
            missing.append("MIG profile")
        if missing:
            message = f"The driver reports no {some(missing)} for GPU {gpu['index']}, so its labels cannot be trusted."
            fix = "See what `nvidia-smi -q` says of it, as root; a GPU that shows errors there needs a reset."
            findings.append(Finding("gpu_fields_missing", message, fix, "warning"))
    return findings
