"""The controller's side of a supervised run."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import asdict

from ...module_utils._common.findings import Finding, FleetError, Json, as_dicts, failure
from ...module_utils._common.module import request
from ...module_utils._common.text import some
from ...module_utils._kube.requests import gpu_pods
from ...module_utils._supervisor import control, placeholder
from ...module_utils._supervisor.journal import EXIT_CODES
from ...module_utils._supervisor.request import Needs, Restart, StartRequest
from .._common.fleet import Fleet, findings_of
from .._nccl.records import Records
from .settings import add_routes, code_of, require_launchable, settings_of

CONTROL_MODULE = "gpufleet.ops._run_control"

_REPORT_EVERY = 60  # seconds, while waiting for a run


def on_orchestrator(
    fleet: Fleet,
    function: Callable[..., Json],
    *,
    module: str = CONTROL_MODULE,
    **arguments: object,
) -> Json:
    host = next(iter(fleet.group("orchestrator")), "localhost")
    results = fleet.run_module(
        module, {host: request(function, **arguments).as_options()}, as_task=False
    )
    result = results[host]
    result.pop("ansible_facts", None)  # the orchestrator's, not the task's host's
    return result if "findings" in result else failure(findings_of(host, result))


def stop_run(options: Json, fleet: Fleet, *, check_mode: bool) -> Json:
    """Where no supervisor can do it, the orchestrator is told how to reach the hosts."""
    run = on_orchestrator(fleet, control.stop, name=options["name"], check_mode=check_mode)
    if "needs" not in run:
        return run
    needs: Needs = run["needs"]
    settings = settings_of(options, fleet)
    add_routes(settings, needs["hosts"] or options["hosts"] or fleet.group("gpu_nodes"), fleet)
    return on_orchestrator(
        fleet, control.stop, name=options["name"], check_mode=check_mode, settings=settings
    )


class Run:
    def __init__(
        self, options: Json, fleet: Fleet, say: Callable[[str], None], *, check_mode: bool
    ) -> None:
        self._options, self._fleet, self._say, self._check_mode = options, fleet, say, check_mode
        self._name = options["name"]
        self._api = fleet.optional_cluster(options) if options["placeholder"]["enabled"] else None
        self._findings: list[Finding] = []
        self._pods_changed = False

    def reconcile(self) -> Json:
        if self._options["state"] == "stopped":
            run = stop_run(self._options, self._fleet, check_mode=self._check_mode)
        else:
            run = self._start()
            if self._options["wait"] and not self._check_mode and not run.get("failed"):
                run = self._wait(run)
        if run.get("status") in EXIT_CODES:
            if self._api:
                self._findings.clear()  # nothing is left to hold
            self._in_cluster(self._release)
        findings = [*run["findings"], *as_dicts(self._findings)]
        return {
            **run,
            "changed": run.get("changed", False) or self._pods_changed,
            "findings": findings,
        }

    def _start(self) -> Json:
        require_launchable(self._options)
        code = code_of(self._options, self._fleet)
        settings = settings_of(self._options, self._fleet, code)
        nccl_failures = self._nccl_failures([*settings["hosts"], *settings["spares"]])
        settings["usable_spares"] = [
            host for host in settings["spares"] if host not in nccl_failures
        ]
        pods: dict[str, list[str]] = {}
        self._in_cluster(lambda: pods.update(self._gpu_pods(list(settings["routes"]))))
        withheld = self._reason_to_withhold(nccl_failures)
        asked = StartRequest(
            restart=self._restart(),
            waits=self._options["wait"],
            addresses={host: self._fleet.identity(host) for host in settings["hosts"]},
            pods=pods,
            withheld=asdict(withheld) if withheld else None,
            code_archive=None,
            is_complete=False,
        )

        def start() -> Json:
            return on_orchestrator(
                self._fleet,
                control.start,
                settings=settings,
                request=asked,
                check_mode=self._check_mode,
            )

        run = start()
        if "needs" in run:
            needs: Needs = run["needs"]
            add_routes(settings, needs["hosts"], self._fleet)
            asked["code_archive"] = code.archive() if code and needs["code"] else None
            asked["is_complete"] = True
            run = start()
        holds = run.pop("holds", {})
        if holds and run.get("status") == "running":
            self._in_cluster(
                lambda: self._hold({host: holds[host] for host in holds if host not in pods})
            )
        return run

    def _restart(self) -> Restart:
        if self._options["restart"]:
            return "always"
        return "if_changed" if self._options["restart_if_changed"] else "never"

    def _wait(self, run: Json) -> Json:
        told, earlier = max(len(run["attempts"]) - 1, 0), run["findings"]
        preflight = [finding for finding in earlier if not _is_from_journal(finding["code"])]
        while run.get("status") == "running" and not run.get("failed"):
            step = "" if run["last_step"] is None else f", last step {run['last_step']}"
            number = run["attempts"][-1]["number"] if run["attempts"] else 1
            waiting = [
                finding["message"]
                for finding in run["findings"]
                if finding["code"] == "run_waiting"
            ]
            self._say(waiting[0] if waiting else f"{self._name}: attempt {number} is running{step}")
            news = on_orchestrator(
                self._fleet,
                control.await_news,
                name=self._name,
                attempts=len(run["attempts"]),
                seconds=_REPORT_EVERY,
            )
            run = {
                **run,
                **news,
                "changed": run["changed"],
                "findings": [*preflight, *news["findings"]],
            }
            for attempt in run["attempts"][told:-1]:
                where = f" on {attempt['host']}" if attempt["host"] else ""
                self._say(
                    f"{self._name}: attempt {attempt['number']} ended, {attempt['cause']}{where}; resuming"
                )
                told += 1
        return run

    def _in_cluster(self, work: Callable[[], None]) -> None:
        """An API server that is down must not keep a run from being started, reattached or stopped."""
        try:
            if self._api:
                work()
        except FleetError as error:
            self._api = None
            message = f"The placeholder pods of {self._name} were left as they are. {error.finding.message}"
            self._findings.append(Finding("gpus_not_held", message, error.finding.fix, "warning"))

    def _gpu_pods(self, hosts: list[str]) -> dict[str, list[str]]:
        assert self._api
        pods = gpu_pods(self._api, labels=f"!{placeholder.LABEL}")
        return {host: pods[node] for host in hosts if (node := self._fleet.node_name(host)) in pods}

    def _hold(self, folders: dict[str, str]) -> None:
        assert self._api
        by_node = {self._fleet.node_name(host): folder for host, folder in folders.items()}
        self._pods_changed, findings = placeholder.hold(
            self._api, self._name, by_node, self._options["placeholder"]
        )
        self._findings += findings

    def _release(self) -> None:
        assert self._api
        options = self._options["placeholder"]
        self._pods_changed |= placeholder.release(
            self._api, self._name, options, check_mode=self._check_mode
        )

    def _nccl_failures(self, hosts: list[str]) -> dict[str, str]:
        failures = {} if self._options["ignore_nccl_check"] else Records().history()["failures"]
        return {
            host: failures[key] for host in hosts if (key := self._fleet.identity(host)) in failures
        }

    def _reason_to_withhold(self, nccl_failures: dict[str, str]) -> Finding | None:
        """A run is never launched on fewer hosts than it declares."""
        hosts, head = self._options["hosts"], f"The run {self._name} was not launched, as"
        if failed := sorted(self._fleet.failed() & set(hosts)):
            fix = "Mend what was reported above, or take the host out of the run."
            return Finding(
                "run_withheld",
                f"{head} {some(failed)} failed earlier in this playbook.",
                fix,
                "warning",
            )
        if left_out := self._fleet.outside_limit(hosts):
            message = f"{head} --limit leaves out {some(left_out)}."
            return Finding("run_withheld", message, "Run again with all of its hosts.", "warning")
        if unproven := [
            f"{host} ({nccl_failures[host]})" for host in hosts if host in nccl_failures
        ]:
            fix = "Mend that and run the check again, or set ignore_nccl_check: true."
            return Finding(
                "run_withheld", f"{head} the last NCCL check failed on {some(unproven)}.", fix
            )
        return None


def _is_from_journal(code: str) -> bool:
    """Later news of the run repeats such a finding for as long as it holds."""
    return code != "run_differs" and code.startswith(("run_", "checkpoint_", "progress_"))
