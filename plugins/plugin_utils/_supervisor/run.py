"""The controller's side of supervised_run. The orchestrator does the starting and stopping."""

from __future__ import annotations

from collections.abc import Callable

from ...module_utils._common.findings import Finding, errors
from ...module_utils._common.module import Request, request
from ...module_utils._common.text import some
from ...module_utils._supervisor import control
from ...module_utils._supervisor.journal import EXIT_CODES
from ...module_utils._supervisor.request import ControlReply, Restart, StartRequest
from ...module_utils._supervisor.status import RunSummary
from ...module_utils._supervisor.timeline import AttemptStatus
from .._common.fleet import Fleet
from .._common.orchestrator import ask_orchestrator
from .._nccl import gate
from .cluster import RunInCluster
from .options import SupervisedRunOptions
from .results import FailedCall, KnownRun, RunResult, UnlaunchedRun, task_result
from .settings import add_routes, code_of, require_launchable, settings_of

_REPORT_EVERY = 60  # seconds, while waiting for a run


def stop_run(options: SupervisedRunOptions, fleet: Fleet, *, check_mode: bool) -> RunResult:
    """Stops a run, and leaves its placeholder pods to end by themselves."""
    return _result(options["name"], _stop(options, fleet, check_mode))


class Run:
    """One task of supervised_run. `say` tells the user of a run that is waited for."""

    def __init__(
        self,
        options: SupervisedRunOptions,
        fleet: Fleet,
        say: Callable[[str], None],
        *,
        check_mode: bool,
    ) -> None:
        self._options = options
        self._fleet = fleet
        self._say = say
        self._check_mode = check_mode
        self._name = options["name"]
        self._cluster = RunInCluster(options, fleet)

    def reconcile(self) -> RunResult:
        if self._options["state"] == "stopped":
            reply = _stop(self._options, self._fleet, self._check_mode)
        else:
            reply = self._start()
            if self._options["wait"] and not self._check_mode:
                self._wait(reply)
        if _has_ended(reply):
            self._cluster.release(check_mode=self._check_mode)
        if "run" in reply and not self._check_mode:
            self._cluster.publish_events(self._hosts_of(reply["run"]))
        reply["changed"] |= self._cluster.changed
        reply["findings"] += self._cluster.findings
        return _result(self._name, reply)

    def _start(self) -> ControlReply:
        fleet = self._fleet
        require_launchable(self._options)
        code = code_of(self._options, fleet)
        settings = settings_of(self._options, fleet, code)
        spares = settings["spares"]
        failures = gate.failures_of([*settings["hosts"], *spares], fleet, self._options)
        unproven = {failure.host for failure in failures}
        settings["usable_spares"] = [host for host in spares if host not in unproven]
        asked = StartRequest(
            restart=self._restart(),
            waits=self._options["wait"],
            addresses={host: fleet.identity(host) for host in settings["hosts"]},
            pods=self._cluster.gpu_pods(list(settings["routes"])),
            cluster=self._cluster.view(list(settings["routes"])),
            withheld=None,
            code_archive=None,
            is_complete=False,
        )
        withheld = self._reason_to_withhold(settings["hosts"], failures)
        if withheld:
            asked["withheld"] = withheld.as_dict()

        def ask_to_start() -> ControlReply:
            call = request(
                control.start, settings=settings, request=asked, check_mode=self._check_mode
            )
            return _control(fleet, call)

        reply = ask_to_start()
        if "needs" in reply:
            add_routes(settings, reply["needs"]["hosts"], fleet)
            if code and reply["needs"]["code"]:
                asked["code_archive"] = code.archive()
            asked["is_complete"] = True
            reply = ask_to_start()

        holds = reply.get("holds")
        if holds and not _has_ended(reply):
            self._cluster.hold({host: holds[host] for host in holds if host not in asked["pods"]})
        return reply

    def _hosts_of(self, run: RunSummary) -> list[str]:
        """Those of all its attempts, as far as the inventory still has them."""
        hosts: set[str] = set()
        for attempt in run["attempts"]:
            hosts.update(attempt["hosts"])
        return sorted(hosts.difference(self._fleet.unknown(hosts)))

    def _restart(self) -> Restart:
        if self._options["restart"]:
            return "always"
        if self._options["restart_if_changed"]:
            return "if_changed"
        return "never"

    def _wait(self, reply: ControlReply) -> None:
        """Keeps `reply` current until the run has ended, or something has failed."""
        if "run" not in reply:
            return
        preflight = [finding for finding in reply["findings"] if not _is_from_journal(finding)]
        ends_told = max(len(reply["run"]["attempts"]) - 1, 0)
        while not _has_ended(reply) and not errors(reply["findings"]):
            self._say(_state_of(reply["run"], reply["findings"]))
            known = len(reply["run"]["attempts"])
            call = request(
                control.await_news, name=self._name, attempts=known, seconds=_REPORT_EVERY
            )
            news = ask_orchestrator(self._fleet, call)
            reply["findings"] = [*preflight, *news.findings]
            if news.reply:
                reply["run"] = news.reply["run"]
            for attempt in reply["run"]["attempts"][ends_told:-1]:
                self._say(_end_of(self._name, attempt))
                ends_told += 1

    def _reason_to_withhold(self, hosts: list[str], failures: list[gate.Failure]) -> Finding | None:
        """A run is never launched on fewer hosts than it declares."""
        head = f"The run {self._name} was not launched, as"
        failed = sorted(self._fleet.failed() & set(hosts))
        if failed:
            message = f"{head} {some(failed)} failed earlier in this playbook."
            fix = "Mend what was reported above, or take the host out of the run."
            return Finding("run_withheld", message, fix, "warning")

        left_out = self._fleet.outside_limit(hosts)
        if left_out:
            message = f"{head} --limit leaves out {some(left_out)}."
            return Finding("run_withheld", message, "Run again with all of its hosts.", "warning")
        return gate.refusal(self._name, hosts, failures)


