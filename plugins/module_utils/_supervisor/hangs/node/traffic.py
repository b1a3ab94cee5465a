"""Counts the bytes of each process's TCP connections. /proc leaves out what send and recv move."""

from __future__ import annotations

import socket
import struct
from collections import Counter
from collections.abc import Iterable, Iterator
from contextlib import suppress
from typing import NamedTuple

from ...._common import processes
from . import procfs

# The kernel is asked as `ss -ti` asks it. See sock_diag(7).
_NETLINK_SOCK_DIAG = 4
_SOCK_DIAG_BY_FAMILY = 20
_DUMP_REQUEST = 0x301
_ESTABLISHED = 1 << 1
_TCP_INFO = 2  # the type of an attribute
_HEADER = struct.Struct("=IHH8x")  # length, type, flags
_REQUEST = struct.Struct("=BBBxI48x")  # family, protocol, attributes, states
_PORTS = struct.Struct("!4xHH")
_INODE = struct.Struct("=68xI")  # the attributes follow
_ATTRIBUTE = struct.Struct("=HH")  # length, type
_BYTES = struct.Struct("=120xQQ")  # of tcp_info: acknowledged, received
_LONGEST_REPLY = 1 << 16


class _Connection(NamedTuple):
    ports: tuple[int, int]
    moved: int  # bytes, both ways


class Traffic:
    def __init__(self) -> None:
        self.moved: Counter[int] = Counter()  # by process id, and also of closed connections
        self._before: dict[str, _Connection] = {}

    def update(self, pids: Iterable[int]) -> None:
        connections = _connections()
        totals: Counter[int] = Counter()
        for pid in pids:
            # All ranks keep polling the job's store, also while they hang.
            store_port = processes.variable_of(pid, "MASTER_PORT") or ""
            totals[pid] = self.moved[pid]
            for name in connections.keys() & procfs.open_files(pid).values():
                if store_port in map(str, connections[name].ports):
                    continue
                before = self._before[name].moved if name in self._before else 0
                totals[pid] += connections[name].moved - before
        self.moved = totals
        self._before = connections


def _connections() -> dict[str, _Connection]:
    """Those of our own network namespace, by the names that /proc gives to open files."""
    connections = {}
    for family in (socket.AF_INET, socket.AF_INET6):
        with suppress(OSError, struct.error):
            for reply in _replies(family):
                (inode,) = _INODE.unpack_from(reply)
                attributes = dict(_parts_of(reply[_INODE.size :], _ATTRIBUTE))
                moved = sum(_BYTES.unpack_from(attributes.get(_TCP_INFO, bytes(_BYTES.size))))
                connections[f"socket:[{inode}]"] = _Connection(_PORTS.unpack_from(reply), moved)
    return connections


def _replies(family: int) -> Iterator[bytes]:
    request = _REQUEST.pack(family, socket.IPPROTO_TCP, 1 << (_TCP_INFO - 1), _ESTABLISHED)
    header = _HEADER.pack(_HEADER.size + len(request), _SOCK_DIAG_BY_FAMILY, _DUMP_REQUEST)
    with socket.socket(socket.AF_NETLINK, socket.SOCK_RAW, _NETLINK_SOCK_DIAG) as kernel:
        kernel.send(header + request)
        while True:
            for kind, reply in _parts_of(kernel.recv(_LONGEST_REPLY), _HEADER):
                if kind != _SOCK_DIAG_BY_FAMILY:  # the end, or an error
                    return
                yield reply


def _parts_of(content: bytes, header: struct.Struct) -> Iterator[tuple[int, bytes]]:
    """The type and body of each message or attribute. They begin at multiples of four."""
    start = 0
    while start < len(content):
        length, kind = header.unpack_from(content, start)[:2]
        yield kind, content[start + header.size : start + length]
        start += length + -length % 4
