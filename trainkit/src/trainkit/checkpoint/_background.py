"""Work beside the training.

Its threads are daemons: a crashed rank must exit at once, whatever they wait for.
"""

from __future__ import annotations

import threading
from collections.abc import Callable
from concurrent.futures import Future, wait
from typing import TypeVar

Result = TypeVar("Result")

_MOMENT = 0.2  # seconds; far below any timeout of a process group


def in_background(work: Callable[[], Result]) -> Future[Result]:
    future: Future[Result] = Future()

    def run() -> None:
        try:
            future.set_result(work())
        except BaseException as error:
            future.set_exception(error)

    threading.Thread(target=run, name="trainkit", daemon=True).start()
    return future


def ends_soon(future: Future[Result] | None) -> bool:
    """Waits only for a moment, since the other ranks may be in a collective meanwhile."""
    if future is None or future.done():
        return True
    return bool(wait([future], timeout=_MOMENT).done)


def after(earlier: Future[None] | None, work: Callable[[], None]) -> Future[None]:
    """Does `work` in the background once `earlier` has ended."""

    def in_turn() -> None:
        if earlier:
            wait([earlier])
        work()

    return in_background(in_turn)
