"""Counts a rank's optimizer steps and collectives from inside it, and tells where it is if asked.

Nothing here may raise into the script, import PyTorch or print.
"""

from __future__ import annotations

import atexit
import os
import sys
import threading
import time
from collections.abc import Callable
from contextlib import ExitStack, suppress

from . import counters, mailbox, pytorch
from .arrivals import Sampler
from .mailbox import Mailbox
from .pytorch import TorchObject

_LOOK_EVERY = 0.5  # seconds
_EXIT_PATIENCE = 2  # seconds; the thread may be in the middle of an answer

# Registered before any library's, so that it runs last. A standby rank calls `start` after those.
_at_exit = ExitStack()
atexit.register(_at_exit.close)


def start() -> None:
    path = os.environ[counters.PREFIX_VARIABLE] + os.environ["RANK"]
    # Before the claim, which fails in a loader worker that is spawned.
    folder = os.path.dirname(path)
    sys.meta_path.insert(0, _ImportWatcher(pytorch.has_loaders, lambda: _hook_loaders(folder)))

    observer = Observer(counters.claim(path), Sampler(path, pytorch.recorded_collectives))
    with suppress(Exception):  # it then only counts
        observer.mailbox = Mailbox(folder, int(os.environ["RANK"]))
    # NCCL's threads spin while a rank hangs. Only a name tells them from those that work.
    os.environ.setdefault("NCCL_SET_THREAD_NAME", "1")
    os.register_at_fork(after_in_child=observer.leave)
    _at_exit.callback(observer.finish)
    sys.meta_path.insert(0, _ImportWatcher(pytorch.has_optimizers, observer.hook_pytorch))
    observer.thread = mailbox.start_thread(observer.watch)


def _hook_loaders(folder: str) -> None:
    def start_in_worker() -> None:
        with suppress(Exception):
            box = Mailbox(folder, mailbox.LOADER)
            mailbox.start_thread(lambda: _serve_loader(box))

    pytorch.hook_loaders(start_in_worker)


def _serve_loader(box: Mailbox) -> None:
    while True:
        with suppress(Exception):
            box.serve(with_groups=False)
        time.sleep(_LOOK_EVERY)


class Observer:
    def __init__(self, cells: memoryview, sampler: Sampler) -> None:
        self.thread: threading.Thread | None = None
        self.mailbox: Mailbox | None = None
        self._sampler = sampler
        self._cells = cells
        self._cells[counters.EXITED] = 0
        self._cells[counters.ALIVE_AT] = time.time_ns()
        self._finished = threading.Event()
        self._in_this_step: set[int] = set()  # the optimizers that have stepped, by id
        self._has_loaded_tensors = False
        self._had_state = False
        self._dummy_steps = 0
        self._torch: TorchObject = None
        self._is_rank = True

    def hook_pytorch(self) -> None:
        with suppress(Exception):
            self._torch = sys.modules["torch"]
            pytorch.hook_optimizers(self._before_step, self._after_step)
            pytorch.hook_loading(self._note_load)

    def watch(self) -> None:
        while True:
            self._cells[counters.ALIVE_AT] = time.time_ns()
            self._cells[counters.USES_TRAINKIT] = "trainkit.checkpoint" in sys.modules
            self._note_save()
            collectives_before = self._cells[counters.COLLECTIVES]
            with suppress(Exception):
                self._cells[counters.COLLECTIVES] = pytorch.collectives()
            if self.mailbox:
                # The recorder queries CUDA for new entries, which could spoil a graph's capture.
                is_still = self._cells[counters.COLLECTIVES] == collectives_before
                with suppress(Exception):
                    self.mailbox.serve(with_groups=is_still)
            if self._finished.wait(_LOOK_EVERY):
                return

    def leave(self) -> None:
        """A forked child, such as a data loader worker, shares the cells and must not count."""
        self._is_rank = False

    def finish(self) -> None:
        if self._is_rank:
            # A thread that is in PyTorch while Python shuts down can abort the process.
            self._finished.set()
            if self.thread:
                self.thread.join(_EXIT_PATIENCE)
            self._note_save()
            self._cells[counters.EXITED] = 1

    def _note_save(self) -> None:
        with suppress(Exception):  # most scripts have no trainkit, or have not saved yet
            step, saved_at = sys.modules["trainkit.checkpoint._checkpointer"].last_save
            self._cells[counters.SAVED_STEP] = step
            self._cells[counters.SAVED_AT] = saved_at
            writer = sys.modules["trainkit.checkpoint._writer"]
            self._cells[counters.NEEDS_OWN_DISK] = writer.needs_own_disk

    def _note_load(self) -> None:
        self._has_loaded_tensors = True

    def _before_step(self, optimizer: TorchObject, _args: object, _kwargs: object) -> None:
        if pytorch.is_compiling(self._torch):
            return
        if self._is_rank and not self._cells[counters.STEPS]:
            with suppress(Exception):
                self._had_state = pytorch.has_state(optimizer)

    def _after_step(self, optimizer: TorchObject, _args: object, _kwargs: object) -> None:
        # A traced counter would force a new compilation at every step.
        if pytorch.is_compiling(self._torch):
            return
        if not self._is_rank:
            return
        if not self._cells[counters.STEPS] and pytorch.is_making_state():
            self._dummy_steps = 1
            return
        # Several optimizers make one step together. The next begins when one of them steps again.
        if self._in_this_step and id(optimizer) not in self._in_this_step:
            self._in_this_step.add(id(optimizer))
            return
        self._in_this_step = {id(optimizer)}
        step = self._cells[counters.STEPS] + 1
        now = time.time_ns()
        if step == 1:
            self._cells[counters.FIRST_STEP_AT] = now
            with suppress(Exception):
                self._note_start(optimizer)
        self._cells[counters.cell_of_step(step)] = now
        self._cells[counters.STEPS] = step
        self._sampler.after_step(step, now)

    def _note_start(self, optimizer: TorchObject) -> None:
        """The count starts anew in each process. The optimizer's state tells if training does."""
        counted = pytorch.steps_in_state(optimizer)
        may_have_loaded_weights = self._has_loaded_tensors or pytorch.has_other_loaders()
        if counted is not None and counted > 1 + self._dummy_steps:
            self._cells[counters.START_STEP] = counted - 1
            self._cells[counters.START] = counters.START_RESUMED
        elif counted is None and self._had_state:
            if not self._dummy_steps:
                self._cells[counters.START] = counters.START_RESUMED
        elif pytorch.has_state(optimizer) and not may_have_loaded_weights:
            self._cells[counters.START] = counters.START_FRESH


class _ImportWatcher:
    """Hooks PyTorch while the script imports it, so that no step is missed. It finds no module."""

    def __init__(self, is_ready: Callable[[], bool], hook: Callable[[], None]) -> None:
        self._is_ready = is_ready
        self._hook = hook
        self._is_hooked = False
        self.find_spec()  # a standby rank has imported PyTorch already

    def find_spec(self, *_arguments: object, **_keywords: object) -> None:
        if not self._is_hooked and self._is_ready():
            self._is_hooked = True
            self._hook()
