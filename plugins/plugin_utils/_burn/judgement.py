"""What the judging of a burn says of each GPU and host."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Literal, TypedDict

from ...module_utils._common.findings import Finding

Verdict = Literal[
    "pass",
    "fail",  # the hardware is at fault; software that is missing or broken never gives this
    "inconclusive",  # the evidence neither clears nor names it
    "skipped",  # busy, or in MIG mode
]
Bits = Literal[
    "agree",  # with itself, and with most like GPUs
    "repeatable",  # with itself; it has no like GPU
    "disputed",  # like GPUs differ, and no result has a majority
    "outvoted",
    "unstable",  # the same work gave it different results
]


class GpuResult(TypedDict):
    """One GPU in a task's result. The rates are of its last try. None was not measured."""

    uuid: str  # on CPUs, the worker's name
    index: int | None  # as nvidia-smi counts where the burn ran
    pci_bus_id: str | None
    model: str | None
    verdict: Verdict
    tries: int
    matmul_tflops: float | None
    memory_gbs: float | None
    to_gpu_gbs: float | None
    to_host_gbs: float | None
    bits: Bits | None
    digest: str | None  # of its most frequent result
    max_temperature_c: int | None
    min_sm_clock_mhz: int | None
    max_power_w: float | None
    slowdowns: list[str]


@dataclass(frozen=True)
class HostJudgement:
    """A host has the worst verdict of its GPUs. It is skipped only if all of them were."""

    verdict: Verdict
    gpus: list[GpuResult]
    findings: list[Finding]  # each has its host
