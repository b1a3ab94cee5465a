"""Which GPUs are slow: against like GPUs or against a floor, twice, and by more than the noise."""

from __future__ import annotations

import math
from collections import defaultdict
from collections.abc import Hashable, Iterator
from statistics import median, median_high
from typing import NamedTuple, get_args

from ...module_utils._burn.events import GpuBurn, Test
from ...module_utils._common.findings import Finding
from .floors import floor_of
from .tries import LEFT_ALONE, Remark, TriedGpu

TESTS: tuple[Test, ...] = get_args(Test)

_SHARE_OF_MEDIAN = 0.9  # healthy GPUs differ by 5% or more
_NOISE_FACTOR = 2  # a shortfall within so many times the scatter may be chance
_MIB_IN_A_GIB = 1024


class _Wording(NamedTuple):
    does: str
    unit: str
    fix: str


_LINK_FIX = "Check its PCIe link with gpu_health_info, then its riser and the host's memory."
_WORDING: dict[Test, _Wording] = {
    "matmul_tflops": _Wording(
        "multiplies matrices", "TFLOPS", "Check its cooling, its power and any limit on its clocks."
    ),
    "memory_gbs": _Wording(
        "moves its memory", "GB/s", "Check its memory's temperature, and any limit on its clocks."
    ),
    "to_gpu_gbs": _Wording("copies from the host", "GB/s", _LINK_FIX),
    "to_host_gbs": _Wording("copies to the host", "GB/s", _LINK_FIX),
}
_CPU_FIX = "Look for a CPU quota on its cgroup, and for other work on it."


class _Shortfall(NamedTuple):
    rate: float
    expected: float
    like_gpus: int | None  # how many gave the median that was expected; None for a floor
    scatter: float

    @property
    def exceeds_noise(self) -> bool:
        return math.log(self.expected / self.rate) > _NOISE_FACTOR * self.scatter


def rate_of(attempt: GpuBurn, test: Test) -> float | None:
    """A GPU's is its median, which shows heat that builds up.

    A CPU's is its best: other work slows some of its turns, and a fault slows all of them.
    """
    samples = attempt["rates"].get(test)
    if not samples:
        return None
    return max(samples) if attempt["device"] == "cpu" else median_high(samples)


def slow_at_first(gpus: list[TriedGpu]) -> list[TriedGpu]:
    slow: list[TriedGpu] = []
    for test in TESTS:
        measured = _measured(gpus, test)
        slow += _shortfalls({gpu: tries[0] for gpu, tries in measured.items()}, test)
    return slow


def without_like_gpu(gpus: list[TriedGpu]) -> set[TriedGpu]:
    measured = _measured(gpus, "matmul_tflops")
    groups = _like_groups({gpu: tries[0] for gpu, tries in measured.items()}, "matmul_tflops")
    return {group[0] for group in groups if len(group) == 1}


def speed_remarks(gpus: list[TriedGpu]) -> Iterator[Remark]:
    """A second try is held against the latest rate of each like GPU."""
    for test in TESTS:
        measured = _measured(gpus, test)
        at_first = _shortfalls({gpu: tries[0] for gpu, tries in measured.items()}, test)
        at_last = _shortfalls({gpu: tries[-1] for gpu, tries in measured.items()}, test)
        for gpu, first in at_first.items():
            if len(measured[gpu]) == 1:
                message = f"{_described(gpu, test, first)} There was no second try to confirm it."
                yield Remark(gpu, "inconclusive", _unconfirmed(message))
            elif gpu in at_last:
                yield _short_twice(gpu, test, first, at_last[gpu])
            elif first.exceeds_noise:
                message = f"{_described(gpu, test, first)} A second try was up to speed."
                fix = "None; have it looked at if this comes back."
                yield Remark(gpu, "pass", Finding("burn_unconfirmed", message, fix, "info"))


def _measured(gpus: list[TriedGpu], test: Test) -> dict[TriedGpu, list[GpuBurn]]:
    """The tries whose rates in this test can be judged."""
    measured = defaultdict(list)
    for gpu in gpus:
        for attempt in gpu.tries:
            was_shared = attempt["fault"] and attempt["fault"]["kind"] in LEFT_ALONE
            if attempt["rates"].get(test) and _is_judged(attempt, test) and not was_shared:
                measured[gpu].append(attempt)
    return measured


