"""Takes a snapshot whenever a save has settled on all hosts, and has it copied."""

from __future__ import annotations

import asyncio
import logging
import time
from collections.abc import Awaitable, Callable, Iterable, Mapping, Sequence
from functools import partial
from typing import NamedTuple

from ..._common.findings import Finding
from ..._common.text import duration, some
from ..journal import Attempt
from ..protocol import call_to
from . import copies, judging
from .briefing import Briefing
from .folders import Folders
from .judging import Verdict
from .learning import Learner, steps_at_save
from .protocol import EMPTY_PART, Captured, CheckpointCalls, Look, Save

_LOOK_EVERY = 0.25  # seconds
_LOOK_AGAIN = 0.1  # while a save is under way
_SECONDS_PER_HOST = 0.002  # so that a large run does not keep the supervisor busy
_IDLE_SHARE = 20  # times as long as a look takes
_STATUS_EVERY = 2  # seconds between snapshots for status files alone
_RETRY_COPY = 15  # seconds, as are the next two
_UNSETTLED_AFTER = 600
_UNSEEN_AFTER = 30
_FAILED_WRITES = ("disk_full", "storage")  # causes after which an orderly exit proves nothing

log = logging.getLogger("supervisor")

Looks = dict[str, Look]  # by host, in the order of their node ranks
LookAgain = Callable[[], Awaitable[Looks]]
ReportFinding = Callable[[Finding], None]


class Label(NamedTuple):
    """What is known of a save besides its files."""

    confirmed: bool
    saved_at: float
    step: int | None = None
    generation: int | None = None  # of the save that it differs little from


class Share(NamedTuple):
    """One node rank's, of a save."""

    part_id: str
    holders: list[str]


