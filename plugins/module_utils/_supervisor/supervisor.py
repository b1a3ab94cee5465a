"""Keeps one run training, through crashes, stalls and the loss of hosts.

A *run* is a training job under a name. Its *settings* say what is asked (settings.py), and its
*journal* what has happened (journal.py). Its `Status` is "running" until it has an `Outcome`.

An *attempt* is one launch of torchrun on all of the run's hosts. Its `Ending` has a *cause*.

The *supervisor* is a process on the *orchestrator*. It speaks to an *agent* on each host
(protocol.py), and repeats these steps:

    find a ready host for each node rank       assembly.py
    launch an attempt                          launching.py
    watch it until something ends it           watch.py, monitor.py
    clear its processes from the hosts         clearing.py
    decide whether to go again                 policy.py

A *suspect* is a host that is examined before it trains again. A *spare* may take over its rank.

A host that is *closed* takes no launch (closed_hosts.py). A *move* ends an attempt on purpose, so
that a spare takes a closed host's rank (moves/mover.py).

Training does not depend on the supervisor. If that dies, the next one goes on from the journal.
"""

from __future__ import annotations

import asyncio
import logging
import time
from collections.abc import AsyncIterator, Awaitable
from contextlib import asynccontextmanager
from dataclasses import replace
from typing import NamedTuple, TypeVar

from .._common import state
from .._common.codes.every import Code
from .._common.findings import Finding, FleetError
from .._common.text import duration, some
from . import blame, clearing, garbage, launching, losses, policy
from .assembly import assemble
from .checkpoints.guard import CheckpointGuard
from .checkpoints.protocol import Save
from .checkpoints.recovery import Unready
from .closed_hosts import ClosedHosts, closed_host
from .cordons.guard import CordonGuard
from .folder_sync import FolderSync
from .host_lists import among
from .journal import EXIT_CODES, Attempt, Journal, hosts_of
from .metrics_file import MetricsFile
from .moves import carrying
from .moves.mover import Mover
from .nodes import Nodes
from .notifier import Notifier
from .policy import Ending, Outcome
from .protocol import Ready
from .run_folder import RunFolder
from .systemd import Unit
from .watch import Watch

_TICK = 0.2  # seconds, as are the next two
_ASK_AGAIN = 2  # between two looks at hosts that are not ready
_MEND_AFTER = 10  # before snapshots that failed are started again

# The cause for which a host is suspected, if a save could not be put on its disk.
_DISK_CAUSES: dict[Code, str] = {"checkpoint_disk_full": "disk_full", "os_error": "storage"}

log = logging.getLogger("supervisor")

Result = TypeVar("Result")


class Launch(NamedTuple):
    """What the next attempt starts from."""

    hosts: dict[str, Ready]  # in the order of their node ranks
    save: Save | None  # that they all have; None without checkpoint_dir


class RunOver(Exception):
    """The run ends between two attempts."""

    def __init__(self, outcome: Outcome) -> None:
        super().__init__(outcome.reason)
        self.outcome = outcome


def supervise(name: str) -> int:
    """Waits until no other supervisor has the run, and sees it to its end. Returns an exit code."""
    logging.basicConfig(level=logging.INFO, format="%(asctime)s %(message)s")
    folder = RunFolder(name)
    with state.locked(folder.supervisor_lock):
        journal = folder.existing_journal()
        if journal.status == "running":
            asyncio.run(Supervisor(folder, journal).run())
        return EXIT_CODES[journal.status]


