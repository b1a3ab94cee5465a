"""Keeps one run alive: launches an attempt, watches every node, clears up, and decides whether to go again."""

from __future__ import annotations

import asyncio
import logging
import re
import time
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace

from .._common import state
from .._common.findings import Json
from .._common.text import duration, some
from . import policy, torchrun, webhook
from .assembly import assemble
from .journal import EXIT_CODES, Attempt, Journal, RunFolder
from .nodes import Nodes
from .policy import Ending
from .systemd import Unit
from .watch import Watch

_TICK = 0.2
_ASK_AGAIN = 2  # seconds between two looks at hosts that are not ready
_WRITE_EVERY = 1
_SECRET_NAME = re.compile("KEY|TOKEN|SECRET|PASS|CREDENTIAL", re.IGNORECASE)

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
        self._settings_version = folder.settings_version()
        self._nodes = Nodes(folder.settings(), journal.id)
        self._messenger = ThreadPoolExecutor(1)
        self._written: tuple[float, str] = (0, "")

    @property
    def _settings(self) -> Json:
        return self._nodes.settings

    async def run(self) -> None:
        journal = self._journal
        status, reason = "running", None
        if journal.counted and not journal.open_attempt:  # the last supervisor died between attempts, or at the end
            status, reason = policy.next_status(journal, self._settings)
        while status == "running":
            if attempt := journal.open_attempt:
                await self._see_through(attempt, None)
            elif hosts := await self._await_hosts():
                attempt = await self._open_attempt(list(hosts))
                await self._see_through(attempt, await self._launch(attempt, hosts))
            else:
                status, reason = self._end_without_hosts()
                break
            status, reason = policy.next_status(journal, self._settings)
            if status == "running":
                self._tell("restart")
        await self._finish(status, reason)

    async def _await_hosts(self) -> dict[str, Json]:
        """The next attempt's hosts; none if the run was stopped or has waited long enough."""
        journal = self._journal
        await self._pause(policy.pause_after(journal.counted))
        began = time.monotonic()
        while not self._tick():
            hosts, problems = await assemble(self._nodes, journal)
            if hosts:
                journal.waiting = None
                return hosts
            news, journal.waiting = not journal.waiting, " ".join(problem.message for problem in problems[:4])
            if news:
                log.warning("waiting: %s", journal.waiting)
                self._tell("waiting")
            if time.monotonic() - began >= self._settings["node_wait"]:
                break
            await self._pause(_ASK_AGAIN)
        return {}

    def _end_without_hosts(self) -> tuple[str, str]:
        if self._folder.stop_request.exists():
            return "stopped", "It was stopped on request."
        waited = duration(self._settings["node_wait"])
        return "gave_up", f"It gave up after waiting {waited} for a host or a spare. {self._journal.waiting}"

    async def _open_attempt(self, hosts: list[str]) -> Attempt:
        journal = self._journal
        attempt = Attempt(len(journal.attempts) + 1, hosts, time.time(), launch=journal.first_attempt)
        journal.attempts.append(attempt)
        while not self._save():  # first, so that no rank is ever unaccounted for
            await asyncio.sleep(_ASK_AGAIN)
        return attempt

    async def _launch(self, attempt: Attempt, hosts: dict[str, Json]) -> Ending | None:
        """Returns an ending if the attempt could not start."""
        settings, journal, first = self._settings, self._journal, attempt.hosts[0]
        attempt_id = journal.attempt_id(attempt)
        master = {**hosts[first], "address": settings["routes"][first]["address"] or hosts[first]["address"]}
        launched, problems = await self._nodes.each(
            attempt.hosts,
            lambda host: self._nodes.call(
                host,
                "launch",
                attempt_id=attempt_id,
                command=torchrun.command(settings, attempt_id, attempt.hosts.index(host), master),
                env=torchrun.environment(settings, journal, attempt),
                job=self._nodes.job,
                datasets=journal.datasets,
            ),
        )
        if problems:
            cause = "node_lost" if problems[0].code == "node_lost" else "launch_failed"
            return Ending(cause, problems[0].host, str(problems[0]))
        attempt.logs = {host: each["log"] for host, each in launched.items()}
        self._save()
        log.info("attempt %d runs on %s", attempt.number, some(attempt.hosts))
        return None

    async def _see_through(self, attempt: Attempt, ending: Ending | None) -> None:
        journal, watch = self._journal, Watch(self._nodes, self._journal, attempt)
        if not ending:
            sweeper = asyncio.ensure_future(self._sweep(attempt))
            ending = await watch.until_the_end(self._tick)
            sweeper.cancel()
            await asyncio.gather(sweeper, return_exceptions=True)
        journal.suspects.update(dict.fromkeys(watch.silent, "node_lost"))
        if ending.host and ending.cause in policy.HOST_FAULTS:
            journal.suspects[ending.host] = ending.cause
        reachable = [host for host in attempt.hosts if host not in watch.silent]
        if ending.cause == "stopped":
            await watch.last_words(await self._ask_to_stop(attempt, reachable))
        await self._clear(attempt, reachable)
        attempt.ended = time.time()
        attempt.cause, attempt.host, attempt.evidence = ending._replace(evidence=self._redacted(ending.evidence))
        self._save()
        log.info("attempt %d ended with %s", attempt.number, policy.account_of(attempt))

    async def _ask_to_stop(self, attempt: Attempt, hosts: list[str]) -> list[str]:
        """Returns the hosts that answered."""
        grace = self._settings["stop_timeout"]
        arguments = {"attempt_id": self._journal.attempt_id(attempt), "signal_name": self._settings["stop_signal"]}
        answers, _problems = await self._nodes.each(
            hosts,
            lambda host: self._nodes.call_if_there(host, "ask_to_stop", extra_time=grace, grace=grace, **arguments),
        )
        return list(answers)

    async def _clear(self, attempt: Attempt, hosts: list[str]) -> None:
        attempt_id, patience = self._journal.attempt_id(attempt), self._settings["node_timeout"]
        _answers, problems = await self._nodes.each(
            hosts,
            lambda host: self._nodes.call_if_there(
                host, "clear", extra_time=patience, attempt_id=attempt_id, patience=patience
            ),
        )
        for problem in problems:
            log.warning("%s", problem)
            self._journal.suspects[str(problem.host)] = (
                problem.code if problem.code == "rank_unkillable" else "node_lost"
            )

    async def _sweep(self, current: Attempt) -> None:
        """Ends the ranks on hosts that were replaced while out of reach, as soon as those return."""
        journal = self._journal
        stale = {host: each for each in journal.counted for host in each.hosts if host in journal.suspects}
        stale = {host: each for host, each in stale.items() if host not in current.hosts}
        while stale:
            cleared, _problems = await self._nodes.each(
                stale,
                lambda host: self._nodes.call_if_there(
                    host,
                    "clear",
                    extra_time=_ASK_AGAIN,
                    attempt_id=journal.attempt_id(stale[host]),
                    patience=_ASK_AGAIN,
                ),
            )
            for host in cleared:
                del stale[host]
            await asyncio.sleep(_ASK_AGAIN)

    async def _finish(self, status: str, reason: str | None) -> None:
        """The status is stored last: whoever sees it finds the hosts released, and a new supervisor would redo this."""
        journal, settings = self._journal, self._settings
        used = [host for attempt in journal.counted for host in attempt.hosts]
        _answers, problems = await self._nodes.each(
            dict.fromkeys([*settings["hosts"], *used, *settings["holds"]]),
            lambda host: self._nodes.call_if_there(
                host, "release", extra_time=_ASK_AGAIN, finished=status == "done", patience=_ASK_AGAIN
            ),
        )
        for problem in problems:
            if problem.host in used:
                journal.warn(f"Ranks may be left on {problem.host}. {problem.message}")
        await self._nodes.close()
        self._tell(status, replace(journal, status=status, reason=reason))
        self._messenger.shutdown()
        Unit(self._folder).remove()
        journal.status, journal.reason, journal.waiting = status, reason, None
        self._folder.write(journal)
        log.info("the run is over: %s. %s", status, reason or "")

    def _tell(self, event: str, journal: Journal | None = None) -> None:
        def send(url: str, body: Json) -> None:
            if problem := webhook.post(url, body):
                self._journal.warn(f"The webhook did not take the event {event}: {problem}.")

        if self._settings["webhook"]:
            self._messenger.submit(send, self._settings["webhook"], webhook.message(journal or self._journal, event))

    async def _pause(self, seconds: float) -> None:
        deadline = time.monotonic() + seconds
        while time.monotonic() < deadline and not self._tick():
            await asyncio.sleep(_TICK)

    def _tick(self) -> bool:
        """Keeps the journal and the settings current. Returns whether the run is to stop."""
        if (version := self._folder.settings_version()) != self._settings_version:
            self._settings_version, newer = version, self._folder.settings()
            # This supervisor speaks only to its own agents, and may be using a spare that is no longer declared.
            kept = {name: {**self._settings[name], **newer[name]} for name in ("routes", "health", "holds")}
            self._nodes.settings = {**self._settings, **newer, **kept, "bundle": self._settings["bundle"]}
        if time.monotonic() - self._written[0] > _WRITE_EVERY:
            self._save()
        return self._folder.stop_request.exists()

    def _save(self) -> bool:
        """A full disk on the orchestrator is no reason to leave the run unwatched."""
        content = repr(self._journal)
        try:
            if content != self._written[1]:
                self._folder.write(self._journal)
            self._written = time.monotonic(), content
        except OSError:
            self._written = time.monotonic(), ""
        return bool(self._written[1])

    def _redacted(self, text: str | None) -> str | None:
        for name, value in self._settings["env"].items():
            if text and len(value) > 5 and _SECRET_NAME.search(name):
                text = text.replace(value, "********")
        return text
