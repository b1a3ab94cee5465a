"""What can be wrong with the training network. check.py says how to add a rule.

Only the fabric's ports are judged. ../fabric.py decides which those are, unless the user has.
"""

from __future__ import annotations

from collections.abc import Iterator

from ..._common.findings import Finding, Severity
from ..._common.text import count, some
from ..fabric import best_rate_gbit, full_name, is_active, is_named
from ..hardware import Nic
from .host import MIB, Host, Rule


def missing_ports(host: Host) -> Iterator[Finding]:
    absent = _named_but_absent(host)
    found = len(host.fabric_ports)
    expected = host.options["expected_ports"]
    if absent:
        message = f"The host does not have the fabric's {some(absent)}."
    elif expected and found < expected:
        message = f"The host has {count(found, 'fabric port')}; {expected} are expected."
    else:
        return

    if any(gpu["processes"] for gpu in host.gpus):
        message += " Its GPUs are busy, and an adapter that a pod holds is hidden from the host."
        yield Finding("ports_missing", message, "Check it again when it is idle.", "info")
    else:
        fix = "Compare `lspci` with the adapter driver's lines in `dmesg`."
        yield Finding("ports_missing", message, fix)


def down_or_slow_ports(host: Host) -> Iterator[Finding]:
    expected_gbit = host.options["expected_rate_gbit"]
    if not expected_gbit:
        expected_gbit = best_rate_gbit(host.fabric_ports)
    severity_if_down: Severity = "error"
    if _may_be_half_cabled(host):
        severity_if_down = "warning"

    for port in host.fabric_ports:
        if not is_active(port):
            yield _port_down(port, severity_if_down)
        elif (port["rate_gbit"] or 0) < expected_gbit:
            yield _port_slow(port, expected_gbit)


def no_gpudirect(host: Host) -> Iterator[Finding]:
    can_do_gpudirect = host.evidence.peer_memory or host.evidence.dma_buf
    if host.fabric_ports and not can_do_gpudirect:
        message = (
            "GPUDirect RDMA cannot work: nvidia-peermem is not loaded, "
            "and driver or kernel lacks DMA-BUF."
        )
        fix = (
            "Run `modprobe nvidia-peermem`, or use the open kernel modules on Linux 5.12 or later."
        )
        yield Finding("no_gpudirect", message, fix, "warning")


def acs_enabled(host: Host) -> Iterator[Finding]:
    if host.fabric_ports and host.evidence.acs_switches:
        switches = some(host.evidence.acs_switches, 4)
        message = (
            f"ACS is on at the PCIe switch ports {switches}, so GPU traffic detours by the CPU."
        )
        fix = (
            "Turn off ACS (or IO virtualisation) in the BIOS, "
            "unless the host runs virtual machines."
        )
        yield Finding("acs_enabled", message, fix, "warning")


def low_memlock(host: Host) -> Iterator[Finding]:
    allowed_mib = host.evidence.memlock_bytes / MIB
    least_mib = host.options["min_memlock_mib"]
    if host.fabric_ports and allowed_mib < least_mib:
        message = (
            f"An SSH session may lock {allowed_mib:.3g} MiB of memory; "
            f"RDMA is expected to get at least {least_mib}."
        )
        fix = "Set `* - memlock unlimited` in /etc/security/limits.conf."
        yield Finding("memlock_low", message, fix, "warning")


def _named_but_absent(host: Host) -> list[str]:
    absent = []
    for name in host.options["fabric_ports"] or []:
        if not any(is_named(port, [name]) for port in host.fabric_ports):
            absent.append(name)
    return absent


def _may_be_half_cabled(host: Host) -> bool:
    """Exactly half the ports being down is how a host is built more often than how it breaks."""
    if host.options["fabric_ports"] is not None or host.options["expected_ports"]:
        return False  # the user has said how it is built
    ports = len(host.fabric_ports)
    active = sum(map(is_active, host.fabric_ports))
    return ports > 2 and 2 * active == ports


def _port_down(port: Nic, severity: Severity) -> Finding:
    state = f"{port['state']} ({port['physical_state']})"
    message = f"The fabric port {full_name(port)} is {state}, not ACTIVE."
    fix = "Check its cable and switch port."
    if port["state"] == "INIT":  # the link is up, and has been given no address
        fix = "Check the subnet manager."
    fix += " If it is unused, list the real ones in gpu_fabric_ports."
    return Finding("port_down", message, fix, severity)


def _port_slow(port: Nic, expected_gbit: float) -> Finding:
    message = (
        f"The fabric port {full_name(port)} runs at {port['rate_gbit']} Gbit/s; "
        f"{expected_gbit:g} is expected."
    )
    fix = "Reseat or replace its cable; the slowest port paces every collective."
    return Finding("port_slow", message, fix)


RULES: list[Rule] = [
    missing_ports,
    down_or_slow_ports,
    no_gpudirect,
    acs_enabled,
    low_memlock,
]
