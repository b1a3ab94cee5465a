"""Brings a run's code from the orchestrator to its hosts."""

from __future__ import annotations

import asyncio
import base64

from .._common.findings import FleetError
from .journal import Journal, RunFolder
from .nodes import Nodes

_AT_ONCE = 16  # each holds the archive in memory
_PATIENCE = 300  # seconds


class Shipper:
    def __init__(self, nodes: Nodes, journal: Journal) -> None:
        self._journal = journal
        self._nodes = nodes
        self._turns = asyncio.Semaphore(_AT_ONCE)

    async def ship(self, host: str) -> None:
        digest = self._nodes.job["code"]
        assert digest
        path = RunFolder(self._nodes.settings["name"]).code_archive(digest)
        async with self._turns:
            try:
                archive = base64.b64encode(path.read_bytes()).decode()
            except FileNotFoundError as error:
                message = f"{host} lacks the run's code, and {path} is gone."
                raise FleetError(
                    "code_missing", message, "Run the train playbook again."
                ) from error
            arguments = {"digest": digest, "archive": archive}
            aside = await self._nodes.call(host, "install_code", arguments, extra_time=_PATIENCE)
        if aside:
            self._journal.warn(
                f"On {host}, the new code replaces files that were changed there. They are in {aside}."
            )

    async def ship_if_lacking(self, host: str) -> None:
        if not await self._nodes.call_if_there(
            host, "has_code", {"digest": self._nodes.job["code"]}
        ):
            await self.ship(host)
