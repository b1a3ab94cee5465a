"""Keeps one run alive: launches an attempt, watches every node, clears up, and decides whether to go again."""

from __future__ import annotations

import asyncio
import logging
import time
from contextlib import suppress

from .._common import state
from .._common.findings import Finding, FleetError, Json
from . import policy, torchrun
from .journal import EXIT_CODES, Attempt, Journal, RunFolder
from .nodes import Nodes
from .policy import Ending

_HEARTBEAT = 2  # seconds between a node's reports; an exit is reported at once
_STOP_POLL = 0.2
_PAUSE_AFTER_FAILED_LAUNCH = 2

log = logging.getLogger("supervisor")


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
        self._folder, self._journal = folder, journal
        self._settings = folder.settings()
        self._nodes = Nodes(self._settings)

    async def run(self) -> None:
        journal = self._journal
        while journal.status == "running":
            attempt = journal.open_attempt or self._open_attempt()
            ending = (None if attempt.logs else await self._launch(attempt)) or await self._watch(attempt)
            await self._clear(attempt, self._settings["stop_timeout"] if ending.cause == "stopped" else 0)
            if ending.cause != "none" and self._folder.stop_request.exists():
                ending = Ending("stopped")
            attempt.ended = time.time()
            attempt.cause, attempt.host, attempt.evidence = ending
            self._settings = self._folder.settings()  # a later playbook may have changed the limits
            journal.status, journal.reason = policy.next_status(journal, self._settings["max_restarts"])
            if journal.status == "done":
                await self._nodes.each(attempt.hosts, lambda host: self._nodes.call(host, "mark_finished", retry=False))
            self._folder.write(journal)
            log.info("attempt %d ended (%s); the run is %s", attempt.number, ending, journal.status)
        await self._nodes.close()

    def _open_attempt(self) -> Attempt:
        attempt = Attempt(len(self._journal.attempts) + 1, self._settings["hosts"], time.time())
        self._journal.attempts.append(attempt)
        self._folder.write(self._journal)  # first, so that no rank is ever unaccounted for
        return attempt

    async def _launch(self, attempt: Attempt) -> Ending | None:
        """Returns an ending if the attempt could not start."""
        settings, attempt_id = self._settings, self._journal.attempt_id(attempt)
        found, problems = await self._nodes.inspect(attempt.hosts)
        if problems:
            return await self._failed_launch(problems[0])
        for host, node in found.items():
            # Ranks that were out of reach when their attempt ended, or that a dead supervisor half launched.
            if (node["running"] or "").startswith(self._journal.id):
                with suppress(FleetError):
                    await self._nodes.call(host, "clear", attempt_id=node["running"], grace=0)
        first = attempt.hosts[0]
        master = {**found[first], "address": settings["routes"][first]["address"] or found[first]["address"]}

        async def launch(host: str) -> Json:
            return await self._nodes.call(
                host,
                "launch",
                attempt_id=attempt_id,
                command=torchrun.command(settings, attempt_id, attempt.hosts.index(host), master),
                env=torchrun.environment(settings, attempt.number),
                chdir=settings["chdir"],
                trainkit=settings["trainkit"],
            )

        launched, problems = await self._nodes.each(attempt.hosts, launch)
        if problems:
            return await self._failed_launch(problems[0])
        attempt.logs = {host: launched[host]["log"] for host in attempt.hosts}
        self._folder.write(self._journal)
        log.info("attempt %d runs on %s", attempt.number, " ".join(attempt.hosts))
        return None

    async def _failed_launch(self, problem: Finding) -> Ending:
        await asyncio.sleep(_PAUSE_AFTER_FAILED_LAUNCH)
        return Ending("node_lost" if problem.code == "node_lost" else "launch_failed", problem.host, str(problem))

    async def _watch(self, attempt: Attempt) -> Ending:
        reports: dict[str, Json] = {}
        news = asyncio.Event()

        async def follow(host: str) -> None:
            while reports.get(host, {}).get("running", True):
                report = await self._report(attempt, host, _HEARTBEAT)
                reports.pop(host, None)  # keeps them in the order in which the nodes ended
                reports[host] = report
                news.set()

        followers = [asyncio.ensure_future(follow(host)) for host in attempt.hosts]
        while not policy.is_over(reports, attempt.hosts) and not self._folder.stop_request.exists():
            with suppress(asyncio.TimeoutError):
                await asyncio.wait_for(news.wait(), _STOP_POLL)
            news.clear()
            self._note_progress(attempt, reports)
        for follower in followers:
            follower.cancel()
        await asyncio.gather(*followers, return_exceptions=True)
        if not policy.is_over(reports, attempt.hosts):
            return Ending("stopped")
        # The node that ended first may only have echoed a fault that another has logged by now.
        rest = [host for host in attempt.hosts if reports.get(host, {}).get("running", True)]
        last_words, _ = await self._nodes.each(rest, lambda host: self._report(attempt, host, 0))
        ended_first = {host: report for host, report in reports.items() if host not in rest}
        return policy.ending_of({**ended_first, **last_words}, self._settings["done_file"])

    async def _report(self, attempt: Attempt, host: str, seconds: float) -> Json:
        where = {name: self._settings[name] for name in ("done_file", "chdir")}
        attempt_id = self._journal.attempt_id(attempt)
        try:
            return await self._nodes.call(
                host, "watch", extra_time=seconds, attempt_id=attempt_id, seconds=seconds, **where
            )
        except FleetError as error:
            lost = {"running": False, "exit_code": None, "done_file": False, "step": None}
            return {**lost, "cause": "node_lost", "evidence": error.finding.message}

    def _note_progress(self, attempt: Attempt, reports: dict[str, Json]) -> None:
        step = max((report["step"] for report in reports.values() if report["step"] is not None), default=None)
        if step is not None and step != attempt.last_step:
            attempt.last_step = step
            self._folder.write(self._journal)

    async def _clear(self, attempt: Attempt, grace: float) -> None:
        attempt_id = self._journal.attempt_id(attempt)
        _, problems = await self._nodes.each(
            attempt.hosts,
            lambda host: self._nodes.call(
                host, "clear", extra_time=grace, retry=False, attempt_id=attempt_id, grace=grace
            ),
        )
        for problem in problems:
            log.warning("%s", problem)
