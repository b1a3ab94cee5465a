"""Counts a transfer's bytes, and holds them to a rate."""

from __future__ import annotations

import threading
import time
from typing import IO, Protocol

_BLOCK = 1 << 20


class Readable(Protocol):
    def read(self, size: int, /) -> bytes: ...


class Meter:
    def __init__(self, max_rate_gbit: float | None = None) -> None:
        self.bytes_a_second = max_rate_gbit and max_rate_gbit * 1e9 / 8
        self.expected = 0
        self.moved = {"origin": 0, "peers": 0}
        self._lock = threading.Lock()
        self._free_at = 0.0

    def add(self, source: str, size: int) -> None:
        with self._lock:
            self.moved[source] += size

    def copy(
        self, source: str, reader: Readable, writer: IO[bytes], size: float = float("inf")
    ) -> int:
        """Up to `size` bytes. Returns how many there were."""
        copied, most = 0, min(_BLOCK, (self.bytes_a_second or float("inf")) / 10 + 1)
        while copied < size and (block := reader.read(int(min(most, size - copied)))):
            writer.write(block)
            copied += len(block)
            self.add(source, len(block))
            self._pace(len(block))
        return copied

    def _pace(self, size: int) -> None:
        if self.bytes_a_second:
            with self._lock:
                self._free_at = (
                    max(self._free_at, time.monotonic() - 0.1) + size / self.bytes_a_second
                )
                pause = self._free_at - time.monotonic()
            time.sleep(max(pause, 0))
