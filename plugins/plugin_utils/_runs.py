"""The controller's side of supervised runs."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import asdict

from ansible_collections.gpufleet.ops.plugins.module_utils._common.findings import Finding, FleetError, Json, failure
from ansible_collections.gpufleet.ops.plugins.module_utils._common.module import request
from ansible_collections.gpufleet.ops.plugins.module_utils._common.text import some
from ansible_collections.gpufleet.ops.plugins.module_utils._nccl.records import Records
from ansible_collections.gpufleet.ops.plugins.module_utils._supervisor import control
from ansible_collections.gpufleet.ops.plugins.plugin_utils._bundle import bundle
from ansible_collections.gpufleet.ops.plugins.plugin_utils._fleet import Fleet, findings_of
from ansible_collections.gpufleet.ops.plugins.plugin_utils._ssh import route_to

_REPORT_EVERY = 60  # seconds, while waiting for a run


def on_orchestrator(fleet: Fleet, function: Callable[..., Json], **arguments: object) -> Json:
    host = next(iter(fleet.group("orchestrator")), "localhost")
    results = fleet.task.run_module("gpufleet.ops._run_control", {host: request(function, **arguments)}, as_task=False)
    result = results[host]
    result.pop("ansible_facts", None)  # the orchestrator's, not the task's host's
    return result if "findings" in result else failure(findings_of(host, result))


def start(options: Json, fleet: Fleet, *, check_mode: bool) -> Json:
    hosts = options["hosts"]
    if not hosts or not options["command"]:
        raise FleetError("bad_option", f"The run {options['name']} cannot start.", "Give it hosts and a command.")
    if len(set(hosts)) < len(hosts):
        raise FleetError("bad_option", f"The run {options['name']} names a host twice.", "Name each host once.")
    settings = {name: value for name, value in options.items() if name not in ("state", "restart", "wait")}
    settings["env"] = {name: str(value) for name, value in options["env"].items()}
    settings["routes"] = {host: route_to(host, fleet.task) for host in hosts}
    settings["bundle"] = bundle("_supervisor.main", "_supervisor/*.py", "_dataset/*.py", "_common/*.py", trainkit=True)
    withheld = _reason_to_withhold(options, fleet)
    return on_orchestrator(
        fleet,
        control.start,
        settings=settings,
        restart=options["restart"],
        withheld=withheld and asdict(withheld),
        check_mode=check_mode,
    )


def wait(run: Json, fleet: Fleet, say: Callable[[str], None]) -> Json:
    told = max(len(run["attempts"]) - 1, 0)
    while run.get("status") == "running" and not run.get("failed"):
        step = "" if run["last_step"] is None else f", last step {run['last_step']}"
        say(f"{run['name']}: attempt {len(run['attempts'])} is running{step}")
        news = on_orchestrator(
            fleet, control.await_news, name=run["name"], attempts=len(run["attempts"]), seconds=_REPORT_EVERY
        )
        run = {**run, **news, "changed": run["changed"]}
        for attempt in run["attempts"][told:-1]:
            say("{name}: attempt {number} ended, {cause} on {host}; resuming".format(name=run["name"], **attempt))
            told += 1
    return run


def _reason_to_withhold(options: Json, fleet: Fleet) -> Finding | None:
    """A run is never launched on fewer hosts than it declares."""
    name, hosts = options["name"], options["hosts"]
    if failed := sorted(fleet.failed() & set(hosts)):
        message = f"The run {name} was not launched, as {some(failed)} failed earlier in this playbook."
        fix = "Mend what was reported above, or take the host out of the run."
        return Finding("run_withheld", message, fix, "warning")
    if left_out := fleet.outside_limit(hosts):
        message = f"The run {name} was not launched, as --limit leaves out {some(left_out)}."
        return Finding("run_withheld", message, "Run again with all of its hosts.", "warning")
    failures = {} if options["ignore_nccl_check"] else Records().history()["failures"]
    if unproven := [f"{host} ({failures[key]})" for host in hosts if (key := fleet.identity(host)) in failures]:
        message = f"The run {name} was not launched, as the last NCCL check failed on {some(unproven)}."
        return Finding("run_withheld", message, "Mend that and run the check again, or set ignore_nccl_check: true.")
    return None
