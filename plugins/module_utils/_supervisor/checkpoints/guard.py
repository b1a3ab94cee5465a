"""All that the supervisor does for checkpoint_dir, in the order of an attempt's life."""

from __future__ import annotations

import asyncio
from collections.abc import Callable

from ..journal import Attempt, Journal
from ..nodes import Nodes
from ..protocol import call_to
from .catalog import Catalog
from .folders import Folders
from .protocol import CheckpointCalls, Save
from .recovery import Recovery
from .snapshots import ReportFinding, Snapshots

_RECALL_EVERY = 0.25  # seconds


class CheckpointGuard:
    def __init__(
        self, nodes: Nodes, journal: Journal, catalog: Catalog, report: ReportFinding
    ) -> None:
        self._catalog = catalog
        self._folders = Folders(nodes, journal, catalog)
        self._snapshots = Snapshots(self._folders, report)
        self._recovery = Recovery(self._folders, self._snapshots, report)

    async def before_launch(self, hosts: list[str]) -> Save:
        """Returns the save that all of `hosts` now have. Raises Unready."""
        return await self._recovery.before_launch(hosts)

    async def while_training(
        self, attempt: Attempt, logged_step_at: Callable[[], float | None]
    ) -> None:
        """Runs until it is cancelled."""
        while not await self._recovery.recall_saves(attempt, attempt.hosts):
            await asyncio.sleep(_RECALL_EVERY)
        await self._snapshots.follow(attempt, logged_step_at)

    async def copy_aside(self, attempt: Attempt) -> str | None:
        """Keeps for good the save that an attempt was given and did not use. Returns where."""
        return await self._recovery.copy_aside(attempt)

    async def after_attempt(
        self, attempt: Attempt, hosts: list[str], logged_step_at: float | None
    ) -> None:
        """`hosts` are those on which the attempt's ranks are known to be gone."""
        if self._catalog.concluded < attempt.number:
            if not await self._recovery.recall_saves(attempt, hosts):
                hosts = self._folders.only_opened(hosts)  # too few for a snapshot
            attempt_id = self._folders.journal.attempt_id(attempt)
            if await self._snapshots.conclude(attempt, attempt_id, hosts, logged_step_at):
                self._catalog.concluded = attempt.number
            self._recovery.after_failure(attempt)

    async def after_run(self, hosts: list[str]) -> None:
        """The last save is copied too, and the folder is free for another run."""
        if hosts:
            await self._snapshots.copy_newest(hosts)
        await self._folders.ask_each(list(self._folders.opened), call_to(CheckpointCalls.close))

    async def close(self) -> None:
        await self._folders.nodes.close()
