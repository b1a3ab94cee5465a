"""Decides, in step on all ranks, when to save what."""

from __future__ import annotations

import os
import secrets
import signal
import threading
import time
from collections.abc import Mapping
from concurrent.futures import Future
from pathlib import Path
from typing import NamedTuple

from trainkit.checkpoint import _choice, _state
from trainkit.checkpoint._background import in_background
from trainkit.checkpoint._buddy import Buddy
from trainkit.checkpoint._disk import Disk
from trainkit.checkpoint._memory import Memory
from trainkit.checkpoint._ranks import Ranks
from trainkit.checkpoint._records import CheckpointError, Key, NonFiniteError, Record
from trainkit.checkpoint._restore import Search, Tiers
from trainkit.checkpoint._s3 import Bucket
from trainkit.checkpoint._uploads import Uploads
from trainkit.checkpoint._writer import Order, Outcome, write


class _Vote(NamedTuple):
    """Each is true if it is so on any rank."""

    stop: bool
    busy: bool
    too_soon: bool
    failed: bool
    uploading: bool
    upload_failed: bool


class Checkpointer:
    """Saves `state`, whose values have state_dict and load_state_dict, and the random generators.

    Make it, and call each method, on every rank. Training waits only for a copy to memory.

    Args:
        folder: The disk tier, local to each node or shared. A step goes there `every` steps, and the last `keep` stay.
        s3: An s3://bucket/prefix that gets a step every `s3_every` steps, and keeps the last `keep` too.
        max_overhead: The share of the time that copies for the memory tier may take. 0 turns that tier off.
        max_memory: The share of a node's memory that the memory tier may fill; it needs twice the state's size.
        stop_signal: On this, the next `step` saves and exits. None leaves signals alone.
    """

    def __init__(
        self,
        state: Mapping[str, _state.Stateful],
        folder: str | Path,
        *,
        every: int = 100,
        keep: int = 3,
        s3: str | None = None,
        s3_every: int = 500,
        max_overhead: float = 0.05,
        max_memory: float = 0.25,
        stop_signal: signal.Signals | None = signal.SIGTERM,
    ) -> None:
        if min(every, keep, s3_every) < 1 or not (0 <= max_overhead <= 1 and 0 <= max_memory <= 1):
            raise ValueError("every, keep and s3_every must be 1 or more, and max_overhead and max_memory 0 to 1")
        self.restored_from: str | None = None  # memory, disk, s3 or another rank
        self._state, self._every, self._keep, self._s3_every = state, every, keep, s3_every
        self._max_overhead = max_overhead
        self._ranks = ranks = Ranks()
        disk = Disk(Path(folder), ranks.me)
        self._attempt = ranks.gather(secrets.randbits(48))[0]
        home = os.environ.get("GPUFLEET_MEMORY") or f"/dev/shm/trainkit-{os.getuid()}"
        memory = Memory(Path(home, disk.identity()) if max_overhead else None, ranks.me, max_memory / ranks.on_node)
        self._tiers = Tiers(memory, disk, Buddy(ranks), Bucket(s3, ranks.me) if s3 else None)
        self._uploads = Uploads(self._tiers.bucket, disk, keep)
        self._launch = os.environ.get("GPUFLEET_LAUNCH")
        self._may_be_infinite = _state.with_infinity(_state.capture(state, 0))
        self._branch, self._saves = 0, 0
        self._on_disk: list[Key] = []  # known to be whole
        self._writing: tuple[Order, Future[Outcome]] | None = None
        self._pruning: Future[None] | None = None
        self._last_step, self._last_step_at, self._next_copy_at, self._write_seconds = 0, 0.0, 0.0, 0.0
        self._asked_to_stop = False
        self._stop_signal = self._catch(stop_signal)

    def restore(self, step: int | None = None) -> int:
        """Load the newest checkpoint that is whole on every rank, or that of `step`. Returns its step, or 0 if none."""
        search = Search(self._tiers, self._ranks, self._launch)
        found = search.newest(step, first_save=self._every)
        self._tiers.memory.keep_only(found.key if found else None)
        if not found:
            return 0
        _state.apply(self._state, found.tree)
        key, self.restored_from = found.key, found.source
        self._on_disk = sorted(each for each in _choice.whole(search.offers, "disk") if each <= key)
        self._uploads.whole = sorted(each for each in _choice.whole(search.offers, "s3") if each <= key)
        self._branch, self._last_step = key.branch, key.step
        if found.is_a_new_branch:
            self._branch = _choice.next_branch(search.offers)
            self.save(key.step)
        elif found.from_afar:  # a new node is to have its own copy, and its neighbour's patch, before it can fail too
            mine = key in [record.key for record in self._tiers.disk.records()] and found.source in ("memory", "disk")
            self._begin(key, durable=True, is_on_disk=mine)
            self._finish_writing()
        # What the crash kept from the disk or from S3 is made up for.
        if key.step % self._every == 0 and key[1] not in [each.step for each in self._on_disk]:
            self._begin(Key(self._branch, key.step, self._attempt), durable=True)
        uploaded = self._uploads.whole[-1].step if self._uploads.whole else 0
        self._uploads.is_owed |= key.step // self._s3_every > uploaded // self._s3_every
        return key.step

    def step(self, step: int) -> None:
        """Call after each optimizer step, counted from 1 across epochs.

        Raises NonFiniteError or CheckpointError, on every rank, if an earlier step could not be saved.
        """
        if step <= self._last_step:
            raise ValueError(f"Step {step} follows step {self._last_step}: count across epochs, from restore() + 1")
        now = time.monotonic()
        until_disk = -step % self._every * (now - self._last_step_at)
        self._last_step, self._last_step_at = step, now
        to_s3 = bool(self._tiers.bucket) and step % self._s3_every == 0
        if durable := to_s3 or step % self._every == 0:
            self._await_writer()
        # A copy that is still being checked when the disk's turn comes would hold up training.
        too_soon = not self._tiers.memory.is_on or now < self._next_copy_at or until_disk < self._write_seconds
        vote = self._vote(too_soon=too_soon)
        if vote.stop:
            self.save(step)
            self.close()
            raise SystemExit(128 + (self._stop_signal or 0))
        self._uploads.is_owed |= to_s3
        if durable or not (vote.busy or vote.too_soon):
            self._begin(Key(self._branch, step, self._attempt), durable=durable)

    def save(self, step: int) -> None:
        """Save now, and return when the step is on every rank's disk and its upload has ended."""
        self._finish_writing()
        key = Key(self._branch, step, self._attempt)
        if key not in self._on_disk:
            self._begin(key, durable=True)
        self._uploads.is_owed = True
        self.wait()

    def wait(self) -> None:
        """Return when all that was begun has ended."""
        self._finish_writing()
        before = self._uploads.is_owed
        self._finish_uploading()
        if before and self._on_disk:  # an earlier upload was in the way
            self._uploads.offer(self._on_disk[-1])
            self._finish_uploading()
        if self._pruning:
            self._pruning.result()

    def close(self) -> None:
        """Wait, then free the memory tier. Call it before destroy_process_group."""
        self.wait()
        self._tiers.memory.turn_off()
        if self._stop_signal:
            signal.signal(self._stop_signal, signal.SIG_DFL)

    def _catch(self, number: signal.Signals | None) -> signal.Signals | None:
        """A handler of the script's own is left in place."""
        if not number or threading.current_thread() is not threading.main_thread():
            return None
        if signal.getsignal(number) not in (signal.SIG_DFL, signal.default_int_handler):
            return None
        signal.signal(number, lambda *_: setattr(self, "_asked_to_stop", True))
        return number

    def _begin(self, key: Key, *, durable: bool, is_on_disk: bool = False) -> None:
        began = time.monotonic()
        snapshot = self._tiers.memory.copy(_state.capture(self._state, key.step))
        self._saves += 1
        topic = f"trainkit/{self._attempt}/{self._saves}" if durable else None
        order = Order(Record(key, self._ranks.count, self._launch, {}), topic, is_on_disk)

        def write_timed() -> Outcome:
            outcome = write(self._tiers, snapshot, order, self._may_be_infinite)
            self._write_seconds = self._write_seconds if durable else time.monotonic() - began
            return outcome

        if self._max_overhead:
            self._next_copy_at = began + (time.monotonic() - began) / self._max_overhead
        self._writing = order, in_background(write_timed)

    def _await_writer(self) -> None:
        if self._writing:
            self._writing[1].result()

    def _finish_writing(self) -> None:
        self._await_writer()
        self._vote()

    def _finish_uploading(self) -> None:
        self._uploads.wait()
        self._vote()
        self._uploads.wait()

    def _vote(self, *, too_soon: bool = False) -> _Vote:
        """The one exchange of each step. Once no rank is busy, what they last wrote is whole."""
        busy = bool(self._writing and not self._writing[1].done())
        outcome = self._writing[1].result() if self._writing and not busy else Outcome()
        uploads = self._uploads
        mine = _Vote(self._asked_to_stop, busy, too_soon, outcome != Outcome(), uploads.is_busy, uploads.has_failed)
        vote = _Vote(*self._ranks.any(list(mine)))
        if not vote.uploading:
            uploads.settle(failed=vote.upload_failed)
        if self._writing and not vote.busy:
            order, self._writing = self._writing[0], None
            if vote.failed:
                self._fail(order, outcome)
            if order.topic:
                self._confirm(order.record.key)
        return vote

    def _confirm(self, key: Key) -> None:
        whole = self._on_disk = [*(each for each in self._on_disk if each[:2] != key[:2]), key][-self._keep :]
        self._uploads.offer(key)
        if self._pruning:
            self._pruning.result()
        self._pruning = in_background(lambda: self._tiers.disk.prune(whole, self._keep))

    def _fail(self, order: Order, mine: Outcome) -> None:
        key, outcomes = order.record.key, [Outcome(*each) for each in self._ranks.gather(mine)]
        if order.topic and not order.is_on_disk:
            self._tiers.disk.remove(key.folder)
        for rank, outcome in enumerate(outcomes):
            if outcome.non_finite:
                raise NonFiniteError(f"NaN detected: {outcome.non_finite} on rank {rank} is not finite in {key.folder}")
        raise CheckpointError(next(outcome.problem for outcome in outcomes if outcome.problem))
