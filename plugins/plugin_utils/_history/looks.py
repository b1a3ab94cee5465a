"""From a result of gpu_health_info to what the history keeps of it."""

from __future__ import annotations

import json
import re
from collections import Counter
from collections.abc import Mapping

from ...module_utils._common.findings import FindingDict
from ...module_utils._gpu.hardware import HardwareFacts
from ...module_utils._gpu.health.protocol import HealthResult
from ...module_utils._gpu.ports import full_name
from ...module_utils._history.cards import addresses_in, card_at
from ...module_utils._history.protocol import Card, Look, Machine, Sighting

# The look itself was at fault, and says nothing of the host.
_NOT_OF_THE_HOST = ("driver_no_permission", "not_checked")

# By code, the options of gpu_health_info that decide whether it is found.
_LIMITS = {
    "xid": ("xid_hours",),
    "memlock_low": ("min_memlock_mib",),
    "shm_small": ("min_shm_mib",),
    "nvme_full": ("max_nvme_percent", "nvme_paths"),
    "driver_missing": ("nvidia_smi",),
    "smi_timeout": ("timeout",),
}
# Each user of a host has a last look of their own, so only one may have seen a counter rise.
_BY_USER = ("link_flapped", "link_symbol_errors")
_OF_THE_NETWORK = ("acs_enabled", "ports_missing")
_NEED_THE_DRIVER = (
    "acs_enabled",
    "ecc_uncorrectable",
    "fabric_manager_down",
    "gpu_fields_missing",
    "gpu_lost",
    "gpu_reset_required",
    "gpus_missing",
    "memory_repair_failed",
    "no_gpudirect",
    "nvlink_fabric_unhealthy",
    "nvlink_inactive",
    "row_remap_pending",
    "smi_complaint",
)

_GPU_INDEX = re.compile(r"\bGPU (\d+)\b")
_XID = re.compile(r"\bS?Xid \d+")
_PATH = re.compile(r"(?<!\S)/[^\s,;]*")


def machines_of(facts: Mapping[str, HardwareFacts]) -> dict[str, Machine]:
    """By host. Some virtual GPUs all show one UUID, which tells none apart: they are left out."""
    cards = {host: list(_cards(hardware).values()) for host, hardware in facts.items()}
    times_seen: Counter[tuple[str | None, str | None]] = Counter()
    for of_host in cards.values():
        times_seen.update((card["uuid"], card["serial"]) for card in of_host)

    machines = {}
    for host, of_host in cards.items():
        unique = [card for card in of_host if times_seen[card["uuid"], card["serial"]] == 1]
        machines[host] = Machine(machine_id=facts[host].get("machine_id"), gpus=unique)
    return machines


def sighting_of(finding: FindingDict, facts: HardwareFacts, machine: Machine) -> Sighting:
    """A finding names its port or its GPU only in its message, among numbers that change."""
    message = finding["message"]
    address = None
    card = None
    # A message about the network may name the GPU beside a port, which is not at fault.
    if finding["code"] not in _OF_THE_NETWORK and not _port_named(message, facts):
        addresses = addresses_in(message)
        if len(addresses) == 1:
            address = addresses[0]
        card = _card_named(message, address, facts)
    return Sighting(
        code=finding["code"],
        message=message,
        severity=finding["severity"],
        subject=_subject(finding, facts),
        gpu=card if card in machine["gpus"] else None,
        pci_address=address,
    )


def look_of(result: HealthResult, machine: Machine) -> Look:
    facts = result["hardware"]
    options: Mapping[str, object] = result.get("options", {})
    findings = []
    for finding in result["findings"]:
        if finding["code"] not in _NOT_OF_THE_HOST:
            findings.append(sighting_of(finding, facts, machine))
    limits = {}
    for code, names in _LIMITS.items():
        limits[code] = json.dumps([options.get(name) for name in names])
    for code in _BY_USER:
        limits[code] = str(result.get("uid"))
    return Look(
        gpus=machine["gpus"],
        findings=findings,
        blind_to=_blind_to(result),
        limits=limits,
        readings=_readings(facts),
        counted_ports=sorted({counter["port"] for counter in result.get("link_counters", [])}),
    )


def _blind_to(result: HealthResult) -> list[str]:
    codes = []
    if "options" in result:
        codes += result["options"]["ignore"]
    if not result.get("kernel_log_read", True):
        codes.append("xid")
    if not result["hardware"]["gpus"]:
        codes += _NEED_THE_DRIVER
    return codes


def _readings(facts: HardwareFacts) -> dict[str, str]:
    """For the findings that the options and the pool decide on. The hardware must change first."""
    readings = {
        "gpus_missing": str(len(facts["gpus"] or [])),
        "ports_missing": str(len(facts["nics"])),
    }
    for port in facts["nics"]:
        is_active = port["state"] == "ACTIVE"
        readings[f"port_down {full_name(port)}"] = "up" if is_active else "down"
        if is_active:
            readings[f"port_slow {full_name(port)}"] = str(port["rate_gbit"])
    return readings


def _subject(finding: FindingDict, facts: HardwareFacts) -> str:
    message = finding["message"]
    if finding["code"] == "xid":
        return " ".join([*_XID.findall(message), *addresses_in(message)])
    if finding["code"] == "nvme_full":
        return " ".join(_PATH.findall(message)[:1])
    if finding["code"] == "ports_missing":  # it is worded in many ways
        return ""
    return _port_named(message, facts)


def _port_named(message: str, facts: HardwareFacts) -> str:
    """The first; empty if there is none."""
    words = re.findall(r"[\w:-]*\w", message)
    ports = {full_name(port) for port in facts["nics"]}
    return next((word for word in words if word in ports), "")


def _cards(facts: HardwareFacts) -> dict[int, Card]:
    """By index, those that can be told from others."""
    cards = {}
    for index, gpu in enumerate(facts["gpus"] or []):
        card = Card(uuid=gpu["uuid"], serial=gpu.get("serial"), pci_bus_id=gpu.get("pci_bus_id"))
        if card["uuid"] or card["serial"]:
            cards[index] = card
    return cards


def _card_named(message: str, address: str | None, facts: HardwareFacts) -> Card | None:
    """By its address, its UUID or its index. None unless the message names exactly one."""
    cards = _cards(facts)
    if address:
        return card_at(address, cards.values())
    by_uuid = [card for card in cards.values() if card["uuid"] and card["uuid"] in message]
    if len(by_uuid) == 1:
        return by_uuid[0]
    indexes = set(_GPU_INDEX.findall(message))
    if len(indexes) == 1:
        return cards.get(int(indexes.pop()))
    return None
