"""A simulated nvidia-smi.

Nodes run a copy of this file, so it imports nothing of the lab and little else.
"""

import json
import sys
import time
from collections.abc import Mapping
from typing import NotRequired, TypedDict

DESCRIPTION = "/etc/lab/gpus.json"

CLOCK_EVENTS = (
    "gpu_idle",
    "applications_clocks_setting",
    "sw_power_cap",
    "hw_slowdown",
    "hw_thermal_slowdown",
    "hw_power_brake_slowdown",
    "sync_boost",
    "sw_thermal_slowdown",
    "display_clocks_setting",
)
_MULTIPROCESSORS_PER_SLICE = 14
_BOOST_CLOCK_MHZ = 1410
_SHORT_OPTIONS = {"--query": "-q", "--xml-format": "-x", "--list-gpus": "-L"}

# XML elements by their tag. A mapping holds child elements, and a list repeats the element.
_Elements = Mapping[str, "str | int | _Elements | list[_Elements]"]


class MigDevice(TypedDict):
    profile: str
    uuid: str
    memory_mib: int


class Process(TypedDict):
    pid: int
    name: str
    memory_mib: int
    type: NotRequired[str]  # C (compute, the default) or G (graphics)


class Gpu(TypedDict):
    name: str
    architecture: str
    uuid: str
    serial: str
    minor_number: int
    vbios: str
    bus_id: str
    pcie_generation: int
    pcie_generation_max: int
    link_width: int
    link_width_max: int
    memory_mib: int
    mig_current: str  # Enabled, Disabled or N/A
    mig_pending: str
    mig_devices: list[MigDevice]
    ecc_correctable: int
    ecc_uncorrectable: int
    remapped_rows_correctable: int
    remapped_rows_uncorrectable: int
    remap_pending: bool
    remap_failure: bool
    clock_events: list[str]  # the active ones of CLOCK_EVENTS
    temperature_c: int
    power_draw_w: float
    power_limit_w: float
    processes: list[Process]
    nvlinks_active: int
    nvlinks: int
    sm_clock_mhz: NotRequired[int]


class Failure(TypedDict):
    text: str
    exit_code: int


class Host(TypedDict):
    driver_version: str
    cuda_version: str
    gpus: list[Gpu]
    failure: NotRequired[Failure]
    hang: NotRequired[bool]


def render_list(host: Host) -> str:
    """What `nvidia-smi -L` prints."""
    lines = []
    for index, gpu in enumerate(host["gpus"]):
        lines.append(f"GPU {index}: {gpu['name']} (UUID: {gpu['uuid']})\n")
        for number, device in enumerate(gpu["mig_devices"]):
            lines.append(
                f"  MIG {device['profile']:<11} Device {number:>2}: (UUID: {device['uuid']})\n"
            )
    return "".join(lines)


def render_nvlinks(host: Host) -> str:
    """What `nvidia-smi nvlink --status` prints."""
    lines = []
    for index, gpu in enumerate(host["gpus"]):
        lines.append(f"GPU {index}: {gpu['name']} (UUID: {gpu['uuid']})\n")
        active = 0 if gpu["mig_current"] == "Enabled" else gpu["nvlinks_active"]
        if active:
            for link in range(gpu["nvlinks"]):
                speed = "25 GB/s" if link < active else "<inactive>"
                lines.append(f"\t Link {link}: {speed}\n")
        elif gpu["nvlinks"]:
            lines.append("NVML: Unable to retrieve NVLink information as all links are inActive\n")
    return "".join(lines)


def render_xml(host: Host, timestamp: str = "Thu Jan  1 00:00:00 2026") -> str:
    """What `nvidia-smi -q -x` prints."""
    log = {
        "timestamp": timestamp,
        "driver_version": host["driver_version"],
        "cuda_version": host["cuda_version"],
        "attached_gpus": len(host["gpus"]),
        **{f'gpu id="{gpu["bus_id"]}"': _gpu(gpu) for gpu in host["gpus"]},
    }
    prologue = '<?xml version="1.0" ?>\n<!DOCTYPE nvidia_smi_log SYSTEM "nvsmi_device_v12.dtd">\n'
    return prologue + _element("nvidia_smi_log", log)


