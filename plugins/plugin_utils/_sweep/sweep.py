"""One sweep: every host's health, then the active checks on idle hosts while the budget lasts.

plan.py            in which order
summary.py         what came of it
_nccl/deadline.py  keeps the checks' rounds within the budget

It stores nothing of its own, and its locks end with its process.
"""

from __future__ import annotations

import os
import time
from collections.abc import Callable
from typing import cast

from ...module_utils._common.findings import Finding, FleetError, as_dicts, errors
from ...module_utils._common.text import count, some
from ...module_utils._gpu.health.protocol import HealthResult
from ...module_utils._kube.api import Api
from ...module_utils._kube.cordon import out_phrase, why_closed
from ...module_utils._kube.labels import LabelResult, label_nodes
from .._common.fleet import Fleet, findings_of
from .._gpu.host_health import check_health, pool_of
from .._history.reading import histories
from .._history.recording import record_health
from .._nccl.check_folder import hosts_without_a_check
from .._nccl.deadline import deadline_in
from .._nccl.survey import nodes_by_name
from .._repair.checks import (
    CHECKS,
    ActiveCheck,
    Proof,
    checks_for,
    options_of,
    ruled_out_by_mig,
    run_active_checks,
)
from .._repair.idle import IdleHost, idle_hosts
from .._supervisor.out_hosts import out_hosts
from . import plan, summary
from .protocol import SweepOptions, SweepResult, require_in_range
from .summary import OUT_OF_TIME, Visit

_HEALTH_SECONDS = 300
_HEALTH_SCOPE = "gpu-health"  # as the role gpu_node has it
_ROUNDS = 2  # a check starts only if it has the time to confirm a fault


