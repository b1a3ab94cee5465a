"""Waiting with a limit."""

from __future__ import annotations

import asyncio
from collections.abc import Awaitable
from typing import TypeVar

Result = TypeVar("Result")


async def within(seconds: float, work: Awaitable[Result]) -> Result:
    """Raises asyncio.TimeoutError after `seconds`, and cancels the work.

    Before Python 3.12, asyncio.wait_for swallows a cancellation that comes as the work ends.
    """
    task = asyncio.ensure_future(work)
    try:
        done, _pending = await asyncio.wait([task], timeout=max(seconds, 0))
    finally:
        task.cancel()
    if not done:
        raise asyncio.TimeoutError
    return task.result()
