"""Which of a host's GPUs the run is known not to use. Nothing here does anything."""

from __future__ import annotations

from ...._gpu.hardware import Gpu
from ...._gpu.smi_sample import address_in
from ...protocol import Job
from .memory import Memory


def idle_gpus(memory: Memory, job: Job) -> set[str | None]:
    """Their addresses. A GPU that the run may yet use is not among them."""
    gpus = memory["gpus"] or []
    possible = [] if memory["all_ranks_seen"] else _visible(gpus, job)
    idle = {address_in(gpu["pci_bus_id"]) for gpu in gpus if gpu not in possible}
    return idle - set(memory["used_gpus"])


def _visible(gpus: list[Gpu], job: Job) -> list[Gpu]:
    """All of them, unless CUDA_VISIBLE_DEVICES plainly says otherwise."""
    listed = job["env"].get("CUDA_VISIBLE_DEVICES")
    if listed is None:
        return gpus
    # CUDA puts faster models first, and a container numbers only the GPUs that it was given.
    is_one_model = len({gpu["name"] for gpu in gpus}) == 1
    is_in_bus_order = is_one_model or job["env"].get("CUDA_DEVICE_ORDER") == "PCI_BUS_ID"
    has_our_numbers = is_in_bus_order and not job["wrapper"]

    visible = []
    for entry in map(str.strip, listed.split(",")):
        if entry in ("", "-1"):  # CUDA reads no further
            break
        if entry.startswith("GPU-"):
            visible += [gpu for gpu in gpus if (gpu["uuid"] or entry).startswith(entry)]
        elif entry.isdecimal() and has_our_numbers:
            visible += [gpu for gpu in gpus if gpu["index"] == int(entry)]
        else:
            return gpus
    return visible
