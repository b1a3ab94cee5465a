"""Keeps one run alive: launches an attempt, watches every node, clears up, and decides whether to go again."""

from __future__ import annotations

import asyncio
import logging
import time
from collections.abc import AsyncIterator, Awaitable
from contextlib import asynccontextmanager, suppress
from dataclasses import replace
from typing import NamedTuple, TypeVar

from .._common import state
from .._common.findings import Finding, FleetError
from .._common.text import duration, some
from . import clearing, losses, policy, torchrun
from .assembly import assemble
from .checkpoints.guard import CheckpointGuard
from .checkpoints.protocol import Save
from .checkpoints.recovery import Unready
from .journal import EXIT_CODES, Attempt, Journal, RunFolder, version_of
from .nodes import Nodes
from .notifier import Notifier
from .policy import Ending
from .protocol import Ready, RunNote
from .systemd import Unit
from .watch import Watch

_TICK = 0.2  # seconds
_ASK_AGAIN = 2  # between two looks at hosts that are not ready
_WRITE_EVERY = 1
_MEND_AFTER = 10  # before a background job that failed is started again

log = logging.getLogger("supervisor")

Result = TypeVar("Result")


class Launch(NamedTuple):
    hosts: dict[str, Ready]  # in the order of their ranks
    save: Save | None  # that they all have


class Over(Exception):
    """The run ends between two attempts."""

    def __init__(self, status: str, reason: str | None) -> None:
        super().__init__(reason)
        self.status = status
        self.reason = reason


def supervise(name: str) -> int:
    logging.basicConfig(level=logging.INFO, format="%(asctime)s %(message)s")
    folder = RunFolder(name)
    with state.locked(folder.supervisor_lock):
        journal = folder.journal()
        assert journal
        if journal.status == "running":
            asyncio.run(Supervisor(folder, journal).run())
        return EXIT_CODES[journal.status]


