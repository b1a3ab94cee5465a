"""What can be wrong with the GPUs themselves."""

from __future__ import annotations

from collections.abc import Iterator

from ..._common.findings import Finding, Json, Severity
from ..._common.text import count, some
from .evidence import Evidence

_RESET = "Drain the host, then reset the GPU (`nvidia-smi --gpu-reset`) or reboot."
_NVLINK_FIX = (
    "Drain the host and reboot it; if the links stay down, have the board or the bridge checked."
)


def gpu_findings(facts: Json, evidence: Evidence, options: Json) -> Iterator[Finding]:
    gpus = facts["gpus"]
    expected = options["expected_gpus"] or max(evidence.gpus_on_bus, facts["attached_gpus"] or 0)
    if len(gpus) < expected:
        fix = "Look for Xid 79 and NVRM lines in `dmesg`, then power-cycle the host."
        yield Finding(
            "gpus_missing",
            f"The driver shows {count(len(gpus), 'GPU')}; {expected} are expected.",
            fix,
        )
    # Servers and clouds do give every card an x8 slot.
    narrow_by_design = {gpu["pcie_width"] for gpu in gpus} == {8}
    for gpu in gpus:
        yield from _card(
            gpu,
            f"GPU {gpu['index']} ({gpu['pci_bus_id']})",
            "info" if narrow_by_design else "warning",
        )
    yield from _nvlinks(gpus, evidence)
    yield from _fabric_manager(gpus, evidence)


def _card(gpu: Json, name: str, narrow: Severity) -> Iterator[Finding]:
    if errors := gpu["ecc_uncorrectable"]:
        message = (
            f"{name} has had {count(errors, 'uncorrectable ECC error')} since the driver loaded."
        )
        yield Finding("ecc_uncorrectable", message, f"{_RESET} Have it replaced if they come back.")
    if gpu["memory_repair_failed"]:
        yield Finding(
            "memory_repair_failed",
            f"{name} has bad memory that it cannot remap.",
            "Have it replaced.",
        )
    elif gpu["memory_repair_pending"]:
        yield Finding(
            "row_remap_pending", f"{name} keeps using bad memory until it is reset.", _RESET
        )
    if gpu["reset_required"]:
        yield Finding("gpu_reset_required", f"The driver says that {name} needs a reset.", _RESET)
    # The link's generation is no sign: an idle GPU lowers it to save power.
    if gpu["pcie_width"] and gpu["pcie_width"] < (gpu["pcie_max_width"] or 0):
        message = f"The PCIe link of {name} is x{gpu['pcie_width']}; the card can do x{gpu['pcie_max_width']}."
        yield Finding(
            "pcie_narrow",
            message,
            "Reseat the card and its riser, unless the slot is that narrow.",
            narrow,
        )
    slowdowns = gpu["slowdowns"]
    if "hw_power_brake_slowdown" in slowdowns:
        yield Finding(
            "power_brake",
            f"{name} is held back by the power brake.",
            "Check the host's power supplies.",
        )
    if hot := [reason for reason in slowdowns if "thermal" in reason]:
        temperature = "" if gpu["temperature_c"] is None else f" at {gpu['temperature_c']} C"
        message = f"{name} is slowed down by heat{temperature}."
        fix = "Check the fans or the coolant flow, and the inlet temperature."
        yield Finding(
            "thermal_slowdown", message, fix, "error" if "hw_thermal_slowdown" in hot else "warning"
        )
    if slowdowns == ["hw_slowdown"]:  # older cards do not say why
        yield Finding(
            "hw_slowdown",
            f"{name} is slowed down by its hardware.",
            "Check its cooling and power.",
            "warning",
        )
    if gpu["mig_pending"]:
        message = f"MIG will be {'disabled' if gpu['mig_enabled'] else 'enabled'} on {name} at its next reset."
        yield Finding(
            "mig_pending",
            message,
            f"{_RESET} Or undo the change with `nvidia-smi -mig`.",
            "warning",
        )


def _nvlinks(gpus: list[Json], evidence: Evidence) -> Iterator[Finding]:
    whole = {gpu["index"] for gpu in gpus if not gpu["mig_enabled"]}  # MIG turns NVLink off
    links = {index: state for index, state in (evidence.nvlinks or {}).items() if index in whole}
    best = max((state["active"] for state in links.values()), default=0)
    # PCIe cards without a bridge have inactive links and are healthy. Behind a switch, every link is wired.
    wired = evidence.has_nvswitch or any(gpu["fabric_state"] for gpu in gpus)
    on_board = wired or (len(gpus) > 1 and all("SXM" in (gpu["name"] or "") for gpu in gpus))
    if wired and best:  # a GPU whose links have all died may list none
        links = {
            index: links.get(index, {"active": 0, "inactive": True}) for index in sorted(whole)
        }
    for index, state in links.items():
        if state["active"] < best or (wired and state["inactive"]) or (on_board and not best):
            expected = f"{best} are expected" if state["active"] < best else "others are inactive"
            message = f"GPU {index} has {count(state['active'], 'active NVLink')}; {expected}."
            yield Finding(
                "nvlink_inactive", message, _NVLINK_FIX, "error" if on_board else "warning"
            )


def _fabric_manager(gpus: list[Json], evidence: Evidence) -> Iterator[Finding]:
    fix = "Start nvidia-fabricmanager, in the same version as the driver; /var/log/fabricmanager.log says why it ended."
    waiting = [
        f"GPU {gpu['index']} ({gpu['fabric_state']}, {gpu['fabric_status'] or 'no status'})"
        for gpu in gpus
        if gpu["fabric_state"]
        and (gpu["fabric_state"], gpu["fabric_status"] or "Success") != ("Completed", "Success")
    ]
    if evidence.has_nvswitch and not evidence.fabric_manager_runs:
        yield Finding(
            "fabric_manager_down", "The host has NVSwitches, and no fabric manager is running.", fix
        )
    elif waiting:
        yield Finding(
            "fabric_manager_down", f"The NVLink fabric has not taken in {some(waiting, 2)}.", fix
        )
