"""The order of a teardown: the runs, the hosts, then the cluster."""

from __future__ import annotations

import posixpath

from ansible_collections.gpufleet.ops.plugins.module_utils._common.findings import Finding, FleetError, Json, errors
from ansible_collections.gpufleet.ops.plugins.module_utils._common.module import outcome, request
from ansible_collections.gpufleet.ops.plugins.module_utils._dataset.pinning import paths_in
from ansible_collections.gpufleet.ops.plugins.module_utils._dataset.spec import checked_dest
from ansible_collections.gpufleet.ops.plugins.module_utils._supervisor import control, status
from ansible_collections.gpufleet.ops.plugins.module_utils._teardown import host
from ansible_collections.gpufleet.ops.plugins.module_utils._teardown.cluster import ClusterTeardown
from ansible_collections.gpufleet.ops.plugins.plugin_utils._fleet import Fleet, findings_of
from ansible_collections.gpufleet.ops.plugins.plugin_utils._runs.run import on_orchestrator

_MODULE = "gpufleet.ops._teardown_host"


def tear_down(options: Json, fleet: Fleet, *, check_mode: bool) -> dict[str, Json]:
    names, api = fleet.taking_part(None), fleet.optional_cluster(options)
    elsewhere = _end_runs(fleet, set(names), check_mode)
    asked = {name: request(host.clear, **_declared(options, fleet, name), check_mode=check_mode) for name in names}
    answers = fleet.task.run_module(_MODULE, asked)
    removed = {name: list(answer.get("removed", [])) for name, answer in answers.items()}
    findings = {name: findings_of(name, answer) for name, answer in answers.items()}
    first = next((name for name in names if not errors(findings[name])), names[0])
    removed[first] += elsewhere
    if api:
        cluster = ClusterTeardown(api, options, check_mode=check_mode)
        try:
            if set(names) >= {*fleet.group("gpu_nodes"), *fleet.group("gpu_spares")}:
                cluster.remove_objects()
            cluster.clear_nodes({fleet.node_name(name) for name in names if not errors(findings[name])})
        except FleetError as error:
            cluster.findings.append(error.finding)
        removed[first] += cluster.removed
        findings[first] += cluster.findings
    return {name: _result(removed[name], findings[name]) for name in names}


def _end_runs(fleet: Fleet, names: set[str], check_mode: bool) -> list[str]:
    """A run that also has other hosts goes on."""
    runs = _succeeded(on_orchestrator(fleet, status.all_runs))["runs"]
    declared = {
        run.get("name"): run.get("hosts")
        for run in fleet.host_variables(fleet.me, "gpufleet_runs")["gpufleet_runs"] or []
    }
    ours = [run for run in runs if (hosts := run["hosts"] or declared.get(run["name"])) and set(hosts) <= names]
    for run in (run for run in ours if run["status"] == "running"):
        _succeeded(on_orchestrator(fleet, control.stop, name=run["name"], check_mode=check_mode))
    ended = [run["name"] for run in ours]
    forgotten = on_orchestrator(fleet, host.forget_runs, module=_MODULE, names=ended, check_mode=check_mode)
    return list(_succeeded(forgotten)["removed"])


def _declared(options: Json, fleet: Fleet, name: str) -> Json:
    datasets, outputs = [], []
    if options["datasets"]:
        datasets = [
            checked_dest(each["dest"])
            for each in fleet.host_variables(name, "gpufleet_datasets")["gpufleet_datasets"] or []
        ]
    for run in (fleet.host_variables(name, "gpufleet_runs")["gpufleet_runs"] or []) if options["checkpoints"] else []:
        words = [*run.get("command", []), *run.get("env", {}).values(), posixpath.dirname(run.get("done_file") or "")]
        outputs += [path for word in words for path in paths_in(str(word))]
    return {"datasets": datasets, "outputs": list(dict.fromkeys(outputs))}


def _succeeded(result: Json) -> Json:
    """Nothing is removed while a run may still be training."""
    if problems := errors(Finding(**each) for each in result["findings"]):
        raise FleetError(problems[0].code, problems[0].message, problems[0].fix)
    return result


def _result(removed: list[str], findings: list[Finding]) -> Json:
    diff = {"before": "".join(f"{each}\n" for each in removed), "after": ""}
    return outcome(lambda: {"changed": bool(removed), "removed": removed, "diff": diff, "findings": findings})
