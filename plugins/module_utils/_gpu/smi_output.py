"""Reads what `nvidia-smi -q -x` and `nvidia-smi -L` print. A field that is absent or `N/A` becomes None."""

from __future__ import annotations

import re
from html import escape, unescape
from xml.etree import ElementTree
from xml.etree.ElementTree import Element

from .._common.findings import FleetError, Json

_NO_VALUE = re.compile(
    r"\[?(N/A|None|ERR!|Unknown Error|Not Supported|Insufficient Permissions"
    r"|.*deprecated|GPU (is lost|requires reset))\]?"
)
_ERROR = re.compile("Error|ERR!|lost|reset")
_PROCESS_NAME = re.compile(r"(?<=<process_name>).*?(?=</process_name>)", re.DOTALL)
_REPAIR_PENDING = (
    "remapped_rows/remapped_row_pending",
    "retired_pages/pending_retirement",
    "retired_pages/pending_blacklist",
    "ecc_errors/channel_repair_pending",
    "ecc_errors/tpc_repair_pending",
)
_REPAIR_FAILED = (
    "remapped_rows/remapped_row_failure",
    "ecc_errors/aggregate/sram_threshold_exceeded",
    "ecc_errors/unrepairable_memory",
)
_LISTED_GPU = re.compile(r"GPU \d+: (?P<name>.*) \(UUID: (?P<uuid>[^)]+)\)")
_LISTED_MIG = re.compile(
    r"\s+MIG (?P<profile>\S+)\s+Device\s+(?P<index>\d+): \(UUID: (?P<uuid>[^)]+)\)"
)


def describe(root: Element, listing: str = "") -> Json:
    """The driver and its GPUs. MIG profile names come from `listing`, as the query has none."""
    listed = parse_listing(listing)
    gpus = root.findall("gpu")
    # By position where that is safe, as a driver may hide UUIDs or give several cards the same.
    by_uuid = {gpu["uuid"]: gpu for gpu in listed}
    matching = (
        listed
        if len(listed) == len(gpus)
        else [by_uuid.get(_text(gpu, "uuid"), {}) for gpu in gpus]
    )
    return {
        "driver_version": _text(root, "driver_version"),
        "cuda_version": _text(root, "cuda_version"),
        "attached_gpus": _integer(root, "attached_gpus"),
        "gpus": [
            _gpu(index, gpu, matching[index].get("mig_devices", []))
            for index, gpu in enumerate(gpus)
        ],
    }


def is_whole(root: Element) -> bool:
    """For plain output, which has no closing tag. Every GPU's description ends with its processes."""
    return 0 < len(root.findall("gpu/processes")) == _integer(root, "attached_gpus")


def gpu_processes(facts: Json) -> list[str]:
    return sorted(
        {
            f"{each['name']} (pid {each['pid']})"
            for gpu in facts["gpus"] or []
            for each in gpu["processes"]
        }
    )


def parse_listing(listing: str) -> list[Json]:
    gpus: list[Json] = []
    for line in listing.splitlines():
        if gpu := _LISTED_GPU.match(line):
            gpus.append({**gpu.groupdict(), "mig_devices": []})
        elif gpus and (device := _LISTED_MIG.match(line)):
            gpus[-1]["mig_devices"].append({**device.groupdict(), "index": int(device["index"])})
    return gpus


def xml_tree(xml: str) -> Element:
    # Warnings may stand before and after the document.
    document = re.search(r"<nvidia_smi_log>.*</nvidia_smi_log>", xml, re.DOTALL)
    try:
        if document:
            return ElementTree.fromstring(_PROCESS_NAME.sub(_escape_name, document[0]))
        seen = f"{len(xml)} characters that are no whole XML document" if xml.strip() else "nothing"
    except ElementTree.ParseError as error:
        seen = f"malformed XML ({error})"
    raise FleetError(
        "smi_unreadable",
        f"`nvidia-smi -q -x` printed {seen}.",
        "Run it on the host and look for NVRM lines in `dmesg`; reboot the host if it still breaks off.",
    )


def _escape_name(name: re.Match[str]) -> str:
    """Drivers print a process's name as it is, whatever it holds."""
    return escape("".join(filter(str.isprintable, unescape(name[0]))))


