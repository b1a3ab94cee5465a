"""Counts a transfer's bytes, and holds them to a rate."""

from __future__ import annotations

import math
import threading
import time
from collections.abc import Callable
from typing import Literal

from .checksums import BLOCK, Writer
from .protocol import BytesMoved

Source = Literal["origin", "peers"]

_BURST = 0.1  # seconds' worth of bytes that may come at once under a limit


class Meter:
    """One for each worker. Its threads share it, and so share the limit."""

    def __init__(self, max_rate_gbit: float | None = None) -> None:
        self.bytes_a_second: float | None = None  # None is no limit
        self._block = BLOCK
        if max_rate_gbit:
            self.bytes_a_second = max_rate_gbit * 1e9 / 8
            self._block = int(min(BLOCK, self.bytes_a_second * _BURST + 1))
        self.expected = 0
        self.moved = BytesMoved(origin=0, peers=0)
        self._lock = threading.Lock()
        self._free_at = 0.0  # when the bytes so far will have been within the limit

    @property
    def total(self) -> int:
        return self.moved["origin"] + self.moved["peers"]

    def add(self, source: Source, size: int) -> None:
        with self._lock:
            self.moved[source] += size

    def copy(
        self,
        source: Source,
        read: Callable[[int], bytes],
        writer: Writer,
        size: float = math.inf,
    ) -> int:
        """Copies up to `size` bytes. Returns how many there were."""
        copied = 0
        while copied < size:
            block = read(int(min(self._block, size - copied)))
            if not block:
                break
            writer.write(block)
            copied += len(block)
            self.add(source, len(block))
            self._pace(len(block))
        return copied

    def _pace(self, size: int) -> None:
        if not self.bytes_a_second:
            return
        with self._lock:
            now = time.monotonic()
            start = max(self._free_at, now - _BURST)
            self._free_at = start + size / self.bytes_a_second
            pause = self._free_at - now
        time.sleep(max(pause, 0))
