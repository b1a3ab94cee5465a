"""Serves an agent over one SSH connection: a request a line in, a reply a line out."""

from __future__ import annotations

import json
import os
import queue
import sys
import threading
import time

from ..._common.findings import Finding, FleetError
from ..protocol import BUSY_LINE, REPLY_PREFIX, ReplyLine, RequestLine
from .agent import Agent

_IDLE = 600  # seconds without a request, after which the connection must be dead
_PULSE_EVERY = 1  # seconds


class Connection:
    def __init__(self) -> None:
        self.requests: queue.Queue[str] = queue.Queue()
        self._pulsed_at = 0.0
        self._writing = threading.Lock()
        threading.Thread(target=self._listen, daemon=True).start()

    def is_wanted(self) -> bool:
        """Whether the supervisor has given up on this request, and sent another."""
        return not self.requests.empty()

    def pulse(self) -> None:
        """Long work calls this as it goes, and is ended here when nobody waits for it."""
        if self.is_wanted():
            message = "The supervisor asked for something else."
            raise FleetError("interrupted", message, "Try again.")
        if time.monotonic() - self._pulsed_at > _PULSE_EVERY:
            self._pulsed_at = time.monotonic()
            self.say(BUSY_LINE)

    def say(self, line: str) -> None:
        with self._writing:
            sys.stdout.write(f"\n{line}\n")
            sys.stdout.flush()

    def _listen(self) -> None:
        for line in sys.stdin:
            self.requests.put(line)
        os._exit(0)


def serve(bundle: str) -> int:
    """Answers until the connection ends. `bundle` is the path of the .pyz that this runs from."""
    connection = Connection()
    agent = None
    while True:
        try:
            request: RequestLine = json.loads(connection.requests.get(timeout=_IDLE))
        except queue.Empty:
            os._exit(0)
        if not os.path.exists(bundle):  # it was deleted, and a new connection brings it again
            os._exit(0)
        if agent is None:
            agent = Agent(request, bundle, connection)
        connection.say(REPLY_PREFIX + json.dumps(_reply_to(request, agent)))


def _reply_to(request: RequestLine, agent: Agent) -> ReplyLine:
    method = getattr(agent, request["call"])
    try:
        return ReplyLine(number=request["number"], result=method(**request["arguments"]))
    except FleetError as error:
        finding = error.finding
    except OSError as error:
        finding = Finding("os_error", f"{error}.", "Check the node's disk and permissions.")
    return ReplyLine(number=request["number"], finding=finding.as_dict())
