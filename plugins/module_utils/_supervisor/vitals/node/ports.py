"""What has happened to the fabric ports that worked when the attempt began."""

from __future__ import annotations

import time
from pathlib import Path
from typing import NamedTuple

from ...._common.findings import Finding
from ...._gpu.facts import addressed_ports, as_nics
from ...._gpu.hardware import Nic
from ...._gpu.health import pci
from ...._gpu.health.fabric_rules import LOST_ADAPTER_FIX, port_down, port_slow
from ...._gpu.health.protocol import HealthOptions
from ...._gpu.ports import full_name, is_active, rate_gbit
from ...._gpu.sysfs import LINK_ERROR_COUNTERS, port_counter, with_current_link
from .memory import Memory, Problem
from .source import Source, problem_with

_IT_WORKED = "It worked when the attempt began."
_RECENT = 120  # seconds for which a rise of a counter is shown


class _Reading(NamedTuple):
    at: float
    counts: dict[tuple[str, str], int]  # by port and counter


class PortSource(Source):
    name = "ports"
    every = 2

    def look(self) -> list[Problem]:
        sysfs = Path(self.options["sysfs_root"])
        if self.memory["ports"] is None:
            self.memory["ports"] = addressed_ports(sysfs)
        changed = {}
        for before in filter(is_active, self.memory["ports"] or []):
            now = with_current_link(sysfs, before)
            if now is None or not is_active(now) or 0 < rate_gbit(now) < rate_gbit(before):
                changed[full_name(before)] = now
        if not changed:
            return []

        problems = []
        for before in _working_fabric(self.memory, self.options):
            name = full_name(before)
            if name not in changed:
                continue
            now = changed[name]
            if now is None:
                message = f"The fabric port {name} is gone. {_IT_WORKED}"
                finding = Finding("ports_missing", message, LOST_ADAPTER_FIX)
                problems.append(problem_with(name, finding, "port"))
            elif not is_active(now):
                problems.append(problem_with(name, port_down(now, _IT_WORKED), "port"))
            else:
                problems.append(problem_with(name, port_slow(now, rate_gbit(before))))
        return problems

    def silence(self, seconds: float) -> Finding:
        message = f"The RDMA adapters have not told their ports' state for {seconds:g} s."
        return Finding("not_checked", message, LOST_ADAPTER_FIX)


class PortErrorSource(Source):
    """Apart from the ports' state, as each counter is a request to the adapter's firmware."""

    name = "port counters"
    every = 15

    def __init__(self, memory: Memory, options: HealthOptions) -> None:
        super().__init__(memory, options)
        self._readings: list[_Reading] = []  # the oldest first

    def look(self) -> list[Problem]:
        now = time.monotonic()
        counts = self._counts()
        if not counts:  # as before the fabric is known
            self.signs = []
            return []
        recent = [reading for reading in self._readings if now - reading.at <= _RECENT]
        self._readings = [*recent, _Reading(now, counts)]
        then, earlier = self._readings[0]

        signs = []
        for (port, counter), value in counts.items():
            rise = value - earlier.get((port, counter), value)
            if rise > 0:
                signs.append(
                    f"On the port {port}, {counter} rose by {rise:,} in {now - then:.0f} s."
                )
        self.signs = signs
        return []

    def _counts(self) -> dict[tuple[str, str], int]:
        sysfs = Path(self.options["sysfs_root"])
        counts = {}
        for port in _working_fabric(self.memory, self.options):
            for counter in LINK_ERROR_COUNTERS:
                value = port_counter(sysfs, port["name"], port["port"], counter)
                if value is not None:
                    counts[full_name(port), counter] = value
        return counts


def _working_fabric(memory: Memory, options: HealthOptions) -> list[Nic]:
    """As it was at the start. It does without nvidia-smi for as long as that has not answered."""
    gpus = len(memory["gpus"] or pci.gpus(Path(options["sysfs_root"])))
    nics = as_nics(memory["ports"] or [], memory["nearness"] or {}, gpus, options["fabric_ports"])
    return [nic for nic in nics if nic["fabric"] and is_active(nic)]
