"""Calls that may never return, made so that the caller does.

A look at a file on a dead mount waits for ever. So does a look at the environment, the command line
or the memory of any process that is stuck there with its memory map locked.
"""

from __future__ import annotations

import threading
from collections.abc import Callable, Iterable
from pathlib import Path
from typing import Generic, TypeVar

Key = TypeVar("Key")
Result = TypeVar("Result")

_FIRST_PATIENCE = 2.0  # seconds; a healthy process locks its map too, for a moment
_LATER_PATIENCE = 0.1  # once one read has blocked, the next is no surprise

_blocked: dict[object, threading.Thread] = {}  # by the function and its key


class Background(Generic[Result]):
    """Keeps the latest result of a call. It runs in a thread, and only one at a time."""

    def __init__(self, call: Callable[[], Result]) -> None:
        self.latest: Result | None = None
        self._call = call
        self._thread: threading.Thread | None = None

    def start(self) -> bool:
        """False if the last call has not returned yet."""
        if self._thread and self._thread.is_alive():
            return False
        self._thread = threading.Thread(target=self._run, daemon=True)
        self._thread.start()
        return True

    def wait(self, seconds: float) -> None:
        if self._thread:
            self._thread.join(seconds)

    def _run(self) -> None:
        self.latest = self._call()


def read_each(read: Callable[[Key], Result], keys: Iterable[Key]) -> dict[Key, Result]:
    """Leaves out a key whose read blocks in the kernel, until that read has returned.

    `read` must not raise.
    """
    waiting = []
    for key in keys:
        stuck = _blocked.get((read, key))
        if stuck is None or not stuck.is_alive():
            waiting.append(key)

    results: dict[Key, Result] = {}
    patience = _FIRST_PATIENCE
    while waiting:
        reader = _Reader(read, waiting)
        reader.start()
        done = reader.results_within(patience)
        results.update(zip(waiting, done))
        if len(done) < len(waiting):
            _blocked[read, waiting[len(done)]] = reader
        waiting = waiting[len(done) + 1 :]
        patience = _LATER_PATIENCE
    return results


class _Reader(threading.Thread, Generic[Key, Result]):
    def __init__(self, read: Callable[[Key], Result], keys: list[Key]) -> None:
        super().__init__(daemon=True)
        self._read = read
        self._keys = keys
        self._results: list[Result] = []

    def run(self) -> None:
        for key in self._keys:
            self._results.append(self._read(key))

    def results_within(self, patience: float) -> list[Result]:
        """All of them, or those before a read that has blocked for so many seconds."""
        while self.is_alive():
            before = list(self._results)
            self.join(patience)
            if self._is_blocked() and len(self._results) == len(before):
                return before
        return self._results

    def _is_blocked(self) -> bool:
        """On a busy host it may only be waiting for a CPU, or for the GIL."""
        folder = Path(f"/proc/self/task/{self.native_id}")
        try:
            is_runnable = "\nState:\tR" in (folder / "status").read_text()
            return not is_runnable and "futex" not in (folder / "wchan").read_text()
        except OSError:
            return False
