"""Gives up on a file system that stops answering, as an NFS mount does when its server is gone."""

from __future__ import annotations

import queue
import threading
from collections.abc import Callable, Iterable, Iterator
from typing import Any, TypeVar

from .._common.findings import FleetError

Item = TypeVar("Item")


def unless_stalled(
    items: Iterable[Item], what: str, seconds: float, progress: Callable[[], object] = lambda: None
) -> Iterator[Item]:
    """`items`, as long as one comes or `progress` changes every so many seconds.

    No signal interrupts a call that hangs there, so another thread makes the calls and is left behind.
    """
    news: queue.Queue[tuple[str, Any]] = queue.Queue()

    def produce() -> None:
        try:
            for item in items:
                news.put(("item", item))
            news.put(("end", None))
        except Exception as error:
            news.put(("error", error))

    threading.Thread(target=produce, daemon=True).start()
    while True:
        before = progress()
        try:
            kind, value = news.get(timeout=seconds)
        except queue.Empty:
            if progress() != before:
                continue
            message = f"{what} has not answered for {seconds:g} s."
            raise FleetError(
                "origin_failed", message, "Check its mount and server. A new run resumes."
            ) from None
        if kind == "error":
            raise value
        if kind == "end":
            return
        yield value
