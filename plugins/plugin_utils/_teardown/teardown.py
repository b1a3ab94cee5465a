"""The order of a teardown: the runs, the hosts, the cluster, then the hosts' records."""

from __future__ import annotations

import posixpath
from typing import NamedTuple, TypedDict, cast

from ...module_utils._common.findings import (
    Finding,
    FindingDict,
    FleetError,
    as_dicts,
    errors,
    failure,
    from_dicts,
)
from ...module_utils._common.foreign import AnsibleData
from ...module_utils._common.module import Reply, Request, request
from ...module_utils._common.text import some
from ...module_utils._dataset.pinning import paths_in
from ...module_utils._kube.api import Api
from ...module_utils._teardown import host, runs
from ...module_utils._teardown.host import Removal, Snapshots
from .._common.fleet import Fleet, ask
from .._common.orchestrator import ask_orchestrator
from .._dataset.spec import checked_dest
from .._history import reading
from .._maintenance.removal import forget_maintenance
from .._repair.store import forget_repairs
from .._supervisor.options import SupervisedRunOptions
from .._supervisor.run import stop_run
from .cluster import ClusterTeardown
from .options import TeardownOptions

_MODULE = "gpufleet.ops._teardown_host"


class TextDiff(TypedDict):
    before: str
    after: str


class _EveryResult(TypedDict):
    changed: bool
    removed: list[str]
    diff: TextDiff
    findings: list[FindingDict]


class TeardownResult(_EveryResult, total=False):
    failed: bool  # with `msg`, if a finding is an error
    msg: str


class _EndedRuns(NamedTuple):
    stopped: list[str]  # the names of those that were running
    removed: list[str]


def tear_down(
    options: TeardownOptions, fleet: Fleet, *, check_mode: bool
) -> dict[str, TeardownResult]:
    """A result for each host. A host that fails keeps its labels, and does not stop the others."""
    names = fleet.taking_part(None)
    api = Api.of(options) if fleet.has_kubernetes() else None
    ended = _end_runs(fleet, names, check_mode=check_mode)
    removals = _clear_hosts(options, fleet, names, ended.stopped, check_mode=check_mode)

    cleared = [name for name in names if not errors(removals[name]["findings"])]
    # One host also tells of what was removed elsewhere.
    reporter = removals[cleared[0] if cleared else names[0]]
    reporter["removed"] += ended.removed
    if api:
        cluster = ClusterTeardown(api, options, check_mode=check_mode)
        is_whole_fleet = set(names) >= {*fleet.group("gpu_nodes"), *fleet.group("gpu_spares")}
        try:
            if is_whole_fleet:
                cluster.remove_objects()
            cluster.clear_nodes({fleet.node_name(name) for name in cleared})
        except FleetError as error:
            cluster.findings.append(error.finding)
        reporter["removed"] += cluster.removed
        reporter["findings"] += cluster.findings
    try:
        _forget_hosts(fleet, api, cleared, reporter, check_mode=check_mode)
    except FleetError as error:
        reporter["findings"].append(error.finding)
    return {name: _result(removals[name]) for name in names}


def _forget_hosts(
    fleet: Fleet, api: Api | None, names: list[str], removal: Removal, *, check_mode: bool
) -> None:
    """Their maintenance, repairs and history. Adds to `removal` as it goes."""
    maintenance = forget_maintenance(fleet, api, names, check_mode=check_mode)
    removal["removed"] += maintenance.removed
    removal["findings"] += maintenance.findings

    in_repair = forget_repairs(fleet, names, check_mode=check_mode)
    if in_repair:
        removal["removed"].append(f"the repair of {some(in_repair)}")

    history = reading.forget(fleet, names, check_mode=check_mode)
    removal["findings"] += history.findings
    if history.reply and history.reply["hosts"]:
        removal["removed"].append(f"the history of {some(history.reply['hosts'])}")


