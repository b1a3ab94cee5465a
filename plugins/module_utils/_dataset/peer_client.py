"""Fetches from the other nodes. See peer_protocol.py.

Whatever goes wrong with a peer, its files are simply still missing.
"""

from __future__ import annotations

import json
import time
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing, contextmanager, suppress
from http import HTTPStatus
from http.client import HTTPConnection, HTTPException, HTTPResponse

from .._common.codes.every import Code
from .._common.findings import FleetError
from .._common.shapes import checked
from . import disk, peer_protocol
from .incoming import Incoming, arriving
from .meter import Meter
from .peer_protocol import Endpoint, PlanFailure, RequestBody
from .plan import Plan
from .protocol import Swarm

_SILENCE = 15  # seconds after which a peer is given up
_SHORT_SILENCE = 2  # the same, for a request whose answer we do not need
_RETRY_PAUSE = 0.2  # seconds between tries to reach a peer that has not started yet
_TOLD_AT_ONCE = 16
_LONGEST_HASH_LINE = 100

_PEER_FAULTS = (OSError, EOFError, ValueError, TypeError, HTTPException)

# A peer that failed with one of these has read the origin, and we would only get the same answer.
_FINAL_CODES: tuple[Code, ...] = (
    "checksum_mismatch",
    "archive_unsafe",
    "archive_unreadable",
    "origin_empty",
    "unsafe_name",
)


class Peers:
    """A peer that fails once is lost, and is asked for nothing more."""

    def __init__(self, swarm: Swarm, meter: Meter, may_yet_start: Callable[[], bool]) -> None:
        """While `may_yet_start` is true, a peer that refuses connections is waited for."""
        self._swarm = swarm
        self._meter = meter
        self._may_yet_start = may_yet_start
        self._lost: set[str] = set()

    def plan_from(self, peer: str) -> Plan | None:
        """None if the peer has none. Raises FleetError if it found the origin itself wrong."""
        with self._losing_on_fault(peer), self._ask(peer, peer_protocol.PLAN, None) as response:
            if response.status == HTTPStatus.OK:
                return Plan.unpacked(response.read())
            failure = checked(json.loads(response.read()), PlanFailure)
            for code in _FINAL_CODES:
                if failure["code"] == code:
                    raise FleetError(code, failure["message"], failure["fix"])
        return None

    def fetch(self, peer: str, paths: list[str], incoming: Incoming) -> None:
        """Puts into `incoming` as many of these files as the peer delivers intact."""
        with self._losing_on_fault(peer):
            while paths:
                try:
                    self._stream(peer, paths, incoming)
                    return
                except (EOFError, ConnectionError):
                    # A peer hangs up while a huge file is being hashed here, so it is asked again
                    # for as long as that helps.
                    still_missing = incoming.missing(paths)
                    if len(still_missing) == len(paths):
                        raise
                    paths = still_missing

    def say_finished(self) -> None:
        """Tells the others that they need not go on serving for this node."""
        me = self._swarm["me"]

        def tell(peer: str) -> None:
            request = self._ask(peer, peer_protocol.FINISHED, me, patient=False)
            with suppress(*_PEER_FAULTS), request:
                pass

        others = self._swarm["addresses"].keys() - self._lost - {me}
        with ThreadPoolExecutor(_TOLD_AT_ONCE) as threads:
            threads.map(tell, others)

    def _stream(self, peer: str, paths: list[str], incoming: Incoming) -> None:
        with self._ask(peer, peer_protocol.FILES, paths) as response:
            for path in paths:
                line = response.readline(_LONGEST_HASH_LINE)
                if not line:
                    raise EOFError
                claimed_sha256 = line.strip().decode()
                if not claimed_sha256:  # the peer lacks it
                    continue
                size = incoming.plan.items[path].size
                with arriving(incoming.place_for(path)) as file:
                    if self._meter.copy("peers", response.read, file, size) != size:
                        raise EOFError
                incoming.accept(path, claimed=claimed_sha256)

    @contextmanager
    def _losing_on_fault(self, peer: str) -> Iterator[None]:
        try:
            yield
        except _PEER_FAULTS as error:
            if disk.is_full(error):  # our own disk
                raise
            self._lost.add(peer)

    @contextmanager
    def _ask(
        self, peer: str, endpoint: Endpoint, body: RequestBody, *, patient: bool = True
    ) -> Iterator[HTTPResponse]:
        """Asks until the peer answers 200 or 410. Raises one of _PEER_FAULTS if it will not."""
        headers = {"Authorization": peer_protocol.authorization(self._swarm["secret"])}
        address = self._swarm["addresses"][peer]
        timeout = _SILENCE if patient else _SHORT_SILENCE
        while peer not in self._lost:
            # Read before connecting, or a peer that starts in between would be given up.
            may_yet_start = patient and self._may_yet_start()
            connection = HTTPConnection(address, self._swarm["port"], timeout=timeout)
            with closing(connection):
                try:
                    connection.request("POST", endpoint, json.dumps(body).encode(), headers)
                except ConnectionRefusedError:
                    if not may_yet_start:
                        raise
                    time.sleep(_RETRY_PAUSE)
                    continue
                with connection.getresponse() as response:
                    if response.status in (HTTPStatus.OK, HTTPStatus.GONE):
                        yield response
                        return
                    if response.status != HTTPStatus.ACCEPTED:
                        break
        raise ConnectionError(peer)
