"""From the tree of `nvidia-smi -q` to facts. A field that is absent or `N/A` becomes None.

Where several paths are tried for one fact, drivers of different ages use different ones.
"""

from __future__ import annotations

import re
from xml.etree.ElementTree import Element

from .hardware import DriverFacts, Gpu, GpuProcess, MigDevice
from .smi_listing import ListedGpu, ListedSlice, parse_listing

_NO_VALUE = re.compile(
    r"\[?(N/A|None|ERR!|Unknown Error|Not Supported|Insufficient Permissions"
    r"|.*deprecated|GPU (is lost|requires reset))\]?"
)
_ERROR = re.compile("Error|ERR!|lost|reset")
_NEEDS_RESET = re.compile("GPU requires reset|GPU is lost")
_GRAPHICS_PROCESS = "G"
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
_FABRIC_WHEN_HEALTHY = {
    "bandwidth": "Full",
    "route_recovery_in_progress": "False",
    "route_unhealthy": "False",
    "incorrect_configuration": "False",
}


def describe(root: Element, listing: str = "") -> DriverFacts:
    """The driver and its GPUs. MIG profile names come from `listing`, as the query has none."""
    listed = parse_listing(listing)
    elements = root.findall("gpu")
    gpus = []
    for index, element in enumerate(elements):
        # By position where that is safe, as a driver may hide UUIDs or give several cards the same.
        if len(listed) == len(elements):
            slices = listed[index]["mig_devices"]
        else:
            slices = _slices_by_uuid(listed, _text(element, "uuid"))
        gpus.append(_gpu(index, element, slices))
    return DriverFacts(
        driver_version=_text(root, "driver_version"),
        cuda_version=_text(root, "cuda_version"),
        attached_gpus=_integer(root, "attached_gpus"),
        gpus=gpus,
    )


def is_whole(root: Element) -> bool:
    """For plain output, which has no closing tag. Each GPU's part ends with its processes."""
    described = len(root.findall("gpu/processes"))
    return described > 0 and described == _integer(root, "attached_gpus")


def gpu_processes(facts: DriverFacts) -> list[str]:
    """The compute processes, each once and in order, as `python (pid 7)`."""
    processes = set()
    for gpu in facts["gpus"] or []:
        for process in gpu["processes"]:
            processes.add(f"{process['name']} (pid {process['pid']})")
    return sorted(processes)


def _slices_by_uuid(listed: list[ListedGpu], uuid: str | None) -> list[ListedSlice]:
    for gpu in reversed(listed):
        if gpu["uuid"] == uuid:
            return gpu["mig_devices"]
    return []


def _gpu(index: int, gpu: Element, slices: list[ListedSlice]) -> Gpu:
    devices = gpu.findall("mig_devices/mig_device")
    return Gpu(
        index=index,
        name=_text(gpu, "product_name"),
        uuid=_text(gpu, "uuid"),
        pci_bus_id=gpu.get("id"),
        vbios=_text(gpu, "vbios_version"),
        memory_mib=_integer(gpu, "fb_memory_usage/total"),
        mig_enabled=_mig_enabled(gpu),
        mig_pending=_mig_pending(gpu),
        mig_devices=[_mig_device(device, slices) for device in devices],
        processes=_compute_processes(gpu),
        power_limit_w=_watts(gpu, "current_power_limit", "enforced_power_limit", "power_limit"),
        power_draw_w=_watts(gpu, "average_power_draw", "power_draw", "instant_power_draw"),
        temperature_c=_integer(gpu, "temperature/gpu_temp"),
        pcie_width=_integer(gpu, "pci/pci_gpu_link_info/link_widths/current_link_width"),
        pcie_max_width=_integer(gpu, "pci/pci_gpu_link_info/link_widths/max_link_width"),
        slowdowns=_slowdowns(gpu),
        ecc_uncorrectable=_uncorrectable_errors(gpu),
        memory_repair_pending=_any_says_yes(gpu, _REPAIR_PENDING),
        memory_repair_failed=_any_says_yes(gpu, _REPAIR_FAILED),
        reset_required=_needs_reset(gpu),
        fabric_state=_text(gpu, "fabric/state"),
        fabric_status=_text(gpu, "fabric/status"),
        serial=_serial(gpu),
        recovery_action=_text(gpu, "gpu_recovery_action"),
        fabric_health=_text(gpu, "fabric/health/summary"),
        fabric_faults=_fabric_faults(gpu),
        fabric_clique=_fabric_clique(gpu),
        sm_clock_mhz=_integer(gpu, "clocks/sm_clock"),
        default_power_limit_w=_watts(gpu, "default_power_limit"),
        pcie_max_generation=_integer(gpu, "pci/pci_gpu_link_info/pcie_gen/max_link_gen"),
    )


