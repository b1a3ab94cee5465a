"""Moves chunks between the hosts of a run. Only a host with the run's secret gets an answer.

The client sends the secret and then one chunk's name a line. The server answers each name with a
line that holds the chunk's length, or -1, and then the chunk.
"""

from __future__ import annotations

import hmac
import io
import socket
import socketserver
import threading
from collections.abc import Callable, Sequence
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

from ..protocol import Endpoint
from .capture import chunk_buffer
from .store import digest_of

_SILENCE = 15  # seconds
_IDLE = 300  # seconds
_LONGEST_LINE = 200  # bytes
_LARGEST_ANSWER = 1 << 30  # a part's list can be longer than a chunk


class Location(NamedTuple):
    path: Path
    offset: int
    length: int


Address = tuple[str, int]  # with the port
Locate = Callable[[str], "Location | bytes | None"]


class ChunkServer(socketserver.ThreadingTCPServer):
    daemon_threads = True
    block_on_close = False
    request_queue_size = 1024

    def __init__(self, address: str, secret: str, locate: Locate) -> None:
        self.secret = secret
        self.locate = locate
        if ":" in address:
            self.address_family = socket.AF_INET6
        super().__init__((address, 0), _Handler)
        self.endpoint = Endpoint(address=address, port=self.socket.getsockname()[1])
        threading.Thread(target=self.serve_forever, daemon=True).start()


class _Handler(socketserver.StreamRequestHandler):
    server: ChunkServer
    timeout = _IDLE
    disable_nagle_algorithm = True

    def handle(self) -> None:
        with suppress(OSError):  # the peer went away, or the file did
            secret = self.rfile.readline(_LONGEST_LINE).strip()
            if not hmac.compare_digest(secret, self.server.secret.encode()):
                return
            while line := self.rfile.readline(_LONGEST_LINE):
                name = line.strip().decode(errors="replace")
                if name.isalnum():
                    self._send(self.server.locate(name))
                else:  # it could be a path out of the store
                    self._send(None)

    def _send(self, found: Location | bytes | None) -> None:
        if found is None:
            self.wfile.write(b"-1\n")
        elif isinstance(found, bytes):
            self.wfile.write(b"%d\n%s" % (len(found), found))
        else:
            with open(found.path, "rb") as file:
                self.wfile.write(b"%d\n" % found.length)
                if self.connection.sendfile(file, found.offset, found.length) != found.length:
                    raise ConnectionError("the file was cut short")


class Peers:
    """Fetches for several threads at once, each over connections of its own."""

    def __init__(self, secret: str) -> None:
        self.is_any_unreachable = False
        self._secret = secret
        self._streams: dict[tuple[int, Address], io.BufferedRWPair] = {}  # by thread too
        self._unreachable: set[Address] = set()

    def fetch(self, chunk: str, sources: Sequence[Endpoint]) -> memoryview | None:
        """From the first source that has it whole. It is good until this thread's next fetch."""
        for source in sources:
            address = (source["address"], source["port"])
            if address in self._unreachable:
                continue
            try:
                content = self._ask(address, chunk)
            except (OSError, ValueError):
                self._unreachable.add(address)
                self.is_any_unreachable = True
                continue
            if content is not None and digest_of(content) == chunk:
                return content
        return None

    def close(self) -> None:
        for stream in self._streams.values():
            with suppress(OSError):
                stream.close()

    def _ask(self, address: Address, chunk: str) -> memoryview | None:
        stream = self._stream_to(address)
        stream.write(f"{chunk}\n".encode())
        stream.flush()
        length = int(stream.readline(_LONGEST_LINE))
        if not 0 <= length <= _LARGEST_ANSWER:
            return None
        buffer = chunk_buffer()
        if length > len(buffer):
            buffer = memoryview(bytearray(length))
        content = buffer[:length]
        if stream.readinto(content) != length:
            raise ConnectionError("the peer hung up")
        return content

    def _stream_to(self, address: Address) -> io.BufferedRWPair:
        key = (threading.get_ident(), address)
        if key not in self._streams:
            with socket.create_connection(address, _SILENCE) as connection:
                connection.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
                self._streams[key] = connection.makefile("rwb")  # which keeps it open
            self._streams[key].write(f"{self._secret}\n".encode())
        return self._streams[key]
