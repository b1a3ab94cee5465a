"""Serves an agent over one SSH connection: a request a line in, a reply a line out."""

from __future__ import annotations

import json
import os
import queue
import sys
import threading
import time
from dataclasses import asdict

from ..._common.findings import Finding, FleetError
from .agent import Agent

REPLY = "GPUFLEET-AGENT "  # sets replies apart from what a login script prints
BUSY = "GPUFLEET-BUSY"  # a long request is making progress

_IDLE = 600  # seconds without a request, after which the connection must be dead
_PULSE_EVERY = 1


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
            raise FleetError(
                "interrupted", "The supervisor asked for something else.", "Try again."
            )
        if time.monotonic() - self._pulsed_at > _PULSE_EVERY:
            self._pulsed_at = time.monotonic()
            self.say(BUSY)

    def say(self, line: str) -> None:
        with self._writing:
            sys.stdout.write(f"\n{line}\n")
            sys.stdout.flush()

    def _listen(self) -> None:
        for line in sys.stdin:
            self.requests.put(line)
        os._exit(0)


def serve(bundle: str) -> int:
    connection = Connection()
    agent = None
    while True:
        try:
            request = json.loads(connection.requests.get(timeout=_IDLE))
        except queue.Empty:
            os._exit(0)
        if not os.path.exists(bundle):  # it was deleted, and a new connection brings it again
            os._exit(0)
        agent = agent or Agent(
            request["run"], request["run_id"], request["owner"], bundle, connection
        )
        try:
            reply = {"result": getattr(agent, request["call"])(**request["arguments"])}
        except FleetError as error:
            reply = {"finding": asdict(error.finding)}
        except OSError as error:
            fix = "Check the node's disk and permissions."
            reply = {"finding": asdict(Finding("os_error", f"{error}.", fix))}
        connection.say(REPLY + json.dumps({"number": request["number"], **reply}))