def _stop(options: SupervisedRunOptions, fleet: Fleet, check_mode: bool) -> ControlReply:
    """Where no supervisor can do it, the orchestrator is told how to reach the hosts."""
    name = options["name"]
    reply = _control(fleet, request(control.stop, name=name, check_mode=check_mode))
    if "needs" not in reply:
        return reply
    settings = settings_of(options, fleet)
    hosts = reply["needs"]["hosts"] or settings["hosts"]
    if not hosts:
        hosts = fleet.group("gpu_nodes")
    add_routes(settings, hosts, fleet)
    call = request(control.stop, name=name, check_mode=check_mode, settings=settings)
    return _control(fleet, call)


def _control(fleet: Fleet, call: Request[ControlReply]) -> ControlReply:
    """A call that failed gives a reply too, with only the findings that say why."""
    answer = ask_orchestrator(fleet, call)
    if answer.reply is None:
        return ControlReply(changed=False, findings=answer.findings)
    return answer.reply


def _result(name: str, reply: ControlReply) -> RunResult:
    result = task_result(reply["findings"], changed=reply["changed"])
    if "diff" in reply:
        result["diff"] = reply["diff"]
    if "run" in reply:
        known: KnownRun = {**reply["run"], **result}
        return known
    if "status" in reply:
        status = reply["status"]
        unlaunched: UnlaunchedRun = {**result, "name": name, "status": status, "attempts": []}
        return unlaunched
    failed: FailedCall = {**result, "name": name}
    return failed


def _has_ended(reply: ControlReply) -> bool:
    if "run" in reply:
        return reply["run"]["status"] in EXIT_CODES
    return reply.get("status") in EXIT_CODES


def _is_from_journal(finding: Finding) -> bool:
    """Later news of the run repeats such a finding for as long as it holds."""
    if finding.code == "run_differs":
        return False
    return finding.code.startswith(("run_", "checkpoint_", "progress_"))


def _state_of(run: RunSummary, findings: list[Finding]) -> str:
    for finding in findings:
        if finding.code == "run_waiting":
            return finding.message
    number = run["attempts"][-1]["number"] if run["attempts"] else 1
    line = f"{run['name']}: attempt {number} is running"
    if run["last_step"] is not None:
        line += f", last step {run['last_step']}"
    return line


def _end_of(name: str, attempt: AttemptStatus) -> str:
    line = f"{name}: attempt {attempt['number']} ended, {attempt['cause']}"
    if attempt["host"]:
        line += f" on {attempt['host']}"
    return f"{line}; resuming"
