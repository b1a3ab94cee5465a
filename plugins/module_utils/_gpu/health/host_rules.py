"""What can be wrong around the GPUs: the training fabric, and the host's settings and disks."""

from __future__ import annotations

from collections.abc import Iterator

from ..._common.findings import Finding, Json, Severity
from ..._common.text import count, some
from ..fabric import is_active, is_named
from .evidence import Evidence

_MIB = 1 << 20


def fabric_findings(facts: Json, evidence: Evidence, options: Json) -> Iterator[Finding]:
    ports = [port for port in facts["nics"] if port["fabric"]]
    yield from _absent_ports(facts, ports, options)
    rate = options["expected_rate_gbit"] or max(
        (port["rate_gbit"] or 0 for port in ports if is_active(port)), default=0
    )
    # Exactly half is how a host is built more often than how it breaks.
    half_cabled = (
        len(ports) > 2
        and 2 * sum(map(is_active, ports)) == len(ports)
        and options["fabric_ports"] is None
    )
    down: Severity = "warning" if half_cabled and not options["expected_ports"] else "error"
    for port in ports:
        name = f"The fabric port {port['name']}:{port['port']}"
        if not is_active(port):
            fix = (
                "Check the subnet manager."
                if port["state"] == "INIT"
                else "Check its cable and switch port."
            )
            fix += " If it is unused, list the real ones in gpu_fabric_ports."
            yield Finding(
                "port_down",
                f"{name} is {port['state']} ({port['physical_state']}), not ACTIVE.",
                fix,
                down,
            )
        elif (port["rate_gbit"] or 0) < rate:
            message = f"{name} runs at {port['rate_gbit']} Gbit/s; {rate:g} is expected."
            yield Finding(
                "port_slow",
                message,
                "Reseat or replace its cable; the slowest port paces every collective.",
            )
    if ports:
        yield from _rdma_settings(evidence, options)


def host_findings(evidence: Evidence, options: Json) -> Iterator[Finding]:
    if evidence.shm_bytes < options["min_shm_mib"] * _MIB:
        message = f"/dev/shm holds {evidence.shm_bytes / _MIB:.0f} MiB; at least {options['min_shm_mib']} is expected."
        yield Finding(
            "shm_small", message, "Enlarge it: `mount -o remount,size=50% /dev/shm`.", "warning"
        )
    for path, used in evidence.disks_used.items():
        if used > options["max_nvme_percent"]:
            message = (
                f"{path} is {used:.0f}% full; at most {options['max_nvme_percent']}% is expected."
            )
            yield Finding("nvme_full", message, "Remove old checkpoints and datasets.", "warning")


def _absent_ports(facts: Json, ports: list[Json], options: Json) -> Iterator[Finding]:
    absent = [
        name
        for name in options["fabric_ports"] or []
        if not any(is_named(port, [name]) for port in ports)
    ]
    if absent:
        message = f"The host does not have the fabric's {some(absent)}."
    elif len(ports) < (options["expected_ports"] or 0):
        message = f"The host has {count(len(ports), 'fabric port')}; {options['expected_ports']} are expected."
    else:
        return
    if any(gpu["processes"] for gpu in facts["gpus"] or []):
        message += " Its GPUs are busy, and an adapter that a pod holds is hidden from the host."
        yield Finding("ports_missing", message, "Check it again when it is idle.", "info")
    else:
        yield Finding(
            "ports_missing", message, "Compare `lspci` with the adapter driver's lines in `dmesg`."
        )


def _rdma_settings(evidence: Evidence, options: Json) -> Iterator[Finding]:
    if not evidence.peer_memory and not evidence.dma_buf:
        message = "GPUDirect RDMA cannot work: nvidia-peermem is not loaded, and driver or kernel lacks DMA-BUF."
        fix = (
            "Run `modprobe nvidia-peermem`, or use the open kernel modules on Linux 5.12 or later."
        )
        yield Finding("no_gpudirect", message, fix, "warning")
    if evidence.acs_switches:
        message = f"ACS is on at the PCIe switch ports {some(evidence.acs_switches, 4)}, so GPU traffic detours by the CPU."
        fix = "Turn off ACS (or IO virtualisation) in the BIOS, unless the host runs virtual machines."
        yield Finding("acs_enabled", message, fix, "warning")
    if evidence.memlock_bytes < options["min_memlock_mib"] * _MIB:
        seen, least = evidence.memlock_bytes / _MIB, options["min_memlock_mib"]
        message = f"An SSH session may lock {seen:.3g} MiB of memory; RDMA is expected to get at least {least}."
        yield Finding(
            "memlock_low",
            message,
            "Set `* - memlock unlimited` in /etc/security/limits.conf.",
            "warning",
        )
