"""One burn check: surveys the hosts, loads them, acts on the verdicts and reports.

survey.py       which GPUs can be loaded, and how the hosts are afterwards
burner.py       loads them, through the NCCL check's launchers
verdict.py      which hosts get a second try, and what the measurements say
conclusions.py  adds what the hosts showed
history.py      keeps each host's last verdict, for the gate and the audit
"""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Callable, Collection
from dataclasses import replace
from typing import cast

from ...module_utils._burn.on_host import HostState
from ...module_utils._common.findings import Finding, FleetError, as_dicts, errors
from ...module_utils._common.text import count
from .._common.fleet import Fleet
from .._history.checks import FinishedCheck, record_check
from .._nccl import quarantine
from .._nccl.check_folder import CheckFolder
from .._nccl.launchers import cluster_for
from .._nccl.peers import excuse
from .._nccl.records import machine_of
from .._nccl.report import apply_coverage, host_verdict, overall
from .._nccl.results import ReportPaths
from . import history, report
from .burner import Burner, Try
from .conclusions import Conclusion, add_aftermath, conclude
from .options import BurnOptions, require_in_range
from .results import CheckResult, HostResult, MeasuredHost, Record, Report, Summary
from .survey import Load, Survey, survey
from .verdict import hosts_to_try_again, judge


