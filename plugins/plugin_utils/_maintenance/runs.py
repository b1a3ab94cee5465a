"""What the moves of supervised runs mean for each host. Nothing here does anything."""

from __future__ import annotations

from collections.abc import Mapping

from ...module_utils._common.findings import Finding
from ...module_utils._history.protocol import NewEvent
from ...module_utils._supervisor.moves.control import PlannedMove
from .._supervisor.moves import Moves
from .results import Outcome, add_findings


def refuse_or_foresee(
    plans: list[PlannedMove], outcomes: Mapping[str, Outcome], *, force: bool, check_mode: bool
) -> None:
    """A run that cannot move gives an error to all of its hosts, as it leaves them together."""
    for plan in plans:
        for host in plan["hosts"]:
            outcome = outcomes.get(host)
            if outcome is None:
                continue
            if plan["obstacle"] and not force:
                outcome.add(Finding.from_dict(plan["obstacle"]))
            elif check_mode:
                _foresee(plan, outcome)


def keep_spares(
    plans: list[PlannedMove],
    runs_of_spare: Mapping[str, list[str]],
    outcomes: Mapping[str, Outcome],
) -> None:
    """A refusal leaves a run as it was, so the spares that were to go with its hosts stay too."""
    for plan in plans:
        for spare, its_runs in runs_of_spare.items():
            if plan["obstacle"] and plan["run"] in its_runs and outcomes[spare].state == "in":
                outcomes[spare].add(Finding.from_dict(plan["obstacle"]))


def note_moves(moves: Moves, outcomes: Mapping[str, Outcome]) -> None:
    """`outcomes` has the hosts that the runs were asked to leave."""
    add_findings(moves.findings, outcomes)
    for moved in moves.moved:
        outcome = outcomes[moved["host"]]
        outcome.changed = True
        if moved["spare"]:
            outcome.moved_runs.append(moved["run"])
        elif moved["status"] != "done":
            outcome.stopped_runs.append(moved["run"])
    if moves.changed and not moves.moved:  # a supervisor was replaced
        next(iter(outcomes.values())).changed = True


def events_of(moves: Moves) -> dict[str, list[NewEvent]]:
    """By the host that each run has left."""
    events: dict[str, list[NewEvent]] = {}
    for moved in moves.moved:
        if moved["spare"]:
            message = f"The run {moved['run']} moved from {moved['host']} to {moved['spare']}."
            event = NewEvent(code="run_moved", message=message, run=moved["run"])
            events.setdefault(moved["host"], []).append(event)
    return events


def _foresee(plan: PlannedMove, outcome: Outcome) -> None:
    run = plan["run"]
    outcome.changed = True
    if plan["obstacle"]:
        outcome.add(Finding.from_dict(plan["obstacle"]).as_warning())
    spare = plan["spares"].get(outcome.host)
    if spare is None:
        outcome.stopped_runs.append(run)
        return

    outcome.moved_runs.append(run)
    message = f"The run {run} would move from {outcome.host} to {spare}."
    if plan["saves_on_stop"]:
        outcome.add(Finding("run_moved", message, "Nothing: it saves first.", "info"))
        return
    message += " Unless it saves on SIGTERM, it repeats the steps since its last save."
    outcome.add(
        Finding("run_moved", message, "With wait_for_save, it moves just after a save.", "warning")
    )
