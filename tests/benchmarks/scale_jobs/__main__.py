"""`JOB SIZE…` prints, in JSON, what that job costs on each number of hosts."""

import gc
import importlib
import json
import logging
import os
import sys
import tempfile
import time
import tracemalloc
from collections.abc import Callable
from statistics import median
from unittest import mock

from ansible.plugins.loader import init_plugin_loader

from tests.benchmarks.controller import Cost
from tests.benchmarks.scale_jobs import Work
from tests.lab.paths import CHECKOUT

_LEAST_SECONDS = 1  # a shorter job is repeated, and its mean is taken
_MOST_REPEATS = 20
_ROUNDS = 3

Job = Callable[[int], Work]


def _prepared(job: Job, size: int) -> Work:
    os.environ["XDG_STATE_HOME"] = tempfile.mkdtemp()
    work = job(size)
    # Else the collector would walk the scripted fleet too.
    gc.collect()
    gc.freeze()
    return work


def _seconds(job: Job, size: int) -> float:
    times: list[float] = []
    while sum(times) < _LEAST_SECONDS and len(times) < _MOST_REPEATS:
        work = _prepared(job, size)
        started = time.process_time()
        work()
        times.append(time.process_time() - started)
    return sum(times) / len(times)


def _median_seconds(job: Job, sizes: list[int]) -> list[float]:
    """The sizes take turns, as a machine's speed drifts."""
    rounds = []
    for _round in range(_ROUNDS):
        rounds.append([_seconds(job, size) for size in sizes])
    return [median(of_size) for of_size in zip(*rounds, strict=True)]


def _mebibytes(job: Job, size: int) -> float:
    """The peak of what the work itself allocates. Tracing is slow, so it has a run of its own."""
    work = _prepared(job, size)
    tracemalloc.start()
    work()
    _now, peak = tracemalloc.get_traced_memory()
    tracemalloc.stop()
    return peak / 2**20


def main(name: str, sizes: list[int]) -> None:
    init_plugin_loader([str(CHECKOUT / ".collections")])
    logging.disable()
    module, function = name.split(".")
    job = getattr(importlib.import_module(f"{__package__}.{module}"), function)
    with tempfile.TemporaryDirectory() as folder, mock.patch.object(tempfile, "tempdir", folder):
        _prepared(job, sizes[0])()  # imports and caches are filled
        costs = []
        for size, seconds in zip(sizes, _median_seconds(job, sizes), strict=True):
            costs.append(Cost(seconds=seconds, mebibytes=_mebibytes(job, size)))
    print(json.dumps(costs))


main(sys.argv[1], [int(size) for size in sys.argv[2:]])
