"""The supervisor's part in a planned move: it decides when an attempt is to end for one.

    a request ─► a spare is made ready, and claimed ─► (the next save) ─► journal.move

The supervisor then lets the ranks save and stop, and assembly.py gives the spare its rank.
"""

from __future__ import annotations

import asyncio
import logging
import time
from collections.abc import Callable
from dataclasses import replace
from typing import NamedTuple

from ..._common.findings import Finding
from ..._common.text import some
from .. import spares
from ..assembly import Assembly, Preparer
from ..closed_hosts import ClosedHosts
from ..journal import Attempt, Journal
from ..nodes import Nodes
from ..notifier import Notifier
from ..out_list import MoveRequest
from . import planning, progress
from .planning import Plan
from .record import Holdup, Move

_TICK = 0.2  # seconds, as are the next two
_PLAN_LASTS = 30
_REQUEST_COMES_BY = 30  # after a host was marked as out, if one is to come

log = logging.getLogger("supervisor")


class _Planned(NamedTuple):
    plan: Plan
    request: MoveRequest
    closed: set[str]  # the hosts that were closed when it was begun
    at: float


class Mover:
    """`tell_holdup` is given a sentence while a move cannot begin, and else None."""

    def __init__(
        self,
        nodes: Nodes,
        journal: Journal,
        closed: ClosedHosts,
        notifier: Notifier,
        tell_holdup: Callable[[str | None], None],
    ) -> None:
        self._nodes = nodes
        self._settings = nodes.settings
        self._journal = journal
        self._closed = closed
        self._notifier = notifier
        self._tell_holdup = tell_holdup
        self._planned: _Planned | None = None

    async def while_training(self, attempt: Attempt) -> None:
        """Returns once the attempt is to end for a move. No fault of its own ends it."""
        self._planned = None
        try:
            while not self._journal.move_ending(attempt):
                try:
                    await self._consider(attempt)
                except Exception as error:
                    log.exception("the move failed")
                    self._journal.warn(f"A move could not be planned ({type(error).__name__}).")
                    await asyncio.sleep(_PLAN_LASTS)
                await asyncio.sleep(_TICK)
        finally:
            self._journal.holdup = None
            self._tell_holdup(None)
            self._journal.clear("run_on_closed_host")

    async def tell_of_arrival(self, attempt: Attempt) -> None:
        """After a move, says from which step the run went on, as soon as that is known."""
        journal = self._journal
        move = journal.move
        if move is None or move["attempt"] == attempt.number:
            return
        left = next(each for each in journal.attempts if each.number == move["attempt"])
        while not progress.trains_again(journal, attempt, time.time()):
            await asyncio.sleep(_TICK)
        if journal.move is move:
            journal.move = None
        self._notifier.finding(progress.account_of_move(journal, left, attempt))

    def reason_to_stop(self, assembly: Assembly) -> str | None:
        """Between attempts, for a closed host that has no spare. Without force, the run waits."""
        request = self._closed.request_for(assembly.stranded)
        self._journal.holdup = None
        if request is None:
            return None
        if request["force"]:
            return self._why_it_stops(assembly.stranded)
        refusal = planning.no_spare(self._journal, assembly.stranded, [], assembly.problems)
        self._hold_up(request, refusal)
        return None

    async def _consider(self, attempt: Attempt) -> None:
        request = self._closed.request_for(attempt.hosts)
        if request is None:
            self._stand_down(attempt)
            return
        plan = self._current_plan(request)
        if plan is None:
            await self._make_plan(attempt, request)
        elif plan.obstacle and not request["force"]:
            self._hold_up(request, plan.obstacle)
            self._warn_of_closed_hosts(attempt)
        elif self._awaits_save(request):
            message = f"The run {self._journal.name} waits for its next save."
            self._hold_up(request, Finding("move_unfinished", message, "Wait.", "info"))
        else:
            await self._begin(attempt, request, plan)

    def _stand_down(self, attempt: Attempt) -> None:
        journal = self._journal
        self._planned = None
        journal.holdup = None
        self._tell_holdup(None)
        for spare in set(journal.claimed).difference(attempt.hosts):
            del journal.claimed[spare]
        self._warn_of_closed_hosts(attempt)

    def _current_plan(self, request: MoveRequest) -> Plan | None:
        planned = self._planned
        if planned is None or time.monotonic() - planned.at > _PLAN_LASTS:
            return None
        if planned.request != request or planned.closed != set(self._journal.closed):
            return None
        return planned.plan

    async def _make_plan(self, attempt: Attempt, request: MoveRequest) -> None:
        journal = self._journal
        closed = set(journal.closed)
        # On connections of its own, so that a survey never delays the news of a crash.
        async with self._nodes.with_new_connections() as nodes:
            plan = await planning.plan_move(
                nodes,
                journal,
                Preparer(nodes, journal).prepare_spare,
                spares.claims_of_others(journal.name),
                wait_for_save=request["wait_for_save"],
            )
        chosen = list(plan.spares.values())
        if plan.obstacle and not request["force"]:
            chosen = []
        self._planned = None
        if spares.claim(self._settings, journal, attempt.hosts, chosen):
            self._planned = _Planned(plan, request, closed, time.monotonic())

    def _awaits_save(self, request: MoveRequest) -> bool:
        journal = self._journal
        if not request["wait_for_save"] or not journal.checkpoints:
            return False
        if planning.saves_on_stop(journal, self._settings):
            return False
        return not planning.has_saved_since(journal, request["asked_at"])

    async def _begin(self, attempt: Attempt, request: MoveRequest, plan: Plan) -> None:
        """Unless a last look finds a host gone."""
        chosen = list(plan.spares.values())
        async with self._nodes.with_new_connections() as nodes:
            _answers, silent = await nodes.each([*plan.leaving, *chosen], nodes.greet)
        if any(problem.host in chosen for problem in silent):
            self._planned = None
            return
        if silent and not request["force"]:
            # Its ranks could not be told to save. If it is dead, the watch ends the attempt.
            self._hold_up(request, replace(silent[0], severity="info"))
            await asyncio.sleep(self._settings["node_timeout"] / 2)
            return
        if self._closed.request_for(attempt.hosts) != request or not self._current_plan(request):
            return

        reason = self._why_it_stops(plan.leaving)
        if chosen:
            reason = f"{self._why_closed(plan.leaving)}, so the run moves to {some(chosen)}."
        if plan.trainkit_folders or attempt.first_progress:  # ranks that are starting show none
            self._journal.trainkit_folders = plan.trainkit_folders
        self._journal.move = Move(attempt=attempt.number, stops_run=not chosen, reason=reason)
        log.info("%s", reason)

    def _hold_up(self, request: MoveRequest, finding: Finding) -> None:
        finding = self._notifier.without_secrets(finding)
        self._journal.holdup = Holdup(asked_at=request["asked_at"], finding=finding.as_dict())
        self._tell_holdup(finding.message)

    def _warn_of_closed_hosts(self, attempt: Attempt) -> None:
        """Once it is clear that no move is under way."""
        journal = self._journal
        overdue = []
        for host, record in self._closed.out.items():
            if host in attempt.hosts and time.time() - record["since"] > _REQUEST_COMES_BY:
                overdue.append(host)
        if not overdue:
            journal.clear("run_on_closed_host")
            return
        message = f"{self._why_closed(overdue)}, but the run {journal.name} still trains there."
        fix = "Do not work on it. Take it out again to move the run, or put it back."
        self._notifier.finding(Finding("run_on_closed_host", message, fix, "warning", overdue[0]))

    def _why_closed(self, hosts: list[str]) -> str:
        closed = self._journal.closed
        return some(f"{host} is {closed.get(host, 'closed')}" for host in hosts)

    def _why_it_stops(self, hosts: list[str]) -> str:
        return (
            f"It was stopped by force: {self._why_closed(hosts)}, and no spare could stand in. "
            "To go on, put the host back or declare another in its place, and restart the run "
            f"(-e gpufleet_restart={self._journal.name})."
        )
