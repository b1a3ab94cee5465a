"""The supervisor's connection to the agent on one node. It reconnects by itself, as every request can be repeated."""

from __future__ import annotations

import asyncio
import json
import shlex
import time
from contextlib import suppress

from .._common.findings import FleetError, Json
from .._common.text import last_line
from .node.agent import REPLY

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
from gpufleet_bundle._supervisor.node.agent import serve
serve(path)
"""
_RECONNECT_PAUSE = 1
_LONGEST_REPLY = 4 << 20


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

    async def call(self, name: str, arguments: Json, patience: float, *, retry: bool) -> Json:
        """Raises NodeLost if there is no answer within `patience` seconds."""
        deadline = time.monotonic() + patience
        reason = f"silent for {patience:.0f} s"
        while (left := deadline - time.monotonic()) > 0:
            reused = self._process is not None  # an agent that is left idle for long ends
            try:
                reply = await asyncio.wait_for(self._exchange(name, arguments), left)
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
                    raise FleetError(finding["code"], f"On {self.host}: {finding['message']}", finding["fix"])
                return dict(reply["result"])
        raise NodeLost(self.host, reason)

    async def close(self) -> None:
        process, self._process = self._process, None
        if process:
            with suppress(ProcessLookupError):
                process.kill()
            with suppress(asyncio.TimeoutError):  # a jump host's ssh may hold the pipes a little longer
                await asyncio.wait_for(process.wait(), 1)

    async def _exchange(self, name: str, arguments: Json) -> Json:
        self._number += 1
        request = json.dumps({"number": self._number, **self._run, "call": name, "arguments": arguments}) + "\n"
        if self._process is None:
            pipe = asyncio.subprocess.PIPE
            self._process = await asyncio.create_subprocess_exec(
                *self._command, stdin=pipe, stdout=pipe, stderr=asyncio.subprocess.STDOUT, limit=_LONGEST_REPLY
            )
            request = f"{self._bundle}\n{request}"
        assert self._process.stdin
        assert self._process.stdout
        self._process.stdin.write(request.encode())
        said = ""
        while line := (await self._process.stdout.readline()).decode(errors="replace"):
            if not line.startswith(REPLY):
                said = last_line(line) or said
            # A reply to a request that was given up on may come first.
            elif (reply := json.loads(line[len(REPLY) :]))["number"] == self._number:
                return dict(reply)
        raise ConnectionError(said or "the connection closed")
