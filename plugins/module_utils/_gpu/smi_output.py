"""Reads what `nvidia-smi -q -x` and `nvidia-smi -L` print. A field that is absent or `N/A` becomes None."""

from __future__ import annotations

import re
from xml.etree import ElementTree
from xml.etree.ElementTree import Element

from .._common.findings import FleetError, Json

_NO_VALUE = re.compile(r"\[?(N/A|None|Unknown Error|Not Supported|Insufficient Permissions|.*deprecated|GPU .*)\]?")
_LISTED_GPU = re.compile(r"GPU \d+: (?P<name>.*) \(UUID: (?P<uuid>[^)]+)\)")
_LISTED_MIG = re.compile(r"\s+MIG (?P<profile>\S+)\s+Device\s+(?P<index>\d+): \(UUID: (?P<uuid>[^)]+)\)")


def parse_query(xml: str, listing: str = "") -> Json:
    """The driver and its GPUs. MIG profile names come from `listing`, as the XML has none."""
    root = _document(xml)
    slices = {gpu["uuid"]: gpu["mig_devices"] for gpu in parse_listing(listing)}
    return {
        "driver_version": _text(root, "driver_version"),
        "cuda_version": _text(root, "cuda_version"),
        "gpus": [_gpu(index, gpu, slices) for index, gpu in enumerate(root.findall("gpu"))],
    }


def parse_listing(listing: str) -> list[Json]:
    gpus: list[Json] = []
    for line in listing.splitlines():
        if gpu := _LISTED_GPU.match(line):
            gpus.append({**gpu.groupdict(), "mig_devices": []})
        elif gpus and (device := _LISTED_MIG.match(line)):
            gpus[-1]["mig_devices"].append({**device.groupdict(), "index": int(device["index"])})
    return gpus


def _document(xml: str) -> Element:
    # Warnings may stand before and after the document.
    document = re.search(r"<nvidia_smi_log>.*</nvidia_smi_log>", xml, re.DOTALL)
    try:
        if document:
            return ElementTree.fromstring(document[0])
        seen = f"{len(xml)} characters that are no whole XML document" if xml.strip() else "nothing"
    except ElementTree.ParseError as error:
        seen = f"malformed XML ({error})"
    raise FleetError(
        "smi_unreadable",
        f"`nvidia-smi -q -x` printed {seen}.",
        "Run it on the host and look for NVRM lines in `dmesg`; reboot the host if it still breaks off.",
    )


def _gpu(index: int, gpu: Element, slices: dict[str, list[Json]]) -> Json:
    uuid = _text(gpu, "uuid")
    listed = {device["index"]: device for device in slices.get(uuid or "", [])}
    return {
        "index": index,
        "name": _text(gpu, "product_name"),
        "uuid": uuid,
        "pci_bus_id": gpu.get("id"),
        "vbios": _text(gpu, "vbios_version"),
        "memory_mib": _integer(gpu, "fb_memory_usage/total"),
        "mig_enabled": _text(gpu, "mig_mode/current_mig") == "Enabled",
        "mig_devices": [_mig_device(device, listed) for device in gpu.findall("mig_devices/mig_device")],
        "processes": [
            {"pid": _integer(process, "pid"), "name": _text(process, "process_name")}
            for process in gpu.findall("processes/process_info")
            if _text(process, "type") != "G"  # a display server does not make a GPU busy
        ],
    }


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
