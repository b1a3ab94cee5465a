"""Gives up on a file system that stops answering, as an NFS mount does when its server is gone."""

from __future__ import annotations

import queue
import threading
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from typing import TypeVar

from .._common.findings import FleetError

Value = TypeVar("Value")


@dataclass(frozen=True)
class _End:
    error: Exception | None = None


def unless_stalled(
    values: Iterable[Value], name: str, seconds: float, progress: Callable[[], int] = lambda: 0
) -> Iterator[Value]:
    """Yields `values`, as long as one comes or `progress` changes every so many seconds.

    No signal interrupts a call that hangs there, so another thread makes the calls, and may be
    left behind. `values` must therefore be lazy.
    """
    results: queue.Queue[Value | _End] = queue.Queue()

    def produce() -> None:
        try:
            for value in values:
                results.put(value)
            results.put(_End())
        except Exception as error:
            results.put(_End(error))

    threading.Thread(target=produce, daemon=True).start()
    while True:
        progress_before = progress()
        try:
            result = results.get(timeout=seconds)
        except queue.Empty:
            if progress() != progress_before:
                continue
            message = f"{name} has not answered for {seconds:g} s."
            fix = "Check its mount and server. A new run resumes."
            raise FleetError("origin_failed", message, fix) from None
        if isinstance(result, _End):
            if result.error:
                raise result.error
            return
        yield result
