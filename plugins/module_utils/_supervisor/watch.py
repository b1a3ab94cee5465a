"""Watches one attempt on all of its nodes, until something ends it."""

from __future__ import annotations

import asyncio
import time
from collections.abc import Callable
from contextlib import suppress

from .._common.findings import Finding, FleetError
from . import policy
from .journal import Attempt, Journal
from .nodes import Nodes
from .policy import Ending
from .progress import Progress
from .protocol import Report, lost_report
from .silence import is_only_host_silent
from .steps import Steps
from .timeouts import within

_REPORT_EVERY = 1  # seconds; an exit is reported at once
_TICK = 0.2
_START = 60  # seconds after which a job that shows no progress is taken to have started
_RECENT = 3  # seconds in which a host that is in touch has reported


class Watch:
    def __init__(self, nodes: Nodes, journal: Journal, attempt: Attempt) -> None:
        self.lost: set[str] = set()
        self.out_of_reach: dict[str, Finding] = {}  # silent, but their ranks may well be training
        self.silent_since: float | None = None  # if the attempt ended for want of an answer
        self.logged_step_at: float | None = None  # the last one was logged no earlier than this
        self._nodes = nodes
        self._journal = journal
        self._attempt = attempt
        self._reports: dict[str, Report] = {}
        self._heard_at = dict.fromkeys(attempt.hosts, time.monotonic())
        self._progress = Progress(time.monotonic())
        self._steps = Steps(attempt, journal.before(attempt))
        self._cut_off: set[str] = set()  # silent when no other host answered either
        self._news = asyncio.Event()

    async def until_the_end(self, tick: Callable[[], bool]) -> Ending:
        """`tick` is called often, and says whether to stop.

        Raises FleetError if another orchestrator has taken the run over.
        """
        hosts, stall = self._attempt.hosts, None
        followers = [asyncio.ensure_future(self._follow(host)) for host in hosts]
        try:
            while not policy.is_over(self._reports, hosts) and not stall:
                self._journal.ranks = self._steps.ranks()
                if tick():
                    return Ending("stopped")
                with suppress(asyncio.TimeoutError):
                    await within(_TICK, self._news.wait())
                self._news.clear()
                for follower in followers:
                    if follower.done():
                        follower.result()
                if self._hears_all():
                    stall = self._progress.stall(self._nodes.settings, time.monotonic())
        finally:
            for follower in followers:
                follower.cancel()
            await asyncio.gather(*followers, return_exceptions=True)
        if self.silent_since and len(hosts) > 1 and all(map(self._is_silent, hosts)):
            self.lost = set(hosts)
            return Ending(
                "node_lost", evidence="The orchestrator could reach none of the run's hosts."
            )
        # The node that ended first may only have echoed a fault that another has logged by now.
        await self.last_words(self._running_hosts())
        done_file = self._nodes.settings["done_file"]
        return policy.ending_of(self._reports, done_file, stall and Ending("stall", *stall))

    async def last_words(self, hosts: list[str]) -> None:
        async def ask(host: str) -> None:
            try:
                await self._ask(host, 0)
            except FleetError as error:
                self._note_lost(host, error.finding)

        await asyncio.gather(*map(ask, hosts))
        self._journal.ranks = self._steps.ranks()

    def _running_hosts(self) -> list[str]:
        return [host for host in self._attempt.hosts if self._is_running(host)]

    def _is_running(self, host: str) -> bool:
        return host not in self._reports or self._reports[host]["running"]

    def _hears_all(self) -> bool:
        """No progress can be seen through a silence."""
        now = time.monotonic()
        return all(now - self._heard_at[host] < _RECENT for host in self._running_hosts())

    def _is_silent(self, host: str) -> bool:
        silent_for = time.monotonic() - self._heard_at[host]
        limit = min(_RECENT, self._nodes.settings["node_timeout"])
        return host in self.lost or (self._is_running(host) and silent_for > limit)

    def _hears_any(self, hosts: list[str]) -> bool:
        """A cut reaches hosts one after the other, so the limit is well within node_timeout."""
        limit = min(_RECENT, self._nodes.settings["node_timeout"] / 2)
        return any(time.monotonic() - self._heard_at[host] < limit for host in hosts)

    async def _follow(self, host: str) -> None:
        seconds = 0.01
        while self._is_running(host):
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
        """For a host that has been silent for node_timeout. To end the attempt needs more than that."""
        settings, now = self._nodes.settings, time.monotonic()
        if now - self._heard_at[host] > settings["node_timeout"] + settings["node_wait"]:
            self.silent_since = self._heard_at[host]
            return False
        others = [each for each in self._attempt.hosts if each != host]
        if any(report["done_file"] for report in self._reports.values()):
            return False  # nothing is left to wait for
        if others and not any(map(self._is_running, others)):
            return True  # they have finished, so this one has too
        communicated = self._progress.communicated
        if others and communicated and now - communicated < settings["node_timeout"] / 2:
            return True  # collectives go on only while it takes part
        if not await is_only_host_silent(
            self._nodes, host, others, heard_others=self._hears_any(others)
        ):
            self._cut_off.add(host)
            return True
        # After a cut, hosts come back one at a time. Each gets a node_timeout of its own.
        was_cut_off = host in self._cut_off
        self._cut_off.discard(host)
        return was_cut_off

    async def _ask(self, host: str, seconds: float) -> None:
        is_under_way = self._progress.has_stepped or time.time() - self._attempt.started > _START
        question = {
            "attempt_id": self._journal.attempt_id(self._attempt),
            "seconds": seconds,
            "job": self._nodes.job,
            "under_way": bool(seconds) and is_under_way,
        }
        report: Report = await self._nodes.call(host, "watch", question, extra_time=seconds)
        self.out_of_reach.pop(host, None)
        self._cut_off.discard(host)
        self._attempt.logs[host] = report["log"]
        self._note_progress(host, report)
        if report["warning"]:
            self._journal.warn(f"{host}: {report['warning']}")
        self._note_report(host, report)

    def _note_lost(self, host: str, problem: Finding) -> None:
        self.lost.add(host)
        self._note_report(host, lost_report(problem.message))

    def _note_report(self, host: str, report: Report) -> None:
        self._reports.pop(host, None)  # keeps them in the order in which the nodes ended
        self._reports[host] = report
        self._news.set()

    def _note_progress(self, host: str, report: Report) -> None:
        now = self._heard_at[host] = time.monotonic()
        self._progress.note(host, report, now)
        steps = max((rank["steps"] for rank in report["ranks"]), default=0)
        collectives = sum(rank["collectives"] for rank in report["ranks"])
        self._progress.note_counts(host, steps, collectives, now)
        exits = [rank["is_exiting"] for rank in report["ranks"]]
        self._progress.note_exiting(host, bool(exits) and all(exits))
        if report["advanced_within"] is not None and not self._attempt.observed:
            self.logged_step_at = max(now - report["advanced_within"], self.logged_step_at or 0)
        self._steps.note(
            host,
            report,
            time.time(),
            has_own_pattern=bool(self._nodes.settings["progress_pattern"]),
            has_advanced=self._progress.advanced == now,
        )
        if self._attempt.observed:
            self.logged_step_at = None