def respond(host: Host, arguments: list[str]) -> tuple[str, int]:
    """The output and the exit code for a command line."""
    if "failure" in host:
        return host["failure"]["text"].rstrip("\n") + "\n", host["failure"]["exit_code"]
    if not host["gpus"]:
        return "No devices were found\n", 6
    short = sorted(_SHORT_OPTIONS.get(word, word) for word in arguments)
    if short == ["-q", "-x"]:
        return render_xml(host, time.ctime()), 0
    if short == ["-L"]:
        return render_list(host), 0
    if short in (["--status", "nvlink"], ["-s", "nvlink"]):
        return render_nvlinks(host), 0
    if len(short) == 2 and short[0] == "--format=csv,noheader,nounits":
        query, _, fields = short[1].partition("=")
        if query in ("--query-gpu", "--query-compute-apps"):
            return _answer_query(host, query, fields.split(","))
    known = "-L, -q -x, nvlink --status, --query-gpu and --query-compute-apps"
    return f"The lab's simulated nvidia-smi answers only {known}.\n", 2


def _answer_query(host: Host, query: str, fields: list[str]) -> tuple[str, int]:
    rows: list[Mapping[str, object]] = []
    for index, gpu in enumerate(host["gpus"]):
        if query == "--query-gpu":
            rows.append(_queried(index, gpu))
        else:
            rows += [{"gpu_bus_id": gpu["bus_id"], "pid": each["pid"]} for each in gpu["processes"]]
    try:
        lines = [", ".join(str(row[field]) for field in fields) for row in rows]
    except KeyError as unknown:
        return f'Field "{unknown.args[0]}" is not a valid field to query.\n', 2
    return "".join(f"{line}\n" for line in lines), 0


def _queried(index: int, gpu: Gpu) -> Mapping[str, object]:
    values: dict[str, object] = {
        "index": index,
        "name": gpu["name"],
        "uuid": gpu["uuid"],
        "pci.bus_id": gpu["bus_id"],
        "temperature.gpu": gpu["temperature_c"],
        "clocks.sm": gpu.get("sm_clock_mhz", _BOOST_CLOCK_MHZ),
        "power.draw": f"{gpu['power_draw_w']:.2f}",
        "pcie.link.width.current": gpu["link_width"],
        "pcie.link.width.max": gpu["link_width_max"],
        "ecc.errors.uncorrected.volatile.total": gpu["ecc_uncorrectable"],
    }
    for name in CLOCK_EVENTS:
        is_active = name in gpu["clock_events"]
        values[f"clocks_throttle_reasons.{name}"] = "Active" if is_active else "Not Active"
    return values


def _element(tag: str, content: object, indent: str = "") -> str:
    """A dict holds child elements, a list repeats the element, and anything else is text."""
    if isinstance(content, list):
        return "".join(_element(tag, item, indent) for item in content)
    if isinstance(content, dict):
        children = [_element(name, value, indent + "\t") for name, value in content.items()]
        inner = "\n" + "".join(children) + indent
    else:
        inner = str(content).replace("&", "&amp;").replace("<", "&lt;").replace(">", "&gt;")
    return f"{indent}<{tag}>{inner}</{tag.split()[0]}>\n"


