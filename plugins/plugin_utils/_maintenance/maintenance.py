"""Takes hosts out of service, and puts them back. Each step may be repeated.

A host is out if the orchestrator's list or its Node says so. The list is written first and cleared
last, so that what an interruption leaves is found again by both `take_out` and `put_back`.
"""

from __future__ import annotations

import time
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager

from ...module_utils._common.findings import Finding, FleetError
from ...module_utils._common.foreign import KubeObject
from ...module_utils._history.protocol import NewEvent
from ...module_utils._kube import cordon
from ...module_utils._kube.api import Api, in_parallel
from ...module_utils._kube.nodes import node_not_found
from ...module_utils._supervisor.out_list import OutRecord
from .._common.fleet import Fleet
from .._gpu.link_counters import begin_maintenance, end_maintenance
from .._history.recording import record
from .._nccl.survey import nodes_by_name, nodes_for_pods
from .._supervisor.moves import hosts_of_runs, move_runs, plan_moves
from .._supervisor.out_hosts import mark_in, mark_out, out_hosts
from . import runs
from .gpu_release import GpuRelease
from .results import Outcome, add_findings

_NO_REASON = "no reason given"


class Maintenance:
    """Raises FleetError, with nothing changed, if the orchestrator or cluster cannot be read."""

    def __init__(
        self, fleet: Fleet, api: Api | None, say: Callable[[str], None], *, check_mode: bool
    ) -> None:
        self._fleet = fleet
        self._api = api
        self._say = say
        self._check_mode = check_mode
        self._listed: dict[str, OutRecord] = {}  # by host, what the orchestrator has
        self._nodes: dict[str, KubeObject] = {}  # by name, as they were found
        self._node_of: dict[str, str] = {}  # by host that has a Node
        self._outcomes: dict[str, Outcome] = {}

    def take_out(
        self,
        reasons: Mapping[str, str | None],
        *,
        force: bool = False,
        wait_for_save: bool = False,
        timeout: float = 1800,
        waves: Sequence[list[str]] = (),
    ) -> dict[str, Outcome]:
        """By host; None keeps an earlier reason. One that has failed is not to be worked on.

        In check mode, `waves` are the groups in which they would be out, one after another.
        """
        deadline = time.monotonic() + timeout
        fleet = self._fleet
        outcomes = self._look_at(list(reasons), all_nodes=True)  # any may be a run's spare
        gpus = GpuRelease(fleet, self._api, self._node_of, outcomes, self._say)
        closed = self._closed_hosts()

        gpus.refuse_or_foresee(self._going_on(), check_mode=self._check_mode)
        for hosts in self._with_a_run_to_move(waves):
            plans = plan_moves(fleet, hosts, wait_for_save=wait_for_save, closed=closed)
            runs.refuse_or_foresee(plans, outcomes, force=force, check_mode=self._check_mode)
            if not force and any(plan["obstacle"] for plan in plans):
                runs.keep_spares(plans, hosts_of_runs(fleet, self._going_on(hosts)).spare, outcomes)
        accepted = {}
        for host in self._going_on():
            accepted[host] = reasons[host] or outcomes[host].reason or _NO_REASON
        for outcome in outcomes.values():
            if outcome.failed:
                outcome.forget_plans()
        if not accepted:
            return outcomes

        with self._failing_on_error():
            self._close(accepted)
            if self._check_mode or not self._going_on():
                return outcomes
            moves = move_runs(
                fleet,
                self._going_on(),
                force=force,
                wait_for_save=wait_for_save,
                timeout=max(deadline - time.monotonic(), 1),
                say=self._say,
                closed=closed,
            )
            runs.note_moves(moves, {host: outcomes[host] for host in self._going_on()})
            self._record(runs.events_of(moves))
            gpus.free(self._going_on(), deadline - time.monotonic())
            add_findings(begin_maintenance(fleet, list(accepted)), outcomes)
        return outcomes

    def put_back(self, hosts: list[str], reason: str | None = None) -> dict[str, Outcome]:
        """It lifts no quarantine, and nobody else's cordon."""
        outcomes = self._look_at(hosts, all_nodes=False)
        out = [host for host in hosts if outcomes[host].state == "out"]
        with self._failing_on_error():
            # Only for those that were out, or it would explain away a link that flaps.
            if out and not self._check_mode:
                add_findings(end_maintenance(self._fleet, out), outcomes)
            self._mark_nodes(dict.fromkeys(hosts))
            back = [host for host in out if not outcomes[host].failed]
            if back and not self._check_mode:
                self._record({host: [_put_back(reason)] for host in back})
                mark_in(self._fleet, back)
            for host in back:
                outcomes[host].reason = None
                outcomes[host].changed = True

        for outcome in outcomes.values():
            if outcome.closure and outcome.closure.kind == "quarantined":
                outcome.add(_still_in_quarantine(outcome.host))
        return outcomes

    def _look_at(self, hosts: list[str], *, all_nodes: bool) -> dict[str, Outcome]:
        self._listed = out_hosts(self._fleet, hosts)
        if self._api and all_nodes:
            self._nodes = nodes_by_name(self._api)
        elif self._api:
            self._nodes = nodes_for_pods(self._api, [self._fleet.node_name(host) for host in hosts])
        self._node_of = {}
        self._outcomes = {}
        for host in hosts:
            name = self._fleet.node_name(host)
            node = self._nodes.get(name, {})
            reason = cordon.out_reason(node)
            if host in self._listed:
                reason = self._listed[host]["reason"]
            self._outcomes[host] = Outcome(host, reason, cordon.why_closed(node))
            if node:
                self._node_of[host] = name
            elif self._api:  # a dead machine's Node may have been deleted
                self._outcomes[host].add(node_not_found(name, self._nodes).as_warning())
        return self._outcomes

    def _with_a_run_to_move(self, waves: Sequence[list[str]]) -> list[list[str]]:
        """The hosts of each wave that may have one, so that no plans are asked for in vain."""
        if len(waves) <= 1:
            return [self._going_on()]
        training = hosts_of_runs(self._fleet, self._going_on()).training
        going_on = [self._going_on(wave) for wave in waves]
        return [hosts for hosts in going_on if any(host in training for host in hosts)]

    def _closed_hosts(self) -> dict[str, str]:
        """Why Kubernetes rules each out as a spare."""
        closed = {}
        for host in [*self._fleet.group("gpu_nodes"), *self._fleet.group("gpu_spares")]:
            closure = cordon.why_closed(self._nodes.get(self._fleet.node_name(host), {}))
            if closure:
                closed[host] = closure.phrase
        return closed

    def _close(self, reasons: Mapping[str, str]) -> None:
        news = {}
        for host, reason in reasons.items():
            if host not in self._listed or self._listed[host]["reason"] != reason:
                news[host] = reason
        if news and not self._check_mode:
            mark_out(self._fleet, news)
        for host, reason in news.items():
            self._outcomes[host].changed = True
            self._outcomes[host].reason = reason

        self._mark_nodes(reasons)
        if self._check_mode:
            return
        if news:
            self._listed = out_hosts(self._fleet, reasons)  # for the time since which each is out
        self._record({host: [_taken_out(reason)] for host, reason in reasons.items()})

    def _mark_nodes(self, reasons: Mapping[str, str | None]) -> None:
        def mark(host: str) -> None:
            assert self._api
            outcome = self._outcomes[host]
            name = self._node_of[host]
            try:
                update = cordon.set_out(self._api, name, reasons[host], check_mode=self._check_mode)
            except FleetError as error:
                outcome.add(error.finding)
                return
            outcome.changed |= update.changed
            outcome.closure = update.closure
            outcome.add(*update.findings)

        in_parallel(mark, [host for host in reasons if host in self._node_of])

    def _record(self, events: Mapping[str, list[NewEvent]]) -> None:
        for host, of_host in events.items():
            for event in of_host:
                if host in self._listed:  # so that a second try adds nothing
                    event["key"] = f"{self._listed[host]['since']} {event['message']}"
        add_findings(record(self._fleet, events, self._api), self._outcomes)

    def _going_on(self, among: list[str] | None = None) -> list[str]:
        hosts = self._outcomes if among is None else among
        return [host for host in hosts if not self._outcomes[host].failed]

    @contextmanager
    def _failing_on_error(self) -> Iterator[None]:
        """The outcomes must still tell what has been changed."""
        try:
            yield
        except FleetError as error:
            for host in self._going_on():
                self._outcomes[host].add(error.finding)


def _taken_out(reason: str) -> NewEvent:
    return NewEvent(code="maintenance_out", message=f"Taken out for maintenance: {reason}")


def _put_back(reason: str | None) -> NewEvent:
    if reason:
        return NewEvent(code="maintenance_in", message=f"Put back after maintenance: {reason}")
    return NewEvent(code="maintenance_in", message="Put back after maintenance.")


def _still_in_quarantine(host: str) -> Finding:
    message = f"The Node of {host} stays cordoned, as it is in quarantine."
    fix = "Run the playbook repair on it, or the check that it failed."
    return Finding("still_in_quarantine", message, fix, "warning")
