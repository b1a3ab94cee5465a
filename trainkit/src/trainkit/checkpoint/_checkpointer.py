"""Decides, in step on all ranks, when to save what."""

from __future__ import annotations

import signal
import threading
import time
from collections.abc import Mapping
from concurrent.futures import Future
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple, get_args

from trainkit.checkpoint import _choice, _state
from trainkit.checkpoint._background import after, ends_soon, in_background
from trainkit.checkpoint._catalog import Catalog
from trainkit.checkpoint._ranks import Ranks
from trainkit.checkpoint._records import CheckpointError, Key, NonFiniteError, Record, warn
from trainkit.checkpoint._restore import Fetch, Found
from trainkit.checkpoint._run import Run, described
from trainkit.checkpoint._s3_client import AddressingStyle, S3Options
from trainkit.checkpoint._survey import Survey
from trainkit.checkpoint._tiers import Tiers
from trainkit.checkpoint._uploads import Uploads
from trainkit.checkpoint._writer import Order, Outcome, write

# The step that last became whole on every disk, and when, by time.time_ns. The observer of a
# supervised run reads this name, for the checkpoint's age.
last_save: tuple[int, int] | None = None


class _Vote(NamedTuple):
    """Each is true if it is so on any rank."""

    stop: bool
    busy: bool
    too_soon: bool
    failed: bool
    uploading: bool
    upload_failed: bool


class _Write(NamedTuple):
    order: Order
    outcome: Future[Outcome]


