"""What supervised_run_info adds to the orchestrator's answer: a table of the runs, and a run's log."""

from __future__ import annotations

from collections.abc import Sequence

from ...module_utils._common.findings import FleetError, Json, as_dicts
from ...module_utils._common.module import request
from ...module_utils._common.text import duration, some, table
from ...module_utils._supervisor import status
from ...module_utils._supervisor.checkpoints.catalog import SafeCopy
from ...module_utils._supervisor.node import log_tail
from .._common.fleet import Fleet, findings_of
from .run import CONTROL_MODULE, on_orchestrator

MOST_LOG_LINES = 5000

_USUAL_LOG_LINES = 50
_LOG_PATIENCE = 60  # seconds
# No cell has a space in it, as Ansible's YAML output folds a long line at a single space.
_HEADER = (
    "RUN",
    "STATUS",
    "STEP",
    "LOSS",
    "RATE",
    "RESTARTS",
    "GOODPUT",
    "CHECKPOINT",
    "AGE",
    "COPIES",
)
_MOST_HOSTS = 3
_UNKNOWN = "-"


def run_info(options: Json, fleet: Fleet) -> Json:
    lines = options["log_lines"]
    if lines is None:
        lines = _USUAL_LOG_LINES if options["host"] else 0
    if not 0 <= lines <= MOST_LOG_LINES:
        raise FleetError("bad_option", f"log_lines is {lines}.", f"Give 0 to {MOST_LOG_LINES:,}.")
    if options["name"] is None:
        if lines:
            raise FleetError(
                "bad_option", "log_lines and host need the name of a run.", "Give name."
            )
        found = on_orchestrator(fleet, status.all_runs)
        return {**found, "lines": table_of(found.get("runs", []))}
    run = on_orchestrator(fleet, status.info, name=options["name"])
    if lines and not run.get("failed"):
        run = _with_log(run, options["host"], lines, fleet)
    return run


def table_of(runs: Sequence[Json]) -> list[str]:
    """With what needs attention below it."""
    if not runs:
        return ["There are no runs."]
    lines = table([_HEADER, *map(_row_of, runs)])
    for run in runs:
        for finding in run["findings"]:
            if finding["severity"] != "info":
                lines.append(f"{run['name']}: {finding['code']}: {finding['message']}")
    return lines


def _with_log(run: Json, host: str | None, lines: int, fleet: Fleet) -> Json:
    """By default rank 0's, from the last attempt that the host was in."""
    logs = {name: path for attempt in run["attempts"] for name, path in attempt["logs"].items()}
    if host and host not in logs:
        message = f"{host} has no log of the run {run['name']}."
        raise FleetError(
            "bad_option", message, f"Name one of {some(logs) or 'its hosts, once it has begun'}."
        )
    host = host or next((each for each in run["hosts"] if each in logs), None)
    if host is None:
        return {**run, "log": ""}
    if fleet.unknown([host]):
        raise FleetError(
            "bad_option",
            f"The inventory has no host {host}.",
            "Use the inventory that started the run.",
        )
    asked = {
        host: request(log_tail.tail, run=run["name"], path=logs[host], lines=lines).as_options()
    }
    answer = fleet.run_module(CONTROL_MODULE, asked, timeout=_LOG_PATIENCE)[host]
    problems = [problem.as_warning() for problem in findings_of(host, answer)]
    return {
        **run,
        "log": answer.get("log", ""),
        "findings": [*run["findings"], *as_dicts(problems)],
    }


def _row_of(run: Json) -> list[str]:
    return [
        run["name"],
        _status_of(run),
        _formatted(run["last_step"], "{:,}"),
        _formatted(run["loss"], "{:.4g}"),
        _formatted(run["steps_per_second"], "{:g}/s"),
        str(run["restarts"]),
        _formatted(run["goodput"], "{:.0%}"),
        *_checkpoint_cells(run["checkpoint"]),
    ]


def _status_of(run: Json) -> str:
    codes = [finding["code"] for finding in run["findings"]]
    if "run_unsupervised" in codes:
        return "unsupervised"
    return "waiting" if "run_waiting" in codes else str(run["status"])


def _checkpoint_cells(copy: SafeCopy | None) -> list[str]:
    if copy is None:
        return [_UNKNOWN] * 3
    hosts = copy["hosts"]
    where = ",".join(hosts[:_MOST_HOSTS])
    if copy["shared"]:
        where = "shared"
    elif len(hosts) > _MOST_HOSTS:
        where += f",+{len(hosts) - _MOST_HOSTS}"
    age = duration(copy["age"]).replace(" ", "")
    return [_formatted(copy["step"], "{:,}"), age, where]


def _formatted(value: float | None, template: str) -> str:
    return _UNKNOWN if value is None else template.format(value)
