"""A run's nodes, addressed all at once."""

from __future__ import annotations

import asyncio
from collections.abc import Awaitable, Callable, Iterable, Mapping
from typing import Any, TypeVar, cast

from .._common.findings import Finding, FleetError, Json
from .journal import Journal
from .link import Link
from .node.survey import CUDA_PATIENCE
from .protocol import Job

Answer = TypeVar("Answer")
Arguments = Mapping[str, object]

_GREETING = 15  # seconds for a host that was lost to show that it is back
_SURVEY = 180


class Nodes:
    """Each call names a method of the node's Agent, and returns what that does."""

    def __init__(self, settings: Json, journal: Journal) -> None:
        self.settings = settings
        self._journal = journal
        self._links: dict[str, Link] = {}

    async def __aenter__(self) -> Nodes:
        return self

    async def __aexit__(self, *_error: object) -> None:
        await self.close()

    @property
    def job(self) -> Job:
        return cast(Job, {name: self.settings[name] for name in Job.__annotations__})

    def with_new_connections(self) -> Nodes:
        return Nodes(self.settings, self._journal)

    async def call(
        self, host: str, name: str, arguments: Arguments, *, extra_time: float = 0
    ) -> Any:
        patience = self.settings["node_timeout"] + extra_time
        return await self._link(host).call(name, arguments, patience, retry=True)

    async def call_if_there(
        self, host: str, name: str, arguments: Arguments, *, extra_time: float = 0
    ) -> Any:
        """For a host that may well be down, and is not worth a long wait."""
        await self.greet(host)
        patience = self.settings["node_timeout"] + extra_time
        return await self._link(host).call(name, arguments, patience, retry=False)

    async def greet(self, host: str, seconds: float = _GREETING) -> None:
        await self._link(host).call(
            "greet", {}, min(self.settings["node_timeout"], seconds), retry=False
        )

    async def survey(self, host: str, inputs: list[str], *, probe_cuda: bool) -> Json:
        health = self.settings["health"][host]
        arguments = {"job": self.job, "health": health, "inputs": inputs, "probe_cuda": probe_cuda}
        patience = _SURVEY + CUDA_PATIENCE * probe_cuda
        survey: Json = await self.call_if_there(host, "survey", arguments, extra_time=patience)
        return survey

    async def each(
        self, hosts: Iterable[str], request: Callable[[str], Awaitable[Answer]]
    ) -> tuple[dict[str, Answer], list[Finding]]:
        """The answers of the hosts that gave one, and a finding for each of the others, in the order of `hosts`."""

        async def ask(host: str) -> Answer | Finding:
            try:
                return await request(host)
            except FleetError as error:
                return error.finding.on(host)

        asked = list(dict.fromkeys(hosts))
        answers: dict[str, Answer] = {}
        problems = []
        for host, outcome in zip(asked, await asyncio.gather(*map(ask, asked))):
            if isinstance(outcome, Finding):
                problems.append(outcome)
            else:
                answers[host] = outcome
        return answers, problems

    async def each_if_there(
        self, hosts: Iterable[str], name: str, arguments: Arguments, *, extra_time: float = 0
    ) -> tuple[dict[str, Any], list[Finding]]:
        return await self.each(
            hosts, lambda host: self.call_if_there(host, name, arguments, extra_time=extra_time)
        )

    async def close(self) -> None:
        await asyncio.gather(*(link.close() for link in self._links.values()))

    def _link(self, host: str) -> Link:
        if host not in self.settings["routes"]:
            message = f"{host} is no longer among the run's hosts or spares."
            raise FleetError("node_lost", message, "Put it back into the inventory.")
        if host not in self._links:
            run = {
                "run": self._journal.name,
                "run_id": self._journal.id,
                "owner": self._journal.owner,
            }
            self._links[host] = Link(
                host, self.settings["routes"][host], self.settings["bundle"], run
            )
        return self._links[host]