def _end_runs(fleet: Fleet, names: list[str], *, check_mode: bool) -> _EndedRuns:
    """Stops and forgets the runs on these hosts. One that also has other hosts goes on."""
    addresses = {name: fleet.identity(name) for name in names}
    statuses = _on_orchestrator(fleet, request(runs.runs_on, addresses=addresses))["runs"]
    running = [run for run, status in statuses.items() if status == "running"]
    for run in running:
        result = stop_run(_run_options(fleet, {"name": run}), fleet, check_mode=check_mode)
        _require_no_error(from_dicts(result["findings"]))
    forget = request(runs.forget, names=list(statuses), check_mode=check_mode)
    return _EndedRuns(stopped=running, removed=_on_orchestrator(fleet, forget)["removed"])


def _on_orchestrator(fleet: Fleet, call: Request[Reply]) -> Reply:
    answer = ask_orchestrator(fleet, call, _MODULE)
    _require_no_error(answer.findings)
    assert answer.reply is not None
    return answer.reply


def _require_no_error(findings: list[Finding]) -> None:
    """Ends the teardown, as nothing may be removed while a run may still be training."""
    problems = errors(findings)
    if problems:
        first = problems[0]
        raise FleetError(first.code, first.message, first.fix)


def _clear_hosts(
    options: TeardownOptions,
    fleet: Fleet,
    names: list[str],
    stopped: list[str],
    *,
    check_mode: bool,
) -> dict[str, Removal]:
    outputs = {}
    snapshots = []
    if options["checkpoints"]:
        for run in _declared_runs_wholly_on(fleet, names):
            outputs[run["name"]] = _paths_named_by(run)
            if run["checkpoint_dir"]:
                snapshots.append(_snapshots_of(run, run["checkpoint_dir"]))

    requests = {}
    for name in names:
        requests[name] = request(
            host.clear,
            datasets=_declared_datasets(fleet, name) if options["datasets"] else [],
            outputs=outputs,
            snapshots=snapshots,
            stopped=stopped,
            check_mode=check_mode,
        )
    removals = {}
    for name, answer in ask(fleet, _MODULE, requests).items():
        removed = answer.reply["removed"] if answer.reply else []
        removals[name] = Removal(removed=list(removed), findings=list(answer.findings))
    return removals


def _declared_datasets(fleet: Fleet, name: str) -> list[str]:
    """The `dest` of each."""
    declared = fleet.host_variables(name, "gpufleet_datasets")["gpufleet_datasets"] or []
    return [checked_dest(entry["dest"]) for entry in declared]


def _declared_runs_wholly_on(fleet: Fleet, names: list[str]) -> list[SupervisedRunOptions]:
    declared = fleet.host_variables(fleet.me, "gpufleet_runs")["gpufleet_runs"] or []
    found = []
    for entry in declared:
        run = _run_options(fleet, {**fleet.settings("gpufleet_training"), **entry})
        if run["hosts"] and set(run["hosts"]) <= set(names):
            found.append(run)
    return found


def _run_options(fleet: Fleet, given: AnsibleData) -> SupervisedRunOptions:
    return cast(SupervisedRunOptions, fleet.validated("supervised_run", given))


def _paths_named_by(run: SupervisedRunOptions) -> list[str]:
    """Any of them may be a folder in which it saves."""
    command = run["command"] or []
    done_folder = posixpath.dirname(run["done_file"] or "")
    paths = []
    for word in [*command, *run["env"].values(), done_folder]:
        paths += paths_in(str(word))
    return paths


def _snapshots_of(run: SupervisedRunOptions, folder: str) -> Snapshots:
    return Snapshots(run=run["name"], folder=folder, chdir=run["chdir"], has_code=bool(run["code"]))


def _result(removal: Removal) -> TeardownResult:
    removed = removal["removed"]
    findings = removal["findings"]
    result = TeardownResult(
        changed=bool(removed),
        removed=removed,
        diff=TextDiff(before="".join(f"{thing}\n" for thing in removed), after=""),
        findings=as_dicts(findings),
    )
    if errors(findings):
        result["failed"] = True
        result["msg"] = failure(findings)["msg"]
    return result
