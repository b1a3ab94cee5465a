"""The order of a teardown: the runs, the hosts, then the cluster."""

from __future__ import annotations

import posixpath

from ...module_utils._common.findings import Finding, FleetError, Json, errors
from ...module_utils._common.module import outcome, request
from ...module_utils._dataset.pinning import paths_in
from ...module_utils._kube.api import Api
from ...module_utils._teardown import host, runs
from .._common.fleet import Fleet, findings_of
from .._dataset.spec import checked_dest
from .._supervisor.run import on_orchestrator, stop_run
from .cluster import ClusterTeardown

_MODULE = "gpufleet.ops._teardown_host"


def tear_down(options: Json, fleet: Fleet, *, check_mode: bool) -> dict[str, Json]:
    names, api = fleet.taking_part(None), Api.of(options) if fleet.has_kubernetes() else None
    stopped, elsewhere = _end_runs(fleet, names, check_mode)
    declared = _runs_wholly_on(fleet, names) if options["checkpoints"] else []
    shared: Json = {
        "outputs": _outputs(declared),
        "snapshots": _snapshots(declared),
        "stopped": stopped,
    }
    asked = {
        name: request(
            host.clear, datasets=_datasets(options, fleet, name), **shared, check_mode=check_mode
        ).as_options()
        for name in names
    }
    answers = fleet.run_module(_MODULE, asked)
    removed = {name: list(answer.get("removed", [])) for name, answer in answers.items()}
    findings = {name: findings_of(name, answer) for name, answer in answers.items()}
    first = next((name for name in names if not errors(findings[name])), names[0])
    removed[first] += elsewhere
    if api:
        cluster = ClusterTeardown(api, options, check_mode=check_mode)
        try:
            if set(names) >= {*fleet.group("gpu_nodes"), *fleet.group("gpu_spares")}:
                cluster.remove_objects()
            cluster.clear_nodes(
                {fleet.node_name(name) for name in names if not errors(findings[name])}
            )
        except FleetError as error:
            cluster.findings.append(error.finding)
        removed[first] += cluster.removed
        findings[first] += cluster.findings
    return {name: _result(removed[name], findings[name]) for name in names}


def _end_runs(fleet: Fleet, names: list[str], check_mode: bool) -> tuple[list[str], list[str]]:
    """Those that were running, and what was removed. A run that also has other hosts goes on."""
    addresses = {name: fleet.identity(name) for name in names}
    ours = _succeeded(on_orchestrator(fleet, runs.runs_on, module=_MODULE, addresses=addresses))[
        "runs"
    ]
    running = [name for name, status in ours.items() if status == "running"]
    for name in running:
        _succeeded(
            stop_run(
                fleet.validated("supervised_run", {"name": name}), fleet, check_mode=check_mode
            )
        )
    forgotten = on_orchestrator(
        fleet, runs.forget, module=_MODULE, names=list(ours), check_mode=check_mode
    )
    return running, _succeeded(forgotten)["removed"]


def _datasets(options: Json, fleet: Fleet, name: str) -> list[str]:
    declared = (
        fleet.host_variables(name, "gpufleet_datasets")["gpufleet_datasets"]
        if options["datasets"]
        else None
    )
    return [checked_dest(each["dest"]) for each in declared or []]


def _runs_wholly_on(fleet: Fleet, names: list[str]) -> list[Json]:
    """The options of the declared runs whose hosts are all torn down."""
    declared = []
    for entry in fleet.host_variables(fleet.me, "gpufleet_runs")["gpufleet_runs"] or []:
        run = fleet.validated("supervised_run", {**fleet.settings("gpufleet_training"), **entry})
        if run["hosts"] and set(run["hosts"]) <= set(names):
            declared.append(run)
    return declared


def _outputs(declared: list[Json]) -> dict[str, list[str]]:
    """The paths that each run names."""
    outputs = {}
    for run in declared:
        words = [
            *(run["command"] or []),
            *run["env"].values(),
            posixpath.dirname(run["done_file"] or ""),
        ]
        outputs[run["name"]] = [path for word in words for path in paths_in(str(word))]
    return outputs


def _snapshots(declared: list[Json]) -> list[host.Snapshots]:
    return [
        host.Snapshots(
            run=run["name"],
            folder=run["checkpoint_dir"],
            chdir=run["chdir"],
            has_code=bool(run["code"]),
        )
        for run in declared
        if run["checkpoint_dir"]
    ]


def _succeeded(result: Json) -> Json:
    """Nothing is removed while a run may still be training."""
    if problems := errors(Finding(**each) for each in result["findings"]):
        raise FleetError(problems[0].code, problems[0].message, problems[0].fix)
    return result


def _result(removed: list[str], findings: list[Finding]) -> Json:
    diff = {"before": "".join(f"{each}\n" for each in removed), "after": ""}
    return outcome(
        lambda: {"changed": bool(removed), "removed": removed, "diff": diff, "findings": findings}
    )
