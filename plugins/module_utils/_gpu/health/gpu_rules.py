"""What can be wrong with the GPUs themselves. check.py says how to add a rule.

These rules run only on a host whose driver shows at least one GPU.
"""

from __future__ import annotations

from collections.abc import Iterator

from ..._common.findings import Finding, Severity
from ..._common.text import count, some
from ..hardware import Gpu
from ..smi_links import Nvlinks
from .host import Host, Rule

_RESET = "Drain the host, then reset the GPU (`nvidia-smi --gpu-reset`) or reboot."
_NARROW_SLOT_LANES = 8  # servers and clouds do give every card such a slot


def missing_gpus(host: Host) -> Iterator[Finding]:
    expected = host.options["expected_gpus"]
    if not expected:
        expected = max(host.evidence.gpus_on_bus, host.facts["attached_gpus"] or 0)
    if len(host.gpus) < expected:
        message = f"The driver shows {count(len(host.gpus), 'GPU')}; {expected} are expected."
        fix = "Look for Xid 79 and NVRM lines in `dmesg`, then power-cycle the host."
        yield Finding("gpus_missing", message, fix)


def each_card(host: Host) -> Iterator[Finding]:
    for gpu in host.gpus:
        for rule in CARD_RULES:
            yield from rule(gpu, host)


def ecc_errors(gpu: Gpu, host: Host) -> Iterator[Finding]:
    if gpu["ecc_uncorrectable"]:
        errors = count(gpu["ecc_uncorrectable"], "uncorrectable ECC error")
        message = f"{_name(gpu)} has had {errors} since the driver loaded."
        yield Finding("ecc_uncorrectable", message, f"{_RESET} Have it replaced if they come back.")


def bad_memory(gpu: Gpu, host: Host) -> Iterator[Finding]:
    if gpu["memory_repair_failed"]:
        message = f"{_name(gpu)} has bad memory that it cannot remap."
        yield Finding("memory_repair_failed", message, "Have it replaced.")
    elif gpu["memory_repair_pending"]:
        message = f"{_name(gpu)} keeps using bad memory until it is reset."
        yield Finding("row_remap_pending", message, _RESET)


def reset_required(gpu: Gpu, host: Host) -> Iterator[Finding]:
    if gpu["reset_required"]:
        message = f"The driver says that {_name(gpu)} needs a reset."
        yield Finding("gpu_reset_required", message, _RESET)


def narrow_pcie_link(gpu: Gpu, host: Host) -> Iterator[Finding]:
    """The link's generation is no sign: an idle GPU lowers it to save power."""
    lanes = gpu["pcie_width"]
    max_lanes = gpu["pcie_max_width"]
    if not lanes or not max_lanes or lanes >= max_lanes:
        return

    severity: Severity = "warning"
    if all(card["pcie_width"] == _NARROW_SLOT_LANES for card in host.gpus):
        severity = "info"
    message = f"The PCIe link of {_name(gpu)} is x{lanes}; the card can do x{max_lanes}."
    fix = "Reseat the card and its riser, unless the slot is that narrow."
    yield Finding("pcie_narrow", message, fix, severity)


def power_brake(gpu: Gpu, host: Host) -> Iterator[Finding]:
    if "hw_power_brake_slowdown" in gpu["slowdowns"]:
        message = f"{_name(gpu)} is held back by the power brake."
        yield Finding("power_brake", message, "Check the host's power supplies.")


def overheating(gpu: Gpu, host: Host) -> Iterator[Finding]:
    if not any("thermal" in reason for reason in gpu["slowdowns"]):
        return

    severity: Severity = "warning"
    if "hw_thermal_slowdown" in gpu["slowdowns"]:  # the driver's gentler slowdown was not enough
        severity = "error"
    temperature = ""
    if gpu["temperature_c"] is not None:
        temperature = f" at {gpu['temperature_c']} C"
    message = f"{_name(gpu)} is slowed down by heat{temperature}."
    fix = "Check the fans or the coolant flow, and the inlet temperature."
    yield Finding("thermal_slowdown", message, fix, severity)


def unexplained_slowdown(gpu: Gpu, host: Host) -> Iterator[Finding]:
    if gpu["slowdowns"] == ["hw_slowdown"]:  # older cards do not say why
        message = f"{_name(gpu)} is slowed down by its hardware."
        yield Finding("hw_slowdown", message, "Check its cooling and power.", "warning")


