"""Watches one attempt on all of its nodes, until something ends it."""

from __future__ import annotations

import asyncio
import time
from collections.abc import Callable
from contextlib import suppress

from .._common.findings import FleetError, Json
from . import policy
from .journal import Attempt, Journal
from .nodes import Nodes
from .policy import Ending
from .progress import Progress

_REPORT_EVERY = 1  # seconds; an exit is reported at once
_TICK = 0.2
_START = 60  # seconds after which a job that shows no progress is taken to have started
_LOST: Json = {
    **dict.fromkeys(("running", "done_file", "nan"), False),
    **dict.fromkeys(("exit_code", "step", "warning")),
    "frozen": [],
    "cause": "node_lost",
}


class Watch:
    def __init__(self, nodes: Nodes, journal: Journal, attempt: Attempt) -> None:
        self.silent: set[str] = set()
        self._nodes, self._journal, self._attempt = nodes, journal, attempt
        self._reports: dict[str, Json] = {}
        self._progress = Progress(time.monotonic())
        self._news = asyncio.Event()

    async def until_the_end(self, tick: Callable[[], bool]) -> Ending:
        """`tick` is called often, and says whether to stop."""
        hosts, stall = self._attempt.hosts, None
        followers = [asyncio.ensure_future(self._follow(host)) for host in hosts]
        try:
            while not policy.is_over(self._reports, hosts) and not stall:
                if tick():
                    return Ending("stopped")
                with suppress(asyncio.TimeoutError):
                    await asyncio.wait_for(self._news.wait(), _TICK)
                self._news.clear()
                for follower in followers:
                    if follower.done():
                        follower.result()
                stall = self._progress.stall(self._nodes.settings, time.monotonic())
        finally:
            for follower in followers:
                follower.cancel()
            await asyncio.gather(*followers, return_exceptions=True)
        # The node that ended first may only have echoed a fault that another has logged by now.
        await self.last_words([host for host in hosts if self._reports.get(host, {}).get("running", True)])
        return policy.ending_of(self._reports, self._nodes.settings["done_file"], stall and Ending("stall", *stall))

    async def last_words(self, hosts: list[str]) -> None:
        await asyncio.gather(*(self._ask(host, 0) for host in hosts))

    async def _follow(self, host: str) -> None:
        await self._ask(host, 0.01)
        while self._reports[host]["running"]:
            await self._ask(host, _REPORT_EVERY)

    async def _ask(self, host: str, seconds: float) -> None:
        question = {"attempt_id": self._journal.attempt_id(self._attempt), "seconds": seconds, "job": self._nodes.job}
        question["under_way"] = bool(
            seconds and (self._progress.advanced or time.time() - self._attempt.started > _START)
        )
        try:
            report = await self._nodes.call(host, "watch", extra_time=seconds, retry=True, **question)
            self._attempt.logs[host] = report["log"]
            self._note(host, report)
        except FleetError as error:
            report = {**_LOST, "evidence": error.finding.message}
            self.silent.add(host)
        self._reports.pop(host, None)  # keeps them in the order in which the nodes ended
        self._reports[host] = report
        self._news.set()

    def _note(self, host: str, report: Json) -> None:
        attempt, before, now = self._attempt, self._reports.get(host, {}).get("step"), time.monotonic()
        self._progress.note(host, report, now)
        if self._progress.advanced == now:
            attempt.last_progress = time.time()
            attempt.first_progress = attempt.first_progress or attempt.last_progress
        if (step := report["step"]) is not None:
            attempt.steps_wrapped |= before is not None and step < before / 2
            others = [each["step"] for name, each in self._reports.items() if name != host and each["step"] is not None]
            attempt.last_step = max([step, *others])
            attempt.first_step = step if attempt.first_step is None else attempt.first_step
        if report["warning"]:
            self._journal.warn(f"{host}: {report['warning']}")
