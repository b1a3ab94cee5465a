"""The detached process that does a node's transfer, so that a dropped connection does not end it."""

from __future__ import annotations

import errno
import json
import os
import sys
import threading
import time
from contextlib import suppress
from dataclasses import asdict

from .._common.findings import Finding, FleetError, Json
from .job import LEASE, Job
from .meter import Meter
from .peer_client import Peers
from .peer_server import PeerServer, Shelf
from .store import Store
from .transfer import Transfer


def main() -> None:
    """The request comes on stdin, as it holds keys. The store's lock is inherited, and ends with this process."""
    request = json.load(sys.stdin)
    os.umask(0o022)
    Worker(request["spec"], request["swarm"]).run(request["damaged"])
    os._exit(0)  # peers that are still connected must not keep it


class Worker:
    def __init__(self, spec: Json, swarm: Json) -> None:
        self._spec, self._swarm, self._id = spec, swarm, swarm["id"]
        self._job, self._meter, self._shelf = (
            Job(spec["dest"]),
            Meter(spec["max_rate_gbit"]),
            Shelf(),
        )
        self._outcome: Json = {}
        self._serving = False
        self._reporting = threading.Lock()

    def run(self, known_damage: list[str]) -> None:
        swarm, shelf = self._swarm, self._shelf
        peers = Peers(
            swarm,
            self._meter,
            lambda: not self._orders().get("all_started") and self._controller_lives(),
        )
        self._serving = self._serve()
        threading.Thread(target=self._keep_reporting, daemon=True).start()
        try:
            transfer = Transfer(
                self._spec, swarm, Store(self._spec["dest"]), self._meter, peers, shelf
            )
            self._outcome = {"result": transfer.run(known_damage)}
        except (FleetError, OSError) as error:
            failure = error.finding if isinstance(error, FleetError) else _finding(error)
            self._outcome = {"failure": asdict(failure)}
            shelf.give_up(failure)
        self._report()
        if swarm["me"] in swarm["needy"]:
            peers.say_finished()
        awaited = set(swarm["needy"]) - {swarm["me"]}
        while (
            self._serving
            and not awaited <= shelf.finished_peers
            and not self._orders().get("finish")
        ):
            if not self._controller_lives() and time.monotonic() - shelf.asked_at > LEASE:
                break
            time.sleep(0.1)

    def _serve(self) -> bool:
        swarm = self._swarm
        if len(swarm["addresses"]) < 2:
            return False
        try:
            server = PeerServer(
                swarm["addresses"][swarm["me"]], swarm["port"], swarm["secret"], self._shelf
            )
        except OSError:  # the others then fetch this node's share from upstream
            return False
        threading.Thread(target=server.serve_forever, daemon=True).start()
        return True

    def _orders(self) -> Json:
        return self._job.orders(self._id)

    def _controller_lives(self) -> bool:
        orders = self._orders()
        return bool(time.time() - orders.get("time", 0) < LEASE + orders.get("grace", 0))

    def _keep_reporting(self) -> None:
        while not self._outcome:
            self._report()
            time.sleep(1)

    def _report(self) -> None:
        with self._reporting, suppress(OSError):
            self._job.report(
                self._id,
                {
                    "expected": self._meter.expected,
                    "moved": self._meter.moved,
                    "serving": self._serving,
                    **self._outcome,
                },
            )


def _finding(error: OSError) -> Finding:
    if error.errno in (errno.ENOSPC, errno.EDQUOT):
        return Finding(
            "no_space",
            "The disk filled up during the transfer.",
            "Free some, and run again; it resumes.",
        )
    return Finding(
        "os_error", f"{error}.", "Check the path and its permissions; the task may need become."
    )
