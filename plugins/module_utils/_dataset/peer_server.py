"""Serves one dataset's verified files to the other nodes of one transfer.

It is read-only, and answers only those who have the transfer's secret. See peer_protocol.py.
"""

from __future__ import annotations

import hmac
import json
import os
import socket
import threading
import time
from collections.abc import Mapping
from contextlib import suppress
from http import HTTPStatus
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path

from .._common.findings import Finding
from . import peer_protocol
from .manifest import Entry
from .peer_protocol import PlanFailure
from .plan import Plan

_LONG_POLL = 5  # seconds for which a request waits for what it asks for
_SILENCE = 30  # seconds after which a peer that neither sends nor reads is dropped


class Offer:
    """What this node offers its peers. The transfer fills it, and the server reads it."""

    def __init__(self) -> None:
        # Both events are also set when the transfer fails, so that nobody waits for it.
        self.plan_ready = threading.Event()
        self.files_ready = threading.Event()
        self.plan: Plan | None = None
        self.failure: Finding | None = None
        self.files: Mapping[str, Entry] = {}
        self.folder = -1  # a descriptor, which stays good when the tree is renamed into place
        self.finished_peers: set[str] = set()
        self.last_asked_at = time.monotonic()
        self._packed_plan = b""

    def set_plan(self, plan: Plan) -> None:
        self.plan = plan
        self.plan_ready.set()

    def set_files(self, root: Path, files: Mapping[str, Entry]) -> None:
        """Only these are served, and those that are added to `files` later."""
        self.folder = os.open(root, os.O_RDONLY)
        self.files = files
        self.files_ready.set()

    def give_up(self, failure: Finding) -> None:
        self.failure = failure
        self.plan_ready.set()
        self.files_ready.set()

    def packed_plan(self) -> bytes:
        assert self.plan
        if not self._packed_plan:
            self._packed_plan = self.plan.packed()
        return self._packed_plan


class PeerServer(ThreadingHTTPServer):
    request_queue_size = 1024

    def __init__(self, address: str, port: int, secret: str, offer: Offer) -> None:
        self.secret = secret
        self.offer = offer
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
        descriptor = os.open(path, os.O_RDONLY | os.O_NOFOLLOW, dir_fd=self.server.offer.folder)
        with open(descriptor, "rb") as file:
            self.wfile.write(f"{entry.sha256}\n".encode())
            if entry.size == 0:  # sendfile refuses that
                return 0
            return self.connection.sendfile(file, 0, entry.size)

    def _note_finished(self, peer: str) -> None:
        self.server.offer.finished_peers.add(peer)
        self._answer(HTTPStatus.OK)

    def _answer(self, status: HTTPStatus, body: bytes = b"") -> None:
        self.send_response_only(status)
        self.end_headers()
        self.wfile.write(body)
