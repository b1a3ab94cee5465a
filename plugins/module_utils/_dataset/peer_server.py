"""Serves one dataset's verified files to the other nodes of one transfer, read-only and only with its secret."""

from __future__ import annotations

import hmac
import json
import os
import socket
import threading
import time
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import asdict
from http import HTTPStatus
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path

from .._common.findings import Finding
from .manifest import Entry
from .plan import Plan

_LONG_POLL = 5
_SILENCE = 30


class Shelf:
    """What this node offers. The events are also set when it has failed, so that nobody waits for it."""

    def __init__(self) -> None:
        self.has_plan, self.has_share = threading.Event(), threading.Event()
        self.plan: Plan | None = None
        self.failure: Finding | None = None
        self.files: Mapping[str, Entry] = {}
        self.folder = -1  # a descriptor, which stays good when the tree is renamed into place
        self.finished_peers: set[str] = set()
        self.asked_at = time.monotonic()
        self._packed_plan = b""

    def offer_plan(self, plan: Plan) -> None:
        self.plan = plan
        self.has_plan.set()

    def offer_files(self, root: Path, files: Mapping[str, Entry]) -> None:
        self.folder, self.files = os.open(root, os.O_RDONLY), files
        self.has_share.set()

    def give_up(self, failure: Finding) -> None:
        self.failure = failure
        self.has_plan.set()
        self.has_share.set()

    def packed_plan(self) -> bytes:
        assert self.plan
        self._packed_plan = self._packed_plan or self.plan.packed()
        return self._packed_plan


class PeerServer(ThreadingHTTPServer):
    request_queue_size = 1024

    def __init__(self, address: str, port: int, secret: str, shelf: Shelf) -> None:
        self.secret, self.shelf = secret, shelf
        self.address_family = socket.AF_INET6 if ":" in address else socket.AF_INET
        super().__init__((address, port), _Handler)

    def server_bind(self) -> None:
        # Without HTTPServer's look-up of its own name, which hangs where there is no DNS.
        self.socket.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, 1)
        self.socket.bind(self.server_address)
        self.server_address = self.socket.getsockname()


class _Handler(BaseHTTPRequestHandler):
    server: PeerServer
    timeout = _SILENCE

    def do_POST(self) -> None:
        given, shelf = self.headers.get("Authorization", ""), self.server.shelf
        if not hmac.compare_digest(given.encode(), f"Bearer {self.server.secret}".encode()):
            self._answer(HTTPStatus.UNAUTHORIZED)
            return
        shelf.asked_at = time.monotonic()
        asked = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
        with suppress(OSError):  # the peer went away
            if self.path == "/finished":
                shelf.finished_peers.add(asked)
                self._answer(HTTPStatus.OK)
            elif not (shelf.has_plan if self.path == "/plan" else shelf.has_share).wait(_LONG_POLL):
                self._answer(HTTPStatus.ACCEPTED)
            elif self.path == "/files":
                self._send_files(asked)
            elif shelf.plan:
                self._answer(HTTPStatus.OK, shelf.packed_plan())
            else:
                self._answer(
                    HTTPStatus.GONE, json.dumps(shelf.failure and asdict(shelf.failure)).encode()
                )

    def _send_files(self, paths: list[str]) -> None:
        """For each path in turn, a line with its hash and then its content, or an empty line."""
        shelf = self.server.shelf
        self._answer(HTTPStatus.OK)
        for path in paths:
            shelf.asked_at = time.monotonic()
            if (entry := shelf.files.get(path)) is None:
                self.wfile.write(b"\n")
                continue
            with open(
                os.open(path, os.O_RDONLY | os.O_NOFOLLOW, dir_fd=shelf.folder), "rb"
            ) as file:
                self.wfile.write(f"{entry.sha256}\n".encode())
                if entry.size and self.connection.sendfile(file, 0, entry.size) != entry.size:
                    return

    def _answer(self, status: HTTPStatus, body: bytes = b"") -> None:
        self.send_response_only(status)
        self.end_headers()
        self.wfile.write(body)
