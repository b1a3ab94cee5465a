"""Keeps a supervisor's `Closures` current, from the cluster and from the last playbook."""

from __future__ import annotations

import asyncio
import logging
import threading
import time
from collections.abc import Callable
from concurrent.futures import Future
from typing import TypeVar

from ..._common.findings import Finding, FleetError
from ..._kube.api import Api
from ..run_folder import FileVersion, RunFolder, version_of
from . import cluster, views
from .closures import Closures
from .protocol import ClusterView

Result = TypeVar("Result")

# All in seconds.
_LOOK_EVERY = 5
_PAUSE_PER_SECOND = 20  # after a look, for each second that it took; so a large one is rare
_LONGEST_PAUSE = 20  # an evicted placeholder can be seen for 30
_PATIENCE = 4  # for a look; the first has to import the client

log = logging.getLogger("supervisor")


class Lookout:
    """What was last seen holds through an outage of the API server."""

    def __init__(self, folder: RunFolder) -> None:
        self.closures = Closures()
        self.view: ClusterView | None = None  # None if the run is in no cluster
        self.api: Api | None = None  # None unless the last look had an answer
        self.failure: Finding | None = None  # of the last look
        self.seen_at: float | None = None  # when the last look began that had an answer
        self._folder = folder
        self._version: FileVersion | None = None
        self._looking: asyncio.Future[None] | None = None
        self._began_at = time.monotonic()
        self._pause: float = _LOOK_EVERY
        self.read_view()

    @property
    def is_blind(self) -> bool:
        return self.failure is not None or self._is_overdue()

    def read_view(self) -> None:
        """Takes in what a playbook has seen since the last call."""
        path = views.path_of(self._folder)
        version = version_of(path)
        if version == self._version:
            return
        self._version = version
        view = views.load(self._folder)
        if version is None or view is None:
            return
        if self.view and self.view["access"] != view["access"]:
            self.api = None
        self.view = view
        if view["closed"] is not None:
            age = max(time.time() - version.modified_ns / 1e9, 0)
            self.closures.note_playbook(view["nodes"], view["closed"], time.monotonic() - age)
            if self.is_blind:
                self.closures.forget_evictions_on_open_nodes()

    def look_if_due(self, *, at_once: bool) -> None:
        has_signal = bool(self.closures.unexplained()) and not self.is_blind
        if at_once or has_signal or time.monotonic() - self._began_at >= self._pause:
            self._start_look()

    async def look_now(self) -> None:
        """It does not wait for a server that has let the last look wait."""
        if self.view is None or self._is_overdue():
            return
        deadline = time.monotonic() + _PATIENCE
        await self._await_look(deadline)  # which may have begun too early to count
        self._start_look()
        await self._await_look(deadline)

    async def _await_look(self, deadline: float) -> None:
        if self._looking:
            await asyncio.wait([self._looking], timeout=max(deadline - time.monotonic(), 0))

    def _is_looking(self) -> bool:
        return self._looking is not None and not self._looking.done()

    def _is_overdue(self) -> bool:
        return self._is_looking() and time.monotonic() - self._began_at >= _PATIENCE

    def _start_look(self) -> None:
        if self.view and not self._is_looking():
            self._began_at = time.monotonic()
            self._looking = asyncio.ensure_future(self._look(self.view))

    async def _look(self, view: ClusterView) -> None:
        closed_before = set(self.closures.closed())
        try:
            api = self.api or await off_loop(lambda: cluster.connect(view["access"]))
            began_at = time.monotonic()
            look = await off_loop(lambda: cluster.look(api, view, closed_before))
        except Exception as error:  # nothing that goes wrong here may harm the run
            self._note_failure(error)
            return
        if self.failure:
            log.info("the cluster answers again")
        self.api = api
        self.failure = None
        self.seen_at = began_at
        if view is self.view:  # else a playbook may have changed the rules meanwhile
            self.closures.note_look(view["nodes"], look, began_at)
        seconds = time.monotonic() - began_at
        self._pause = min(max(_LOOK_EVERY, seconds * _PAUSE_PER_SECOND), _LONGEST_PAUSE)

    def _note_failure(self, error: Exception) -> None:
        """The next look reads the kubeconfig again, which may have been renewed."""
        if isinstance(error, FleetError):
            failure = error.finding
        else:
            message = f"Reading them failed with {type(error).__name__}."
            failure = Finding("api_unreachable", message, "Check the orchestrator's kubeconfig.")
        if self.failure is None:
            log.warning("the Nodes cannot be read: %s", failure.message)
        self.failure = failure
        self.api = None
        self._pause = _LONGEST_PAUSE


async def off_loop(call: Callable[[], Result]) -> Result:
    """As asyncio.to_thread, but a call that waits out an outage does not delay the run's end."""
    outcome: Future[Result] = Future()
    outcome.set_running_or_notify_cancel()

    def run() -> None:
        try:
            outcome.set_result(call())
        except Exception as error:
            outcome.set_exception(error)

    threading.Thread(target=run, daemon=True).start()
    return await asyncio.wrap_future(outcome)
