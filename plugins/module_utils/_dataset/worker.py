"""The process that does a node's transfer. It is detached, so it outlives a dropped connection."""

from __future__ import annotations

import threading
import time
from contextlib import suppress
from functools import partial

from .._common.findings import Finding, FleetError
from . import disk
from .job import LEASE, Job
from .meter import Meter
from .offer import Offer
from .peer_client import Peers
from .peer_server import PeerServer
from .protocol import Assignment, Orders, Status, TransferResult
from .split_download import relay
from .spool import Spool
from .store import Store
from .transfer import Transfer

_REPORT_EVERY = 1  # seconds
_READ_ORDERS_EVERY = 0.25  # seconds


class Worker:
    def __init__(self, assignment: Assignment) -> None:
        self._spec = assignment["spec"]
        self._swarm = assignment["swarm"]
        self._known_damage = assignment["damaged"]
        self._job = Job(self._spec["dest"])
        self._meter = Meter(self._spec["max_rate_gbit"])
        spool = Spool(Store(self._spec["dest"]), self._spec["min_free_percent"])
        self._offer = Offer(spool, set(self._swarm["receivers"]) - {self._swarm["me"]})
        self._peers = Peers(self._swarm, self._meter, self._peers_may_yet_start)
        self._serving = False
        self._outcome: TransferResult | Finding | None = None
        self._reporting = threading.Lock()

    def run(self) -> None:
        """Reports until it has an outcome, and then serves for as long as a peer may need it."""
        self._serving = self._start_server()
        threading.Thread(target=self._keep_reporting, daemon=True).start()

        self._outcome = self._transfer()
        if isinstance(self._outcome, Finding):
            self._offer.give_up(self._outcome)
        self._serving = self._serving and self._peers.stays_for_others()
        self._report()

        if self._swarm["me"] in self._swarm["receivers"]:
            self._peers.say_finished()
        while self._serving and self._may_be_needed():
            if self._job.status(self._swarm["id"]) is None:  # the job's folder was removed
                self._report()
            self._offer.all_finished.wait(_READ_ORDERS_EVERY)

    def _start_server(self) -> bool:
        """False if there is nobody to serve, or the port cannot be had."""
        swarm = self._swarm
        if len(swarm["addresses"]) < 2:
            return False
        address = swarm["addresses"][swarm["me"]]
        relay_range = partial(relay, self._spec, self._meter)
        try:
            server = PeerServer(address, swarm["port"], swarm["secret"], self._offer, relay_range)
        except OSError:  # the others then fetch this node's share from upstream
            return False
        serve = partial(server.serve_forever, poll_interval=LEASE)  # it is never shut down
        threading.Thread(target=serve, daemon=True).start()
        return True

    def _transfer(self) -> TransferResult | Finding:
        store = Store(self._spec["dest"])
        try:
            transfer = Transfer(
                self._spec, self._swarm, store, self._meter, self._peers, self._offer
            )
            return transfer.run(self._known_damage)
        except FleetError as error:
            return error.finding
        except OSError as error:
            return _finding_of(error, store)

    def _may_be_needed(self) -> bool:
        if self._offer.all_finished.is_set():
            return False
        orders = self._orders()
        if orders.finish:
            return False
        was_asked_lately = time.monotonic() - self._offer.last_asked_at <= LEASE
        return _controller_lives(orders) or was_asked_lately

    def _peers_may_yet_start(self) -> bool:
        orders = self._orders()
        return not orders.all_started and _controller_lives(orders)

    def _orders(self) -> Orders:
        return self._job.orders(self._swarm["id"])

    def _keep_reporting(self) -> None:
        while self._outcome is None:
            self._report()
            time.sleep(_REPORT_EVERY)

    def _report(self) -> None:
        # Under the lock, so that no earlier status is written over the outcome.
        with self._reporting, suppress(OSError):
            self._job.report(self._swarm["id"], self._status())

    def _status(self) -> Status:
        meter = self._meter
        status = Status(expected=meter.expected, moved=meter.moved, serving=self._serving)
        outcome = self._outcome
        if isinstance(outcome, Finding):
            status["failure"] = outcome.as_dict()
        elif outcome is not None:
            status["result"] = outcome
        return status


def _controller_lives(orders: Orders) -> bool:
    return time.time() - orders.time < LEASE + orders.grace


def _finding_of(error: OSError, store: Store) -> Finding:
    if isinstance(error, FileNotFoundError) and str(error.filename).startswith(str(store.root)):
        return store.removed_meanwhile().finding
    if disk.is_full(error):
        message = "The disk filled up during the transfer."
        return Finding("no_space", message, "Free some, and run again; it resumes.")
    fix = "Check the path and its permissions; the task may need become."
    return Finding("os_error", f"{error}.", fix)
