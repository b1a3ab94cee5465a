"""A run's nodes, addressed all at once."""

from __future__ import annotations

import asyncio
from collections.abc import Awaitable, Callable, Iterable

from .._common.findings import Finding, FleetError, Json
from .link import Link
from .node.survey import CUDA_PATIENCE

Answers = tuple[dict[str, Json], list[Finding]]

_JOB = ("command", "env", "chdir", "torchrun", "wrapper", "standby", "trainkit", "done_file", "heartbeat_file")
_PATTERNS = ("nan_pattern", "progress_pattern")
_GREETING = 15  # seconds for a host that was lost to show that it is back
_SURVEY = 180


class Nodes:
    def __init__(self, settings: Json, run_id: str) -> None:
        self.settings = settings
        self._run = {"run": settings["name"], "run_id": run_id}
        self._links: dict[str, Link] = {}

    @property
    def job(self) -> Json:
        return {name: self.settings[name] for name in (*_JOB, *_PATTERNS)}

    async def call(
        self, host: str, name: str, *, extra_time: float = 0, retry: bool = True, **arguments: object
    ) -> Json:
        patience = self.settings["node_timeout"] + extra_time
        return await self._link(host).call(name, arguments, patience, retry=retry)

    async def call_if_there(self, host: str, name: str, *, extra_time: float = 0, **arguments: object) -> Json:
        """For a host that may well be down, and is not worth a long wait."""
        await self._link(host).call("greet", {}, min(self.settings["node_timeout"], _GREETING), retry=False)
        return await self.call(host, name, extra_time=extra_time, retry=False, **arguments)

    async def survey(self, host: str, inputs: list[str], *, probe_cuda: bool) -> Json:
        arguments = {"job": self.job, "health": self.settings["health"][host], "inputs": inputs}
        patience = _SURVEY + CUDA_PATIENCE * probe_cuda
        return await self.call_if_there(host, "survey", extra_time=patience, probe_cuda=probe_cuda, **arguments)

    async def each(self, hosts: Iterable[str], request: Callable[[str], Awaitable[Json]]) -> Answers:
        """The answers of the hosts that gave one, and a finding for each of the others, in the order of `hosts`."""

        async def ask(host: str) -> Json | Finding:
            try:
                return await request(host)
            except FleetError as error:
                return error.finding.on(host)

        asked = list(hosts)
        outcomes = dict(zip(asked, await asyncio.gather(*map(ask, asked))))
        answers = {host: outcome for host, outcome in outcomes.items() if not isinstance(outcome, Finding)}
        return answers, [outcome for outcome in outcomes.values() if isinstance(outcome, Finding)]

    async def close(self) -> None:
        await asyncio.gather(*(link.close() for link in self._links.values()))

    def _link(self, host: str) -> Link:
        if host not in self._links:
            self._links[host] = Link(host, self.settings["routes"][host], self.settings["bundle"], self._run)
        return self._links[host]
