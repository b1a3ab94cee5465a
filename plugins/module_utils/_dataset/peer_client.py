"""Fetches from the other nodes. Whatever goes wrong with a peer, its files are simply still missing."""

from __future__ import annotations

import errno
import http.client
import json
import time
import zlib
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing, contextmanager, suppress
from http import HTTPStatus

from .._common.findings import FleetError, Json
from .incoming import Incoming, arriving
from .meter import Meter
from .plan import Plan

STREAMS = 4

_SILENCE = 15
_PEER_FAULTS = (OSError, EOFError, ValueError, TypeError, zlib.error, http.client.HTTPException)
# Asking the origin again would only give the same answer.
_FINAL = (
    "checksum_mismatch",
    "archive_unsafe",
    "archive_unreadable",
    "origin_empty",
    "unsafe_name",
)


class Peers:
    def __init__(self, swarm: Json, meter: Meter, may_yet_start: Callable[[], bool]) -> None:
        self._swarm, self._meter, self._may_yet_start = swarm, meter, may_yet_start
        self._lost: set[str] = set()

    def plan_from(self, peer: str) -> Plan | None:
        with self._fallible(peer), self._ask(peer, "/plan", None) as response:
            if response.status == HTTPStatus.OK:
                return Plan.unpacked(response.read())
            failure = json.loads(response.read())
            if failure["code"] in _FINAL:
                raise FleetError(failure["code"], failure["message"], failure["fix"])
        return None

    def fetch(self, peer: str, paths: list[str], incoming: Incoming) -> None:
        """A peer hangs up while a huge file is being hashed here, so it is asked again for as long as that helps."""
        with self._fallible(peer):
            while paths:
                try:
                    return self._stream(peer, paths, incoming)
                except (EOFError, ConnectionError):
                    if len(rest := incoming.missing(paths)) == len(paths):
                        raise
                    paths = rest
        return None

    def _stream(self, peer: str, paths: list[str], incoming: Incoming) -> None:
        with self._ask(peer, "/files", paths) as response:
            for path in paths:
                if not (line := response.readline(100)):
                    raise EOFError
                if claimed := line.strip().decode():
                    size = incoming.plan.items[path].size
                    with arriving(incoming.place_for(path)) as file:
                        if self._meter.copy("peers", response, file, size) != size:
                            raise EOFError
                    incoming.accept(path, claimed=claimed)

    def say_finished(self) -> None:
        def tell(peer: str) -> None:
            with (
                suppress(*_PEER_FAULTS),
                self._ask(peer, "/finished", self._swarm["me"], patient=False),
            ):
                pass

        with ThreadPoolExecutor(16) as threads:
            threads.map(tell, self._swarm["addresses"].keys() - self._lost - {self._swarm["me"]})

    @contextmanager
    def _fallible(self, peer: str) -> Iterator[None]:
        try:
            yield
        except _PEER_FAULTS as error:
            if getattr(error, "errno", None) in (errno.ENOSPC, errno.EDQUOT):
                raise  # our own disk
            self._lost.add(peer)

    @contextmanager
    def _ask(
        self, peer: str, path: str, body: object, *, patient: bool = True
    ) -> Iterator[http.client.HTTPResponse]:
        headers = {"Authorization": f"Bearer {self._swarm['secret']}"}
        while peer not in self._lost:
            expected_later = patient and self._may_yet_start()
            address, timeout = self._swarm["addresses"][peer], _SILENCE if patient else 2
            with closing(
                http.client.HTTPConnection(address, self._swarm["port"], timeout=timeout)
            ) as connection:
                try:
                    connection.request("POST", path, json.dumps(body).encode(), headers)
                except ConnectionRefusedError:
                    if not expected_later:
                        raise
                    time.sleep(0.2)
                    continue
                with connection.getresponse() as response:
                    if response.status in (HTTPStatus.OK, HTTPStatus.GONE):
                        yield response
                        return
                    if response.status != HTTPStatus.ACCEPTED:
                        break
        raise ConnectionError(peer)
