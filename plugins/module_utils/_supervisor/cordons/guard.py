"""Tells a supervisor which hosts the cluster has closed, and keeps the placeholders in step."""

from __future__ import annotations

import asyncio
import time
from collections.abc import Callable, Collection
from contextlib import suppress

from ..._common.findings import Finding, FleetError, Severity
from ..journal import Journal
from ..nodes import Nodes
from ..notifier import Notifier
from ..protocol import AgentCalls, Hold, call_to
from ..run_folder import RunFolder
from .holder import Holder
from .lookout import Lookout
from .rules import in_use

# All in seconds.
_TICK = 0.5
_VISIT_EVERY = 5  # to a host without ranks, and to one whose last visit did not settle it
_VISIT_BUSY_EVERY = 20  # to one whose GPUs pods have taken, as that costs the API server more
_BLIND_FOR = 300  # after which that is a finding


class CordonGuard:
    """It does nothing for a run that is in no cluster."""

    def __init__(
        self, folder: RunFolder, journal: Journal, nodes: Nodes, notifier: Notifier
    ) -> None:
        self.lookout = Lookout(folder)
        self.why_no_move: str | None = None  # of a host that is drained
        self._journal = journal
        self._notifier = notifier
        # On connections of its own, so that a spare that is down delays no report or launch.
        self._nodes = nodes.with_new_connections()
        self._holder = Holder(self._nodes, journal, self.lookout, notifier)
        self._visits: dict[str, asyncio.Future[None]] = {}
        self._visited: dict[str, tuple[float, bool]] = {}  # when, and whether it was closed then
        self._out: set[str] = set()
        self._began_at = time.monotonic()

    def closed(self) -> dict[str, str]:
        """The hosts that take no launch, each with what completes "node3 is …"."""
        phrases = {}
        for host, pods in self._holder.gpu_pods.items():
            if not self.lookout.is_blind or host not in self._own_hosts():
                phrases[host] = in_use(pods)["phrase"]
        if not self.lookout.is_blind:
            # Pods may have taken its GPUs, which the next visit finds out.
            for host in self._holder.unchecked - self._ranked():
                phrases.setdefault(host, "without a placeholder pod")
        return {**phrases, **self._closed_by_cluster()}

    def drained(self) -> set[str]:
        """Those of the closed hosts that the run should move off."""
        return self.lookout.closures.drained()

    async def refresh(self) -> None:
        """Call it before a placement. It takes a few seconds at most, and never raises."""
        self.lookout.read_view()
        if self._journal.counted:  # before the first attempt, the playbook has just looked
            await self.lookout.look_now()

    def note_no_move(self, reason: str | None) -> None:
        """A sentence on why the run stays on a drained host. None while the move is on."""
        self.why_no_move = reason

    def note_hold(self, host: str, hold: Hold, at: float) -> None:
        """`at` is when the host's word arrived."""
        if self.lookout.view is None or self.lookout.view["placeholder"] is None:
            return
        ago = hold["signalled_ago"]
        self.lookout.closures.note_signal(host, None if ago is None else at - ago)
        self._holder.note(host, is_held=hold["is_held"])
        self._holder.withdraw_if_held_by_playbook(host)

    async def work(self, out: Callable[[], Collection[str]]) -> None:
        """Runs until it is cancelled. `out` gives the hosts that are out for maintenance."""
        try:
            while True:
                try:
                    self._tick(set(out()))
                except Exception as error:  # the next tick may do better
                    problem = type(error).__name__
                    self._journal.warn(f"It failed to follow the cordons ({problem}).")
                await asyncio.sleep(_TICK)
        finally:
            for visit in self._visits.values():
                visit.cancel()
            await asyncio.gather(*self._visits.values(), return_exceptions=True)
            await self._nodes.close()

    def _tick(self, out: set[str]) -> None:
        self.lookout.read_view()
        # A host that is put back is uncordoned too, and may be wanted at once.
        self.lookout.look_if_due(at_once=bool(self._out - out))
        self._out = out
        self._tell_of_blindness()
        self._start_visits()

    def _closed_by_cluster(self) -> dict[str, str]:
        closures = self.lookout.closures
        phrases = {host: closed["phrase"] for host, closed in closures.closed().items()}
        if self.lookout.is_blind:
            # It may have been a mere deletion, which is too little to keep a run off its own hosts.
            for host in closures.unexplained() - self._own_hosts():
                phrases[host] = "probably drained, as its placeholder pod was told to end"
        return phrases

    def _own_hosts(self) -> set[str]:
        if self._journal.counted:
            return set(self._journal.last_hosts)
        return set(self._nodes.settings["hosts"])

    def _ranked(self) -> set[str]:
        attempt = self._journal.open_attempt
        return set(attempt.hosts) if attempt else set()

    def _start_visits(self) -> None:
        view = self.lookout.view
        if view is None or view["placeholder"] is None:
            return
        settings = self._nodes.settings
        own = self._own_hosts()
        ranked = self._ranked()
        pool = {*settings["hosts"], *settings["usable_spares"], *own}
        closed = {*self._closed_by_cluster(), *self._out}
        harmless = self.lookout.closures.harmless()

        for host in view["nodes"].keys() & {*pool, *settings["holds"]}:
            must_free = host in closed and host not in ranked
            may_hold = host in pool and not must_free
            is_unsettled = must_free or host in harmless or self._holder.wants_hold(host)
            # The run's own hosts tell of their holds in their reports.
            if (is_unsettled or host not in own) and self._is_visit_due(host, must_free):
                visit = self._visit(host, must_free=must_free, may_hold=may_hold)
                self._visits[host] = asyncio.ensure_future(visit)
                self._visited[host] = (time.monotonic(), must_free)

    def _is_visit_due(self, host: str, must_free: bool) -> bool:
        if host not in self._visits:
            return True
        visited_at, had_to_free = self._visited[host]
        pause = _VISIT_BUSY_EVERY if host in self._holder.gpu_pods else _VISIT_EVERY
        is_time = time.monotonic() - visited_at >= pause
        return self._visits[host].done() and (is_time or must_free != had_to_free)

    async def _visit(self, host: str, *, must_free: bool, may_hold: bool) -> None:
        holder = self._holder
        with suppress(FleetError):  # the next visit tries again
            hold = await self._nodes.ask_if_there(host, call_to(AgentCalls.look_at_hold))
            self.note_hold(host, hold, time.monotonic())
            if must_free and hold["is_held"]:
                await holder.let_go(host)
            elif may_hold and holder.wants_hold(host):
                await holder.hold(
                    host, has_ranks=host in self._ranked(), is_own=host in self._own_hosts()
                )
            elif hold["is_held"] and host in self.lookout.closures.harmless():
                # Or a later supervisor would take the signal and a later cordon for a drain.
                await holder.renew(host)
                self.lookout.closures.note_signal(host, None)

    def _tell_of_blindness(self) -> None:
        lookout = self.lookout
        if lookout.seen_at and not lookout.is_blind:
            self._journal.clear("cordons_unseen")
        blind_for = time.monotonic() - (lookout.seen_at or self._began_at)
        if not lookout.is_blind or blind_for < _BLIND_FOR:
            return
        cause = lookout.failure.message if lookout.failure else "The API server does not answer."
        message = (
            f"The supervisor of {self._journal.name} cannot read the cluster's Nodes, "
            f"and goes by the cordons that were last seen. {cause}"
        )
        fix = "Give the orchestrator the kubeconfig, or run the train playbook after each cordon."
        # One that has never had access is meant to do without.
        severity: Severity = "warning" if lookout.seen_at else "info"
        self._notifier.finding(Finding("cordons_unseen", message, fix, severity))
