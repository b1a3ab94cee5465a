"""How the burn reports: by JSON lines among its other output, so its log is its whole result."""

from __future__ import annotations

import json
import os
from typing import Literal, TypedDict, Union

from .settings import Device

MARK = "GPUFLEET-BURN "

Test = Literal["matmul_tflops", "memory_gbs", "to_gpu_gbs", "to_host_gbs"]
FaultKind = Literal[
    "busy",  # left alone, as another process uses it
    "mig",  # left alone, as it is split
    "not_started",  # it is missing, or PyTorch is, or PyTorch cannot use it
    "out_of_memory",  # on the GPU or on the host
    "crashed",
    "hung",
]


class Fault(TypedDict):
    kind: FaultKind
    detail: str


class Card(TypedDict):
    """What nvidia-smi says before the load. None is a value that it does not give."""

    index: int
    pci_bus_id: str | None
    driver: str | None
    power_limit_w: float | None
    # The most that every link between the card and the CPU can do.
    pcie_generation: int | None
    pcie_max_width: int | None
    is_numa_local: bool  # the host's memory for its copies is known to be on its own NUMA node


class Setup(TypedDict):
    """What PyTorch says of a device, and of the work that it was given."""

    model: str
    memory_mib: int
    host_cpu: str  # its model
    side: int  # of the matrices
    dtype: str
    software: str  # all else that may change the bits of a result


class Sensors(TypedDict):
    """What nvidia-smi showed under load."""

    max_temperature_c: int | None
    min_sm_clock_mhz: int | None
    max_power_w: float | None
    slowdowns: list[str]  # as hw_thermal_slowdown


class GpuBurn(TypedDict):
    """Once for each GPU, at the end. One with a fault has what was measured until then."""

    event: Literal["gpu"]
    uuid: str  # on CPUs, the worker's name
    device: Device
    card: Card | None  # None on CPUs, and for a GPU that is missing
    setup: Setup | None  # None if it never started
    rates: dict[str, list[float]]  # by Test: the rate in each stretch of time
    digests: dict[str, int]  # how often the same work gave each result
    sensors: Sensors | None  # None if nvidia-smi gave nothing under load
    fault: Fault | None


class Finished(TypedDict):
    """The last line."""

    event: Literal["finished"]
    gpus: int


Event = Union[GpuBurn, Finished]


def emit(event: Event) -> None:
    os.write(1, f"\n{MARK}{json.dumps(event)}\n".encode())
