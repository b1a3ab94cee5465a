"""Takes a few hosts together from out to in. Each leaves the wave at its first error.

It may be killed anywhere. Every step can be repeated but two, the evidence and the reboot, and the
entry says whether those are done.
"""

from __future__ import annotations

from collections.abc import Mapping

from ...module_utils._common.findings import Finding, errors
from ...module_utils._common.text import some
from ...module_utils._history.protocol import NewEvent
from ...module_utils._repair.progress import Stage
from . import reasons
from .cases import Case
from .checks import CHECKS, ActiveCheck
from .claims import Claims
from .options import RepairOptions
from .steps import Steps


class Wave:
    def __init__(
        self, options: RepairOptions, steps: Steps, claims: Claims, cases: list[Case]
    ) -> None:
        self._options = options
        self._steps = steps
        self._claims = claims
        self._cases = {case.host: case for case in cases}
        self._entries = claims.store.entries()
        self._hosts = list(self._cases)  # those that are still on their way

    def run(self) -> None:
        for case in self._cases.values():
            case.verdict = "unfinished"
        # A host that an interrupted repair has rebooted is not yet unreachable.
        self._steps.await_contact([host for host in self._hosts if self._entries[host]["boot_id"]])
        self._steps.say("Taking out", self._hosts)
        self._take_out([self._hosts])
        self._keep_evidence()  # also of a host that is unreachable, or will not get idle
        for step in (
            self._reboot,
            self._await_ready,
            self._check_health,
            self._run_active_checks,
            self._restage,
            self._check_health,  # again, for an Xid or a flapping link that the load brought out
            self._label,
            self._hold_back,
            self._put_back,
        ):
            self._end_failed()
            if self._hosts:
                step()

    def rehearse(self, waves: list[list[str]]) -> None:
        """For check mode. It has the hosts of all `waves`, which would be out one after another."""
        self._take_out(waves)
        due = self._due_checks()
        self._choose_peers(list(due), waves)
        for host in self._hosts:
            case = self._cases[host]
            case.verdict = "would_repair"
            case.changed = True
            plan = ["take it out", "keep the evidence"]
            if self._options["reboot"] and not self._entries[host]["boot_id"]:
                plan.append("reboot it")
            plan.append(f"check it ({', '.join(['health', *due.get(host, [])])})")
            plan += ["restage it", "put it back if it passes"]
            case.notes.append(f"plan - {', '.join(plan)}")
        if self._options["reboot"]:
            self._add(self._steps.reboot_obstacles(self._hosts))

    def _take_out(self, waves: list[list[str]]) -> None:
        out_reasons = {host: self._entries[host]["out_reason"] for host in self._hosts}
        refused: dict[str, None] = {}
        for host, outcome in self._steps.take_out(out_reasons, waves).items():
            case = self._cases[host]
            case.add(outcome.findings)
            case.changed = outcome.changed
            case.note_list("runs moved", outcome.moved_runs)
            case.note_list("runs stopped", outcome.stopped_runs)
            case.note_list("pods evicted", outcome.evicted_pods)
            if outcome.state == "in":
                case.verdict = "not_started"
                refused[host] = None
        self._hosts = [host for host in self._hosts if host not in refused]
        self._claims.save(refused)
        self._save("out")

    def _keep_evidence(self) -> None:
        started = {}
        to_collect = {}
        unreachable = self._steps.unreachable(self._hosts)
        self._add(unreachable)
        for host in self._hosts:
            case = self._cases[host]
            case.evidence = self._entries[host]["evidence"]
            if not case.evidence:
                started[host] = NewEvent(code="repair_started", message=f"In repair: {case.why}.")
                to_collect[host] = [*case.health, *case.findings]
        if not to_collect:
            return
        self._steps.record(started)
        for host, evidence in self._steps.collect_evidence(to_collect).items():
            case = self._cases[host]
            case.add(evidence.findings)
            case.evidence = evidence.path
            if not case.failed:  # else it may lack the host's own part, so it is made again
                self._entries[host]["evidence"] = evidence.path
        self._save("out")

    def _reboot(self) -> None:
        if not self._options["reboot"]:
            return
        self._add(self._steps.reboot_obstacles(self._hosts))
        self._require_idle()
        current_ids = self._steps.boot_ids(self._hosts)
        for host, boot_id in current_ids.items():
            if isinstance(boot_id, Finding):
                self._cases[host].add([boot_id])
            elif not self._entries[host]["boot_id"]:
                self._entries[host]["boot_id"] = boot_id
        self._end_failed()
        self._save("out")  # first: only a host that still has the stored id is rebooted

        boot_ids = {host: str(self._entries[host]["boot_id"]) for host in self._hosts}
        due = [host for host in self._hosts if boot_ids[host] == current_ids[host]]
        self._steps.say("Rebooting", due)
        events = {}
        for host, rebooted in self._steps.reboot(boot_ids).items():
            case = self._cases[host]
            case.add(rebooted.findings)
            case.changed |= rebooted.rebooted
            if not case.failed:
                case.rebooted = True
                key = f"rebooted {boot_ids[host]}"
                events[host] = NewEvent(code="rebooted", message="Rebooted by repair.", key=key)
        self._steps.record(events)

    def _require_idle(self) -> None:
        """Once more, as work may have begun on a host while its evidence was collected."""
        for host, outcome in self._steps.take_out(dict.fromkeys(self._hosts)).items():
            case = self._cases[host]
            case.add(outcome.findings)
            if not self._options["force"]:
                case.add(reasons.maybe_busy(host, outcome.findings, case.health))

    def _await_ready(self) -> None:
        self._add(self._steps.await_ready(self._hosts))
        self._steps.count_link_errors(self._hosts)

    def _check_health(self) -> None:
        for host, findings in self._steps.check_health(self._hosts).items():
            self._cases[host].add(findings)
            self._cases[host].checks["health"] = "fail" if errors(findings) else "pass"

    def _run_active_checks(self) -> None:
        self._save("out")
        due = self._due_checks()
        self._choose_peers(list(due), [self._hosts])
        peers = {host: self._cases[host].peer for host in due}
        for host, proof in self._steps.run_active_checks(due, peers).items():
            self._cases[host].checks.update(proof.verdicts.items())
            self._cases[host].add(proof.findings)

    def _due_checks(self) -> dict[str, list[ActiveCheck]]:
        """Of the hosts that have any. Each case notes why its others do not run."""
        due: dict[str, list[ActiveCheck]] = {}
        for host, turned_on in self._steps.checks_for(self._hosts).items():
            verdicts = self._cases[host].checks
            for check in CHECKS:
                if check not in turned_on:
                    verdicts[check] = "off"
                elif check in self._steps.ruled_out_by_mig(host):
                    verdicts[check] = "mig"
                else:
                    verdicts[check] = "not_run"
                    due.setdefault(host, []).append(check)
        return due

    def _choose_peers(self, hosts: list[str], waves: list[list[str]]) -> None:
        of_others = list(self._claims.of_others(self._claims.store.entries()))
        going_on = set(self._hosts)
        out_together = [going_on.intersection(wave) for wave in waves]
        for host, choice in self._steps.peers(hosts, of_others, out_together).items():
            case = self._cases[host]
            case.peer = choice.peer
            case.add(choice.findings)
            if choice.peer is None:
                case.notes += [f"peer - none. {finding}" for finding in choice.findings]

    def _restage(self) -> None:
        self._save("out")
        self._add(self._steps.restage(self._hosts))

    def _label(self) -> None:
        self._add(self._steps.label(self._hosts))

    def _hold_back(self) -> None:
        """The hosts that have passed, and may not return all the same."""
        offenders = self._steps.repeat_offenders(self._hosts)
        standings = self._steps.standings(self._hosts)
        for host in self._hosts:
            case = self._cases[host]
            standing = standings[host]
            if standing.failed_checks:
                case.add([reasons.still_held(host, standing)])
            if standing.is_out and standing.out_reason != case.out_reason:
                case.add([reasons.left_out(host, standing)])
            if host in offenders and not self._options["return_repeat_offenders"]:
                case.add([reasons.not_unasked(offenders[host])])

    def _put_back(self) -> None:
        self._save("putting_in")
        events = {}
        for host in self._hosts:
            message = f"Passed its repair: {self._cases[host].verdicts()}."
            events[host] = NewEvent(code="repair_passed", message=message)
        self._steps.record(events)

        for host, outcome in self._steps.put_back(self._hosts).items():
            case = self._cases[host]
            case.add(outcome.findings)
            case.changed |= outcome.changed
            if outcome.closure and not case.failed:
                phrase = outcome.closure.phrase
                case.notes.append(f"is still {phrase}. Someone else did that, so it stays.")
        self._end_failed()
        for host in self._hosts:
            self._cases[host].verdict = "returned"
        self._save("back")

    def _add(self, findings: Mapping[str, list[Finding]]) -> None:
        for host, of_host in findings.items():
            self._cases[host].add(of_host)

    def _end_failed(self) -> None:
        events = {}
        for host in list(self._hosts):
            faults = errors(self._cases[host].findings)
            if not faults:
                continue
            self._hosts.remove(host)
            self._cases[host].verdict = "stays_out"
            self._entries[host]["stage"] = "failed"
            self._entries[host]["failure"] = some(dict.fromkeys(each.code for each in faults), 3)
            message = f"Stays out. {faults[0].message}"
            events[host] = NewEvent(
                code="repair_failed", message=message, severity="warning", cause=faults[0].code
            )
        if events:
            self._steps.record(events)
            self._steps.excuse_link_errors(list(events))
            self._claims.save({host: self._entries[host] for host in events})

    def _save(self, stage: Stage) -> None:
        """It also shows other controllers that we live, and drops a host that one has taken."""
        for host in self._hosts:
            self._entries[host]["stage"] = stage
        for host in self._claims.save({host: self._entries[host] for host in self._hosts}):
            self._cases[host].add([reasons.taken_over(host)])
            self._hosts.remove(host)
