"""Brings a run's code from the orchestrator to its hosts."""

from __future__ import annotations

import asyncio
import base64

from .._common.findings import FleetError
from .journal import Journal
from .nodes import Nodes
from .protocol import AgentCalls, call_to
from .run_folder import RunFolder

_AT_ONCE = 16  # each holds the archive in memory
_PATIENCE = 300  # seconds


class Shipper:
    def __init__(self, nodes: Nodes, journal: Journal) -> None:
        self._journal = journal
        self._nodes = nodes
        self._turns = asyncio.Semaphore(_AT_ONCE)

    async def ship(self, host: str) -> None:
        """Only for a run that has code. Raises FleetError if that does not arrive."""
        digest = self._nodes.settings["code"]
        assert digest
        async with self._turns:
            archive = self._archive(digest, host)
            call = call_to(AgentCalls.install_code, digest=digest, archive=archive)
            aside = await self._nodes.ask(host, call, extra_time=_PATIENCE)
        if aside:
            self._journal.warn(
                f"On {host}, the new code replaces files that were changed there. "
                f"They are in {aside}."
            )

    async def ship_if_lacking(self, host: str) -> None:
        call = call_to(AgentCalls.has_code, digest=self._nodes.settings["code"])
        has_code = await self._nodes.ask_if_there(host, call)
        if not has_code:
            await self.ship(host)

    def _archive(self, digest: str, host: str) -> str:
        path = RunFolder(self._nodes.settings["name"]).code_archive(digest)
        try:
            return base64.b64encode(path.read_bytes()).decode()
        except FileNotFoundError as error:
            message = f"{host} lacks the run's code, and {path} is gone."
            raise FleetError("code_missing", message, "Run the train playbook again.") from error
