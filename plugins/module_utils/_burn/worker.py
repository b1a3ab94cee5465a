"""One process for each GPU, so that one that crashes or hangs takes no other with it."""

from __future__ import annotations

import multiprocessing
import os
import signal
import time
from collections import Counter
from contextlib import suppress
from multiprocessing.connection import Connection
from typing import NamedTuple, Union

from .._common import processes
from .events import Fault, FaultKind, GpuBurn, Setup
from .schedule import Step
from .settings import Device

_MOST_DETAIL = 300  # characters
_MOST_DIGESTS = 16  # a GPU that is never right twice must not flood the log
_EXIT_SECONDS = 5
_OUT_OF_MEMORY = ("out of memory", "can't allocate memory", "ALLOC_FAILED", "MemoryError")


class _Ready(NamedTuple):
    setup: Setup


class _Measured(NamedTuple):
    test: str
    rates: list[float]
    digests: Counter[str]


class _Failed(NamedTuple):
    fault: Fault


_Reply = Union[_Ready, _Measured, _Failed]


class Worker:
    """The burn's end of such a process. It writes all that comes of it into `record`."""

    def __init__(self, record: GpuBurn, cpus: set[int]) -> None:
        self.record = record
        context = multiprocessing.get_context("fork")
        self._pipe, its_pipe = context.Pipe()
        arguments = (its_pipe, record["device"], record["uuid"], cpus)
        self._process = context.Process(target=_serve, args=arguments, daemon=True)
        self._process.start()
        its_pipe.close()

    @property
    def works(self) -> bool:
        return self.record["fault"] is None

    def begin(self, step: Step) -> None:
        with suppress(OSError):  # `collect` says how it died
            self._pipe.send(step)

    def collect(self, deadline: float, *, if_late: Fault) -> None:
        """Waits for the worker to be ready, or to be through with its step."""
        if not self._pipe.poll(max(deadline - time.monotonic(), 0)):
            self.give_up(if_late)
            return
        try:
            reply: _Reply = self._pipe.recv()
        except (EOFError, OSError):
            reply = _Failed(self._cause_of_death())

        if isinstance(reply, _Failed):
            self.give_up(reply.fault)
        elif isinstance(reply, _Ready):
            self.record["setup"] = reply.setup
        else:
            self.record["rates"].setdefault(reply.test, []).extend(reply.rates)
            digests = Counter(self.record["digests"]) + reply.digests
            self.record["digests"] = dict(digests.most_common(_MOST_DIGESTS))

    def give_up(self, fault: Fault) -> None:
        if fault["kind"] == "crashed" and self.record["setup"] is None:
            fault = Fault(kind="not_started", detail=fault["detail"])
        self.record["fault"] = fault
        self.end()

    def end(self) -> None:
        """It does not wait: a process that is stuck in the driver cannot die."""
        self._process.kill()

    def wait_until_gone(self, deadline: float) -> None:
        self._process.join(max(deadline - time.monotonic(), 0))

    def _cause_of_death(self) -> Fault:
        self._process.join(_EXIT_SECONDS)
        code = self._process.exitcode
        if code == -signal.SIGKILL:
            return Fault(kind="out_of_memory", detail="its process was killed, as for lack of RAM")
        if code is not None and code < 0:
            return Fault(kind="crashed", detail=f"its process died: {signal.strsignal(-code)}")
        return Fault(kind="crashed", detail=f"its process exited with {code}")


def _serve(pipe: Connection, device: Device, uuid: str, cpus: set[int]) -> None:
    processes.die_with_parent()
    try:
        if cpus:
            os.sched_setaffinity(0, cpus)  # pinned memory comes from the node that asks for it
        # By UUID, as CUDA does not count as nvidia-smi does.
        os.environ["CUDA_VISIBLE_DEVICES"] = uuid if device == "cuda" else ""
        os.environ["CUBLAS_WORKSPACE_CONFIG"] = ":4096:8"  # makes cuBLAS repeatable
        from . import work  # the only part that needs PyTorch

        if work.is_in_use(device):
            pipe.send(_Failed(Fault(kind="busy", detail="another process holds its memory")))
            return
        load = work.Load(device)
        pipe.send(_Ready(load.setup))
        while True:
            step: Step = pipe.recv()
            pipe.send(_Measured(step.test, *load.run(step)))
    except Exception as error:
        pipe.send(_Failed(_fault_of(error)))


def _fault_of(error: Exception) -> Fault:
    """PyTorch puts the fault on the first line, and advice on the rest."""
    first_line = str(error).strip().partition("\n")[0]
    detail = f"{type(error).__name__}: {first_line}"
    kind: FaultKind = "crashed"
    if any(words in detail for words in _OUT_OF_MEMORY):
        kind = "out_of_memory"
    return Fault(kind=kind, detail=detail[:_MOST_DETAIL])
