"""A run's nodes, addressed all at once."""

from __future__ import annotations

import asyncio
from collections.abc import Awaitable, Callable, Iterable

from .._common.findings import Finding, FleetError, Json
from .link import Link

Answers = tuple[dict[str, Json], list[Finding]]


class Nodes:
    def __init__(self, settings: Json) -> None:
        self._settings = settings
        self._links = {host: Link(host, route, settings["bundle"]) for host, route in settings["routes"].items()}

    async def call(
        self, host: str, name: str, *, extra_time: float = 0, retry: bool = True, **arguments: object
    ) -> Json:
        patience = self._settings["node_timeout"] + extra_time
        return await self._links[host].call(name, patience, retry=retry, run=self._settings["name"], **arguments)

    async def each(self, hosts: Iterable[str], request: Callable[[str], Awaitable[Json]]) -> Answers:
        """The answers of the hosts that gave one, and a finding for each of the others."""
        answers: dict[str, Json] = {}
        findings: list[Finding] = []

        async def ask(host: str) -> None:
            try:
                answers[host] = await request(host)
            except FleetError as error:
                findings.append(error.finding.on(host))

        await asyncio.gather(*map(ask, hosts))
        return answers, findings

    async def inspect(self, hosts: Iterable[str], *, retry: bool = True) -> Answers:
        arguments = {name: self._settings[name] for name in ("torchrun", "chdir", "done_file")}
        path = self._settings["env"].get("PATH")
        return await self.each(hosts, lambda host: self.call(host, "inspect", retry=retry, path=path, **arguments))

    async def close(self) -> None:
        await asyncio.gather(*(link.close() for link in self._links.values()))
