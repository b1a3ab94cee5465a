"""Asks the driver only for what changes while GPUs work.

`nvidia-smi -q` reads hundreds of values from each GPU, and takes seconds on a busy host.
"""

from __future__ import annotations

import re
from collections import defaultdict
from typing import NamedTuple
from xml.etree.ElementTree import Element, SubElement

from .hardware import Gpu
from .smi import Smi
from .smi_errors import error_of, known_error
from .smi_output import describe

_SLOWDOWNS = (
    "hw_slowdown",
    "hw_thermal_slowdown",
    "hw_power_brake_slowdown",
    "sw_thermal_slowdown",
)
# Each field of --query-gpu, and where `-q -x` has it. The reasons go by their old name, which new
# drivers know too. One field that a driver does not know fails the whole query.
_PATHS = {
    "uuid": "uuid",
    "temperature.gpu": "temperature/gpu_temp",
    "clocks.sm": "clocks/sm_clock",
    "power.draw": "power_readings/power_draw",
    "pcie.link.width.current": "pci/pci_gpu_link_info/link_widths/current_link_width",
    "pcie.link.width.max": "pci/pci_gpu_link_info/link_widths/max_link_width",
    "ecc.errors.uncorrected.volatile.total": "ecc_errors/volatile/uncorrectable",
    **{f"clocks_throttle_reasons.{name}": f"clocks_event_reasons/{name}" for name in _SLOWDOWNS},
    "name": "product_name",  # last, as it might hold a comma
}
_FIELDS = ("index", "pci.bus_id", *_PATHS)
_CSV = "--format=csv,noheader,nounits"
_LOST = "GPU is lost"  # in the place of a value
_ADDRESS = re.compile(r"(?<![0-9a-f])([0-9a-f]{4,8}):([0-9a-f]{2}):([0-9a-f]{2})", re.IGNORECASE)


class Sample(NamedTuple):
    gpus: list[Gpu]  # those that answer; what was not asked for is None, False or empty
    lost: list[str]  # the addresses of the GPUs that the driver says it has lost


def sample_gpus(smi: Smi) -> Sample:
    """Raises FleetError if nvidia-smi hangs, or fails without naming a GPU that it has lost."""
    answer = smi.ask(f"--query-gpu={','.join(_FIELDS)}", _CSV)
    gpus = []
    lost = []
    for line in answer.text.splitlines():
        values = [value.strip() for value in line.split(",", len(_FIELDS) - 1)]
        is_row = len(values) == len(_FIELDS) and values[0].isdecimal()
        address = address_in(line)
        if is_row and _LOST not in line:
            gpus.append(_gpu(values))
        elif address and _tells_of_a_loss(line):
            lost.append(address)

    has_failed = answer.exit_code != 0 and not _tells_of_a_loss(answer.text)
    if has_failed or not (gpus or lost):
        raise error_of(answer)
    return Sample(gpus, lost)


def compute_pids(smi: Smi) -> dict[str, set[int]]:
    """The processes on each GPU that has any, by its address. Raises FleetError if it hangs."""
    answer = smi.ask("--query-compute-apps=gpu_bus_id,pid", _CSV)
    pids = defaultdict(set)
    for line in answer.text.splitlines():
        address = address_in(line)
        pid = line.rpartition(",")[2].strip()
        if address and pid.isdecimal():
            pids[address].add(int(pid))
    return dict(pids)


def address_in(text: str | None) -> str | None:
    """The first PCI address, as 0000:3b:00. nvidia-smi and the kernel log write it differently."""
    address = _ADDRESS.search(text or "")
    if not address:
        return None
    domain, bus, device = address.groups()
    return f"{int(domain, 16):04x}:{bus}:{device}".lower()


def _tells_of_a_loss(text: str) -> bool:
    error = known_error(text)
    return error is not None and error.finding.code == "gpu_lost"


def _gpu(values: list[str]) -> Gpu:
    """By way of the tree of `-q -x`, so that a value means the same in both."""
    index, bus_id, *readings = values
    root = Element("nvidia_smi_log")
    card = SubElement(root, "gpu", id=bus_id)
    for path, reading in zip(_PATHS.values(), readings):
        element = card
        for tag in path.split("/"):
            element = SubElement(element, tag)
        element.text = reading
    (gpu,) = describe(root)["gpus"] or []
    gpu["index"] = int(index)
    return gpu
