"""Reads plain `nvidia-smi -q` into the tree that `-q -x` would give, for drivers whose XML is malformed."""

from __future__ import annotations

import re
from xml.etree.ElementTree import Element, SubElement

_FIELD = re.compile(r"(?P<indent> *)(?P<name>\S.*?)(?:\s+: ?(?P<value>.*?))?\s*")
_GPU = re.compile(r"GPU ([0-9A-Fa-f]+:[0-9A-Fa-f:.]+)")

# The fields that we read and that the XML names otherwise, by their parent.
_XML_NAMES = {
    "gpu": {"gpu_uuid": "uuid"},
    "mig_mode": {"current": "current_mig", "pending": "pending_mig"},
    "mig_device": {"shared_fb_memory_usage": "fb_memory_usage"},
    "pci": {"gpu_link_info": "pci_gpu_link_info"},
    "pci_gpu_link_info": {"link_width": "link_widths"},
    "link_widths": {"max": "max_link_width", "current": "current_link_width"},
    "remapped_rows": {
        "pending": "remapped_row_pending",
        "remapping_failure_occurred": "remapped_row_failure",
    },
    "retired_pages": {"pending_page_blacklist": "pending_retirement"},
    "process_info": {"process_id": "pid", "name": "process_name"},
}
# The text gives a list's items no heading; each starts where this field comes again.
_LISTS = {"mig_devices": "mig_device", "processes": "process_info"}


def text_tree(text: str) -> Element:
    root = Element("nvidia_smi_log")
    open_elements = [(-1, root)]
    for field in filter(None, map(_FIELD.fullmatch, text.splitlines())):
        depth = len(field["indent"])
        while open_elements[-1][0] >= depth:
            open_elements.pop()
        element = _add(open_elements[-1][1], field["name"])
        element.text = field["value"]
        if field["value"] is None:
            open_elements.append((depth, element))
    return root


def _add(parent: Element, label: str) -> Element:
    if gpu := _GPU.fullmatch(label):
        return SubElement(parent, "gpu", id=gpu[1])
    name = re.sub(r"\W+", "_", label.lower())
    if parent.tag == "gpu" and name == "mig_device":
        name = "mig_devices"
    if item := _LISTS.get(parent.tag):
        name = _XML_NAMES[item].get(name, name)
        starts_item = not len(parent) or parent[-1][0].tag == name
        return SubElement(SubElement(parent, item) if starts_item else parent[-1], name)
    return SubElement(parent, _XML_NAMES.get(parent.tag, {}).get(name, name))
