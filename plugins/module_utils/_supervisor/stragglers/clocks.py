"""How far a host's wall clock is from the orchestrator's monotonic one."""

from __future__ import annotations

from typing import NamedTuple

DRIFT = 1e-4  # seconds a second by which a clock may run fast or slow: twice a poor crystal's


class Offset(NamedTuple):
    """The host's clock less the orchestrator's lies between these, in seconds."""

    least: float
    most: float

    def after(self, seconds: float) -> Offset:
        """What is still known of it so much earlier or later."""
        return Offset(self.least - DRIFT * seconds, self.most + DRIFT * seconds)


class Clock:
    """A request arrives after it was sent, and so does its reply. Each bounds the offset."""

    def __init__(self) -> None:
        self.offset: Offset | None = None  # None right after the host's clock was set forward
        self._known_at = 0.0

    def note(self, asked_at: float, received_at: float, on_host: tuple[float, float]) -> None:
        """`on_host` is when the host got the request, and when it answered."""
        seen = Offset(least=on_host[1] - received_at, most=on_host[0] - asked_at)
        seen = seen.after(received_at - asked_at)
        known = seen
        if self.offset:
            known = self.offset.after(received_at - self._known_at)
        both = Offset(max(seen.least, known.least), min(seen.most, known.most))

        self._known_at = received_at
        if both.least <= both.most:
            self.offset = both
        elif seen.least <= seen.most:
            self.offset = seen  # the clock was set, so the past says nothing
        else:
            self.offset = None