def _gpu(gpu: Gpu) -> _Elements:
    power_limit = f"{gpu['power_limit_w']:.2f} W"
    slices = [_mig_device(index, device) for index, device in enumerate(gpu["mig_devices"])]
    used_mib = sum(process["memory_mib"] for process in gpu["processes"])
    ecc_counts = {
        "sram_correctable": 0,
        "sram_uncorrectable": 0,
        "dram_correctable": gpu["ecc_correctable"],
        "dram_uncorrectable": gpu["ecc_uncorrectable"],
    }
    return {
        "product_name": gpu["name"],
        "product_brand": "NVIDIA",
        "product_architecture": gpu["architecture"],
        "persistence_mode": "Enabled",
        "mig_mode": {"current_mig": gpu["mig_current"], "pending_mig": gpu["mig_pending"]},
        "mig_devices": {"mig_device": slices} if slices else "\n\t\t\tNone\n\t\t",
        "serial": gpu["serial"],
        "uuid": gpu["uuid"],
        "minor_number": gpu["minor_number"],
        "vbios_version": gpu["vbios"],
        "pci": _pci(gpu),
        "performance_state": "P0",
        "clocks_event_reasons": {
            f"clocks_event_reason_{name}": "Active" if name in gpu["clock_events"] else "Not Active"
            for name in CLOCK_EVENTS
        },
        "fb_memory_usage": _memory(gpu["memory_mib"], used_mib, reserved=gpu["memory_mib"] // 100),
        "compute_mode": "Default",
        "utilization": {"gpu_util": "N/A" if slices else f"{100 if gpu['processes'] else 0} %"},
        "ecc_mode": {"current_ecc": "Enabled", "pending_ecc": "Enabled"},
        "ecc_errors": {"volatile": ecc_counts, "aggregate": ecc_counts},
        "remapped_rows": "N/A" if gpu["mig_current"] == "Enabled" else _remapped_rows(gpu),
        "temperature": {
            "gpu_temp": f"{gpu['temperature_c']} C",
            "gpu_temp_max_threshold": "92 C",
            "gpu_temp_slow_threshold": "89 C",
        },
        "gpu_power_readings": {
            "power_state": "P0",
            "power_draw": f"{gpu['power_draw_w']:.2f} W",
            "current_power_limit": power_limit,
            "default_power_limit": power_limit,
            "max_power_limit": power_limit,
        },
        "clocks": {"sm_clock": f"{gpu.get('sm_clock_mhz', _BOOST_CLOCK_MHZ)} MHz"},
        "processes": {"process_info": [_process(process) for process in gpu["processes"]]},
    }


def _mig_device(index: int, device: MigDevice) -> _Elements:
    compute_slices = int(device["profile"][0])
    return {
        "index": index,
        "gpu_instance_id": 7 + index,
        "compute_instance_id": 0,
        "device_attributes": {
            "shared": {"multiprocessor_count": _MULTIPROCESSORS_PER_SLICE * compute_slices}
        },
        "ecc_error_count": {"volatile_count": {"sram_uncorrectable": 0}},
        "fb_memory_usage": _memory(device["memory_mib"], used=12, reserved=0),
    }


def _pci(gpu: Gpu) -> _Elements:
    domain, bus, slot = gpu["bus_id"].split(":")
    return {
        "pci_bus": bus,
        "pci_device": slot.partition(".")[0],
        "pci_domain": domain[-4:],
        "pci_bus_id": gpu["bus_id"],
        "pci_gpu_link_info": {
            "pcie_gen": {
                "max_link_gen": gpu["pcie_generation_max"],
                "current_link_gen": gpu["pcie_generation"],
            },
            "link_widths": {
                "max_link_width": f"{gpu['link_width_max']}x",
                "current_link_width": f"{gpu['link_width']}x",
            },
        },
        "replay_counter": 0,
    }


def _memory(total: int, used: int, reserved: int) -> dict[str, str]:
    amounts = {"total": total, "reserved": reserved, "used": used, "free": total - reserved - used}
    return {name: f"{amount} MiB" for name, amount in amounts.items()}


def _remapped_rows(gpu: Gpu) -> _Elements:
    return {
        "remapped_row_corr": gpu["remapped_rows_correctable"],
        "remapped_row_unc": gpu["remapped_rows_uncorrectable"],
        "remapped_row_pending": "Yes" if gpu["remap_pending"] else "No",
        "remapped_row_failure": "Yes" if gpu["remap_failure"] else "No",
    }


def _process(process: Process) -> _Elements:
    return {
        "gpu_instance_id": "N/A",
        "compute_instance_id": "N/A",
        "pid": process["pid"],
        "type": process.get("type", "C"),
        "process_name": process["name"],
        "used_memory": f"{process['memory_mib']} MiB",
    }


def main() -> int:
    with open(DESCRIPTION) as file:
        host: Host = json.load(file)
    while host.get("hang"):
        time.sleep(3600)
    output, code = respond(host, sys.argv[1:])
    sys.stdout.write(output)
    return code


if __name__ == "__main__":
    sys.exit(main())
