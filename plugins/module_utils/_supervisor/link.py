"""The supervisor's connection to the agent on one node.

It reconnects by itself, as every request can be repeated.
"""

from __future__ import annotations

import asyncio
import json
import shlex
import time
from contextlib import suppress
from typing import cast

from .._common.findings import Finding, FleetError
from .._common.route import Route
from .._common.text import last_line
from .protocol import (
    BUSY_LINE,
    REPLY_PREFIX,
    AgentCalls,
    Call,
    Reply,
    ReplyLine,
    RequestLine,
    Sender,
)
from .timeouts import within

_STARTING_LINE = "GPUFLEET-STARTING"  # a new agent is making progress
# The bundle comes as the first line, so a node needs nothing beforehand. A busy node or a slow
# network may take long over it, so the agent tells of each piece and of each import.
_RECEIVE = f"""
import base64, hashlib, os, sys
class Pulse:
    def find_spec(*_):
        os.write(1, b"\\n{_STARTING_LINE}\\n")
pieces = [b""]
while not pieces[-1].endswith(b"\\n"):
    Pulse.find_spec()
    pieces.append(sys.stdin.buffer.readline(32768) or sys.exit())
bundle = base64.b64decode(b"".join(pieces))
"""
_STORE = """
home = os.environ.get("XDG_STATE_HOME") or os.path.expanduser("~/.local/state")
folder = home + "/gpufleet/bundles"
path = "%s/%s.pyz" % (folder, hashlib.sha256(bundle).hexdigest()[:16])
if not os.path.exists(path) or open(path, "rb").read() != bundle:
    os.makedirs(folder, exist_ok=True)
    with open("%s.%d" % (path, os.getpid()), "wb") as file:
        file.write(bundle)
    os.replace(file.name, path)
may_write = True
"""
# For check mode. The file has no name, and goes with the process.
_STORE_WITHOUT_TRACE = """
import tempfile
file = tempfile.TemporaryFile(buffering=0)
file.write(bundle)
path = "/proc/self/fd/%d" % file.fileno()
may_write = False
"""
_SERVE = """
sys.path.insert(0, path)
from gpufleet_bundle._supervisor import bytecode
bytecode.use_cache(may_write=may_write)
sys.meta_path.insert(0, Pulse)
from gpufleet_bundle._supervisor.node.server import serve
sys.meta_path.remove(Pulse)
serve(path)
"""
_RECONNECT_PAUSE = 1  # seconds
_TIME_TO_CLOSE = 1  # seconds
_LONGEST_REPLY = 64 << 20  # bytes


class NodeLost(FleetError):
    def __init__(self, host: str, reason: str) -> None:
        fix = (
            "Check that it is up, and that the orchestrator can log in by key "
            "and run Python (and sudo) unprompted."
        )
        super().__init__("node_lost", f"{host} does not answer: {reason}", fix)


class Link:
    """Makes one call at a time. It connects at the first."""

    def __init__(self, host: str, route: Route, bundle: str, sender: Sender) -> None:
        self.host = host
        self._sender = sender
        store = _STORE_WITHOUT_TRACE if sender["check_mode"] else _STORE
        bootstrap = _RECEIVE + store + _SERVE
        start_agent = shlex.join([*route["python"], "-I", "-c", bootstrap])
        self._command = [*route["command"], start_agent]
        self._bundle = bundle
        self._process: asyncio.subprocess.Process | None = None
        self._number = 0
        self._heard_at = 0.0
        self._turn: asyncio.Lock | None = None

    async def call(self, call: Call[AgentCalls, Reply], patience: float, *, retry: bool) -> Reply:
        """Raises the FleetError that the agent raised, if any.

        Raises NodeLost after `patience` seconds with neither an answer nor a sign of progress.
        Without `retry`, it does so as soon as a new connection fails.
        """
        if self._turn is None:  # Python 3.9 can make a lock only within the loop
            self._turn = asyncio.Lock()
        async with self._turn:
            reply = await self._persist(call, patience, retry)
        if "finding" in reply:
            finding = Finding.from_dict(reply["finding"])
            raise FleetError(finding.code, f"On {self.host}: {finding.message}", finding.fix)
        return cast(Reply, reply["result"])

    async def close(self) -> None:
        process = self._process
        self._process = None
        if process is None:
            return
        with suppress(ProcessLookupError):
            process.kill()
        # A jump host's ssh may hold the pipes a little longer.
        with suppress(asyncio.TimeoutError):
            await within(_TIME_TO_CLOSE, _end_of(process))

    async def _persist(
        self, call: Call[AgentCalls, Reply], patience: float, retry: bool
    ) -> ReplyLine:
        self._heard_at = time.monotonic()
        reason = f"silent for {patience:.0f} s"
        while (seconds_left := self._left_of(patience)) > 0:
            was_connected = self._process is not None
            try:
                return await self._exchange(call, patience)
            except asyncio.TimeoutError:
                await self.close()
            except OSError as error:
                reason = str(error)
                await self.close()
                if was_connected:  # an agent that is left idle for long ends
                    continue
                if not retry:
                    break
                await asyncio.sleep(min(_RECONNECT_PAUSE, seconds_left))
        raise NodeLost(self.host, reason)

    async def _exchange(self, call: Call[AgentCalls, Reply], patience: float) -> ReplyLine:
        self._number += 1
        request: RequestLine = {
            "number": self._number,
            **self._sender,
            "call": call.name,
            "arguments": call.arguments,
        }
        lines = json.dumps(request) + "\n"
        if self._process is None:
            self._process = await self._connect()
            lines = f"{self._bundle}\n{lines}"
        assert self._process.stdin
        assert self._process.stdout
        self._process.stdin.write(lines.encode())
        return await self._read_reply(self._process.stdout, patience)

    async def _connect(self) -> asyncio.subprocess.Process:
        return await asyncio.create_subprocess_exec(
            *self._command,
            stdin=asyncio.subprocess.PIPE,
            stdout=asyncio.subprocess.PIPE,
            stderr=asyncio.subprocess.STDOUT,
            limit=_LONGEST_REPLY,
        )

    async def _read_reply(self, output: asyncio.StreamReader, patience: float) -> ReplyLine:
        complaint = "the connection closed"  # or the last line of ssh, sudo or Python
        # Not in _heard_at, or an agent that always dies as it starts would be tried forever.
        starting_at = 0.0
        while True:
            deadline = max(self._heard_at, starting_at) + patience
            raw_line = await within(deadline - time.monotonic(), output.readline())
            if not raw_line:
                raise ConnectionError(complaint)
            line = raw_line.decode(errors="replace")
            if line.startswith(_STARTING_LINE):
                starting_at = time.monotonic()
            elif line.startswith(BUSY_LINE):
                self._heard_at = time.monotonic()
            elif line.startswith(REPLY_PREFIX):
                reply: ReplyLine = json.loads(line.removeprefix(REPLY_PREFIX))
                # A reply to a request that was given up on may come first.
                if reply["number"] == self._number:
                    return reply
            elif last_line(line):
                complaint = last_line(line)

    def _left_of(self, patience: float) -> float:
        return self._heard_at + patience - time.monotonic()


async def _end_of(process: asyncio.subprocess.Process) -> None:
    assert process.stdin
    process.stdin.close()
    # If some of the bundle was still unsent, asyncio would log that nobody took this error.
    with suppress(OSError):
        await asyncio.shield(process.stdin.wait_closed())  # asyncio logs an error if cancelled
    await process.wait()
