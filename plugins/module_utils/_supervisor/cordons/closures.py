"""Which hosts are closed, and which are being drained. Nothing here does anything.

A *drain* is a cordon and then the end of the Node's pods. So a host is *drained* if its Node is
closed, and its placeholder pod was evicted, or was told to end after the Node was last seen open.
It stays so until its Node opens.

Moments are those of time.monotonic().
"""

from __future__ import annotations

import math
from collections.abc import Iterable, Mapping

from .cluster import Look
from .protocol import Closed

_DRAINED = Closed(phrase="being drained", fix="Uncordon it when the work on it is done.")


class Closures:
    def __init__(self) -> None:
        self._closed: dict[str, Closed] = {}
        self._evicted: set[str] = set()
        self._seen_at = -math.inf
        self._open_at: dict[str, float] = {}  # by host, when it was last seen not to be closed
        self._signalled_at: dict[str, float] = {}  # by host, when its placeholder was told to end

    def note_look(self, hosts: Iterable[str], look: Look, at: float) -> None:
        """`at` is when the look began."""
        if at < self._seen_at:
            return
        self._note_closed(hosts, look.closed, at)
        self._evicted = (self._evicted & look.cordoned) | look.evicted

    def note_playbook(self, hosts: Iterable[str], closed: Mapping[str, Closed], at: float) -> None:
        """A playbook does not tell of the cordons that the run ignores, so evictions stay."""
        if at >= self._seen_at:
            self._note_closed(hosts, closed, at)

    def forget_evictions_on_open_nodes(self) -> None:
        """For when no look will come to say that a drain is over."""
        self._evicted &= self._closed.keys()

    def note_signal(self, host: str, at: float | None) -> None:
        if at is None:
            self._signalled_at.pop(host, None)
        else:
            self._signalled_at[host] = at

    def closed(self) -> dict[str, Closed]:
        return {**dict.fromkeys(self._evicted, _DRAINED), **self._closed}

    def drained(self) -> set[str]:
        return self._evicted | (self._recently_signalled() & self._closed.keys())

    def unexplained(self) -> set[str]:
        """The hosts whose placeholder was told to end, and whose Node nobody has seen since."""
        return self._recently_signalled() - self.closed().keys()

    def harmless(self) -> set[str]:
        """The hosts whose placeholder was told to end, and whose Node was open after that."""
        return self._signalled_at.keys() - self._recently_signalled()

    def _note_closed(self, hosts: Iterable[str], closed: Mapping[str, Closed], at: float) -> None:
        self._seen_at = at
        self._closed = dict(closed)
        for host in hosts:
            if host not in closed:
                self._open_at[host] = at

    def _recently_signalled(self) -> set[str]:
        hosts = set()
        for host, at in self._signalled_at.items():
            if at > self._open_at.get(host, -math.inf):
                hosts.add(host)
        return hosts
