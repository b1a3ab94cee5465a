"""Asks NCCL's RAS service how it sees the job. NCCL has had one since 2.24."""

from __future__ import annotations

import ipaddress
import socket
import time
from array import array
from collections.abc import Collection
from contextlib import suppress

from . import procfs

ADDRESS_VARIABLE = "NCCL_RAS_ADDR"

_DEFAULT_PORT = 28028
_LISTENING = "0A"
_PATIENCE = 15  # seconds; NCCL adds 5 to the timeout below, and may need two rounds
_LONGEST = 16 << 10  # bytes
# Each is answered by one line. The timeout is the seconds for which NCCL waits for a peer.
_GREETINGS = {b"CLIENT PROTOCOL 2\n": b"SERVER PROTOCOL ", b"TIMEOUT 2\n": b"OK"}


def status(pids: Collection[int], address: str | None) -> str | None:
    """None unless these processes offer it. `address` is their NCCL_RAS_ADDR."""
    port = _DEFAULT_PORT
    if address:
        digits = address.rpartition(":")[2]
        if not digits.isdecimal():
            return None
        port = int(digits)
    listeners = _listeners_on(port)
    ours: set[str] = set()
    for pid in pids:
        ours.update(procfs.open_files(pid).values())
    # Jobs share the port, and Linux picks who gets a connection.
    if not listeners or not ours.issuperset(listeners):
        return None
    host = next(iter(listeners.values()))
    return _fetch(host, port).decode(errors="replace").strip() or None


def _listeners_on(port: int) -> dict[str, str]:
    """The address of each, by its name among a process's open files."""
    listeners = {}
    for table in ("tcp", "tcp6"):
        for line in procfs.text(f"/proc/net/{table}").splitlines()[1:]:
            fields = line.split()
            host, _colon, its_port = fields[1].partition(":")
            if fields[3] == _LISTENING and int(its_port, 16) == port:
                listeners[f"socket:[{fields[9]}]"] = _address_in(host)
    return listeners


def _address_in(digits: str) -> str:
    """They are 32-bit words in the host's byte order. Linux takes "any address" for its own."""
    words = [int(digits[start : start + 8], 16) for start in range(0, len(digits), 8)]
    return str(ipaddress.ip_address(array("I", words).tobytes()))


def _fetch(host: str, port: int) -> bytes:
    """As much as arrives in time."""
    deadline = time.monotonic() + _PATIENCE
    text = b""
    with suppress(OSError), socket.create_connection((host, port), _PATIENCE) as connection:
        for greeting, expected in _GREETINGS.items():
            connection.sendall(greeting)
            if not connection.recv(_LONGEST).startswith(expected):
                return b""
        connection.sendall(b"STATUS\n")
        while len(text) < _LONGEST and time.monotonic() < deadline:
            block = connection.recv(_LONGEST - len(text))
            if not block:
                break
            text += block
    return text
