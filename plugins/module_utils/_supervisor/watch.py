"""Watches one attempt on all of its nodes, until something ends it.

Silence alone ends nothing. A host that does not answer is *out of reach* while its ranks may well
be training. It is *lost* once other hosts answer and it does not, or after node_wait.
"""

from __future__ import annotations

import asyncio
import time
from collections.abc import Callable
from contextlib import suppress

from .._common.findings import Finding, FleetError
from . import policy
from .cordons.guard import CordonGuard
from .journal import Attempt, Journal
from .monitor import Delivery, Scene
from .monitors import Monitors
from .moves.record import Move
from .nodes import Nodes
from .notifier import Notifier
from .policy import Ending
from .progress import Progress
from .protocol import AgentCalls, Report, call_to, lost_report
from .silence import is_only_host_silent
from .steps import Steps
from .timeouts import within

# All in seconds.
_REPORT_EVERY = 1  # an exit is reported at once
_FIRST_REPORT = 0.01  # not 0, which would ask for the thorough look of a last report
_TICK = 0.2
_START = 60  # after which a job that shows no progress is taken to have started
_RECENT = 3  # in which a host that is in touch has reported


class Watch:
    """It keeps the attempt's steps and logs, and the journal's ranks, current.

    Its moments are those of time.monotonic().
    """

    def __init__(
        self,
        nodes: Nodes,
        journal: Journal,
        attempt: Attempt,
        notifier: Notifier,
        cordons: CordonGuard | None = None,
    ) -> None:
        self.lost: set[str] = set()
        self.out_of_reach: dict[str, Finding] = {}
        self.silent_since: float | None = None  # if the attempt ended for want of an answer
        self.logged_step_at: float | None = None  # the last one was logged no earlier than this
        self._nodes = nodes
        self._settings = nodes.settings
        self._journal = journal
        self._attempt = attempt
        self._reports: dict[str, Report] = {}
        self._hosts = dict.fromkeys(attempt.hosts)  # in order, and quick to search
        self._heard_at = dict.fromkeys(attempt.hosts, time.monotonic())  # the latest last
        # By their last reports. All hosts may fall silent at once, so none may look at all others.
        self._running = set(attempt.hosts)
        self._with_done_file: set[str] = set()
        self._progress = Progress(time.monotonic())
        self._steps = Steps(attempt, journal.before(attempt))
        self._scene = Scene(
            self._settings, journal, attempt, self._progress, nodes, notifier.tell, cordons=cordons
        )
        self._monitors = Monitors(self._scene, notifier)
        self._cut_off: set[str] = set()  # silent when no other host answered either
        self._news = asyncio.Event()

    async def until_the_end(self, tick: Callable[[], bool]) -> Ending:
        """`tick` is called often, and says whether to stop. Ranks may still be running afterwards.

        Raises FleetError if another orchestrator has taken the run over.
        """
        hosts = self._attempt.hosts
        verdict = None
        followers = [asyncio.ensure_future(self._follow(host)) for host in hosts]
        followers.append(asyncio.ensure_future(self._monitors.work()))
        try:
            while verdict is None and not policy.is_over(self._reports, hosts):
                self._journal.ranks = self._steps.ranks()
                if tick():
                    return Ending("stopped")
                await self._await_news()
                for follower in followers:
                    if follower.done():
                        follower.result()  # raises what the follower did
                verdict = self._monitors.judge(time.monotonic()) or self._stall()
        finally:
            for follower in followers:
                follower.cancel()
            await asyncio.gather(*followers, return_exceptions=True)

        if self.silent_since and len(hosts) > 1 and all(map(self._is_silent, hosts)):
            self.lost = set(hosts)
            evidence = "The orchestrator could reach none of the run's hosts."
            return Ending("node_lost", evidence=evidence)
        # The node that ended first may only have echoed a fault that another has logged by now.
        await self.collect_last_reports(self._running_hosts())
        ending = policy.ending_of(self._reports, self._settings["done_file"], verdict)
        return self._monitors.explained(ending, time.monotonic())

    async def collect_last_reports(self, hosts: list[str]) -> None:
        """A host that gives none is lost."""

        async def collect(host: str) -> None:
            try:
                await self._ask(host, seconds=0)
            except FleetError as error:
                self._note_lost(host, error.finding)

        await asyncio.gather(*map(collect, hosts))
        self._journal.ranks = self._steps.ranks()

    def ending_for(self, move: Move) -> Ending:
        """Once the ranks were told to stop, and their last reports are in."""
        return policy.ending_for_move(move, self._attempt.hosts, self._reports)

    async def _await_news(self) -> None:
        with suppress(asyncio.TimeoutError):
            await within(_TICK, self._news.wait())
        self._news.clear()

    def _stall(self) -> Ending | None:
        now = time.monotonic()
        for host in self._running_hosts():
            if now - self._heard_at[host] >= _RECENT:
                return None  # no progress can be seen through a silence
        stall = self._progress.stall(self._settings, now)
        if stall is None:
            return None
        return Ending("stall", stall.host, stall.evidence)

    def _running_hosts(self) -> list[str]:
        return [host for host in self._attempt.hosts if host in self._running]

    def _silence_of(self, host: str) -> float:
        return time.monotonic() - self._heard_at[host]

    def _is_silent(self, host: str) -> bool:
        if host in self.lost:
            return True
        limit = min(_RECENT, self._settings["node_timeout"])
        return host in self._running and self._silence_of(host) > limit

    def _hears_other_than(self, host: str) -> bool:
        """A cut reaches hosts one after the other, so the limit is well within node_timeout."""
        limit = min(_RECENT, self._settings["node_timeout"] / 2)
        for other in reversed(self._heard_at):
            if other != host:
                return self._silence_of(other) < limit
        return False

    async def _follow(self, host: str) -> None:
        """Takes the host's reports until its torchrun has ended, or it is lost."""
        seconds = _FIRST_REPORT
        while host in self._running:
            try:
                await self._ask(host, seconds)
                seconds = _REPORT_EVERY
            except FleetError as error:
                if error.finding.code == "run_doubled":
                    raise
                if error.finding.code == "node_lost" and await self._may_still_train(host):
                    self.out_of_reach[host] = error.finding
                else:
                    self._note_lost(host, error.finding)

    async def _may_still_train(self, host: str) -> bool:
        """For a host that has been silent for node_timeout, which is too little to end on."""
        if self._silence_of(host) > self._settings["node_timeout"] + self._settings["node_wait"]:
            self.silent_since = self._heard_at[host]
            return False
        if self._with_done_file:
            return False  # nothing is left to wait for

        has_others = len(self._hosts) > 1
        if has_others and self._running <= {host}:
            return True  # they have finished, so this one has too
        if has_others and self._are_collectives_going_on():
            return True  # they do so only while it takes part

        heard = self._hears_other_than(host)
        if not await is_only_host_silent(self._nodes, host, self._hosts, heard_others=heard):
            self._cut_off.add(host)
            return True
        if host in self._cut_off:
            # After a cut, hosts come back one at a time. Each gets a node_timeout of its own.
            self._cut_off.remove(host)
            return True
        # Another host may have come back and reported some while this one was probed.
        return has_others and self._are_collectives_going_on()

    def _are_collectives_going_on(self) -> bool:
        last = self._progress.last_collective_at
        return last is not None and time.monotonic() - last < self._settings["node_timeout"] / 2

    async def _ask(self, host: str, seconds: float) -> None:
        """The agent answers after `seconds`, or sooner if it has news. 0 is for a last report."""
        has_started = self._progress.has_stepped or time.time() - self._attempt.started > _START
        call = call_to(
            AgentCalls.watch,
            attempt_id=self._journal.attempt_id(self._attempt),
            seconds=seconds,
            job=self._nodes.job,
            under_way=seconds > 0 and has_started,
            inspect=self._scene.wants_inspections,
            ask_nccl=self._scene.wants_nccl_view_of == host,
            health=self._settings["health"].get(host),
        )
        asked_at = time.monotonic()
        report = await self._nodes.ask(host, call, extra_time=seconds)

        now = time.monotonic()
        del self._heard_at[host]
        self._heard_at[host] = now
        self.out_of_reach.pop(host, None)
        self._cut_off.discard(host)
        self._attempt.logs[host] = report["log"]
        self._note_progress(host, report, now)
        self._note_steps(host, report, now)
        for rank in report["ranks"]:
            if "needs_own_disk" in rank:
                self._journal.needs_own_disks |= rank["needs_own_disk"]
        self._monitors.note(Delivery(host, report, asked_at, now))
        if report["warning"]:
            self._journal.warn(f"{host}: {report['warning']}")
        self._note_report(host, report)

    def _note_lost(self, host: str, problem: Finding) -> None:
        self.lost.add(host)
        self._note_report(host, lost_report(problem.message))

    def _note_report(self, host: str, report: Report) -> None:
        self._reports.pop(host, None)  # keeps them in the order in which the nodes ended
        self._reports[host] = report
        _set_member(self._running, host, report["running"])
        _set_member(self._with_done_file, host, report["done_file"])
        # Any other report waits for the tick, as each waking looks at every host.
        if policy.is_over({host: report}, self._attempt.hosts):
            self._news.set()

    def _note_progress(self, host: str, report: Report, now: float) -> None:
        ranks = report["ranks"]
        steps = max((rank["steps"] for rank in ranks), default=0)
        collectives = sum(rank["collectives"] for rank in ranks)
        is_exiting = bool(ranks) and all(rank["is_exiting"] for rank in ranks)
        self._progress.note(host, report, now)
        self._progress.note_counts(host, steps, collectives, now)
        self._progress.note_exiting(host, is_exiting)

    def _note_steps(self, host: str, report: Report, now: float) -> None:
        if report["advanced_within"] is not None and not self._attempt.observed:
            earliest = now - report["advanced_within"]
            self.logged_step_at = max(earliest, self.logged_step_at or 0)
        self._steps.note(
            host,
            report,
            time.time(),
            has_own_pattern=bool(self._settings["progress_pattern"]),
            has_advanced=self._progress.last_advance_at == now,
        )
        if self._attempt.observed:
            self.logged_step_at = None  # the ranks' own counts say more than the log


def _set_member(hosts: set[str], host: str, is_member: bool) -> None:
    if is_member:
        hosts.add(host)
    else:
        hosts.discard(host)