def _serial(gpu: Element) -> str | None:
    """A card that has none may show zeros."""
    serial = _text(gpu, "serial") or ""
    if not serial.strip("0"):
        return None
    return serial


def _fabric_faults(gpu: Element) -> list[str]:
    faults = []
    for name, healthy in _FABRIC_WHEN_HEALTHY.items():
        value = _text(gpu, f"fabric/health/{name}")
        if value not in (None, healthy):
            faults.append(f"{name}: {value}")
    return faults


def _fabric_clique(gpu: Element) -> str | None:
    """A fabric that ends at the host's own board has zeros for its cluster."""
    cluster = _text(gpu, "fabric/clusterUuid") or ""
    clique = _text(gpu, "fabric/cliqueId")
    if clique is None or not cluster.strip("0-"):
        return None
    return f"{cluster}.{clique}"


def _mig_enabled(gpu: Element) -> bool | None:
    """`N/A` is a card that cannot do MIG. An error leaves the mode unknown."""
    mode = gpu.findtext("mig_mode/current_mig", "")
    if _ERROR.search(mode):
        return None
    return mode.strip() == "Enabled"


def _mig_pending(gpu: Element) -> bool:
    next_mode = _text(gpu, "mig_mode/pending_mig")
    if next_mode is None:
        return False
    is_enabled = _text(gpu, "mig_mode/current_mig") == "Enabled"
    will_be_enabled = next_mode == "Enabled"
    return will_be_enabled != is_enabled


def _mig_device(element: Element, slices: list[ListedSlice]) -> MigDevice:
    device = MigDevice(
        index=_integer(element, "index"),
        profile=None,
        uuid=None,
        memory_mib=_integer(element, "fb_memory_usage/total"),
    )
    for listed in slices:
        if listed["index"] == device["index"]:
            device["profile"] = listed["profile"]
            device["uuid"] = listed["uuid"]
    return device


def _compute_processes(gpu: Element) -> list[GpuProcess]:
    processes = []
    for process in gpu.findall("processes/process_info"):
        if _text(process, "type") == _GRAPHICS_PROCESS:
            continue  # a display server does not make a GPU busy
        name = _text(process, "process_name")
        processes.append(GpuProcess(pid=_integer(process, "pid"), name=name))
    return processes


def _watts(gpu: Element, *names: str) -> float | None:
    """The first of these readings that the driver gives."""
    for name in names:
        for section in ("gpu_power_readings", "power_readings"):
            watts = re.match(r"\d+(\.\d+)?", _text(gpu, f"{section}/{name}") or "")
            if watts:
                return float(watts[0])
    return None


def _slowdowns(gpu: Element) -> list[str]:
    """Other reasons for low clocks, such as idling or a power cap, are no fault."""
    reasons = gpu.findall("clocks_event_reasons/*") + gpu.findall("clocks_throttle_reasons/*")
    slowdowns = []
    for reason in reasons:
        name = re.sub(r"clocks_\w+?_reason_", "", reason.tag)
        if name.endswith("slowdown") and _text(reason, ".") == "Active":
            slowdowns.append(name)
    return slowdowns


def _uncorrectable_errors(gpu: Element) -> int | None:
    counters = gpu.findall("ecc_errors/volatile/double_bit/total")
    for counter in gpu.findall("ecc_errors/volatile/*"):
        if "uncorrectable" in counter.tag:
            counters.append(counter)

    counts = []
    for counter in counters:
        errors = _integer(counter, ".")
        if errors is not None:
            counts.append(errors)
    if not counts:
        return None
    return sum(counts)


def _needs_reset(gpu: Element) -> bool:
    if _text(gpu, "gpu_reset_status/reset_required") == "Yes":
        return True
    if _text(gpu, "gpu_recovery_action"):
        return True
    # The driver puts these words in the place of whichever values it can no longer read.
    return any(_NEEDS_RESET.search(text) for text in gpu.itertext())


def _any_says_yes(gpu: Element, paths: tuple[str, ...]) -> bool:
    return any(_text(gpu, path) == "Yes" for path in paths)


def _text(element: Element, path: str) -> str | None:
    text = element.findtext(path, "").strip()
    if not text or _NO_VALUE.fullmatch(text):
        return None
    return text


def _integer(element: Element, path: str) -> int | None:
    """The number that the field begins with: `81920 MiB` gives 81920."""
    digits = re.match(r"\d+", _text(element, path) or "")
    if not digits:
        return None
    return int(digits[0])