def _gpu(index: int, gpu: Element, slices: list[Json]) -> Json:
    listed = {device["index"]: device for device in slices}
    mig_enabled = _text(gpu, "mig_mode/current_mig") == "Enabled"
    pending = _text(gpu, "mig_mode/pending_mig")
    return {
        "index": index,
        "name": _text(gpu, "product_name"),
        "uuid": _text(gpu, "uuid"),
        "pci_bus_id": gpu.get("id"),
        "vbios": _text(gpu, "vbios_version"),
        "memory_mib": _integer(gpu, "fb_memory_usage/total"),
        "mig_enabled": None
        if _ERROR.search(gpu.findtext("mig_mode/current_mig") or "")
        else mig_enabled,
        "mig_pending": pending is not None and (pending == "Enabled") != mig_enabled,
        "mig_devices": [
            _mig_device(device, listed) for device in gpu.findall("mig_devices/mig_device")
        ],
        "processes": [
            {"pid": _integer(process, "pid"), "name": _text(process, "process_name")}
            for process in gpu.findall("processes/process_info")
            if _text(process, "type") != "G"  # a display server does not make a GPU busy
        ],
        "power_limit_w": _watts(gpu, "current_power_limit", "enforced_power_limit", "power_limit"),
        "power_draw_w": _watts(gpu, "average_power_draw", "power_draw", "instant_power_draw"),
        "temperature_c": _integer(gpu, "temperature/gpu_temp"),
        "pcie_width": _integer(gpu, "pci/pci_gpu_link_info/link_widths/current_link_width"),
        "pcie_max_width": _integer(gpu, "pci/pci_gpu_link_info/link_widths/max_link_width"),
        **_condition(gpu),
    }


def _condition(gpu: Element) -> Json:
    reasons = [*gpu.findall("clocks_event_reasons/*"), *gpu.findall("clocks_throttle_reasons/*")]
    active = [
        re.sub(r"clocks_\w+?_reason_", "", reason.tag)
        for reason in reasons
        if _text(reason, ".") == "Active"
    ]
    counters = [
        each for each in gpu.findall("ecc_errors/volatile/*") if "uncorrectable" in each.tag
    ]
    counts = [
        _integer(counter, ".")
        for counter in (*counters, *gpu.findall("ecc_errors/volatile/double_bit/total"))
    ]
    return {
        "slowdowns": [reason for reason in active if reason.endswith("slowdown")],
        "ecc_uncorrectable": sum(filter(None, counts))
        if any(count is not None for count in counts)
        else None,
        "memory_repair_pending": _any_yes(gpu, *_REPAIR_PENDING),
        "memory_repair_failed": _any_yes(gpu, *_REPAIR_FAILED),
        "reset_required": bool(
            _any_yes(gpu, "gpu_reset_status/reset_required")
            or _text(gpu, "gpu_recovery_action")
            or any(re.search("GPU requires reset|GPU is lost", text) for text in gpu.itertext())
        ),
        "fabric_state": _text(gpu, "fabric/state"),
        "fabric_status": _text(gpu, "fabric/status"),
    }


def _any_yes(gpu: Element, *paths: str) -> bool:
    return any(_text(gpu, path) == "Yes" for path in paths)


def _watts(gpu: Element, *names: str) -> float | None:
    readings = (
        _text(gpu, f"{section}/{name}")
        for name in names
        for section in ("gpu_power_readings", "power_readings")
    )
    return next(
        (float(watts[0]) for text in readings if (watts := re.match(r"\d+(\.\d+)?", text or ""))),
        None,
    )


def _mig_device(device: Element, listed: dict[int | None, Json]) -> Json:
    index = _integer(device, "index")
    return {
        "index": index,
        "profile": listed.get(index, {}).get("profile"),
        "uuid": listed.get(index, {}).get("uuid"),
        "memory_mib": _integer(device, "fb_memory_usage/total"),
    }


def _text(element: Element, path: str) -> str | None:
    text = (element.findtext(path) or "").strip()
    return None if not text or _NO_VALUE.fullmatch(text) else text


def _integer(element: Element, path: str) -> int | None:
    digits = re.match(r"\d+", _text(element, path) or "")
    return int(digits[0]) if digits else None