class Supervisor:
    def __init__(self, folder: RunFolder, journal: Journal) -> None:
        self._folder = folder
        self._journal = journal
        self._sync = FolderSync(folder, journal)
        self._settings = self._sync.settings
        self._nodes = Nodes(self._settings, journal)
        self._notifier = Notifier(journal, self._settings)
        self._metrics = MetricsFile(folder, journal, self._settings)
        self._closed = ClosedHosts(self._settings, journal)
        self._cordons = CordonGuard(folder, journal, self._nodes, self._notifier)
        self._mover = Mover(
            self._nodes, journal, self._closed, self._notifier, self._cordons.note_no_move
        )
        self._guard: CheckpointGuard | None = None
        if journal.checkpoints:
            # On connections of its own, so that a long copy never delays the news of a crash.
            nodes = self._nodes.with_new_connections()
            self._guard = CheckpointGuard(
                nodes, journal, journal.checkpoints, self._notifier.finding
            )
        self._silent_since: float | None = None  # of the hosts for which the last attempt waited

    async def run(self) -> None:
        """Returns when the run has ended, and the journal says how."""
        with garbage.collected_for(len(self._settings["hosts"])):
            await self._see_to_the_end()

    async def _see_to_the_end(self) -> None:
        try:
            async with _in_background(self._cordons.work(lambda: self._closed.out)):
                outcome = await self._attempt_until_over()
        except RunOver as over:
            outcome = over.outcome
        except FleetError as error:
            if error.finding.code != "run_doubled":
                raise
            # The hosts are not released, as they are now the other's.
            reason = f"Another orchestrator has taken it over. {error.finding.message}"
            self._record_end(Outcome("gave_up", reason))
            return
        await self._release_hosts(outcome)
        self._record_end(outcome)

    async def _attempt_until_over(self) -> Outcome:
        outcome = await self._catch_up()
        while outcome.status == "running":
            await self._run_attempt()
            outcome = policy.next_status(self._journal, self._settings)
            if outcome.status == "running":
                has_moved = self._journal.attempts[-1].cause == "moved"
                self._notifier.event("moved" if has_moved else "restart")
        return outcome

    async def _catch_up(self) -> Outcome:
        """Does what a supervisor left undone that died between two attempts."""
        journal = self._journal
        if not journal.counted or journal.open_attempt:
            return policy.GO_ON
        last = journal.counted[-1]
        await self._conclude(last, last.hosts, logged_step_at=None)
        return policy.next_status(journal, self._settings)

    async def _run_attempt(self) -> None:
        """Takes over the attempt that is running, or else launches one, and sees it to its end."""
        attempt = self._journal.open_attempt
        ending = None
        was_launch_cut_short = attempt is not None and not attempt.logs
        if attempt is None:
            launch = await self._await_hosts()
            attempt = await self._open_attempt(launch)
            ending = await self._launch(attempt, launch.hosts)

        watch = Watch(self._nodes, self._journal, attempt, self._notifier, self._cordons)
        if ending is None:
            ending = await self._watch(attempt, watch)
        move = self._journal.move_ending(attempt)
        cleared = await self._clear(attempt, watch, ending)
        if move and ending.cause == "stopped":
            ending = watch.ending_for(move)
        if move and ending.cause != "moved":
            self._journal.move = None
        if self._journal.move and was_launch_cut_short and ending.cause == "launch_failed":
            ending = Ending("moved", evidence="The supervisor died in the launch after a move.")
        self._close_attempt(attempt, ending)
        await self._conclude(attempt, cleared, watch.logged_step_at)

    # Before an attempt

    async def _await_hosts(self) -> Launch:
        """Raises RunOver if the run was stopped, has waited long enough, or turns out done."""
        pause = policy.pause_after(self._journal.counted)
        await self._unless_stopped(asyncio.sleep(pause))
        waiting_since = self._silent_since or time.monotonic()
        while True:
            try:
                launch = await self._unless_stopped(self._make_ready())
            except Unready as unready:
                self._notifier.waiting(unready.problems)
            else:
                self._notifier.waiting([])
                return launch

            limit = self._settings["node_wait"]
            if time.monotonic() - waiting_since >= limit:
                reason = f"It gave up after waiting {duration(limit)} for a host or a spare."
                raise RunOver(Outcome("gave_up", f"{reason} {self._journal.waiting}"))
            await self._unless_stopped(asyncio.sleep(_ASK_AGAIN))

    async def _make_ready(self) -> Launch:
        """Raises Unready while a node rank has no host, or a host lacks the newest save."""
        await self._cordons.refresh()
        self._refresh_closed()
        assembly = await assemble(self._nodes, self._journal)
        if assembly.has_finished:
            await self._mark_as_success(self._journal.attempts[-1])
            raise RunOver(policy.DONE)
        reason = self._mover.reason_to_stop(assembly)
        if reason:
            raise RunOver(Outcome("stopped", reason))
        if not assembly.hosts:
            raise Unready(assembly.problems)

        hosts = list(assembly.hosts)
        save = await self._restore_save(hosts)
        await carrying.bring_saves(self._nodes, self._journal, hosts, self._notifier.finding)
        self._require_open(hosts)  # either can take minutes
        risk = losses.checkpoint_at_risk(self._journal, hosts)
        if risk:
            self._notifier.finding(risk)
        return Launch(assembly.hosts, save)

    def _require_open(self, hosts: list[str]) -> None:
        self._refresh_closed()
        for host, phrase in self._journal.closed.items():
            if host in hosts:
                raise Unready([closed_host(host, phrase)])

    async def _mark_as_success(self, attempt: Attempt) -> None:
        """For an attempt that was given up as lost, and had in truth run to its end."""
        attempt.cause = "none"
        attempt.host = None
        attempt.evidence = None
        self._journal.suspects.clear()
        await self._conclude(attempt, attempt.hosts, logged_step_at=None)

    async def _restore_save(self, hosts: list[str]) -> Save | None:
        if self._guard is None:
            return None
        try:
            return await self._guard.before_launch(hosts)
        except Unready as unready:
            for problem in unready.problems:
                if problem.host and problem.code in _DISK_CAUSES:
                    self._journal.suspects[problem.host] = _DISK_CAUSES[problem.code]
            raise

    async def _open_attempt(self, launch: Launch) -> Attempt:
        """The attempt is on disk before it is launched, so that no rank is ever unaccounted for."""
        journal = self._journal
        attempt = Attempt(
            number=journal.next_number,
            hosts=list(launch.hosts),
            started=time.time(),
            launch=journal.first_attempt,
            code_digest=self._settings["code"],
        )
        if launch.save:
            attempt.snapshot = launch.save["number"]
            attempt.saved_step = launch.save["step"]
        journal.attempts.append(attempt)
        journal.ranks = []
        while not self._sync.write_journal():
            await asyncio.sleep(_ASK_AGAIN)
        return attempt

    async def _launch(self, attempt: Attempt, hosts: dict[str, Ready]) -> Ending | None:
        """Returns an ending if it failed on any host."""
        ending = await launching.launch(self._nodes, self._journal, attempt, hosts)
        if ending:
            return ending
        self._sync.write_journal()
        log.info("attempt %d runs on %s", attempt.number, some(attempt.hosts))
        await self._nodes.hang_up_on_others(attempt.hosts)
        return None

    # During an attempt

    async def _watch(self, attempt: Attempt, watch: Watch) -> Ending:
        def tick() -> bool:
            self._notifier.waiting(list(watch.out_of_reach.values()))
            return self._tick() or self._journal.move_ending(attempt) is not None

        async with _in_background(
            clearing.sweep(self._nodes, self._journal, attempt),
            self._take_snapshots(attempt, watch),
            self._look_for_lost_progress(attempt),
            self._mover.while_training(attempt),
            self._mover.tell_of_arrival(attempt),
        ):
            ending = await watch.until_the_end(tick)
        self._notifier.waiting([])
        return ending

    async def _take_snapshots(self, attempt: Attempt, watch: Watch) -> None:
        """Runs until it is cancelled. Training goes on whatever fails here."""
        if self._guard is None:
            return
        while True:
            try:
                await self._guard.while_training(attempt, lambda: watch.logged_step_at)
            except Exception as error:
                log.exception("the snapshots failed")
                message = f"No snapshots are being taken: {error!r}."
                fix = f"See {self._folder.log}."
                self._notifier.finding(Finding("checkpoint_unsafe", message, fix, "warning"))
            await asyncio.sleep(_MEND_AFTER)

    async def _look_for_lost_progress(self, attempt: Attempt) -> None:
        await self._report_lost_progress(attempt)
        while not attempt.lost_progress:
            await asyncio.sleep(_TICK)
            await self._report_lost_progress(attempt)

    async def _report_lost_progress(self, attempt: Attempt) -> None:
        """If there is any, and only once for each attempt."""
        if attempt.lost_progress:
            return
        finding = losses.lost_progress(self._journal, attempt)
        if finding is None:
            return
        attempt.lost_progress = True
        self._notifier.finding(finding)
        if self._guard is None:
            return
        # The script's next saves would push the one that it passed over out of the snapshots.
        place = await self._guard.copy_aside(attempt)
        if place:
            message = f"{finding.message} That save is kept in {place}."
            self._journal.note(replace(finding, message=message))

    # After an attempt

    async def _clear(self, attempt: Attempt, watch: Watch, ending: Ending) -> list[str]:
        """Ends what is left of the attempt. Returns the hosts on which its ranks are gone."""
        journal = self._journal
        self._silent_since = watch.silent_since
        if ending.host:  # where all are silent, none is to blame
            for host in watch.lost:
                journal.suspects[host] = "node_lost"
        reachable = [host for host in attempt.hosts if host not in watch.lost]
        if ending.cause == "stopped":
            self._sync.write_journal()  # or the next supervisor would take a move for a crash
            attempt_id = journal.attempt_id(attempt)
            answered = await clearing.ask_to_stop(self._nodes, attempt_id, reachable)
            await watch.collect_last_reports(answered)
        return await clearing.clear(self._nodes, journal, attempt, reachable)

    def _close_attempt(self, attempt: Attempt, ending: Ending) -> None:
        attempt.ended = time.time()
        attempt.cause = ending.cause
        attempt.host = ending.host
        if ending.evidence is not None:
            attempt.evidence = self._notifier.masked(ending.evidence)
        policy.update_suspects(self._journal)
        self._sync.write_journal()
        log.info("attempt %d ended with %s", attempt.number, policy.account_of(attempt))

    async def _conclude(
        self, attempt: Attempt, cleared: list[str], logged_step_at: float | None
    ) -> None:
        """Keeps the last save that the attempt left. It is safe to do this twice."""
        await self._report_lost_progress(attempt)
        blame.record_end(self._journal, self._settings, attempt)
        if self._guard:
            await self._guard.after_attempt(attempt, cleared, logged_step_at)
            self._sync.write_journal()

    # At the run's end

    async def _release_hosts(self, outcome: Outcome) -> None:
        journal = self._journal
        if self._guard:
            last_hosts = journal.last_hosts if journal.counted else []
            await self._guard.after_run(last_hosts)
            await self._guard.close()
        used = hosts_of(journal.counted)
        hosts = [*self._settings["hosts"], *used, *self._settings["holds"]]
        unreached = await clearing.release(self._nodes, hosts, finished=outcome.status == "done")
        journal.unreleased = among(unreached, used)
        await self._nodes.close()

    def _record_end(self, outcome: Outcome) -> None:
        """The status is stored last.

        Whoever sees it finds the hosts released. Until then, a new supervisor would end the run.
        """
        journal = self._journal
        ended = replace(journal, status=outcome.status, reason=outcome.reason)
        self._notifier.event(outcome.status, ended)
        self._notifier.finish()
        self._metrics.finish(ended)
        Unit(self._folder).remove()
        journal.end(outcome.status, outcome.reason)
        self._folder.write(journal)
        log.info("the run is over: %s. %s", outcome.status, outcome.reason or "")

    # At all times

    async def _unless_stopped(self, work: Awaitable[Result]) -> Result:
        """Keeps the journal current meanwhile, and raises RunOver as soon as the run is to stop."""
        task = asyncio.ensure_future(work)
        while not self._tick():
            await asyncio.wait([task], timeout=_TICK)
            if task.done():
                return task.result()
        task.cancel()
        await asyncio.gather(task, return_exceptions=True)
        raise RunOver(policy.STOPPED)

    def _tick(self) -> bool:
        """Keeps the journal and the settings current. Returns whether the run is to stop."""
        if not self._folder.supervisor_lock.exists():
            # Without its lock it could not keep a second supervisor out.
            raise SystemExit("The run's folder was deleted. Training goes on, and can be adopted.")
        self._refresh_closed()
        self._sync.refresh()
        self._metrics.refresh()
        return self._folder.stop_request.exists()

    def _refresh_closed(self) -> None:
        self._closed.refresh(self._cordons.closed(), self._cordons.drained())


@asynccontextmanager
async def _in_background(*jobs: Awaitable[None]) -> AsyncIterator[None]:
    """The jobs run beside the block, and are cancelled at its end. One may fail alone."""
    tasks = [asyncio.ensure_future(job) for job in jobs]
    try:
        yield
    finally:
        for task in tasks:
            task.cancel()
        await asyncio.gather(*tasks, return_exceptions=True)
