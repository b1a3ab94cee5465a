"""Moves supervised runs off hosts. The supervisors do the moving; this asks, and waits.

Each function raises FleetError if the orchestrator cannot be asked.
"""

from __future__ import annotations

import time
from collections.abc import Callable, Iterable, Mapping
from typing import NamedTuple

from ...module_utils._common.findings import Finding, from_dicts
from ...module_utils._common.module import request
from ...module_utils._common.text import duration
from ...module_utils._supervisor.moves import control
from ...module_utils._supervisor.moves.control import Asked, PlannedMove, RunNews
from ...module_utils._supervisor.moves.progress import MovedRun
from ...module_utils._supervisor.moves.takeover import Release
from .._common.fleet import Fleet
from .._common.orchestrator import reply_to
from .settings import supervisor_bundle

_REPORT_EVERY = 60  # seconds


class HostsOfRuns(NamedTuple):
    """The names of running runs, by host. A host that has none is left out."""

    training: dict[str, list[str]]
    spare: dict[str, list[str]]


class Moves(NamedTuple):
    moved: list[MovedRun]
    findings: list[Finding]  # a host that has an error here is not to be worked on
    changed: bool


def hosts_of_runs(fleet: Fleet, hosts: Iterable[str] | None = None) -> HostsOfRuns:
    """Among `hosts`, or else among all GPU nodes and spares."""
    if hosts is None:
        hosts = _all_hosts(fleet)
    names = {fleet.identity(host): host for host in hosts}
    found = reply_to(fleet, request(control.runs_on, identities=list(names)))
    return HostsOfRuns(
        training={names[identity]: runs for identity, runs in found["training"].items()},
        spare={names[identity]: runs for identity, runs in found["spare"].items()},
    )


def plan_moves(
    fleet: Fleet,
    hosts: Iterable[str],
    *,
    wait_for_save: bool = False,
    closed: Mapping[str, str] | None = None,
) -> list[PlannedMove]:
    """What would become of each run that trains on `hosts`. It changes nothing.

    `closed` has, by host, why Kubernetes rules it out as a spare, to complete "node3 is …".
    """
    call = request(
        control.plan_moves,
        identities=[fleet.identity(host) for host in hosts],
        closed=_by_identity(fleet, closed),
        release=_release(fleet),
        wait_for_save=wait_for_save,
    )
    return reply_to(fleet, call)["plans"]


def move_runs(
    fleet: Fleet,
    hosts: Iterable[str],
    *,
    force: bool,
    wait_for_save: bool,
    timeout: float,
    say: Callable[[str], None],
    closed: Mapping[str, str] | None = None,
) -> Moves:
    """For hosts that are marked out. Returns when each run trains again elsewhere, or cannot.

    It is safe to repeat. Call it for an idle spare too: its runs' supervisors may be too old to
    heed the list, and are then replaced.
    """
    identities = [fleet.identity(host) for host in hosts]
    call = request(
        control.ask_for_moves,
        identities=identities,
        closed=_by_identity(fleet, closed),
        release=_release(fleet),
        force=force,
        wait_for_save=wait_for_save,
        seconds=timeout,
    )
    asked = reply_to(fleet, call)
    if not asked["leaving"]:
        return Moves([], asked["findings"], asked["changed"])

    by_run = _await_moves(fleet, asked, force, timeout, say)
    withdraw = request(control.withdraw_request, identities=identities, asked_at=asked["asked_at"])
    reply_to(fleet, withdraw)

    moved = []
    findings = asked["findings"]
    for run, news in by_run.items():
        moved += news["moved"]
        of_run = from_dicts(news["findings"])
        if news["waits_for"]:
            of_run.append(_timed_out(news["waits_for"], timeout))
        for host in asked["leaving"][run]:
            findings += [finding.on(host) for finding in of_run]
    return Moves(moved, findings, asked["changed"] or bool(moved))


def _await_moves(
    fleet: Fleet, asked: Asked, force: bool, timeout: float, say: Callable[[str], None]
) -> dict[str, RunNews]:
    """The last news of each run."""
    deadline = time.monotonic() + timeout
    by_run: dict[str, RunNews] = {}
    leaving = dict(asked["leaving"])
    while True:
        call = request(
            control.await_moves,
            leaving=leaving,
            asked_at=asked["asked_at"],
            known={run: news["waits_for"] for run, news in by_run.items()},
            force=force,
            seconds=min(deadline - time.monotonic(), _REPORT_EVERY),
        )
        for run, news in reply_to(fleet, call)["runs"].items():
            by_run[run] = news
            if news["waits_for"]:
                say(news["waits_for"])
            else:
                del leaving[run]
        if not leaving or time.monotonic() >= deadline:
            return by_run


def _release(fleet: Fleet) -> Release:
    return Release(
        bundle=supervisor_bundle(),
        health=fleet.validated("gpu_health_info", {}),
        identities={host: fleet.identity(host) for host in _all_hosts(fleet)},
    )


def _all_hosts(fleet: Fleet) -> list[str]:
    return [*fleet.group("gpu_nodes"), *fleet.group("gpu_spares")]


def _by_identity(fleet: Fleet, closed: Mapping[str, str] | None) -> dict[str, str]:
    return {fleet.identity(host): phrase for host, phrase in (closed or {}).items()}


def _timed_out(waits_for: str, timeout: float) -> Finding:
    message = f"The move was not complete after {duration(timeout)}. {waits_for}"
    fix = "Do not work on the host yet. Take it out again, with a longer timeout."
    return Finding("move_unfinished", message, fix)
