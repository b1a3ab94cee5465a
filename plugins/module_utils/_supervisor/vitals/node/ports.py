"""What has happened to the fabric ports that worked when the attempt began."""

from __future__ import annotations

import time
from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

from ...._common.findings import Finding
from ...._gpu.facts import addressed_ports, as_nics
from ...._gpu.hardware import Nic
from ...._gpu.health import pci
from ...._gpu.health.fabric_rules import LOST_ADAPTER_FIX, port_down, port_slow
from ...._gpu.health.protocol import HealthOptions
from ...._gpu.ports import best_rate_gbit, full_name, is_active, rate_gbit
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
        for before in _fabric(self.memory, self.options):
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


class PortSignSource(Source):
    """What may slow the fabric. It looks seldom, as each counter is a request to the firmware."""

    name = "port counters"
    every = 15

    def __init__(self, memory: Memory, options: HealthOptions) -> None:
        super().__init__(memory, options)
        self._readings: list[_Reading] = []  # the oldest first

    def look(self) -> list[Problem]:
        fabric = _fabric(self.memory, self.options)
        if fabric:
            self.signs = [*self._old_faults(fabric), *self._rising_errors(fabric)]
        return []

    def _old_faults(self, fabric: list[Nic]) -> Iterator[str]:
        """Of the ports that were down or slow when the attempt began, and still are."""
        expected_gbit = self.options["expected_rate_gbit"] or best_rate_gbit(fabric)
        for before in fabric:
            if rate_gbit(before) >= expected_gbit:
                continue
            now = with_current_link(Path(self.options["sysfs_root"]), before)
            if now is None or rate_gbit(now) >= expected_gbit:
                continue
            finding = port_slow(now, expected_gbit) if is_active(now) else port_down(now, "")
            if finding.code not in self.options["ignore"]:
                yield finding.message

    def _rising_errors(self, fabric: list[Nic]) -> Iterator[str]:
        latest = _Reading(time.monotonic(), self._counts(fabric))
        recent = [reading for reading in self._readings if latest.at - reading.at <= _RECENT]
        self._readings = [*recent, latest]
        earliest = self._readings[0]
        seconds = latest.at - earliest.at
        for (port, counter), value in latest.counts.items():
            rise = value - earliest.counts.get((port, counter), value)
            if rise > 0:
                yield f"On the port {port}, {counter} rose by {rise:,} in {seconds:.0f} s."

    def _counts(self, fabric: list[Nic]) -> dict[tuple[str, str], int]:
        sysfs = Path(self.options["sysfs_root"])
        counts = {}
        for port in fabric:
            for counter in LINK_ERROR_COUNTERS:
                value = port_counter(sysfs, port["name"], port["port"], counter)
                if value is not None:
                    counts[full_name(port), counter] = value
        return counts


def _fabric(memory: Memory, options: HealthOptions) -> list[Nic]:
    """As it was at the start. It does without nvidia-smi for as long as that has not answered."""
    gpus = len(memory["gpus"] or pci.gpus(Path(options["sysfs_root"])))
    nics = as_nics(memory["ports"] or [], memory["nearness"] or {}, gpus, options["fabric_ports"])
    return [nic for nic in nics if nic["fabric"]]