def pending_mig_mode(gpu: Gpu, host: Host) -> Iterator[Finding]:
    if gpu["mig_pending"]:
        next_mode = "disabled" if gpu["mig_enabled"] else "enabled"
        message = f"MIG will be {next_mode} on {_name(gpu)} at its next reset."
        fix = f"{_RESET} Or undo the change with `nvidia-smi -mig`."
        yield Finding("mig_pending", message, fix, "warning")


def inactive_nvlinks(host: Host) -> Iterator[Finding]:
    """Each GPU should have as many active links as the best of them.

    That may be none: PCIe cards without a bridge have inactive links, and are healthy. But GPUs
    on one board must have some, and behind a switch every link is wired.
    """
    is_switched = host.evidence.has_nvswitch or any(gpu["fabric_state"] for gpu in host.gpus)
    is_on_board = is_switched or _are_sxm_modules(host.gpus)
    links = _links_by_gpu(host, is_switched)
    best = max((own["active"] for own in links.values()), default=0)

    severity: Severity = "error" if is_on_board else "warning"
    fix = (
        "Drain the host and reboot it; "
        "if the links stay down, have the board or the bridge checked."
    )
    for index, own in links.items():
        has_dead_link = is_switched and own["inactive"]
        all_links_are_dead = is_on_board and best == 0
        if own["active"] < best:
            expected = f"{best} are expected"
        elif has_dead_link or all_links_are_dead:
            expected = "others are inactive"
        else:
            continue
        message = f"GPU {index} has {count(own['active'], 'active NVLink')}; {expected}."
        yield Finding("nvlink_inactive", message, fix, severity)


def fabric_manager_down(host: Host) -> Iterator[Finding]:
    fix = (
        "Start nvidia-fabricmanager, in the same version as the driver; "
        "/var/log/fabricmanager.log says why it ended."
    )
    if host.evidence.has_nvswitch and not host.evidence.fabric_manager_runs:
        message = "The host has NVSwitches, and no fabric manager is running."
        yield Finding("fabric_manager_down", message, fix)
        return

    waiting = []
    for gpu in host.gpus:
        if _waits_for_nvlink_fabric(gpu):
            status = gpu["fabric_status"] or "no status"
            waiting.append(f"GPU {gpu['index']} ({gpu['fabric_state']}, {status})")
    if waiting:
        message = f"The NVLink fabric has not taken in {some(waiting, 2)}."
        yield Finding("fabric_manager_down", message, fix)


def _name(gpu: Gpu) -> str:
    return f"GPU {gpu['index']} ({gpu['pci_bus_id']})"


def _are_sxm_modules(gpus: list[Gpu]) -> bool:
    """Several SXM modules share a board, which joins them by NVLink."""
    return len(gpus) > 1 and all("SXM" in (gpu["name"] or "") for gpu in gpus)


def _links_by_gpu(host: Host, is_switched: bool) -> dict[int, Nvlinks]:
    """The links of the GPUs that are to be judged, by index."""
    listed = host.evidence.nvlinks or {}
    links = {}
    unlisted = []
    for gpu in host.gpus:
        if gpu["mig_enabled"]:
            continue  # MIG turns NVLink off
        if gpu["index"] in listed:
            links[gpu["index"]] = listed[gpu["index"]]
        else:
            unlisted.append(gpu["index"])

    # A GPU whose links have all died may list none.
    if is_switched and any(own["active"] for own in links.values()):
        for index in unlisted:
            links[index] = Nvlinks(active=0, inactive=True)
    return dict(sorted(links.items()))


def _waits_for_nvlink_fabric(gpu: Gpu) -> bool:
    if not gpu["fabric_state"]:
        return False  # it has no such fabric to join
    has_succeeded = gpu["fabric_status"] in (None, "Success")
    return gpu["fabric_state"] != "Completed" or not has_succeeded


CARD_RULES = (
    ecc_errors,
    bad_memory,
    reset_required,
    narrow_pcie_link,
    power_brake,
    overheating,
    unexplained_slowdown,
    pending_mig_mode,
)

RULES: list[Rule] = [
    missing_gpus,
    each_card,
    inactive_nvlinks,
    fabric_manager_down,
]
