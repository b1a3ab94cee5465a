"""Which GPU does what, and when."""

from __future__ import annotations

import math
from collections.abc import Iterator
from typing import NamedTuple

from .events import Test

COPIES: tuple[Test, ...] = ("to_gpu_gbs", "to_host_gbs")

# Shares of the burn's time.
_WARM_UP_SHARE = 0.1
_MATMUL_SHARE = 0.55
_MEMORY_SHARE = 0.15
_COPY_SHARE = 0.2

_LONGEST_STEP = 5  # seconds; a GPU that hangs loses what it measured in that step
_FEWEST_SAMPLES = 5
_GPU_SAMPLE_SECONDS = 0.5
# A cgroup's quota is given out every 0.1 s. After one such period of load it bites evenly.
_CPU_LEAD_SECONDS = 0.1
_CPU_SAMPLE_SECONDS = 0.2
_TURN_SECONDS = 0.35
_MOST_TURNS = 8


class Step(NamedTuple):
    test: Test
    seconds: float
    samples: int  # how many rates to take; 0 for load that is not timed


Stage = dict[str, Step]  # by UUID; all begin at once


def gpu_stages(gpus: list[str], seconds: float) -> Iterator[Stage]:
    """GPUs may share a PCIe switch or the host's memory, so one copies while the rest multiply."""
    for step in _steps("matmul_tflops", seconds * _WARM_UP_SHARE):
        yield dict.fromkeys(gpus, step._replace(samples=0))
    for step in _steps("matmul_tflops", seconds * _MATMUL_SHARE):
        yield dict.fromkeys(gpus, step)
    for step in _steps("memory_gbs", seconds * _MEMORY_SHARE):
        yield dict.fromkeys(gpus, step)
    for gpu in gpus:
        for test in COPIES:
            for step in _steps(test, seconds * _COPY_SHARE / len(gpus) / len(COPIES)):
                load = Step("matmul_tflops", step.seconds, samples=0)
                yield {**dict.fromkeys(gpus, load), gpu: step}


def shortened(stage: Stage, by: float) -> Stage:
    """Each sample overruns a little. Over hours that would add up to more than the timeout."""
    shorter = {}
    for gpu, step in stage.items():
        shorter[gpu] = step._replace(seconds=max(step.seconds - by, step.seconds / 2))
    return shorter


def cpu_turns(workers: list[str], seconds: float, hosts: int) -> Iterator[list[Stage]]:
    """What a host does in each of its turns. All copies share one, as they are not judged."""
    turns = max(round(seconds / _round_seconds(hosts)) - 1, _FEWEST_SAMPLES)
    lead = Step("matmul_tflops", _CPU_LEAD_SECONDS, samples=0)
    timed = Step("matmul_tflops", _CPU_SAMPLE_SECONDS, samples=1)
    for _turn in range(turns):
        yield [dict.fromkeys(workers, lead), dict.fromkeys(workers, timed)]
    others: tuple[Test, ...] = ("memory_gbs", *COPIES)
    each_seconds = _CPU_SAMPLE_SECONDS / len(others)
    yield [dict.fromkeys(workers, Step(test, each_seconds, samples=1)) for test in others]


def seconds_until_turn(now: float, place: int, hosts: int) -> float:
    """Hosts that share CPUs share a clock. So their turns never meet, whenever each one starts."""
    return (place * _TURN_SECONDS - now) % _round_seconds(hosts)


def _round_seconds(hosts: int) -> float:
    return min(hosts, _MOST_TURNS) * _TURN_SECONDS


def _steps(test: Test, seconds: float) -> list[Step]:
    count = max(math.ceil(seconds / _LONGEST_STEP), 1)
    samples = max(round(seconds / count / _GPU_SAMPLE_SECONDS), _FEWEST_SAMPLES)
    return [Step(test, seconds / count, samples)] * count
