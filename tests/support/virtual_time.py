"""Runs asyncio code on a clock that skips every wait."""

import asyncio
import selectors
from unittest import mock

_BOOT = 1000.0  # what the monotonic clock shows at first
_TIME_OF_DAY_AT_BOOT = 1_700_000_000.0
_TURN = 1e-6  # seconds that one turn of the event loop takes


class _Clock(selectors.SelectSelector):
    """The event loop asks its selector to wait for the next timer. This one jumps there."""

    now = _BOOT

    def monotonic(self):
        return self.now

    def time_of_day(self):
        return _TIME_OF_DAY_AT_BOOT + self.now

    def select(self, timeout=None):
        assert timeout is not None, "everything waits, and no timer is set"
        self.now += timeout + _TURN
        return []


def run_in_virtual_time(coroutine):
    """Meanwhile time.monotonic and time.time are virtual too. There can be no real I/O to await."""
    clock = _Clock()
    with (
        mock.patch("time.monotonic", clock.monotonic),
        mock.patch("time.time", clock.time_of_day),
        asyncio.Runner(loop_factory=lambda: asyncio.SelectorEventLoop(clock)) as runner,
    ):
        return runner.run(coroutine)
