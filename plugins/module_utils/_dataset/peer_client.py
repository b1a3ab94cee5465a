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
from .incoming import Incoming
from .meter import Meter
from .partial_file import Range
from .peer_protocol import (
    Endpoint,
    PlanFailure,
    RangeProof,
    RangeRequest,
    RelayRequest,
    RequestBody,
)
from .plan import Plan
from .protocol import Swarm
from .split_file import SplitFile
from .spool import Spool

_SILENCE = 15  # seconds after which a peer is given up
_SHORT_SILENCE = 2  # the same, for a request whose answer we do not need
# Seconds between tries to reach a peer that has not started yet. The pause doubles each time.
_FIRST_PAUSE = 0.05
_LONGEST_PAUSE = 1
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
        self.owners = swarm["owners"]  # once the plan is known, only those that have a share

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
                    # A peer hangs up while our disk stalls, so it is asked again for as long as
                    # that helps.
                    still_missing = incoming.missing(paths)
                    if len(still_missing) == len(paths):
                        raise
                    paths = still_missing

    def fetch_range(self, peer: str, plan: Plan, path: str, part: Range, file: SplitFile) -> None:
        """Waits until the peer has this range, or knows that it never will."""
        request = RangeRequest(path=path, source=plan.source, start=part.start, end=part.end)
        with self._losing_on_fault(peer), self._ask(peer, peer_protocol.RANGE, request) as response:
            if response.status != HTTPStatus.OK:
                return
            proof = checked(json.loads(response.readline(_LONGEST_HASH_LINE)), RangeProof)
            if "sha256" in proof:
                file.add_claim(proof["sha256"])
            file.receive(part, response.read, self._meter, "peers", proof.get("crc"))

    def hashes_from(self, peer: str) -> dict[str, str]:
        """The SHA-256 of each split file that the peer has verified, once it is done with them."""
        with self._losing_on_fault(peer), self._ask(peer, peer_protocol.HASHES, None) as response:
            return dict(json.loads(response.read()))
        return {}

    def fetch_relayed(self, peer: str, url_number: int, part: Range, file: SplitFile) -> None:
        """Has the peer download this range of an archive, and pass it on."""
        request = RelayRequest(url_number=url_number, start=part.start, end=part.end)
        with self._losing_on_fault(peer), self._ask(peer, peer_protocol.RELAY, request) as response:
            file.receive(part, response.read, self._meter, "peers")

    def follow_chain(self, spool: Spool) -> None:
        """Copies the spool of the nearest node up the chain that has one, as far as that goes."""
        chain = self._swarm["chain"]
        if not self._has_spool(chain[0]):  # then no node has, and none need wait for another
            return
        for peer in reversed(chain[: chain.index(self._swarm["me"])]):
            # A spool may break off anywhere, so that loses no peer. Nor is a lack of room an error.
            request = self._ask(peer, peer_protocol.SPOOL, None)
            with suppress(FleetError, *_PEER_FAULTS), request as response:
                if response.status == HTTPStatus.OK:
                    self._copy_spool(response, spool)
            if spool.archive_size:
                return

    def stays_for_others(self) -> bool:
        """Whether any node counts on this one."""
        return self._swarm["me"] in self._sources()

    def say_finished(self) -> None:
        """Tells those who stay for this node that they need not."""
        me = self._swarm["me"]

        def tell(peer: str) -> None:
            request = self._ask(peer, peer_protocol.FINISHED, me, patient=False)
            with suppress(*_PEER_FAULTS), request:
                pass

        with ThreadPoolExecutor(_TOLD_AT_ONCE) as threads:
            threads.map(tell, self._sources() - {me})

    def _sources(self) -> set[str]:
        return {*self._swarm["holders"], *self._swarm["planners"], *self.owners}

    def _has_spool(self, peer: str) -> bool:
        with self._losing_on_fault(peer), self._ask(peer, peer_protocol.SPOOL, None) as response:
            return response.status == HTTPStatus.OK
        return False

    def _copy_spool(self, response: HTTPResponse, spool: Spool) -> None:
        """Raises EOFError at its end."""
        spool.begin(_next_number(response))
        self._meter.expected = spool.archive_size
        while True:
            left = _next_number(response)
            with spool.adding(left) as file:
                while left > 0:
                    piece = _next_number(response)
                    left -= self._meter.copy("peers", response.read, file, piece)

    def _stream(self, peer: str, paths: list[str], incoming: Incoming) -> None:
        with self._ask(peer, peer_protocol.FILES, paths) as response:
            # A peer with the same plan has checked the same MD5s, and its SHA-256 stands for them.
            same_plan = response.headers[peer_protocol.SOURCE_HEADER] == incoming.plan.source
            for path in paths:
                line = response.readline(_LONGEST_HASH_LINE)
                if not line:
                    raise EOFError
                claimed_sha256 = line.strip().decode()
                if not claimed_sha256:  # the peer lacks it
                    continue
                size = incoming.plan.items[path].size
                with incoming.receiving(path, claimed=claimed_sha256, skip_md5=same_plan) as file:
                    if self._meter.copy("peers", response.read, file, size) != size:
                        raise EOFError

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
        pause = _FIRST_PAUSE
        # A lost peer may live, and still be waiting for the word that this node has finished.
        while peer not in self._lost or not patient:
            # Read before connecting, or a peer that starts in between would be given up.
            may_yet_start = patient and self._may_yet_start()
            connection = HTTPConnection(address, self._swarm["port"], timeout=timeout)
            with closing(connection):
                try:
                    connection.request("POST", endpoint, json.dumps(body).encode(), headers)
                except ConnectionRefusedError:
                    if not may_yet_start:
                        raise
                    time.sleep(pause)
                    pause = min(2 * pause, _LONGEST_PAUSE)
                    continue
                with connection.getresponse() as response:
                    if response.status in (HTTPStatus.OK, HTTPStatus.GONE):
                        yield response
                        return
                    if response.status != HTTPStatus.ACCEPTED:
                        break
        raise ConnectionError(peer)


def _next_number(response: HTTPResponse) -> int:
    """Passes over empty lines."""
    while line := response.readline(_LONGEST_HASH_LINE):
        if line.strip():
            return int(line)
    raise EOFError
