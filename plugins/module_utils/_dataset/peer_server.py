"""Serves one dataset's verified files to the other nodes of one transfer.

It is read-only, and answers only those who have the transfer's secret. See peer_protocol.py.
"""

from __future__ import annotations

import hmac
import json
import os
import socket
import time
from collections.abc import Callable
from contextlib import suppress
from http import HTTPStatus
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from typing import IO

from . import peer_protocol
from .checksums import Writer
from .manifest import Entry
from .offer import Offer
from .partial_file import Range
from .peer_protocol import PlanFailure, RangeProof, RangeRequest, RelayRequest
from .split_file import SplitFile

Relay = Callable[[RelayRequest, Writer], None]  # downloads a range, and writes it

_LONG_POLL = 5  # seconds for which a request waits for what it asks for
_SILENCE = 30  # seconds after which a peer that neither sends nor reads is dropped


class PeerServer(ThreadingHTTPServer):
    request_queue_size = 1024

    def __init__(
        self, address: str, port: int, secret: str, offer: Offer, relay: Relay | None = None
    ) -> None:
        self.secret = secret
        self.offer = offer
        self.relay = relay
        self.address_family = socket.AF_INET6 if ":" in address else socket.AF_INET
        super().__init__((address, port), _Handler)

    def server_bind(self) -> None:
        # Without HTTPServer's look-up of its own name, which hangs where there is no DNS.
        self.socket.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, 1)
        self.socket.bind(self.server_address)
        self.server_address = self.socket.getsockname()


class _Handler(BaseHTTPRequestHandler):
    server: PeerServer
    connection: socket.socket
    timeout = _SILENCE

    def do_POST(self) -> None:
        if not self._has_the_secret():
            self._answer(HTTPStatus.UNAUTHORIZED)
            return
        self.server.offer.last_asked_at = time.monotonic()
        body = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
        with suppress(OSError):  # the peer went away
            if self.path == peer_protocol.PLAN:
                self._send_plan()
            elif self.path == peer_protocol.FILES:
                self._send_files(body)
            elif self.path == peer_protocol.RANGE:
                self._send_range(body)
            elif self.path == peer_protocol.HASHES:
                self._send_hashes()
            elif self.path == peer_protocol.RELAY and self.server.relay:
                self._answer(HTTPStatus.OK)
                self.server.relay(body, self.wfile)
            elif self.path == peer_protocol.SPOOL:
                self._send_spool()
            elif self.path == peer_protocol.FINISHED:
                self._note_finished(body)
            else:
                self._answer(HTTPStatus.NOT_FOUND)

    def _has_the_secret(self) -> bool:
        given = self.headers.get("Authorization", "")
        expected = peer_protocol.authorization(self.server.secret)
        return hmac.compare_digest(given.encode(), expected.encode())

    def _send_plan(self) -> None:
        offer = self.server.offer
        if not offer.plan_ready.wait(_LONG_POLL):
            self._answer(HTTPStatus.ACCEPTED)
        elif offer.plan:
            self._answer(HTTPStatus.OK, offer.packed_plan())
        else:
            finding = offer.failure
            assert finding
            failure = PlanFailure(code=finding.code, message=finding.message, fix=finding.fix)
            self._answer(HTTPStatus.GONE, json.dumps(failure).encode())

    def _send_files(self, paths: list[str]) -> None:
        offer = self.server.offer
        if not offer.files_ready.wait(_LONG_POLL):
            self._answer(HTTPStatus.ACCEPTED)
            return
        self._answer(HTTPStatus.OK)
        for path in paths:
            offer.last_asked_at = time.monotonic()
            entry = offer.files.get(path)
            if entry is None:
                self.wfile.write(b"\n")
            elif self._send_file(path, entry) != entry.size:
                return  # it has shrunk, so the peer could not tell where the next one starts

    def _send_file(self, path: str, entry: Entry) -> int:
        """Returns how many bytes of it were sent."""
        with self._opened(path) as file:
            self.wfile.write(f"{entry.sha256}\n".encode())
            if entry.size == 0:  # sendfile refuses that
                return 0
            return self.connection.sendfile(file, 0, entry.size)

    def _send_range(self, request: RangeRequest) -> None:
        offer = self.server.offer
        if not offer.files_ready.wait(_LONG_POLL):
            self._answer(HTTPStatus.ACCEPTED)
            return
        part = Range(request["start"], request["end"])
        split_file = offer.split_files.get(request["path"])
        entry = offer.files.get(request["path"])
        # With another plan, the asker may mean another version, and would share it out otherwise.
        if split_file and offer.plan and offer.plan.source == request["source"]:
            self._send_once_arrived(split_file, part)
        elif entry:
            with self._opened(request["path"]) as file:
                self._send_part(file, part, RangeProof(sha256=entry.sha256))
        else:
            self._answer(HTTPStatus.GONE)

    def _send_once_arrived(self, split_file: SplitFile, part: Range) -> None:
        crc = split_file.await_crc(part, _LONG_POLL)
        if crc is not None:
            with split_file.opened() as file:
                self._send_part(file, part, RangeProof(crc=crc))
        elif split_file.has_ended:
            self._answer(HTTPStatus.GONE)
        else:
            self._answer(HTTPStatus.ACCEPTED)

    def _send_part(self, file: IO[bytes], part: Range, proof: RangeProof) -> None:
        self._answer(HTTPStatus.OK, json.dumps(proof).encode() + b"\n")
        self.connection.sendfile(file, part.start, part.size)

    def _send_hashes(self) -> None:
        offer = self.server.offer
        if offer.hashes_ready.wait(_LONG_POLL):
            self._answer(HTTPStatus.OK, json.dumps(offer.hashes).encode())
        else:
            self._answer(HTTPStatus.ACCEPTED)

    def _send_spool(self) -> None:
        spool = self.server.offer.spool
        if spool.await_beginning(_LONG_POLL):
            self._answer(HTTPStatus.OK)
            spool.send(self.connection)
        elif spool.has_ended:
            self._answer(HTTPStatus.GONE)
        else:
            self._answer(HTTPStatus.ACCEPTED)

    def _note_finished(self, peer: str) -> None:
        self._answer(HTTPStatus.OK)  # first, as this may end the worker
        self.server.offer.note_finished(peer)

    def _opened(self, path: str) -> IO[bytes]:
        flags = os.O_RDONLY | os.O_NOFOLLOW
        return open(os.open(path, flags, dir_fd=self.server.offer.folder), "rb")

    def _answer(self, status: HTTPStatus, body: bytes = b"") -> None:
        self.send_response_only(status)
        if self.server.offer.plan:
            self.send_header(peer_protocol.SOURCE_HEADER, self.server.offer.plan.source)
        self.end_headers()
        self.wfile.write(body)