class Snapshots:
    def __init__(self, folders: Folders, report: ReportFinding) -> None:
        self._folders = folders
        self._catalog = folders.catalog
        self._journal = folders.journal
        self._report = report
        self._is_short_of_room = False
        self._taken_at = 0.0
        self._copied_at = 0.0
        self._learner = Learner(self._catalog)

    async def follow(self, attempt: Attempt, logged_step_at: Callable[[], float | None]) -> None:
        """Runs until it is cancelled. No fault of its own ends the attempt."""
        hosts = attempt.hosts
        attempt_id = self._journal.attempt_id(attempt)
        self._copied_at = 0
        self._learner = Learner(self._catalog)
        settled_at = time.monotonic()
        seen_at = settled_at

        def look() -> Awaitable[Looks]:
            return self._folders.look(hosts, attempt_id, logged_step_at())

        while True:
            await self._folders.open(self._folders.not_opened(hosts))
            looks = await look()
            unseen = [host for host in hosts if host not in looks]
            if unseen:
                if time.monotonic() - seen_at > _UNSEEN_AFTER:
                    self._report_no_snapshot(self._folders.last_problems[unseen[0]])
                    self._copied_at = 0  # the next copy clears the finding
                await asyncio.sleep(_LOOK_EVERY)
                continue
            is_settled = await self._take_if_settled(attempt, looks, look)
            if is_settled:
                settled_at = time.monotonic()
                self._journal.clear("checkpoint_unsettled")
            elif time.monotonic() - settled_at > _UNSETTLED_AFTER:
                self._report(self._unsettled(looks))
            await self._copy_if_due(hosts)
            seen_at = time.monotonic()
            await asyncio.sleep(_pause_after(looks, is_settled=is_settled))

    async def conclude(
        self, attempt: Attempt, attempt_id: str, hosts: list[str], logged_step_at: float | None
    ) -> bool:
        """Keeps what the ended attempt left on `hosts`, if that is a whole save.

        Returns False if that cannot be told without the attempt's other hosts.
        """
        await self._folders.open(hosts)
        hosts = self._folders.only_opened(hosts)
        is_judged = False
        if hosts and self._can_do_without_others(attempt, hosts):
            is_judged = await self._take_last_whole_save(attempt, attempt_id, hosts, logged_step_at)
        note_end = call_to(CheckpointCalls.note_end)
        await self._folders.ask_each(self._folders.one_for_each_disk(hosts), note_end)
        return is_judged

    async def take_as_found(self, hosts: list[str]) -> Save | list[Finding]:
        """A snapshot of folders that nothing is writing to, or why there is none."""
        versions = dict.fromkeys(self._folders.one_for_each_disk(hosts))
        captured, problems = await self._capture(versions, written=False)
        if captured is not None:
            return await self._add(hosts, captured, Label(confirmed=True, saved_at=time.time()))
        if problems:
            return problems
        return [_being_written(self._catalog.folder)]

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
        one_for_each_disk = self._folders.one_for_each_disk([*hosts, *self._folders.opened])
        await self._tidy(self._folders.only_opened(one_for_each_disk))

    async def _tidy(self, hosts: list[str]) -> None:
        briefing = Briefing(self._folders)

        async def tidy(host: str) -> None:
            obsolete = await briefing.obsolete_on(host)
            record = briefing.record_for(host)
            call = call_to(CheckpointCalls.tidy, record=record, obsolete=obsolete)
            await self._folders.ask(host, call)

        await self._folders.each(hosts, tidy)

    async def _copy_if_due(self, hosts: Sequence[str]) -> None:
        newest = self._catalog.newest
        if newest is None:
            return
        is_new = self._taken_at > self._copied_at or not self._copied_at
        is_overdue = time.monotonic() - self._copied_at > _RETRY_COPY
        if is_new or (is_overdue and not newest["safe"]):
            await self.copy_newest(hosts)

    async def _take_if_settled(self, attempt: Attempt, looks: Looks, look: LookAgain) -> bool:
        """Returns whether the folders hold nothing that a snapshot is still to take."""
        verdict = self._learner.verdict_while_running(list(looks.values()))
        if not _have_changed(looks):
            if verdict is Verdict.CONFIRMED:
                await self._confirm_newest(looks)
            if _have_new_status(looks) and time.monotonic() - self._taken_at > _STATUS_EVERY:
                await self._take(attempt, looks, verdict, look)
            return True
        if _are_empty(looks):
            return True
        if verdict in (Verdict.WRITING, Verdict.PARTIAL):
            return False
        return await self._take(attempt, looks, verdict, look)

    def _can_do_without_others(self, attempt: Attempt, hosts: list[str]) -> bool:
        """Whether `hosts` are known to see all the files of a save."""
        disks = set(map(self._folders.disk_of, hosts))
        for node_rank, host in enumerate(attempt.hosts):
            may_write = not self._catalog.writers or node_rank in self._catalog.writers
            if may_write and self._folders.disk_of(host) not in disks:
                return False
        return True

    async def _take_last_whole_save(
        self, attempt: Attempt, attempt_id: str, hosts: list[str], logged_step_at: float | None
    ) -> bool:
        """Returns whether all of `hosts` answered."""
        # If the last save is torn, one before it may still have had no snapshot.
        for cut in (False, True):
            look = partial(self._folders.look, hosts, attempt_id, logged_step_at, cut=cut)
            looks = await look()
            if len(looks) < len(hosts):
                return False
            if await self._take_if_whole(attempt, looks, look):
                break
        return True

    async def _take_if_whole(self, attempt: Attempt, looks: Looks, look: LookAgain) -> bool:
        """Returns False if the folders hold a save that is torn, or that could not be taken."""
        seen = list(looks.values())
        self._learner.note_steps(seen)
        if _are_empty(looks):
            return True
        if attempt.cause == "none":
            verdict = Verdict.CONFIRMED
        elif _have_changed(looks):
            verdict = self._verdict_after_the_end(attempt, looks)
        elif all(each["alive_ago"] is None for each in seen):
            verdict = Verdict.LIKELY
        else:
            return True  # a status file may be torn
        if verdict in (Verdict.WRITING, Verdict.PARTIAL):
            return False
        if _have_changed(looks) or _have_new_status(looks):
            return await self._take(attempt, looks, verdict, look)
        return True

    def _verdict_after_the_end(self, attempt: Attempt, looks: Looks) -> Verdict:
        catalog = self._catalog
        seen = list(looks.values())
        verdict = judging.after_the_end(seen, catalog.shapes)
        if verdict is Verdict.LIKELY and self._may_be_cut_short(attempt, looks):
            return Verdict.WRITING
        if verdict is not Verdict.WRITING or any(look["unfinished"] for look in seen):
            return verdict
        if not catalog.has_seen_steps and not catalog.shapes:
            # No save was ever seen to settle. To let the script try is better than to start over.
            return Verdict.LIKELY
        shows_steps = any(look["stepped_ago"] is not None for look in seen)
        has_lost_count = catalog.has_seen_steps and not shows_steps
        if has_lost_count and judging.has_a_known_shape(judging.shape_of(seen), catalog.shapes):
            writer = next(host for host in looks if looks[host]["shape"])
            self._report(_in_doubt(catalog.folder, writer))
        return verdict

    def _may_be_cut_short(self, attempt: Attempt, looks: Looks) -> bool:
        """A write failed, or a host that wrote to the same folder cannot be asked."""
        absent = [host for host in attempt.hosts if host not in looks]
        return attempt.cause in _FAILED_WRITES or any(map(self._folders.is_shared, absent))

    async def _take(
        self, attempt: Attempt, looks: Looks, verdict: Verdict, look: LookAgain
    ) -> bool:
        """False if the script wrote meanwhile. The second look shows that no host went ahead."""
        label = self._label(attempt, looks, verdict)
        writers = self._folders.one_for_each_disk(looks)
        versions = {host: looks[host]["version"] for host in writers}
        captured, problems = await self._capture(versions, written=True)
        for problem in problems:
            if problem.code != "node_lost":
                self._report_no_snapshot(problem)
        if captured is None:
            return False
        if _versions(await look()) != _versions(looks):
            return False
        await self._add(attempt.hosts, captured, label)
        if label.confirmed and list(looks) == attempt.hosts:
            self._learner.note_confirmed(list(looks.values()))
        return True

    def _label(self, attempt: Attempt, looks: Looks, verdict: Verdict) -> Label:
        newest = self._catalog.newest
        shapes = self._catalog.shapes
        seen = list(looks.values())
        is_confirmed = verdict is Verdict.CONFIRMED
        if newest and not _have_changed(looks):  # status files alone
            saved_at = newest["saved_at"]
            if not shapes:  # they may be all that this script saves
                saved_at = time.time()
            return Label(newest["confirmed"], saved_at, newest["step"], newest["generation"])

        changed_bytes = sum(look["changed_bytes"] for look in seen)
        if newest and attempt.cause != "none" and judging.is_minor(changed_bytes, shapes):
            return Label(is_confirmed, newest["saved_at"], newest["step"], newest["generation"])

        written_ago = min(judging.last_write_ago(seen), time.time() - attempt.started)
        steps = steps_at_save(seen)
        step = attempt.last_step
        if attempt.observed and attempt.first_step is not None and steps is not None:
            step = attempt.first_step - 1 + steps
        return Label(is_confirmed, time.time() - written_ago, step)

    async def _capture(
        self, versions: Mapping[str, str | None], *, written: bool
    ) -> tuple[dict[str, str] | None, list[Finding]]:
        """The id of each host's part, or None if one of them has none to give."""
        briefing = Briefing(self._folders)

        async def capture(host: str) -> Captured:
            call = call_to(
                CheckpointCalls.capture,
                version=versions[host],
                obsolete=await briefing.obsolete_on(host),
                written=written,
            )
            return await self._folders.ask(host, call)

        answers, problems = await self._folders.each(versions, capture)
        parts = {}
        for host, captured in answers.items():
            if captured["part"] is not None:
                parts[host] = captured["part"]
        if len(parts) < len(versions):
            return None, problems
        self._is_short_of_room = False
        self._journal.clear("checkpoint_disk_full")
        for host, captured in answers.items():
            if captured["no_room"]:
                self._note_full_disk(host, captured["no_room"])
        return parts, []

    async def _add(self, hosts: Sequence[str], parts: dict[str, str], label: Label) -> Save:
        number = self._catalog.last_number + 1
        disks = set(map(self._folders.disk_of, parts))
        shares = [self._share_of(rank, hosts, parts, disks) for rank in range(len(hosts))]
        save = Save(
            number=number,
            parts=[share.part_id for share in shares],
            holders=[share.holders for share in shares],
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
        await self._commit(parts, captured=True, confirmed=label.confirmed)
        return save

    async def _commit(self, hosts: Iterable[str], *, captured: bool, confirmed: bool) -> None:
        briefing = Briefing(self._folders)

        def commit(host: str) -> Awaitable[None]:
            call = call_to(
                CheckpointCalls.commit,
                record=briefing.record_for(host),
                captured=captured,
                confirmed=confirmed,
            )
            return self._folders.ask(host, call)

        await self._folders.each(hosts, commit)

    def _share_of(
        self, node_rank: int, hosts: Sequence[str], parts: dict[str, str], disks: set[str]
    ) -> Share:
        """A lost host's share stays what it was, if there is a copy. `parts` are of `disks`."""
        host = hosts[node_rank]
        if parts.get(host) == EMPTY_PART:
            return Share(EMPTY_PART, [])
        if host in parts:
            return Share(parts[host], [host])
        newest = self._catalog.newest
        is_covered = self._folders.disk_of(host) in disks
        if not is_covered and newest and len(newest["parts"]) == len(hosts):
            keepers = [holder for holder in newest["holders"][node_rank] if holder != host]
            if keepers:
                return Share(newest["parts"][node_rank], keepers)
        return Share(EMPTY_PART, [])

    async def _confirm_newest(self, looks: Looks) -> None:
        newest = self._catalog.newest
        if newest and not newest["confirmed"]:
            newest["confirmed"] = True
            self._learner.note_confirmed(list(looks.values()))
            writers = self._folders.one_for_each_disk(looks)
            await self._commit(writers, captured=False, confirmed=True)

    def _report_no_snapshot(self, problem: Finding) -> None:
        message = f"No snapshot could be taken. {problem.message}"
        self._report(Finding("checkpoint_unsafe", message, problem.fix, "warning", problem.host))

    def _note_full_disk(self, host: str, reason: str) -> None:
        self._is_short_of_room = True
        message = f"{host} has no room for a snapshot of {self._catalog.folder}. {reason}"
        fix = "Free some space there. Training goes on, with fewer snapshots."
        self._report(Finding("checkpoint_disk_full", message, fix, "warning", host))

    def _unsettled(self, looks: Looks) -> Finding:
        busy = []
        for host, look in looks.items():
            if not look["changed"]:
                continue
            for path in look["unfinished"]:
                busy.append(f"{path} on {host}")
            if not look["unfinished"] and look["newest_file"]:
                busy.append(f"{look['newest_file']} on {host}")
        message = (
            f"{self._catalog.folder} has not been at rest for {duration(_UNSETTLED_AFTER)}, "
            f"so it has no new snapshot. The script is writing {some(busy, 3)}."
        )
        fix = "If that is no checkpoint, write it to another folder."
        return Finding("checkpoint_unsettled", message, fix, "warning")


def _pause_after(looks: Looks, *, is_settled: bool) -> float:
    pause = _LOOK_AGAIN
    if is_settled:
        pause = _LOOK_EVERY
    slowest = max((look["seconds"] for look in looks.values()), default=0)
    return max(pause, _IDLE_SHARE * slowest, _SECONDS_PER_HOST * len(looks))


def _have_changed(looks: Looks) -> bool:
    return any(look["changed"] for look in looks.values())


def _have_new_status(looks: Looks) -> bool:
    return any(look["status_changed"] for look in looks.values())


def _are_empty(looks: Looks) -> bool:
    """To empty the folder is no save, so the last snapshot stays the newest."""
    return all(look["is_empty"] for look in looks.values())


def _versions(looks: Looks) -> dict[str, str]:
    return {host: look["version"] for host, look in looks.items()}


def _in_doubt(folder: str, host: str) -> Finding:
    message = (
        f"{folder} has newer files than its last snapshot, but nothing shows that the script "
        "had finished them. They are moved aside at the next launch."
    )
    fix = "If they are whole, stop the run, move them back from aside/, and restart."
    return Finding("progress_lost", message, fix, "warning", host)


def _being_written(folder: str) -> Finding:
    message = f"Something is writing to {folder}, though no rank of the run is."
    return Finding("checkpoint_dir_busy", message, "End that, or choose another checkpoint_dir.")
