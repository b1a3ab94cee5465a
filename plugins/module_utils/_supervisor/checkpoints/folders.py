"""The checkpoint folders of a run's hosts, as the supervisor reaches them.

It has connections of its own, so that a long copy never delays the news of a crash.
"""

from __future__ import annotations

import secrets
import time
from collections import defaultdict
from collections.abc import Awaitable, Callable, Iterable, Sequence
from typing import cast

from ..._common.findings import Finding
from ..journal import Journal
from ..nodes import Answer, Nodes
from ..protocol import AgentCalls, Call, Reply, call_to
from .catalog import Catalog
from .judging import without_none
from .protocol import CheckpointCalls, Endpoint, Look, Opened, Session

_SLOW_DISK = 30  # seconds beyond node_timeout for which a request may show no progress


class Folders:
    def __init__(self, nodes: Nodes, journal: Journal, catalog: Catalog) -> None:
        self.nodes = nodes
        self.journal = journal
        self.catalog = catalog
        self.opened: dict[str, Opened] = {}
        self.last_problems: dict[str, Finding] = {}  # by host
        self._disks: dict[str, str] = {}  # also of the hosts that have since been lost
        self._opened_on: defaultdict[str, set[str]] = defaultdict(set)  # the hosts, by disk
        self._largest_file = 0
        self._nonce = secrets.token_hex(8)
        self._secret = secrets.token_hex(16)

    async def ask(self, host: str, call: Call[CheckpointCalls, Reply]) -> Reply:
        """Raises FleetError, as Nodes.ask does."""
        through_agent = call_to(
            AgentCalls.checkpoints,
            session=self._session(host),
            request=call.name,
            arguments=call.arguments,
        )
        if host in self.opened:
            reply = await self.nodes.ask(host, through_agent, extra_time=_SLOW_DISK)
        else:
            reply = await self.nodes.ask_if_there(host, through_agent, extra_time=_SLOW_DISK)
        return cast(Reply, reply)

    async def ask_each(
        self, hosts: Iterable[str], call: Call[CheckpointCalls, Reply]
    ) -> tuple[dict[str, Reply], list[Finding]]:
        return await self.each(hosts, lambda host: self.ask(host, call))

    async def each(
        self, hosts: Iterable[str], request: Callable[[str], Awaitable[Answer]]
    ) -> tuple[dict[str, Answer], list[Finding]]:
        answers, problems = await self.nodes.each(hosts, request)
        self.forget(problems)
        return answers, problems

    def not_opened(self, hosts: Iterable[str]) -> list[str]:
        return [host for host in hosts if host not in self.opened]

    def only_opened(self, hosts: Iterable[str]) -> list[str]:
        return [host for host in hosts if host in self.opened]

    async def open(self, hosts: Iterable[str]) -> list[Finding]:
        """Asks these hosts anew what they have."""
        call = call_to(CheckpointCalls.open, with_record=not self.catalog.saves)
        answers, problems = await self.ask_each(hosts, call)
        for host, opened in answers.items():
            self._opened_on[self.disk_of(host)].discard(host)
            self._opened_on[opened["disk"]].add(host)
            self.opened[host] = opened
            self._disks[host] = opened["disk"]
        return problems

    def forget(self, problems: Iterable[Finding]) -> None:
        """A host that was silent gets less patience, and is not counted on, until it is opened."""
        for problem in problems:
            self.last_problems[str(problem.host)] = problem
            if problem.code == "node_lost" and problem.host:
                self.opened.pop(problem.host, None)
                self._opened_on[self.disk_of(problem.host)].discard(problem.host)

    def forget_all(self) -> None:
        self.opened.clear()
        self._opened_on.clear()

    async def look(
        self,
        hosts: Sequence[str],
        attempt_id: str,
        logged_step_at: float | None,
        *,
        cut: bool = False,
    ) -> dict[str, Look]:
        """The looks of those that answer, with their ages counted from one moment.

        With `cut`, they leave out the files that were added after the last step.
        """
        at_files = set(self.one_for_each_disk(hosts))
        answered_at = {}

        async def look_at(host: str) -> Look:
            logged_step_ago = None
            if logged_step_at is not None:
                logged_step_ago = time.monotonic() - logged_step_at
            call = call_to(
                CheckpointCalls.look,
                attempt_id=attempt_id,
                logged_step_ago=logged_step_ago,
                at_files=host in at_files,
                up_to_last_step=cut,
                largest_file=self._largest_file,
            )
            look = await self.ask(host, call)
            answered_at[host] = time.monotonic()
            return look

        looks, _problems = await self.each(hosts, look_at)
        now = time.monotonic()
        by_disk: defaultdict[str, dict[str, Look]] = defaultdict(dict)
        for host, look in looks.items():
            by_disk[self.disk_of(host)][host] = look
            delay = now - answered_at[host]
            look["written_ago"] = _older(look["written_ago"], delay)
            look["stepped_ago"] = _older(look["stepped_ago"], delay)
            look["alive_ago"] = _older(look["alive_ago"], delay)
            self._largest_file = max(self._largest_file, look["largest_file"])
        for host, look in looks.items():
            if look["changed"] and self.is_shared(host):
                await self._add_other_writers(host, by_disk[self.disk_of(host)], attempt_id)
        return looks

    async def _add_other_writers(self, host: str, looks: dict[str, Look], attempt_id: str) -> None:
        """`host` sees a shared folder's files, but not the other hosts' ranks that write them.

        `looks` are those of all who share it.
        """
        look = looks[host]
        others = [other for other in looks if other != host]
        ages = [each["alive_ago"] for each in looks.values()]
        look["alive_ago"] = max(without_none(ages), default=None)
        if look["unfinished"]:
            return

        which_are_open = call_to(CheckpointCalls.open_files, attempt_id=attempt_id)
        open_files, _problems = await self.ask_each(others, which_are_open)
        paths = sorted(set().union(*open_files.values()))
        if paths:
            which_matter = call_to(CheckpointCalls.waited_for, paths=paths)
            waited_for, _problems = await self.ask_each([host], which_matter)
            look["unfinished"] = waited_for.get(host, paths)

    async def endpoints(self, hosts: Iterable[str]) -> dict[str, Endpoint]:
        """Asked for before each transfer, as a new connection has a new port."""
        endpoints, _problems = await self.ask_each(hosts, call_to(CheckpointCalls.endpoint))
        return endpoints

    def disk_of(self, host: str) -> str:
        """The same for hosts that share the folder."""
        return self._disks.get(host, host)

    def one_for_each_disk(self, hosts: Iterable[str]) -> list[str]:
        """Of hosts that share the folder, the first acts for all."""
        first_on_disk: dict[str, str] = {}
        for host in hosts:
            first_on_disk.setdefault(self.disk_of(host), host)
        return list(first_on_disk.values())

    def is_shared(self, host: str) -> bool:
        return any(other != host for other in self._opened_on[self.disk_of(host)])

    def _session(self, host: str) -> Session:
        job = self.nodes.job
        return Session(
            folder=self.catalog.folder,
            chdir=job["chdir"],
            has_code=job["code"] is not None,
            ignored=list(filter(None, [job["done_file"], job["heartbeat_file"]])),
            host=host,
            address=self.nodes.settings["routes"][host]["address"],
            nonce=self._nonce,
            secret=self._secret,
        )


def _older(age: float | None, seconds: float) -> float | None:
    if age is None:
        return None
    return age + seconds
