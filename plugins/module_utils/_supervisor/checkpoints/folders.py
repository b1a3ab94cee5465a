"""The checkpoint folders of a run's hosts, as the supervisor reaches them.

It has connections of its own, so that a long copy never delays the news of a crash.
"""

from __future__ import annotations

import secrets
import time
from collections.abc import Iterable, Sequence
from typing import Any

from ..._common.findings import Finding
from ..journal import Journal
from ..nodes import Nodes
from .catalog import Catalog
from .protocol import Endpoint, Look, Opened, Session

_SLOW_DISK = 30  # seconds beyond node_timeout for which a request may show no progress


class Folders:
    def __init__(self, nodes: Nodes, journal: Journal, catalog: Catalog) -> None:
        self.nodes = nodes
        self.journal = journal
        self.catalog = catalog
        self.opened: dict[str, Opened] = {}
        self._nonce = secrets.token_hex(8)
        self._secret = secrets.token_hex(16)

    async def call(self, host: str, request: str, **arguments: object) -> Any:
        """A method of the host's CheckpointService."""
        call = self.nodes.call if host in self.opened else self.nodes.call_if_there
        asked = {"session": self._session(host), "request": request, "arguments": arguments}
        return await call(host, "checkpoints", asked, extra_time=_SLOW_DISK)

    async def call_each(
        self, hosts: Iterable[str], request: str, **arguments: object
    ) -> tuple[dict[str, Any], list[Finding]]:
        answers, problems = await self.nodes.each(hosts, lambda host: self.call(host, request, **arguments))
        self.forget(problems)
        return answers, problems

    async def open(self, hosts: Iterable[str]) -> list[Finding]:
        """Asks these hosts anew what they have."""
        opened, problems = await self.call_each(hosts, "open", saves=self.catalog.saves)
        self.opened.update(opened)
        return problems

    def forget(self, problems: Iterable[Finding]) -> None:
        """A host that was silent gets less patience, and is not counted on, until it is opened."""
        for problem in problems:
            if problem.code == "node_lost" and problem.host:
                self.opened.pop(problem.host, None)

    async def look(
        self, hosts: Sequence[str], attempt_id: str, logged_step_at: float | None, *, cut: bool = False
    ) -> dict[str, Look]:
        """The looks of those that answer, with their ages counted from one moment."""
        at_files = self.one_for_each_disk(hosts)
        answered_at = {}

        async def look_at(host: str) -> Look:
            logged_step_ago = None if logged_step_at is None else time.monotonic() - logged_step_at
            look: Look = await self.call(
                host,
                "look",
                attempt_id=attempt_id,
                logged_step_ago=logged_step_ago,
                at_files=host in at_files,
                up_to_last_step=cut,
            )
            answered_at[host] = time.monotonic()
            return look

        looks, problems = await self.nodes.each(hosts, look_at)
        self.forget(problems)
        now = time.monotonic()
        for host, look in looks.items():
            delay = now - answered_at[host]
            if look["written_ago"] is not None:
                look["written_ago"] += delay
            if look["stepped_ago"] is not None:
                look["stepped_ago"] += delay
        return looks

    async def endpoints(self, hosts: Iterable[str]) -> dict[str, Endpoint]:
        """Asked for before each transfer, as a new connection has a new port."""
        endpoints, _problems = await self.call_each(hosts, "endpoint")
        return endpoints

    def disk_of(self, host: str) -> str:
        return self.opened[host]["disk"] if host in self.opened else host

    def one_for_each_disk(self, hosts: Iterable[str]) -> list[str]:
        """Of hosts that share the folder, the first acts for all."""
        first_on_disk: dict[str, str] = {}
        for host in hosts:
            first_on_disk.setdefault(self.disk_of(host), host)
        return list(first_on_disk.values())

    def is_shared(self, host: str) -> bool:
        disk = self.disk_of(host)
        return any(other != host and self.disk_of(other) == disk for other in self.opened)

    def _session(self, host: str) -> Session:
        job = self.nodes.job
        return Session(
            folder=self.catalog.folder,
            chdir=job["chdir"],
            has_code=job["code"] is not None,
            ignored=[path for path in (job["done_file"], job["heartbeat_file"]) if path],
            host=host,
            address=self.nodes.settings["routes"][host]["address"],
            nonce=self._nonce,
            secret=self._secret,
        )
