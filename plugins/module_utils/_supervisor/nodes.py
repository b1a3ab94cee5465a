"""A run's nodes, addressed all at once."""

from __future__ import annotations

import asyncio
import resource
from collections.abc import Awaitable, Callable, Collection, Iterable
from typing import TypeVar

from .._common.findings import Finding, FleetError
from .host_lists import without
from .journal import Journal
from .link import Link
from .protocol import CUDA_PATIENCE, AgentCalls, Call, Job, Reply, Sender, Survey, call_to
from .settings import Settings

Answer = TypeVar("Answer")

_GREETING = 15  # seconds for a host that was lost to show that it is back
_SURVEY = 180  # seconds
# A link has two pipes and a pidfd. A host has one for watching, one for saves, and one for probes.
_FILES_A_HOST = 9
_OTHER_FILES = 256


class Nodes:
    """Each call has node_timeout, and its `extra_time`, to be answered.

    It raises FleetError if the agent does, and with the code node_lost if there is no answer.
    """

    def __init__(self, settings: Settings, journal: Journal, *, check_mode: bool = False) -> None:
        self.settings = settings
        self._journal = journal
        self._check_mode = check_mode
        self._links: dict[str, Link] = {}

    async def __aenter__(self) -> Nodes:
        return self

    async def __aexit__(self, *_error: object) -> None:
        await self.close()

    @property
    def job(self) -> Job:
        settings = self.settings
        return Job(
            command=settings["command"],
            env=settings["env"],
            chdir=settings["chdir"],
            code=settings["code"],
            checkpoint_dir=settings["checkpoint_dir"],
            torchrun=settings["torchrun"],
            wrapper=settings["wrapper"],
            standby=settings["standby"],
            trainkit=settings["trainkit"],
            observe=settings["observe"],
            done_file=settings["done_file"],
            heartbeat_file=settings["heartbeat_file"],
            nan_pattern=settings["nan_pattern"],
            progress_pattern=settings["progress_pattern"],
        )

    def with_new_connections(self) -> Nodes:
        return Nodes(self.settings, self._journal, check_mode=self._check_mode)

    async def ask(
        self, host: str, call: Call[AgentCalls, Reply], *, extra_time: float = 0
    ) -> Reply:
        """Connects again and again for as long as the call has time."""
        patience = self.settings["node_timeout"] + extra_time
        return await self._link(host).call(call, patience, retry=True)

    async def ask_if_there(
        self, host: str, call: Call[AgentCalls, Reply], *, extra_time: float = 0
    ) -> Reply:
        """For a host that may well be down, and is not worth a long wait."""
        await self.greet(host)
        patience = self.settings["node_timeout"] + extra_time
        return await self._link(host).call(call, patience, retry=False)

    async def ask_each_if_there(
        self, hosts: Iterable[str], call: Call[AgentCalls, Reply], *, extra_time: float = 0
    ) -> tuple[dict[str, Reply], list[Finding]]:
        return await self.each(
            hosts, lambda host: self.ask_if_there(host, call, extra_time=extra_time)
        )

    async def greet(self, host: str, seconds: float = _GREETING) -> None:
        patience = min(self.settings["node_timeout"], seconds)
        await self._link(host).call(call_to(AgentCalls.greet), patience, retry=False)

    async def survey(self, host: str, inputs: list[str], *, probe_cuda: bool) -> Survey:
        # The controller has validated them as the options of gpu_health_info.
        health = self.settings["health"][host]
        call = call_to(
            AgentCalls.survey, job=self.job, health=health, inputs=inputs, probe_cuda=probe_cuda
        )
        extra_time = _SURVEY
        if probe_cuda:
            extra_time += CUDA_PATIENCE
        return await self.ask_if_there(host, call, extra_time=extra_time)

    async def each(
        self, hosts: Iterable[str], request: Callable[[str], Awaitable[Answer]]
    ) -> tuple[dict[str, Answer], list[Finding]]:
        """The answers of the hosts that gave one, and a finding for each of the others.

        All are asked at once. Both results are in the order of `hosts`.
        """

        async def outcome_on(host: str) -> Answer | Finding:
            try:
                return await request(host)
            except FleetError as error:
                return error.finding.on(host)

        asked = list(dict.fromkeys(hosts))
        outcomes = await asyncio.gather(*map(outcome_on, asked))
        answers: dict[str, Answer] = {}
        problems = []
        for host, outcome in zip(asked, outcomes):
            if isinstance(outcome, Finding):
                problems.append(outcome)
            else:
                answers[host] = outcome
        return answers, problems

    async def hang_up_on_others(self, hosts: Collection[str]) -> None:
        """Their agents end, and with each the standby torchrun that it kept."""
        others = without(self._links, hosts)
        await asyncio.gather(*(self._links.pop(host).close() for host in others))

    async def close(self) -> None:
        await asyncio.gather(*(link.close() for link in self._links.values()))

    def _link(self, host: str) -> Link:
        routes = self.settings["routes"]
        if host not in routes:
            message = f"{host} is no longer among the run's hosts or spares."
            raise FleetError("node_lost", message, "Put it back into the inventory.")
        if host not in self._links:
            _allow_open_files(_OTHER_FILES + _FILES_A_HOST * len(routes))
            journal = self._journal
            sender = Sender(
                run=journal.name,
                run_id=journal.id,
                owner=journal.owner,
                check_mode=self._check_mode,
            )
            self._links[host] = Link(host, routes[host], self.settings["bundle"], sender)
        return self._links[host]


def _allow_open_files(wanted: int) -> None:
    """The usual soft limit of 1,024 would do for a few hundred hosts."""
    soft, hard = resource.getrlimit(resource.RLIMIT_NOFILE)
    if soft < wanted:
        resource.setrlimit(resource.RLIMIT_NOFILE, (min(wanted, hard), hard))
