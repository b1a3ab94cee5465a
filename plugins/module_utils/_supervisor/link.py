"""The supervisor's connection to the agent on one node. It reconnects by itself, as every request can be repeated."""

from __future__ import annotations

import asyncio
import json
import shlex
import time
from collections.abc import Mapping
from contextlib import suppress
from typing import Any

from .._common.findings import FleetError, Json
from .._common.text import last_line
from .node.server import BUSY, REPLY
from .timeouts import within

# Stores the bundle that comes as the first line, so a node needs nothing beforehand.
_BOOTSTRAP = """
import base64, hashlib, os, sys
bundle = base64.b64decode(sys.stdin.readline())
folder = (os.environ.get("XDG_STATE_HOME") or os.path.expanduser("~/.local/state")) + "/gpufleet/bundles"
path = "%s/%s.pyz" % (folder, hashlib.sha256(bundle).hexdigest()[:16])
if not os.path.exists(path) or open(path, "rb").read() != bundle:
    os.makedirs(folder, exist_ok=True)
    with open("%s.%d" % (path, os.getpid()), "wb") as file:
        file.write(bundle)
    os.replace(file.name, path)
sys.path.insert(0, path)
from gpufleet_bundle._supervisor.node.server import serve
serve(path)
"""
_RECONNECT_PAUSE = 1
_LONGEST_REPLY = 64 << 20


class NodeLost(FleetError):
    def __init__(self, host: str, reason: str) -> None:
        fix = "Check that it is up, and that the orchestrator can log in by key and run Python (and sudo) unprompted."
        super().__init__("node_lost", f"{host} does not answer: {reason}", fix)


class Link:
    def __init__(self, host: str, route: Json, bundle: str, run: Json) -> None:
        self.host, self._run = host, run
        self._command = [*route["command"], shlex.join([*route["python"], "-I", "-c", _BOOTSTRAP])]
        self._bundle = bundle
        self._process: asyncio.subprocess.Process | None = None
        self._number = 0
        self._heard_at = 0.0
        self._turn: asyncio.Lock | None = None

    async def call(
        self, name: str, arguments: Mapping[str, object], patience: float, *, retry: bool
    ) -> Any:
        """Raises NodeLost after `patience` seconds with neither an answer nor a sign of progress."""
        self._turn = self._turn or asyncio.Lock()  # Python 3.9 can make one only within the loop
        async with self._turn:
            return await self._call(name, arguments, patience, retry)

    async def _call(
        self, name: str, arguments: Mapping[str, object], patience: float, retry: bool
    ) -> Any:
        self._heard_at = time.monotonic()
        reason = f"silent for {patience:.0f} s"
        while (left := self._heard_at + patience - time.monotonic()) > 0:
            reused = self._process is not None  # an agent that is left idle for long ends
            try:
                reply = await self._exchange(name, arguments, patience)
            except asyncio.TimeoutError:
                await self.close()
            except OSError as error:
                reason = str(error)
                await self.close()
                if reused:
                    continue
                if not retry:
                    break
                await asyncio.sleep(min(_RECONNECT_PAUSE, left))
            else:
                if finding := reply.get("finding"):
                    raise FleetError(
                        finding["code"], f"On {self.host}: {finding['message']}", finding["fix"]
                    )
                return reply["result"]
        raise NodeLost(self.host, reason)

    async def close(self) -> None:
        process, self._process = self._process, None
        if process:
            with suppress(ProcessLookupError):
                process.kill()
            with suppress(
                asyncio.TimeoutError
            ):  # a jump host's ssh may hold the pipes a little longer
                await within(1, process.wait())

    async def _exchange(self, name: str, arguments: Mapping[str, object], patience: float) -> Json:
        self._number += 1
        request = (
            json.dumps({"number": self._number, **self._run, "call": name, "arguments": arguments})
            + "\n"
        )
        if self._process is None:
            pipe = asyncio.subprocess.PIPE
            self._process = await asyncio.create_subprocess_exec(
                *self._command,
                stdin=pipe,
                stdout=pipe,
                stderr=asyncio.subprocess.STDOUT,
                limit=_LONGEST_REPLY,
            )
            request = f"{self._bundle}\n{request}"
        assert self._process.stdin
        assert self._process.stdout
        self._process.stdin.write(request.encode())
        said = ""
        while line := await self._next_line(self._process.stdout, patience):
            if line.startswith(BUSY):
                self._heard_at = time.monotonic()
            elif not line.startswith(REPLY):
                said = last_line(line) or said
            # A reply to a request that was given up on may come first.
            elif (reply := json.loads(line[len(REPLY) :]))["number"] == self._number:
                return dict(reply)
        raise ConnectionError(said or "the connection closed")

    async def _next_line(self, output: asyncio.StreamReader, patience: float) -> str:
        left = self._heard_at + patience - time.monotonic()
        line = await within(left, output.readline())
        return line.decode(errors="replace")