class Sweep:
    """It runs once. `say` shows the user the checks' progress."""

    def __init__(
        self, options: SweepOptions, fleet: Fleet, say: Callable[[str], None], *, check_mode: bool
    ) -> None:
        require_in_range(options)
        self._options = options
        self._fleet = fleet
        self._say = say
        self._check_mode = check_mode
        self._began = time.monotonic()
        self._deadline = self._began + options["budget"]
        self._playbook_pid = os.getppid()
        self._api: Api | None = None
        self._visits = {host: Visit() for host in fleet.taking_part(None)}
        self._findings: list[Finding] = []  # of the sweep as a whole
        self._labelled: LabelResult | None = None

    def run(self) -> SweepResult:
        """What it finds is in the result, and fails nothing."""
        results = self._check_health()
        # The report that follows looks at every host again, which takes as long.
        self._deadline -= time.monotonic() - self._began
        try:
            if self._fleet.has_kubernetes():  # without it, cordons and pods would go unseen
                self._api = Api.of(self._options)
            self._excuse_closed_hosts()
            self._publish(results)
            self._check_idle_hosts()
        except FleetError as error:
            self._findings.append(error.finding)
            for visit in self._visits.values():
                if not visit.verdicts and not visit.reason:
                    visit.reason = "left out, as the sweep broke off"
        return self._result()

    def _check_health(self) -> dict[str, HealthResult]:
        patience = min(_HEALTH_SECONDS, self._options["budget"])
        results = {}
        for host, result in check_health(self._fleet, list(self._visits), patience).items():
            self._visits[host].findings = findings_of(host, result)
            if "hardware" in result:
                self._visits[host].health = result["health"]
                results[host] = cast(HealthResult, result)
        return results

    def _excuse_closed_hosts(self) -> None:
        """Someone is at work on them already, so their faults are no news."""
        closed = {}
        if self._api:
            nodes = nodes_by_name(self._api)
            for host in self._visits:
                closure = why_closed(nodes.get(self._fleet.node_name(host), {"metadata": {}}))
                if closure:
                    closed[host] = closure.phrase
        for host, record in out_hosts(self._fleet, list(self._visits)).items():
            closed[host] = out_phrase(record["reason"])
        for host, phrase in closed.items():
            self._visits[host] = Visit(health=self._visits[host].health, reason=phrase)

    def _publish(self, results: dict[str, HealthResult]) -> None:
        if not results:
            return  # if no host answers, the controller's own network is the likelier fault
        if not self._check_mode:
            self._findings += record_health(self._fleet, results, self._api)
        if self._api:
            labels = {}
            for host, visit in self._visits.items():
                labels[self._fleet.node_name(host)] = {"gpu.health": visit.health}
            adopt = self._options["adopt"]
            self._labelled = label_nodes(
                self._api, labels, _HEALTH_SCOPE, adopt=adopt, check_mode=self._check_mode
            )
            self._findings += self._labelled["findings"]

    def _check_idle_hosts(self) -> None:
        wanted = self._wanted_checks()
        for host, idle in self._idle(list(wanted)).items():
            ruled_out = ruled_out_by_mig(idle.facts)
            wanted[host] = [check for check in wanted[host] if check not in ruled_out]
            if not wanted[host]:
                self._visits[host].reason = "split by MIG"

        for batch in self._batches(wanted):
            for check in CHECKS:
                due = [host for host in self._still_due(batch) if check in wanted[host]]
                if due:
                    self._check(check, due)

    def _wanted_checks(self) -> dict[str, list[ActiveCheck]]:
        """Of the hosts that have any."""
        hosts = self._still_due(list(self._visits))
        if self._options["checks"] is None:
            wanted = checks_for(self._fleet, self._api, hosts)
        else:
            wanted = dict.fromkeys(hosts, self._options["checks"])
        return {host: checks for host, checks in wanted.items() if checks}

    def _still_due(self, hosts: list[str]) -> list[str]:
        return [host for host in hosts if self._visits[host].state == "checked"]

    def _idle(self, hosts: list[str]) -> dict[str, IdleHost]:
        """The others get their reason. A spare is not idle, as its run may need it any moment."""
        found = idle_hosts(self._fleet, self._api, hosts)
        for host, reason in found.why_not.items():
            self._visits[host].reason = reason
        idle = {}
        for host, of_host in found.idle.items():
            if of_host.spare_of:
                self._visits[host].reason = f"standing by for the run {some(of_host.spare_of)}"
            else:
                idle[host] = of_host
        return idle

    def _batches(self, wanted: dict[str, list[ActiveCheck]]) -> list[list[str]]:
        hosts = self._still_due(list(wanted))
        if not hosts:
            return []
        checked_at = {}
        try:
            for host, history in histories(self._fleet, hosts).items():
                checked_at[host] = plan.checked_at(history["last_checks"], wanted[host])
        except FleetError as error:
            self._findings.append(error.finding.as_warning())  # it only orders the hosts
        candidates = []
        for host in hosts:
            pool = pool_of(self._fleet, host)
            candidates.append(plan.Candidate(checked_at.get(host, ""), host, pool))
        return plan.batches(candidates, self._options["batch"])

    def _check(self, check: ActiveCheck, hosts: list[str]) -> None:
        if os.getppid() != self._playbook_pid:  # a task's worker outlives a killed playbook
            raise FleetError("task_broke_off", "The playbook was ended.", "Sweep again.")
        if not self._has_time_for(check, hosts):
            self._skip(hosts, OUT_OF_TIME)
            return
        if self._check_mode:
            for host in hosts:
                self._visits[host].verdicts[check] = "skipped"
            return

        with hosts_without_a_check(hosts) as free:
            self._skip([host for host in hosts if host not in free], "in another check just now")
            idle = list(self._idle(free))  # work may have come since the last look
            if not idle:
                return
            wanted = {host: [check] for host in idle}
            with deadline_in(self._deadline - time.monotonic()):
                proofs = run_active_checks(self._fleet, self._api, wanted, {}, self._say)
        for host, proof in proofs.items():
            self._take_in(host, check, proof)

    def _has_time_for(self, check: ActiveCheck, hosts: list[str]) -> bool:
        options = options_of(self._fleet.with_hosts(hosts), check)
        needed = _ROUNDS * (options["timeout"] + options.get("seconds", 0))
        if needed >= self._options["budget"]:
            message = (
                f"The {check} check may take {needed} s, "
                f"and can never start within a budget of {self._options['budget']} s."
            )
            fix = f"Raise budget in gpufleet_sweep, or lower timeout in gpufleet_{check}."
            self._findings.append(Finding("sweep_out_of_time", message, fix, "warning"))
        return bool(time.monotonic() + needed <= self._deadline)

    def _take_in(self, host: str, check: ActiveCheck, proof: Proof) -> None:
        visit = self._visits[host]
        visit.verdicts[check] = proof.verdicts[check]
        has_failed = proof.verdicts[check] == "fail"
        for finding in proof.findings:
            if finding.code == "sweep_out_of_time":
                visit.reason = OUT_OF_TIME
                self._findings.append(finding.on(None).as_warning())
            elif proof.broke_off:
                visit.reason = f"left out, as the {check} check broke off"
                self._findings.append(finding.on(None))
            elif has_failed or finding.code != "not_proved":
                visit.findings.append(finding)
            else:
                _not_proved, _stop, why = finding.message.partition(". ")
                visit.reason = f"without a verdict of the {check} check ({why.rstrip('.')})"

    def _skip(self, hosts: list[str], reason: str) -> None:
        for host in hosts:
            self._visits[host].reason = reason

    def _result(self) -> SweepResult:
        findings = []
        for visit in self._visits.values():
            findings += visit.findings
        findings += dict.fromkeys(self._findings)

        seconds = time.monotonic() - self._began
        result = SweepResult(
            changed=False,
            diff=[],
            hosts={host: visit.as_result() for host, visit in self._visits.items()},
            bad_nodes=summary.in_state(self._visits, "failed"),
            findings=as_dicts(findings),
            lines=summary.lines(self._visits, findings, seconds, check_mode=self._check_mode),
            failure_message="",
        )
        if self._labelled:
            result["changed"] = self._labelled["changed"]
            result["diff"] = self._labelled["diff"]
        if result["bad_nodes"]:
            hosts = count(len(result["bad_nodes"]), "host")
            result["failure_message"] = f"{hosts} failed the sweep: {some(result['bad_nodes'])}."
        elif errors(findings):
            result["failure_message"] = str(errors(findings)[0])
        return result
