"""Each GPU of a check, with what it did in each try."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass
from typing import NamedTuple

from ...module_utils._burn.events import GpuBurn
from ...module_utils._common.findings import Finding
from .judgement import Verdict
from .reading import Burn

LEFT_ALONE = ("busy", "mig")


@dataclass(frozen=True, eq=False)
class TriedGpu:
    host: str
    tries: list[GpuBurn]  # one or two

    @property
    def last(self) -> GpuBurn:
        """Its last whole try, or else the last one."""
        whole = [attempt for attempt in self.tries if attempt["fault"] is None]
        return (whole or self.tries)[-1]

    @property
    def name(self) -> str:
        uuid, card = self.last["uuid"], self.last["card"]
        if self.last["device"] == "cpu":
            return f"The CPU of {self.host}"
        if card is None:
            return f"{uuid} of {self.host}"
        # Not by its index, which is another in a pod than on the host.
        return f"The GPU at {card['pci_bus_id']} of {self.host} ({uuid})"


class Remark(NamedTuple):
    """A finding about a GPU, and the best verdict that the GPU can have with it."""

    gpu: TriedGpu
    verdict: Verdict
    finding: Finding


def tried_gpus(first: Mapping[str, Burn], second: Mapping[str, Burn]) -> list[TriedGpu]:
    """A pod may get other GPUs for the second try. Those have one try."""
    found: dict[tuple[str, str], TriedGpu] = {}
    for host, burn in [*first.items(), *second.items()]:
        for attempt in burn.gpus:
            gpu = found.setdefault((host, attempt["uuid"]), TriedGpu(host, []))
            gpu.tries.append(attempt)
    return list(found.values())