def _is_judged(attempt: GpuBurn, test: Test) -> bool:
    if test == "matmul_tflops":
        return True
    if test == "memory_gbs":
        return attempt["device"] == "cuda"
    # Copies through another socket are slower on a healthy host.
    return attempt["card"] is not None and attempt["card"]["is_numa_local"]


def _like_groups(attempts: dict[TriedGpu, GpuBurn], test: Test) -> list[list[TriedGpu]]:
    groups = defaultdict(list)
    for gpu, attempt in attempts.items():
        groups[_kind(attempt, test)].append(gpu)
    return list(groups.values())


def _kind(attempt: GpuBurn, test: Test) -> Hashable:
    """All that makes healthy GPUs differ in this test."""
    setup, card = attempt["setup"], attempt["card"]
    assert setup
    model = setup["model"], round(setup["memory_mib"] / _MIB_IN_A_GIB)
    power_limit = card["power_limit_w"] if card else None
    if test == "matmul_tflops":
        return model, power_limit, setup["software"]
    if test == "memory_gbs":
        return model, power_limit
    assert card
    return model, card["pcie_generation"], card["pcie_max_width"], setup["host_cpu"]


def _shortfalls(attempts: dict[TriedGpu, GpuBurn], test: Test) -> dict[TriedGpu, _Shortfall]:
    shortfalls = {}
    for group in _like_groups(attempts, test):
        levels = {gpu: _rate_and_scatter(attempts[gpu], test) for gpu in group}
        usual_rate = median(rate for rate, _scatter in levels.values())
        usual_scatter = median(scatter for _rate, scatter in levels.values())
        for gpu, (rate, own_scatter) in levels.items():
            scatter = usual_scatter  # nothing shares a GPU, so its own scatter is a symptom
            if gpu.last["device"] == "cpu":
                scatter = max(own_scatter, usual_scatter)
            floor = floor_of(attempts[gpu], test)
            if rate < _SHARE_OF_MEDIAN * usual_rate:
                shortfalls[gpu] = _Shortfall(rate, usual_rate, len(group), scatter)
            elif floor and rate < floor:
                shortfalls[gpu] = _Shortfall(rate, floor, None, scatter)
    return shortfalls


def _rate_and_scatter(attempt: GpuBurn, test: Test) -> tuple[float, float]:
    """The scatter is how far a typical sample is from the rate, as the logarithm of their ratio."""
    rate = rate_of(attempt, test)
    assert rate
    return rate, median(abs(math.log(sample / rate)) for sample in attempt["rates"][test])


def _short_twice(gpu: TriedGpu, test: Test, first: _Shortfall, second: _Shortfall) -> Remark:
    message = f"{_described(gpu, test, second)} Its first try gave {first.rate:,.4g}."
    if first.exceeds_noise and second.exceeds_noise:
        fix = _CPU_FIX if gpu.last["device"] == "cpu" else _WORDING[test].fix
        if test == "matmul_tflops":
            message += _sensors(gpu.last)
        if second.like_gpus is None:
            return Remark(gpu, "fail", Finding("burn_below_floor", message, fix))
        return Remark(gpu, "fail", Finding("burn_slow", message, fix))

    noise = math.expm1(max(first.scatter, second.scatter))
    message += f" The samples scatter by {noise:.0%}, so this may be chance."
    if first.exceeds_noise or second.exceeds_noise:
        return Remark(gpu, "inconclusive", _unconfirmed(message))
    return Remark(gpu, "pass", _unconfirmed(message))


def _unconfirmed(message: str) -> Finding:
    fix = "Check it again with more seconds, when nothing else runs on the host."
    return Finding("burn_unconfirmed", message, fix, "warning")


def _described(gpu: TriedGpu, test: Test, shortfall: _Shortfall) -> str:
    does, unit, _fix = _WORDING[test]
    expected = f"the floor of {shortfall.expected:,.4g} for its model"
    if shortfall.like_gpus:
        expected = f"the median of {shortfall.expected:,.4g} among {shortfall.like_gpus:,} alike"
    under = 1 - shortfall.rate / shortfall.expected
    return f"{gpu.name} {does} at {shortfall.rate:,.4g} {unit}, {under:.0%} under {expected}."


def _sensors(attempt: GpuBurn) -> str:
    sensors = attempt["sensors"]
    if not sensors or not sensors["max_temperature_c"] or not sensors["min_sm_clock_mhz"]:
        return ""
    return (
        f" It reached {sensors['max_temperature_c']} C, "
        f"and its lowest clock was {sensors['min_sm_clock_mhz']} MHz."
    )
