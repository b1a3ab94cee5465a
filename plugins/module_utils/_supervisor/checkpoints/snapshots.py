"""Takes a snapshot whenever a save has settled on all hosts, and has it copied."""

from __future__ import annotations

import asyncio
import logging
import time
from collections.abc import Awaitable, Callable, Sequence
from typing import NamedTuple

from ..._common.findings import Finding
from ..._common.text import duration, some
from ..journal import Attempt
from . import copies, judging
from .folders import Folders
from .judging import Verdict
from .protocol import EMPTY_PART, Captured, Look, Save, Shape

_LOOK_EVERY = 0.25  # seconds
_LOOK_AGAIN = 0.1  # while a save is under way
_SECONDS_PER_HOST = 0.002  # so that a large run does not keep the supervisor busy
_IDLE_SHARE = 20  # times as long as a look takes
_STATUS_EVERY = 2
_RETRY_COPY = 15
_UNSETTLED_AFTER = 600

log = logging.getLogger("supervisor")

Looks = dict[str, Look]
Report = Callable[[Finding], None]


class Label(NamedTuple):
    """What is known of a save besides its files."""

    confirmed: bool
    saved_at: float
    step: int | None = None
    generation: int | None = None  # of the save that it differs little from


class Snapshots:
    def __init__(self, folders: Folders, report: Report) -> None:
        self._folders = folders
        self._catalog = folders.catalog
        self._journal = folders.journal
        self._report = report
        self._is_short_of_room = False
        self._taken_at = 0.0
        self._copied_at = 0.0
        self._last_partial: tuple[list[str], set[str]] | None = None

    async def follow(self, attempt: Attempt, logged_step_at: Callable[[], float | None]) -> None:
        """Runs until it is cancelled. No fault of its own ends the attempt."""
        hosts, attempt_id = attempt.hosts, self._journal.attempt_id(attempt)
        self._copied_at, self._last_partial = 0, None
        settled_at = time.monotonic()

        def look() -> Awaitable[Looks]:
            return self._folders.look(hosts, attempt_id, logged_step_at())

        while True:
            await self._folders.open(host for host in hosts if host not in self._folders.opened)
            looks = await look()
            is_settled = len(looks) < len(hosts) or await self._take_if_settled(attempt, looks, look)
            if is_settled:
                settled_at = time.monotonic()
                self._journal.clear("checkpoint_unsettled")
            elif time.monotonic() - settled_at > _UNSETTLED_AFTER:
                self._report(self._unsettled(looks))
            await self._copy_if_due(hosts)
            slowest = max((each["seconds"] for each in looks.values()), default=0)
            pause = _LOOK_EVERY if is_settled else _LOOK_AGAIN
            await asyncio.sleep(max(pause, _IDLE_SHARE * slowest, _SECONDS_PER_HOST * len(hosts)))

    async def conclude(self, attempt: Attempt, hosts: list[str], logged_step_at: float | None) -> None:
        """Keeps what the ended attempt left on `hosts`, if that is a whole save."""
        await self._folders.open(hosts)
        hosts = [host for host in hosts if host in self._folders.opened]
        if hosts and self._can_do_without(attempt, set(attempt.hosts) - set(hosts)):
            # If the last save is torn, one before it may still have had no snapshot.
            for cut in (False, True):
                if await self._take_if_whole(attempt, hosts, logged_step_at, cut=cut):
                    break
        await self._folders.call_each(self._folders.one_for_each_disk(hosts), "note_end")

    async def take_as_found(self, hosts: list[str], *, by_hand: bool) -> Save | list[Finding]:
        """A snapshot of folders that nothing is writing to, or why there is none."""
        versions = dict.fromkeys(self._folders.one_for_each_disk(hosts))
        captured, problems = await self._capture(versions, written=by_hand)
        if captured is None:
            return problems or [_being_written(self._catalog.folder)]
        return await self._add(hosts, captured, Label(confirmed=True, saved_at=time.time()))

    async def copy_newest(self, hosts: Sequence[str]) -> None:
        newest = self._catalog.newest
        if newest is None:
            return
        self._copied_at = time.monotonic()
        outcome = await copies.make_safe(self._folders, newest, hosts)
        self._catalog.shared = all(map(self._folders.is_shared, hosts))
        for problem in outcome.full_disks:
            self._note_full_disk(str(problem.host), problem.message)
        if outcome.unsafe:
            self._report(outcome.unsafe)
        else:
            self._journal.clear("checkpoint_unsafe")
        self._catalog.prune(tight=self._is_short_of_room)
        reachable = self._folders.one_for_each_disk([*hosts, *self._folders.opened])
        reachable = [host for host in reachable if host in self._folders.opened]
        await self._folders.call_each(reachable, "tidy", saves=self._catalog.saves)

    async def _copy_if_due(self, hosts: Sequence[str]) -> None:
        newest = self._catalog.newest
        is_new = self._taken_at > self._copied_at or not self._copied_at
        is_overdue = time.monotonic() - self._copied_at > _RETRY_COPY
        if newest and (is_new or (is_overdue and not newest["safe"])):
            await self.copy_newest(hosts)

    async def _take_if_settled(self, attempt: Attempt, looks: Looks, look: Callable[[], Awaitable[Looks]]) -> bool:
        """Returns whether the folders hold nothing that a snapshot is still to take."""
        verdict = self._verdict_while_running(looks)
        if not any(each["changed"] for each in looks.values()):
            if verdict is Verdict.CONFIRMED:
                await self._confirm_newest(looks)
            has_status = any(each["status_changed"] for each in looks.values())
            if has_status and time.monotonic() - self._taken_at > _STATUS_EVERY:
                await self._take(attempt, looks, verdict, look)
            return True
        if verdict in (Verdict.WRITING, Verdict.PARTIAL):
            return False
        return await self._take(attempt, looks, verdict, look)

    def _verdict_while_running(self, looks: Looks) -> Verdict:
        seen = list(looks.values())
        self._note_steps(seen)
        verdict = judging.while_running(seen, self._catalog.shapes)
        if verdict is Verdict.PARTIAL:
            # If the same few files are written twice running, they are all that a save has.
            versions, patterns = [each["version"] for each in seen], set(judging.shape_of(seen))
            earlier, self._last_partial = self._last_partial, (versions, patterns)
            if patterns and earlier and earlier[0] != versions and earlier[1] == patterns:
                verdict = Verdict.LIKELY
        elif verdict is not Verdict.WRITING:
            self._last_partial = None
        if verdict is Verdict.LIKELY and not self._catalog.has_seen_steps:
            return Verdict.CONFIRMED  # no better sign will come
        return verdict

    def _note_steps(self, looks: list[Look]) -> None:
        has_steps = any(look["stepped_ago"] is not None for look in looks)
        if has_steps and not self._catalog.has_seen_steps:
            self._catalog.has_seen_steps = True
            self._catalog.shapes = []  # what came before the first step was no checkpoint

    def _can_do_without(self, attempt: Attempt, lost: set[str]) -> bool:
        """Whether the lost hosts are known to have no share in a save."""
        newest = self._catalog.newest
        if not lost:
            return True
        if not newest or not self._catalog.shapes or len(newest["parts"]) != len(attempt.hosts):
            return False
        return all(newest["parts"][attempt.hosts.index(host)] == EMPTY_PART for host in lost)

    async def _take_if_whole(
        self, attempt: Attempt, hosts: list[str], logged_step_at: float | None, *, cut: bool
    ) -> bool:
        def look() -> Awaitable[Looks]:
            attempt_id = self._journal.attempt_id(attempt)
            return self._folders.look(hosts, attempt_id, logged_step_at, cut=cut)

        looks = await look()
        seen = list(looks.values())
        if len(looks) < len(hosts):
            return False
        self._note_steps(seen)
        if attempt.cause == "none":
            verdict = Verdict.CONFIRMED
        elif any(each["changed"] for each in seen):
            verdict = self._verdict_after_the_end(seen)
        elif all(each["left_in_peace"] for each in seen):
            verdict = Verdict.LIKELY
        else:
            return True
        if verdict in (Verdict.WRITING, Verdict.PARTIAL):
            return False
        if any(each["changed"] or each["status_changed"] for each in seen):
            return await self._take(attempt, looks, verdict, look)
        return True

    def _verdict_after_the_end(self, looks: list[Look]) -> Verdict:
        verdict = judging.after_the_end(looks, self._catalog.shapes)
        is_blind = not self._catalog.has_seen_steps and not self._catalog.shapes
        if verdict is Verdict.WRITING and is_blind and not any(each["unfinished"] for each in looks):
            # No save was ever seen to settle. To let the script try is better than to start over.
            return Verdict.LIKELY
        return verdict

    async def _take(
        self, attempt: Attempt, looks: Looks, verdict: Verdict, look: Callable[[], Awaitable[Looks]]
    ) -> bool:
        """False if the script wrote meanwhile. The second look shows that no host went ahead."""
        label = self._label(attempt, list(looks.values()), verdict)
        writers = self._folders.one_for_each_disk(looks)
        captured, problems = await self._capture({host: looks[host]["version"] for host in writers}, written=True)
        for problem in problems:
            if problem.code != "node_lost":
                message = f"No snapshot could be taken. {problem.message}"
                self._report(Finding("checkpoint_unsafe", message, problem.fix, "warning", problem.host))
        if captured is None or _versions(await look()) != _versions(looks):
            return False
        await self._add(attempt.hosts, captured, label)
        if label.confirmed:
            self._learn_shape(list(looks.values()))
        return True

    def _label(self, attempt: Attempt, looks: list[Look], verdict: Verdict) -> Label:
        newest, shapes = self._catalog.newest, self._catalog.shapes
        is_confirmed = verdict is Verdict.CONFIRMED
        if newest and not any(look["changed"] for look in looks):  # status files alone
            saved_at = newest["saved_at"] if shapes else time.time()
            return Label(newest["confirmed"], saved_at, newest["step"], newest["generation"])
        changed_bytes = sum(look["changed_bytes"] for look in looks)
        if newest and attempt.cause != "none" and judging.is_minor(changed_bytes, shapes):
            return Label(is_confirmed, newest["saved_at"], newest["step"], newest["generation"])
        written_ago = min(judging.last_write_ago(looks), time.time() - attempt.started)
        steps = _steps_at_save(looks)
        step = attempt.last_step
        if attempt.observed and attempt.first_step is not None and steps is not None:
            step = attempt.first_step - 1 + steps
        return Label(is_confirmed, time.time() - written_ago, step)

    async def _capture(
        self, versions: dict[str, str | None], *, written: bool
    ) -> tuple[dict[str, str] | None, list[Finding]]:
        """The id of each host's part, or None if one of them has none to give."""

        async def capture(host: str) -> Captured:
            captured: Captured = await self._folders.call(
                host, "capture", version=versions[host], saves=self._catalog.saves, written=written
            )
            return captured

        answers, problems = await self._folders.nodes.each(versions, capture)
        self._folders.forget(problems)
        parts = {host: each["part"] for host, each in answers.items() if each["part"] is not None}
        if len(parts) < len(versions):
            return None, problems
        self._is_short_of_room = False
        self._journal.clear("checkpoint_disk_full")
        for host, each in answers.items():
            if each["no_room"]:
                self._note_full_disk(host, each["no_room"])
        return parts, []

    async def _add(self, hosts: Sequence[str], parts: dict[str, str], label: Label) -> Save:
        number = self._catalog.last_number + 1
        part_ids = [parts.get(host, EMPTY_PART) for host in hosts]
        save = Save(
            number=number,
            parts=part_ids,
            holders=[[] if part == EMPTY_PART else [host] for host, part in zip(hosts, part_ids)],
            safe=False,
            saved_at=label.saved_at,
            step=label.step,
            generation=label.generation or number,
            confirmed=label.confirmed,
        )
        copies.note_safety(self._folders, save)
        self._catalog.add(save)
        self._taken_at = time.monotonic()
        if not label.generation:
            log.info("snapshot %d holds the save of step %s", number, label.step)
        await self._folders.call_each(
            parts, "commit", saves=self._catalog.saves, captured=True, confirmed=label.confirmed
        )
        return save

    async def _confirm_newest(self, looks: Looks) -> None:
        newest = self._catalog.newest
        if newest and not newest["confirmed"]:
            newest["confirmed"] = True
            self._learn_shape(list(looks.values()))
            writers = self._folders.one_for_each_disk(looks)
            await self._folders.call_each(writers, "commit", saves=self._catalog.saves, captured=False, confirmed=True)

    def _learn_shape(self, looks: list[Look]) -> None:
        shape: Shape = judging.shape_of(looks)
        if _steps_at_save(looks) != 0:  # what is written before the first step is no checkpoint
            self._catalog.shapes = judging.with_shape(self._catalog.shapes, shape)

    def _note_full_disk(self, host: str, reason: str) -> None:
        self._is_short_of_room = True
        message = f"{host} has no room for a snapshot of {self._catalog.folder}. {reason}"
        fix = "Free some space there. Training goes on, with fewer snapshots."
        self._report(Finding("checkpoint_disk_full", message, fix, "warning", host))

    def _unsettled(self, looks: Looks) -> Finding:
        busy = []
        for host, look in looks.items():
            paths = look["unfinished"] or [look["newest_file"] or ""]
            busy += [f"{path} on {host}" for path in paths if path and look["changed"]]
        message = (
            f"{self._catalog.folder} has not been at rest for {duration(_UNSETTLED_AFTER)}, "
            f"so it has no new snapshot. The script is writing {some(busy, 3)}."
        )
        fix = "If that is no checkpoint, write it to another folder."
        return Finding("checkpoint_unsettled", message, fix, "warning")


def _versions(looks: Looks) -> dict[str, str]:
    return {host: look["version"] for host, look in looks.items()}


def _steps_at_save(looks: list[Look]) -> int | None:
    counts = [look["steps_at_save"] for look in looks if look["shape"]]
    return min((count for count in counts if count is not None), default=None)


def _being_written(folder: str) -> Finding:
    message = f"Something is writing to {folder}, though no rank of the run is."
    return Finding("checkpoint_dir_busy", message, "End that, or choose another checkpoint_dir.")