class Checkpointer:
    """Saves `state`, whose values have state_dict and load_state_dict, and the random generators.

    Make it, and call each method, on every rank. Training waits only for a copy to memory.

    Args:
        folder: The disk tier, local to each node or shared. A step goes there `every` steps, and
            the last `keep` stay.
        s3: An s3://bucket/prefix that gets a step every `s3_every` steps, and keeps the last
            `keep` too.
        s3_addressing_style: "virtual" for a store that wants the bucket in the host name. None
            leaves it to boto3's own configuration.
        s3_requester_pays: Accept the charges of a Requester Pays bucket.
        max_overhead: The share of the time that copies for the memory tier may take. 0 turns that
            tier off.
        max_memory: The share of a node's memory that the memory tier may fill; it needs twice the
            state's size.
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
        s3_addressing_style: AddressingStyle | None = None,
        s3_requester_pays: bool = False,
        max_overhead: float = 0.05,
        max_memory: float = 0.25,
        stop_signal: signal.Signals | None = signal.SIGTERM,
    ) -> None:
        if min(every, keep, s3_every) < 1 or not (0 <= max_overhead <= 1 and 0 <= max_memory <= 1):
            raise ValueError(
                "every, keep and s3_every must be 1 or more, and max_overhead and max_memory 0 to 1"
            )
        if s3_addressing_style not in (None, *get_args(AddressingStyle)):
            raise ValueError(
                f"s3_addressing_style is {s3_addressing_style!r}; give auto, path or virtual"
            )
        self.restored_from: str | None = None  # memory, disk, s3 or another rank
        self._state = state
        self._every = every
        self._keep = keep
        self._s3_every = s3_every
        self._max_overhead = max_overhead
        self._may_be_infinite = _state.with_infinity(_state.capture(state, 0))
        self._ranks = Ranks()
        self._run = Run.from_environment()
        self._attempt = self._ranks.attempt

        def open_tiers() -> Tiers:
            memory = max_memory if max_overhead else None
            bucket = S3Options(s3, s3_addressing_style, s3_requester_pays) if s3 else None
            return Tiers(self._ranks, self._run, Path(folder), bucket, memory)

        self._tiers = self._ranks.each("open its checkpoint folder", open_tiers)
        self._tiers.claim()
        self._uploads = Uploads(self._tiers.bucket, self._tiers.disk, keep)
        self._has_surveyed = False
        self._branch = 0
        self._saves = 0
        self._on_disk: list[Key] = []  # known to be whole
        self._writing: _Write | None = None
        self._pruning: Future[None] | None = None
        self._last_step = 0
        self._last_step_at = 0.0  # by time.monotonic
        self._next_copy_at = 0.0  # an earlier one would exceed max_overhead
        self._write_seconds = 0.0  # that the last save to memory alone took, with its checks
        self._asked_to_stop = False
        self._stop_signal = self._catch(stop_signal)

    def restore(self, step: int | None = None) -> int:
        """Load the newest checkpoint that is whole on every rank, or that of `step`.

        Returns its step, or 0 for a new run. Raises CheckpointError rather than start over.
        """
        survey = self._survey()
        catalog = survey.catalog
        folder = self._tiers.disk.folder
        _choice.require_same_world_size(catalog, folder, own=True)
        for candidate in _choice.candidates(catalog, step, self._every):
            found = Fetch(candidate.key, self._tiers, self._ranks, survey).run()
            if found:
                self._resume(candidate, found, catalog)
                return candidate.key.step
        _choice.require_fresh_start(catalog, step, self._every, folder)
        if reached := _choice.step_reached(catalog):
            self._warn_once(f"Starting anew, as the first {reached} steps were never saved whole")
        self._ranks.each("free its memory", lambda: self._keep_in_memory(None))
        return 0

    def step(self, step: int) -> None:
        """Call after each optimizer step, counted from 1 across epochs.

        Raises NonFiniteError or CheckpointError on every rank if an earlier step was not saved.
        On the ranks that were not at fault, the CheckpointError is an AnotherRankFailed.
        """
        if step <= self._last_step:
            problem = f"Step {step} follows step {self._last_step}"
            raise ValueError(f"{problem}: count across epochs, from restore() + 1")
        self._survey_once()
        now = time.monotonic()
        steps_until_disk = -step % self._every
        seconds_until_disk = steps_until_disk * (now - self._last_step_at)
        self._last_step = step
        self._last_step_at = now
        to_s3 = bool(self._tiers.bucket) and step % self._s3_every == 0
        durable = to_s3 or step % self._every == 0
        # A copy that is still being checked when the disk's turn comes would hold up training.
        too_soon = (
            not self._tiers.memory.is_on
            or now < self._next_copy_at
            or seconds_until_disk < self._write_seconds
        )
        if durable:
            vote = self._finish_writing()
        else:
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
        self._survey_once()
        self._finish_writing()
        key = Key(self._branch, step, self._attempt)
        if key not in self._on_disk:
            self._begin(key, durable=True)
        self._uploads.is_owed = True
        self.wait()

    def wait(self) -> None:
        """Return when all that was begun has ended."""
        self._finish_writing()
        was_owed = self._uploads.is_owed
        self._finish_uploading()
        if was_owed and self._on_disk:  # an earlier upload was in the way
            self._uploads.offer(self._on_disk[-1])
            self._finish_uploading()
        self._ranks.wait_for(self._pruning)
        self._ranks.wait_for(self._uploads.pruning)

    def close(self) -> None:
        """Wait, then free the memory tier and the folder. Call it before destroy_process_group."""
        self.wait()
        self._ranks.each("free its memory", self._tiers.close)
        if self._stop_signal:
            signal.signal(self._stop_signal, signal.SIG_DFL)

    def _survey(self) -> Survey:
        survey = Survey(self._tiers, self._ranks, self._run)
        if not self._has_surveyed:
            self._branch = _choice.first_branch(survey.catalog)
        self._has_surveyed = True
        return survey

    def _survey_once(self) -> None:
        """A script that never restores must keep off other runs' files too."""
        if not self._has_surveyed:
            self._survey()

    def _resume(self, candidate: _choice.Candidate, found: Found, catalog: Catalog) -> None:
        key = candidate.key
        task = f"resume from {key.folder}"
        self._ranks.each_in_this_thread(task, lambda: _state.apply(self._state, found.tree))
        self._ranks.each(task, lambda: self._keep_in_memory(key))
        self.restored_from = found.source
        self._on_disk = sorted(each for each in catalog.whole("disk") if each <= key)
        self._uploads.whole = sorted(each for each in catalog.whole("s3") if each <= key)
        self._branch = key.branch
        self._last_step = key.step
        if not catalog.is_own(key):
            origin = f"{key.folder}, which {described(catalog.writer_of(key))} saved"
            self._warn_once(f"Resuming from {origin}. Its checkpoints stay as they are")
        if candidate.starts_a_branch:
            self._branch = _choice.next_branch(catalog)
            self.save(key.step)
        elif found.from_afar:
            # Each host is to have its own copy, and its neighbour's patch, before it can fail too.
            is_on_disk = found.source in ("memory", "disk") and self._tiers.disk.has(key)
            self._begin(key, durable=True, is_on_disk=is_on_disk)
            self._finish_writing()
        self._ranks.each(task, lambda: self._tiers.memory.free(self._tiers.strays_in_memory()))
        self._make_up_for_crash(key.step)

    def _keep_in_memory(self, key: Key | None) -> None:
        self._tiers.memory.keep_only(key)
        self._tiers.memory.free(self._tiers.strays_in_memory(), but=key)

    def _make_up_for_crash(self, step: int) -> None:
        """It may have kept a step from the disk, or from S3."""
        steps_on_disk = [each.step for each in self._on_disk]
        if step % self._every == 0 and step not in steps_on_disk:
            self._begin(Key(self._branch, step, self._attempt), durable=True)
        uploaded = self._uploads.whole[-1].step if self._uploads.whole else 0
        self._uploads.is_owed |= step // self._s3_every > uploaded // self._s3_every

    def _warn_once(self, message: str) -> None:
        if self._ranks.me == 0:
            warn(message)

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
        record = Record(
            key=key,
            ranks=self._ranks.count,
            launch=self._run.launch,
            checks={},
            run=self._run.name,
            buddy_distance=self._tiers.buddy.distance,
        )
        order = Order(record, topic, is_on_disk)

        def write_timed() -> Outcome:
            outcome = write(self._tiers, snapshot, order, self._may_be_infinite)
            if not durable:
                self._write_seconds = time.monotonic() - began
            return outcome

        if self._max_overhead:
            copy_seconds = time.monotonic() - began
            self._next_copy_at = began + copy_seconds / self._max_overhead
        self._writing = _Write(order, in_background(write_timed))

    def _finish_writing(self) -> _Vote:
        """Votes again and again, so that no rank waits for a slow disk inside a collective."""
        while True:
            if self._writing:
                ends_soon(self._writing.outcome)
            vote = self._vote()
            if not vote.busy:
                return vote

    def _finish_uploading(self) -> None:
        while True:
            self._uploads.wait_a_moment()
            if not self._vote().uploading:
                return

    def _vote(self, *, too_soon: bool = False) -> _Vote:
        """The one exchange of each step. Once no rank is busy, what they last wrote is whole."""
        busy = False
        outcome = Outcome()
        if self._writing:
            busy = not self._writing.outcome.done()
            if not busy:
                outcome = self._writing.outcome.result()
        uploads = self._uploads
        mine = _Vote(
            stop=self._asked_to_stop,
            busy=busy,
            too_soon=too_soon,
            failed=outcome.failed,
            uploading=uploads.is_busy,
            upload_failed=uploads.has_failed,
        )
        vote = _Vote(*self._ranks.any(list(mine)))
        if not vote.uploading:
            uploads.settle(failed=vote.upload_failed)
        if self._writing and not vote.busy:
            order = self._writing.order
            self._writing = None
            if vote.failed:
                self._fail(order, outcome)
            if order.topic:
                self._confirm(order.record.key)
        return vote

    def _confirm(self, key: Key) -> None:
        """Every rank has `key` on its disk, in place of any other attempt at that step."""
        global last_save
        last_save = (key.step, time.time_ns())
        others = [each for each in self._on_disk if each.branch_and_step != key.branch_and_step]
        whole = [*others, key][-self._keep :]
        self._on_disk = whole
        self._uploads.offer(key)

        def prune() -> None:
            self._tiers.disk.note_whole()
            self._tiers.disk.prune(whole, self._keep, strays_too=self._tiers.leads_disk)

        self._pruning = after(self._pruning, prune)

    def _fail(self, order: Order, mine: Outcome) -> None:
        folder = order.record.key.folder
        if order.topic and not order.is_on_disk:
            self._ranks.wait_for(in_background(lambda: self._discard(folder)))
        # Every rank raises this kind itself, so that a script can catch it and go back.
        for rank, tensor in enumerate(self._ranks.gather(mine.non_finite)):
            if tensor:
                culprit = f"{tensor} on rank {rank} ({self._ranks.hosts[rank]})"
                raise NonFiniteError(f"NaN detected: {culprit} is not finite in {folder}")
        error = CheckpointError(mine.problem) if mine.problem else None
        self._ranks.raise_together(f"save {folder}", error)

    def _discard(self, folder: str) -> None:
        with suppress(OSError):  # the reason why it was not saved matters more
            self._tiers.disk.remove(folder, self._ranks.me)
