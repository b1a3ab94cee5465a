"""The controller's side of supervised_run_info: it adds a table of the runs, or a run's log."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Sequence

from ...module_utils._common.findings import Finding, FleetError
from ...module_utils._common.module import request
from ...module_utils._common.text import duration, some, table
from ...module_utils._supervisor import status
from ...module_utils._supervisor.checkpoints.catalog import SafeCopy
from ...module_utils._supervisor.node import log_tail
from ...module_utils._supervisor.status import RunStatus, RunSummary
from .._common.fleet import Fleet, ask
from .._common.orchestrator import CONTROL_MODULE, ask_orchestrator
from .hang_lines import hang_lines
from .options import SupervisedRunInfoOptions
from .results import KnownRun, Overview, RunTable, TaskResult, task_result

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


def run_info(options: SupervisedRunInfoOptions, fleet: Fleet) -> KnownRun | Overview | TaskResult:
    log_lines = _log_lines(options)
    if options["name"] is None:
        if log_lines:
            message = "log_lines and host need the name of a run."
            raise FleetError("bad_option", message, "Give name.")
        return _overview(fleet)

    answer = ask_orchestrator(fleet, request(status.info, name=options["name"]))
    if answer.reply is None:
        return task_result(answer.findings)
    run = answer.reply["run"]
    if log_lines and not answer.failed:
        log, problems = _read_log(run, options["host"], log_lines, fleet)
        result = task_result([*answer.findings, *problems])
        result["log"] = log
    else:
        result = task_result(answer.findings)
    known: KnownRun = {**run, **result}
    return known


def table_of(runs: Sequence[RunStatus]) -> list[str]:
    """With what needs attention below it."""
    if not runs:
        return ["There are no runs."]
    lines = table([_HEADER, *map(_row_of, runs)])
    for run in runs:
        lines += _finding_lines(run)
        lines += hang_lines(run)
    return lines


def _finding_lines(run: RunStatus) -> list[str]:
    """Each fix comes once, after the findings that have it."""
    by_fix = defaultdict(list)
    for finding in run["findings"]:
        if finding["severity"] != "info":
            by_fix[finding["fix"]].append(f"{run['name']}: {finding['code']}: {finding['message']}")
    lines = []
    for fix, found in by_fix.items():
        lines += [*found, f"Fix - {fix}"]
    return lines


def _log_lines(options: SupervisedRunInfoOptions) -> int:
    lines = options["log_lines"]
    if lines is None:
        return _USUAL_LOG_LINES if options["host"] else 0
    if not 0 <= lines <= MOST_LOG_LINES:
        raise FleetError("bad_option", f"log_lines is {lines}.", f"Give 0 to {MOST_LOG_LINES:,}.")
    return lines


def _overview(fleet: Fleet) -> RunTable:
    answer = ask_orchestrator(fleet, request(status.all_runs))
    result = task_result(answer.findings)
    if answer.reply is None:
        return {**result, "lines": table_of([])}
    runs = answer.reply["runs"]
    overview: Overview = {**result, "runs": runs, "lines": table_of(runs)}
    return overview


def _read_log(
    run: RunSummary, host: str | None, lines: int, fleet: Fleet
) -> tuple[str, list[Finding]]:
    """By default rank 0's, from the last attempt that the host was in. A failure is a warning."""
    paths: dict[str, str] = {}
    for attempt in run["attempts"]:
        paths.update(attempt["logs"])
    if not host:
        with_a_log = [each for each in run["hosts"] if each in paths]
        if not with_a_log:
            return "", []
        host = with_a_log[0]
    if host not in paths:
        choices = some(paths) or "its hosts, once it has begun"
        message = f"{host} has no log of the run {run['name']}."
        raise FleetError("bad_option", message, f"Name one of {choices}.")
    if fleet.unknown([host]):
        fix = "Use the inventory that started the run."
        raise FleetError("bad_option", f"The inventory has no host {host}.", fix)

    call = request(log_tail.tail, run=run["name"], path=paths[host], lines=lines)
    answer = ask(fleet, CONTROL_MODULE, {host: call}, timeout=_LOG_PATIENCE)[host]
    problems = [finding.as_warning() for finding in answer.findings]
    if answer.reply is None:
        return "", problems
    return answer.reply["log"], problems


def _row_of(run: RunStatus) -> list[str]:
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


def _status_of(run: RunStatus) -> str:
    codes = [finding["code"] for finding in run["findings"]]
    if "run_unsupervised" in codes:
        return "unsupervised"
    if "run_waiting" in codes:
        return "waiting"
    return run["status"]


def _checkpoint_cells(copy: SafeCopy | None) -> list[str]:
    if copy is None:
        return [_UNKNOWN, _UNKNOWN, _UNKNOWN]
    hosts = copy["hosts"]
    where = ",".join(hosts[:_MOST_HOSTS])
    if copy["shared"]:
        where = "shared"
    elif len(hosts) > _MOST_HOSTS:
        where += f",+{len(hosts) - _MOST_HOSTS}"
    age = duration(copy["age"]).replace(" ", "")
    return [_formatted(copy["step"], "{:,}"), age, where]


def _formatted(value: float | None, template: str) -> str:
    if value is None:
        return _UNKNOWN
    return template.format(value)
