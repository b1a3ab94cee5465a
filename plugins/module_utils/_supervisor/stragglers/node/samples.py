"""Passes on each sample of the ranks' arrivals once."""

from __future__ import annotations

import json
import os
import time
from contextlib import suppress
from pathlib import Path

from ...observer.gpufleet_observer.arrivals import SUFFIX
from ..protocol import Arrivals, RankSample


class SampleReader:
    def __init__(self, counters_prefix: str) -> None:
        """`counters_prefix` is the path of a rank's counters, less the rank."""
        self._prefix = Path(counters_prefix)
        self._sent: dict[int, int] = {}  # the mtime of each rank's last sample

    def arrivals(self, asked_at: float) -> Arrivals:
        """`asked_at` is time.time() as the request came in."""
        samples: list[RankSample] = []
        for path in self._prefix.parent.glob(f"{self._prefix.name}*{SUFFIX}"):
            with suppress(OSError, ValueError):  # removed just now, or another user's
                samples += self._unsent(path)
        return Arrivals(asked_at=asked_at, answered_at=time.time(), samples=samples)

    def _unsent(self, path: Path) -> list[RankSample]:
        rank = int(path.stem.rpartition("-")[2])
        with open(os.open(path, os.O_RDONLY | os.O_NOFOLLOW), "rb") as file:
            modified = os.fstat(file.fileno()).st_mtime_ns
            if self._sent.get(rank) == modified:
                return []
            self._sent[rank] = modified
            return [RankSample(rank=rank, sample=json.load(file))]