class Supervisor:
    def __init__(self, folder: RunFolder, journal: Journal) -> None:
        self._folder = folder
        self._journal = journal
        self._settings_version = folder.settings_version()
        self._settings = folder.settings()  # shared, and updated in place
        self._nodes = Nodes(self._settings, journal)
        self._notifier = Notifier(journal, self._settings)
        self._guard: CheckpointGuard | None = None
        if journal.checkpoints:
            nodes = self._nodes.with_new_connections()
            self._guard = CheckpointGuard(
                nodes, journal, journal.checkpoints, self._notifier.finding
            )
        self._written_at = 0.0
        self._written: tuple[str, object] | None = None  # the journal, and its file's version
        self._silent_since: float | None = None  # of the hosts for which the last attempt waited

    async def run(self) -> None:
        try:
            status, reason = await self._attempt_until_over()
        except Over as over:
            status, reason = over.status, over.reason
        except FleetError as error:
            if error.finding.code != "run_doubled":
                raise
            self._store_end(
                "gave_up", f"Another orchestrator has taken it over. {error.finding.message}"
            )
            return
        await self._finish(status, reason)

    async def _attempt_until_over(self) -> tuple[str, str | None]:
        journal = self._journal
        status, reason = "running", None
        if (
            journal.counted and not journal.open_attempt
        ):  # the last supervisor died between attempts
            await self._conclude(
                journal.counted[-1], journal.counted[-1].hosts, logged_step_at=None
            )
            status, reason = policy.next_status(journal, self._settings)
        while status == "running":
            if attempt := journal.open_attempt:
                await self._see_through(attempt, None)
            else:
                launch = await self._await_hosts()
                attempt = await self._open_attempt(launch)
                await self._see_through(attempt, await self._launch(attempt, launch.hosts))
            status, reason = policy.next_status(journal, self._settings)
            if status == "running":
                self._notifier.event("restart")
        return status, reason

    async def _await_hosts(self) -> Launch:
        """Raises Over if the run was stopped, has waited long enough, or turns out to be done."""
        await self._unless_stopped(asyncio.sleep(policy.pause_after(self._journal.counted)))
        began = self._silent_since or time.monotonic()
        while True:
            try:
                launch = await self._unless_stopped(self._make_ready())
                self._notifier.waiting([])
                return launch
            except Unready as unready:
                self._notifier.waiting(unready.problems)
            if time.monotonic() - began >= self._settings["node_wait"]:
                waited = duration(self._settings["node_wait"])
                why = f"It gave up after waiting {waited} for a host or a spare. {self._journal.waiting}"
                raise Over("gave_up", why)
            await self._unless_stopped(asyncio.sleep(_ASK_AGAIN))

    async def _make_ready(self) -> Launch:
        journal = self._journal
        hosts, problems, has_finished = await assemble(self._nodes, journal)
        if has_finished:
            last = journal.attempts[-1]
            last.cause, last.host, last.evidence = Ending("none")
            journal.suspects.clear()
            await self._conclude(last, last.hosts, logged_step_at=None)
            raise Over("done", None)
        if not hosts:
            raise Unready(problems)
        try:
            save = await self._guard.before_launch(list(hosts)) if self._guard else None
        except Unready as unready:
            for problem in unready.problems:
                if problem.host and problem.code in ("checkpoint_disk_full", "os_error"):
                    journal.suspects[problem.host] = (
                        "storage" if problem.code == "os_error" else "disk_full"
                    )
            raise
        if risk := losses.checkpoint_at_risk(journal, list(hosts)):
            self._notifier.finding(risk)
        return Launch(hosts, save)

    async def _open_attempt(self, launch: Launch) -> Attempt:
        journal = self._journal
        attempt = Attempt(
            journal.next_number, list(launch.hosts), time.time(), launch=journal.first_attempt
        )
        attempt.code_digest = self._settings["code"]
        if launch.save:
            attempt.snapshot, attempt.saved_step = launch.save["number"], launch.save["step"]
        journal.attempts.append(attempt)
        journal.ranks = []
        while not self._save():  # first, so that no rank is ever unaccounted for
            await asyncio.sleep(_ASK_AGAIN)
        return attempt

    async def _launch(self, attempt: Attempt, hosts: dict[str, Ready]) -> Ending | None:
        """Returns an ending if the attempt could not start."""
        settings, journal, first = self._settings, self._journal, attempt.hosts[0]
        attempt_id = journal.attempt_id(attempt)
        master: Ready = {
            **hosts[first],
            "address": settings["routes"][first]["address"] or hosts[first]["address"],
        }
        note = RunNote(
            identity=journal.identity,
            hosts=attempt.hosts,
            started=attempt.started,
            launch=attempt.launch,
            code=attempt.code_digest,
            datasets=journal.datasets,
            checkpoint_folder=None,
        )
        shared = {
            "attempt_id": attempt_id,
            "env": torchrun.environment(settings, journal, attempt),
            "job": self._nodes.job,
            "note": note,
        }

        def launch_on(host: str) -> Awaitable[str]:
            command = torchrun.command(settings, attempt_id, attempt.hosts.index(host), master)
            return self._nodes.call(host, "launch", {**shared, "command": command})

        logs, problems = await self._nodes.each(attempt.hosts, launch_on)
        if problems:
            cause = "node_lost" if problems[0].code == "node_lost" else "launch_failed"
            return Ending(cause, problems[0].host, str(problems[0]))
        attempt.logs = logs
        self._save()
        log.info("attempt %d runs on %s", attempt.number, some(attempt.hosts))
        return None

    async def _see_through(self, attempt: Attempt, ending: Ending | None) -> None:
        journal = self._journal
        watch = Watch(self._nodes, journal, attempt)
        ending = ending or await self._watch(attempt, watch)
        self._silent_since = watch.silent_since
        if ending.host:  # where all are silent, none is to blame
            journal.suspects.update(dict.fromkeys(watch.lost, "node_lost"))
        reachable = [host for host in attempt.hosts if host not in watch.lost]
        if ending.cause == "stopped":
            await watch.last_words(
                await clearing.ask_to_stop(self._nodes, journal.attempt_id(attempt), reachable)
            )
        cleared = await clearing.clear(self._nodes, journal, attempt, reachable)

        attempt.ended = time.time()
        attempt.cause, attempt.host = ending.cause, ending.host
        attempt.evidence = ending.evidence and self._notifier.masked(ending.evidence)
        if attempt.host and policy.is_hosts_fault(journal.counted):
            journal.suspects.setdefault(attempt.host, ending.cause)
        self._save()
        log.info("attempt %d ended with %s", attempt.number, policy.account_of(attempt))
        await self._conclude(attempt, cleared, watch.logged_step_at)

    async def _watch(self, attempt: Attempt, watch: Watch) -> Ending:
        def tick() -> bool:
            self._notifier.waiting(list(watch.out_of_reach.values()))
            return self._tick()

        jobs = [clearing.sweep(self._nodes, self._journal, attempt), self._protect(attempt, watch)]
        async with _in_background(*jobs):
            ending = await watch.until_the_end(tick)
        self._notifier.waiting([])
        return ending

    async def _protect(self, attempt: Attempt, watch: Watch) -> None:
        """Training goes on whatever fails here."""
        async with _in_background(self._look_for_lost_progress(attempt)):
            while self._guard:
                try:
                    await self._guard.while_training(attempt, lambda: watch.logged_step_at)
                except Exception as error:
                    log.exception("the snapshots failed")
                    message = f"No snapshots are being taken: {error!r}."
                    fix = f"See {self._folder.log}."
                    self._notifier.finding(Finding("checkpoint_unsafe", message, fix, "warning"))
                await asyncio.sleep(_MEND_AFTER)
            await asyncio.Event().wait()

    async def _look_for_lost_progress(self, attempt: Attempt) -> None:
        while not await self._report_lost_progress(attempt):
            await asyncio.sleep(_TICK)

    async def _report_lost_progress(self, attempt: Attempt) -> bool:
        """Once for each attempt. Returns whether there is any."""
        if attempt.lost_progress:
            return True
        finding = losses.lost_progress(self._journal, attempt)
        if finding is None:
            return False
        attempt.lost_progress = True
        self._notifier.finding(finding)
        # The script's next saves would push the one that it passed over out of the snapshots.
        if self._guard and (place := await self._guard.copy_aside(attempt)):
            self._journal.note(
                replace(finding, message=f"{finding.message} That save is kept in {place}.")
            )
        return True

    async def _conclude(
        self, attempt: Attempt, hosts: list[str], logged_step_at: float | None
    ) -> None:
        await self._report_lost_progress(attempt)
        if self._guard:
            await self._guard.after_attempt(attempt, hosts, logged_step_at)
            self._save()

    async def _finish(self, status: str, reason: str | None) -> None:
        """The status is stored last: whoever sees it finds the hosts released, and a new supervisor would redo this."""
        journal, settings = self._journal, self._settings
        used = [host for attempt in journal.counted for host in attempt.hosts]
        if self._guard:
            await self._guard.after_run(journal.counted[-1].hosts if journal.counted else [])
            await self._guard.close()
        hosts = [*settings["hosts"], *used, *settings["holds"]]
        problems = await clearing.release(self._nodes, hosts, finished=status == "done")
        journal.unreleased = [str(problem.host) for problem in problems if problem.host in used]
        await self._nodes.close()
        self._store_end(status, reason)

    def _store_end(self, status: str, reason: str | None) -> None:
        journal = self._journal
        self._notifier.event(status, replace(journal, status=status, reason=reason))
        self._notifier.finish()
        Unit(self._folder).remove()
        journal.status, journal.reason, journal.waiting = status, reason, None
        self._folder.write(journal)
        log.info("the run is over: %s. %s", status, reason or "")

    async def _unless_stopped(self, work: Awaitable[Result]) -> Result:
        """Keeps the journal current meanwhile, and raises Over as soon as the run is to stop."""
        task = asyncio.ensure_future(work)
        while not self._tick():
            await asyncio.wait([task], timeout=_TICK)
            if task.done():
                return task.result()
        task.cancel()
        await asyncio.gather(task, return_exceptions=True)
        raise Over("stopped", "It was stopped on request.")

    def _tick(self) -> bool:
        """Keeps the journal and the settings current. Returns whether the run is to stop."""
        if not self._folder.supervisor_lock.exists():
            # Without its lock it could not keep a second supervisor out.
            raise SystemExit("The run's folder was deleted. Training goes on, and can be adopted.")
        if (version := self._folder.settings_version()) != self._settings_version:
            self._settings_version = version
            with suppress(
                FleetError, KeyError
            ):  # lost or damaged; the next playbook writes them again
                self._take_new_settings()
        if time.monotonic() - self._written_at > _WRITE_EVERY:
            self._save()
        return self._folder.stop_request.exists()

    def _take_new_settings(self) -> None:
        """This supervisor speaks only to its own agents, and may be using a spare that is no longer declared."""
        newer = self._folder.settings()
        for name in ("routes", "health", "holds"):
            newer[name] = {**self._settings[name], **newer[name]}
        self._settings.update(newer, bundle=self._settings["bundle"])

    def _save(self) -> bool:
        """A full disk on the orchestrator is no reason to leave the run unwatched."""
        self._written_at = time.monotonic()
        content = repr(self._journal)
        if self._written != (content, version_of(self._folder.journal_file)):
            try:
                self._folder.write(self._journal)
            except OSError:
                return False
            self._written = (content, version_of(self._folder.journal_file))
        return True


@asynccontextmanager
async def _in_background(*jobs: Awaitable[None]) -> AsyncIterator[None]:
    tasks = [asyncio.ensure_future(job) for job in jobs]
    try:
        yield
    finally:
        for task in tasks:
            task.cancel()
        await asyncio.gather(*tasks, return_exceptions=True)
