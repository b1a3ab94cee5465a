"""What can be wrong with the training network. check.py says how to add a rule.

Only the fabric's ports are judged. ../fabric.py decides which those are, unless the user has.
What the host's own evidence leaves open is never an error.
"""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import replace

from ..._common.findings import Finding, Severity
from ..._common.text import count, some
from ..fabric import find_fabric
from ..hardware import Port
from ..ports import best_rate_gbit, full_name, is_active, is_named, rate_gbit, sign_of_use, state_of
from ..rails import Rails
from ..symmetry import is_one_short
from .host import MIB, Host, Rule

LOST_ADAPTER_FIX = "Compare `lspci` with the adapter driver's lines in `dmesg`."
_NAME_THEM = "If training does not use it, list the real ones in gpu_fabric_ports."
_MOST_PORTS_OF_AN_UNEVEN_BUILD = 4  # there are hosts with three adapters, and none with seven


def missing_ports(host: Host) -> Iterator[Finding]:
    """Adapters that the user expects, or else that the pattern of the others calls for."""
    rails = _rails(host)
    found = len(rails.members | rails.doubtful)
    expected = host.options["expected_ports"]
    absent = _named_but_absent(host)
    if absent:
        message = f"The host does not have the fabric's {some(absent)}."
    elif expected and found < expected:
        message = f"The host has {count(found, 'fabric port')}; {expected} are expected."
    elif rails.has_gap and not expected:
        message = _gap(host, rails)
    else:
        return

    lost = host.evidence.adapters_without_ports
    if lost:
        message += f" The adapter at {some(lost)} is on the PCI bus, but has no RDMA device."
    if host.is_busy:
        message += " Its GPUs are busy, and an adapter that a pod holds is hidden from the host."
        yield Finding("ports_missing", message, "Check it again when it is idle.", "info")
    elif host.is_fabric_stated or _is_gap_certain(host, rails):
        yield Finding("ports_missing", message, LOST_ADAPTER_FIX)
    else:
        message += " This host alone does not show whether it has lost one."
        fix = f"{LOST_ADAPTER_FIX} If it is built so, set expected_ports."
        yield Finding("ports_missing", message, fix, "warning")


def down_ports(host: Host) -> Iterator[Finding]:
    rails = _rails(host)
    has_all_expected = _has_all_expected(host)
    for port in host.facts["nics"]:
        name = full_name(port)
        if is_active(port):
            continue
        if name in rails.members:
            if has_all_expected and not sign_of_use(port):
                continue
            yield port_down(port, rails.reasons.get(name, ""))
        elif name in rails.doubtful:
            yield from _doubtful_port(port, host, rails)


def slow_ports(host: Host) -> Iterator[Finding]:
    rails = _rails(host)
    stated_gbit = host.options["expected_rate_gbit"]
    expected_gbit = stated_gbit or best_rate_gbit(host.fabric_ports)
    for port in host.fabric_ports:
        if not is_active(port) or rate_gbit(port) >= expected_gbit:
            continue
        finding = port_slow(port, expected_gbit)
        if full_name(port) in rails.doubtful and not stated_gbit and not host.is_fabric_stated:
            fix = f"{finding.fix} {_NAME_THEM}"
            finding = replace(finding, fix=fix, severity=_severity_of_doubt(rails))
        yield finding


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


def port_down(port: Port, reason: str) -> Finding:
    """`reason` is a sentence that says why it should be active, or empty."""
    message = f"The fabric port {state_of(port)}, not ACTIVE. {reason}".rstrip()
    fix = "Check its cable and switch port."
    if port["state"] == "INIT":  # the link is up, and has been given no address
        fix = "Check the subnet manager."
    return Finding("port_down", message, f"{fix} {_NAME_THEM}")


def port_slow(port: Port, expected_gbit: float) -> Finding:
    message = (
        f"The fabric port {full_name(port)} runs at {port['rate_gbit']} Gbit/s; "
        f"{expected_gbit:g} is expected."
    )
    fix = "Reseat or replace its cable; the slowest port paces every collective."
    return Finding("port_slow", message, fix)


def _rails(host: Host) -> Rails:
    if host.options["fabric_ports"] is not None:
        return Rails(members=set(map(full_name, host.fabric_ports)))
    return find_fabric(host.facts["nics"], len(host.gpus))


def _has_all_expected(host: Host) -> bool:
    """The user's count outweighs the pattern, but not a list of names."""
    expected = host.options["expected_ports"]
    if not expected or host.options["fabric_ports"] is not None:
        return False
    return sum(map(is_active, host.fabric_ports)) >= expected


def _doubtful_port(port: Port, host: Host, rails: Rails) -> Iterator[Finding]:
    expected = host.options["expected_ports"]
    if expected:
        if len(rails.members) < expected:
            yield port_down(port, f"{expected} ports are expected.")
    elif not (rails.is_ordinary and rails.is_complete):  # any server has a spare Ethernet port
        message = (
            f"The port {state_of(port)}. "
            "This host alone does not show whether it has died or was never cabled."
        )
        fix = "Check its cable, or set expected_ports to say how many ports should work."
        yield Finding("port_down", message, fix, _severity_of_doubt(rails))


def _severity_of_doubt(rails: Rails) -> Severity:
    return "info" if rails.is_complete else "warning"


def _gap(host: Host, rails: Rails) -> str:
    if rails.gpus_short:
        gpus = some(map(str, rails.gpus_short))
        return f"There are fewer fabric ports beside GPU {gpus} than beside the other GPUs."
    ports = len(rails.members)
    return f"The host has {ports} fabric ports; {ports + 1} would suit its {len(host.gpus)} GPUs."


def _is_gap_certain(host: Host, rails: Rails) -> bool:
    if host.evidence.exclusive_rdma:
        return False  # an idle pod may hold the adapter
    if host.evidence.adapters_without_ports:
        return True
    if _has_a_rail_elsewhere(host):
        return False
    ports = len(rails.members)
    is_lone_gap = bool(rails.gpus_short) and is_one_short(ports, len(host.gpus))
    return is_lone_gap and ports > _MOST_PORTS_OF_AN_UNEVEN_BUILD


def _has_a_rail_elsewhere(host: Host) -> bool:
    """Whether a port just like the fabric's works in a slot that is not beside a GPU."""
    kinds = {_kind(port) for port in host.fabric_ports}
    for port in host.facts["nics"]:
        is_other_adapter = not port["fabric"] and not port.get("physical_function")
        if is_other_adapter and is_active(port) and _kind(port) in kinds:
            return True
    return False


def _kind(port: Port) -> tuple[str | None, str | None, float]:
    return port["link_layer"], port["board_id"], rate_gbit(port)


RULES: list[Rule] = [
    missing_ports,
    down_ports,
    slow_ports,
    no_gpudirect,
    acs_enabled,
    low_memlock,
]