class BurnCheck:
    """It runs once. `say` shows the user its progress and its table of verdicts.

    `peers` are those of its hosts that only partner a suspect.
    """

    def __init__(
        self,
        options: BurnOptions,
        fleet: Fleet,
        say: Callable[[str], None],
        *,
        check_mode: bool,
        peers: Collection[str] = (),
    ) -> None:
        require_in_range(options)
        self._options = options
        self._fleet = fleet
        self._say = say
        self._peers = peers
        self._check_mode = check_mode
        self._hosts = fleet.taking_part(options["hosts"])
        self._folder = CheckFolder("burn", options["output_dir"])
        self._api = cluster_for(options, fleet, check_mode=check_mode)
        self._burner = Burner(options, fleet, self._api, self._folder, say)
        self._logs: dict[str, list[str]] = defaultdict(list)

    def run(self) -> dict[str, CheckResult]:
        """A result for each host that takes part. Check mode loads nothing and writes nothing."""
        if self._check_mode:
            found = self._survey(self._hosts, {})
            of_loads = self._rehearse(found)
        else:
            with self._folder.sole_use_of(self._hosts):
                found = self._survey(self._hosts, {})
                of_loads = self._burn(found)

        conclusions = {}
        for host in self._hosts:
            if host in found.obstacles:
                conclusions[host] = Conclusion.left_out(found.obstacles[host])
            else:
                conclusions[host] = of_loads[host]
        excuse(conclusions, self._peers, Conclusion)

        # Before the coverage, which says nothing of any one host.
        records = self._consult_history(conclusions, found)
        least_coverage = 0 if self._check_mode else self._options["min_coverage_percent"]
        coverage = apply_coverage(conclusions, least_coverage, "burn_coverage")
        moved = self._quarantine(conclusions, records)
        if not self._check_mode:
            facts = {host: state["health"]["hardware"] for host, state in found.states.items()}
            at_fault = {host for host, each in conclusions.items() if each.hardware_at_fault}
            finished = FinishedCheck("burn", conclusions, facts, at_fault, moved)
            record_check(self._fleet, finished, self._api)

        results = {}
        for host, conclusion in conclusions.items():
            results[host] = self._result(host, conclusion, found, records.get(host))
            if host in moved:
                results[host].update({"changed": True, "quarantined": moved[host]})
        summary = Summary(
            overall=overall(conclusions),
            bad_nodes=[host for host, each in conclusions.items() if each.verdict == "fail"],
            coverage_percent=coverage,
        )
        paths = self._report(results, summary)
        return {host: {**result, **summary, **paths} for host, result in results.items()}

    def _survey(self, hosts: list[str], earlier: dict[str, HostState]) -> Survey:
        if not hosts:
            return Survey()
        return survey(hosts, self._fleet, self._api, self._options, earlier)

    def _rehearse(self, found: Survey) -> dict[str, Conclusion]:
        obstacles = self._burner.rehearse(found.loads).obstacles
        conclusions = {}
        for host, load in found.loads.items():
            if host in obstacles:
                conclusions[host] = Conclusion.not_launched(obstacles[host])
            else:
                conclusions[host] = Conclusion("skipped", [self._would_load(load), *load.notes])
        return conclusions

    def _would_load(self, load: Load) -> Finding:
        what = "A CPU"
        if self._options["device"] == "cuda":
            what = count(min(load.target.gpus, len(load.idle)), "GPU")
        message = f"{what} of {load.target.host} would be loaded; check mode loads nothing."
        return Finding("burn_skipped_check_mode", message, "Run without --check.", "info")

    def _burn(self, found: Survey) -> dict[str, Conclusion]:
        first = self._burner.burn(found.loads, 1)
        after_first = self._survey(list(first.burns), found.states)
        second = self._second_try(first, after_first)
        after_second = self._survey(list(second.burns), found.states)

        conclusions = {}
        for host, obstacle in first.obstacles.items():
            conclusions[host] = Conclusion.not_launched(obstacle)
        for host, judgement in judge(first.burns, second.burns).items():
            before = found.states[host]
            conclusion = conclude(judgement, found.loads[host], before, self._options["device"])
            if host in second.obstacles:
                conclusion.findings.append(_no_second_try(second.obstacles[host]))
            add_aftermath(conclusion, host, before, after_first)
            if host in second.burns:
                add_aftermath(conclusion, host, before, after_second)
            conclusions[host] = conclusion
        for host, path in [*first.logs.items(), *second.logs.items()]:
            self._logs[host].append(path)
        return conclusions

    def _second_try(self, first: Try, now: Survey) -> Try:
        """Work may have come to a host since the first. A fault here keeps that try's results."""
        wanted = hosts_to_try_again(first.burns)
        loads = {host: now.loads[host] for host in wanted if host in now.loads}
        try:
            second = self._burner.burn(loads, 2)
        except FleetError as error:
            second = Try(obstacles=dict.fromkeys(loads, error.finding))
        for host in wanted:
            if host in now.obstacles:
                second.obstacles[host] = now.obstacles[host]
        return second

    def _consult_history(
        self, conclusions: dict[str, Conclusion], found: Survey
    ) -> dict[str, Record]:
        """Adds this check to the history, and returns what stands for each host that has a record.

        A history that cannot be read costs the check none of its verdicts. It gives a warning.
        """
        identity_of = {host: self._fleet.identity(host) for host in conclusions}
        news = self._records_of(conclusions, found)
        try:
            if news:
                known = history.remember({identity_of[host]: news[host] for host in news})
            else:
                known = history.records()
        except FleetError as error:
            message = f"{error.finding.message} No check is recorded until it can be read."
            for conclusion in conclusions.values():
                conclusion.findings.append(replace(error.finding, message=message).as_warning())
            return {}

        records = {}
        for host, conclusion in conclusions.items():
            record = known.get(identity_of[host])
            if record is None:
                continue
            records[host] = record
            if record["verdict"] == "fail" and not conclusion.hardware_at_fault:
                conclusion.findings.append(history.failed_earlier(host, record, news.get(host)))
        return records

    def _records_of(self, conclusions: dict[str, Conclusion], found: Survey) -> dict[str, Record]:
        """Of the hosts that this check has cleared, or whose hardware it has named."""
        hosts_by_model = defaultdict(set)
        for host, conclusion in conclusions.items():
            for gpu in conclusion.gpus:
                if gpu["matmul_tflops"] is not None:
                    hosts_by_model[gpu["model"]].add(host)
        with_a_peer: set[str] = set()
        for hosts in hosts_by_model.values():
            if len(hosts) > 1:
                with_a_peer.update(hosts)
        whole_cluster = {*self._fleet.group("gpu_nodes"), *self._fleet.group("gpu_spares")}
        can_have_no_peer = len(whole_cluster) == 1

        records = {}
        for host, conclusion in conclusions.items():
            passed = conclusion.verdict == "pass"
            if not passed and not conclusion.hardware_at_fault:
                continue
            facts = found.states[host]["health"]["hardware"]
            records[host] = Record(
                verdict="pass" if passed else "fail",
                time=self._folder.started,
                device=self._options["device"],
                seconds=self._options["seconds"],
                machine=machine_of(facts),
                gpus=len(facts["gpus"] or []),
                is_whole=conclusion.is_whole,
                had_peer=host in with_a_peer or can_have_no_peer,
                findings=as_dicts(finding.on(host) for finding in errors(conclusion.findings)),
            )
        return records

    def _quarantine(
        self, conclusions: dict[str, Conclusion], records: dict[str, Record]
    ) -> dict[str, bool]:
        """For each host whose Node has moved, whether it is in quarantine now."""
        if not self._options["quarantine"]:
            return {}
        assert self._api
        bad = []
        good = []
        for host, conclusion in conclusions.items():
            is_cleared = host in records and records[host]["verdict"] == "pass"
            if conclusion.hardware_at_fault:
                bad.append(host)
            elif conclusion.verdict == "pass" and conclusion.is_whole and is_cleared:
                good.append(host)

        verdicts = quarantine.Verdicts("burn", self._options["device"], bad, good)
        nodes = {host: self._fleet.node_name(host) for host in conclusions}
        most = self._options["max_quarantine_percent"]
        done = quarantine.enforce(self._api, nodes, verdicts, most, check_mode=self._check_mode)
        for host, finding in done.findings:
            conclusions[host].findings.append(finding)
        for line in done.news:
            self._say(line)
        return done.moved

    def _result(
        self, host: str, conclusion: Conclusion, found: Survey, record: Record | None
    ) -> HostResult:
        conclusion.findings = [finding.on(host) for finding in conclusion.findings]
        facts = found.facts_of(host)
        result: MeasuredHost = {
            **host_verdict(conclusion),
            "gpus": conclusion.gpus,
            "machine": None,
            "logs": self._logs[host],
            "last_verdict": None,
        }
        if facts and facts["gpus"]:
            result["machine"] = machine_of(facts)
        if record and history.holds_for(record, facts):
            result["last_verdict"] = history.last_verdict(record)
        return cast(HostResult, result)  # which adds only an optional key

    def _report(self, results: dict[str, HostResult], summary: Summary) -> ReportPaths:
        """Writes the reports, and shows the table of verdicts."""
        paths = ReportPaths()
        footer = f"Overall: {summary['overall']}."
        if not self._check_mode:
            started = self._folder.started
            whole: Report = {
                "started": started,
                "device": self._options["device"],
                "seconds": self._options["seconds"],
                **summary,
                "hosts": results,
            }
            paths = self._folder.write_reports(whole, report.junit_xml(results, started))
            footer += f" Logs and reports: {self._folder.folder}"
        self._say("\n".join([*report.verdict_table(results), footer]))
        return paths


def _no_second_try(obstacle: Finding) -> Finding:
    return replace(obstacle, message=f"There was no second try: {obstacle.message}").as_warning()
