"""One NCCL check: surveys the hosts, probes them, acts on the verdicts and reports.

survey.py         which hosts can be probed
investigation.py  probes them in rounds, through ssh_launcher.py or pod_launcher.py
conclusions.py    gives each its verdict
quarantine.py     takes bad Nodes out of service
records.py        keeps the logs, the reports and the history
"""

from __future__ import annotations

from collections.abc import Callable, Collection
from dataclasses import replace

from ...module_utils._common.findings import Finding, FleetError, errors
from ...module_utils._common.foreign import KubeObject
from ...module_utils._common.text import count, some
from ...module_utils._kube.api import Api
from .._common.fleet import Fleet
from .._gpu.host_health import health_options
from .._history.checks import FinishedCheck, record_check
from . import admission, quarantine, report
from .conclusions import Conclusion, conclude
from .investigation import Investigation
from .junit import junit_xml
from .launchers import cluster_for, launcher_for
from .options import NcclOptions, require_consistent
from .outcome import Outcome, Target, Trial
from .peers import excuse
from .program import NcclProbe
from .records import Records
from .results import (
    CheckResult,
    HostResult,
    LastPass,
    Report,
    ReportPaths,
    Summary,
    TrialRecord,
)
from .survey import Survey, survey


class Check:
    """It runs once. `say` shows the user its progress and its table of verdicts.

    `peers` are those of its hosts that only partner a suspect.
    """

    def __init__(
        self,
        options: NcclOptions,
        fleet: Fleet,
        say: Callable[[str], None],
        *,
        peers: Collection[str] = (),
    ) -> None:
        require_consistent(options)
        self._options = options.copy()
        self._fleet = fleet
        self._say = say
        self._peers = peers
        self._hosts = fleet.taking_part(options["hosts"])
        self._records = Records(options["output_dir"])
        self._api: Api | None = None
        self._pod_templates: dict[str, KubeObject] = {}  # by host
        # What the probes leave. It stays like this if none runs.
        self._rounds = 0
        self._bad_links: list[list[str]] = []
        self._trials: list[TrialRecord] = []

    def run(self, *, check_mode: bool) -> dict[str, CheckResult]:
        """A result for each host that takes part. Check mode probes nothing and writes nothing."""
        self._api = cluster_for(self._options, self._fleet, check_mode=check_mode)
        if check_mode:
            found = self._survey(check_mode=True)
            of_targets = {target.host: _would_probe(target.host) for target in found.targets}
            least_coverage = 0.0
        else:
            with self._records.sole_use_of(self._hosts):
                found = self._survey(check_mode=False)
                of_targets = self._probe(found)
            least_coverage = self._options["min_coverage_percent"]

        conclusions = {}
        for host in self._hosts:
            if host in found.obstacles:
                conclusions[host] = Conclusion.unprobed([found.obstacles[host]])
            else:
                conclusions[host] = of_targets[host]
        excuse(conclusions, self._peers, Conclusion)
        for host, doubt in found.doubts.items():
            conclusions[host].findings.append(doubt)

        # Before the coverage, which says nothing of any one host.
        last_passes = self._consult_history(conclusions, found.machines, check_mode=check_mode)
        _tell_skipped_hosts_their_last_pass(conclusions, last_passes)
        coverage = report.apply_coverage(conclusions, least_coverage)
        moved: dict[str, bool] = {}
        if self._options["quarantine"]:
            moved = self._quarantine(conclusions, check_mode=check_mode)
        if not check_mode:
            at_fault = {host for host, each in conclusions.items() if each.hardware_at_fault}
            finished = FinishedCheck("nccl", conclusions, found.facts, at_fault, moved)
            record_check(self._fleet, finished, self._api)

        results = _host_results(conclusions, last_passes, moved)
        summary = self._summary(conclusions, coverage)
        paths = self._report(results, summary, check_mode=check_mode)
        return {host: {**result, **summary, **paths} for host, result in results.items()}

    def _survey(self, *, check_mode: bool) -> Survey:
        """Also lowers max_parallel to what the queue and the quota have room for."""
        options = self._options
        found = survey(self._hosts, self._fleet, self._api, options)
        found.targets = [self._with_listed_ports(target) for target in found.targets]
        if self._api and options["launcher"] == "kubernetes":
            pods = 2 if options["isolate"] else len(found.targets)
            footprint = admission.Footprint(pods, services=1)
            admitted = admission.admit(
                self._api, found.targets, options, footprint, check_mode=check_mode
            )
            options["max_parallel"] = admitted.max_parallel
            self._pod_templates = admitted.templates
            found.obstacles.update(admitted.obstacles)
            found.targets = [each for each in found.targets if each.host in admitted.templates]
        return found

    def _with_listed_ports(self, target: Target) -> Target:
        listed = health_options(self._fleet, target.host)["fabric_ports"]
        if listed is None:
            return target
        if isinstance(listed, str):  # Ansible reads that as a list too
            listed = listed.split(",")
        return replace(target, listed_ports=tuple(map(str, listed)))

    def _probe(self, found: Survey) -> dict[str, Conclusion]:
        if not found.targets:
            return {}
        probe = NcclProbe(self._options)
        launcher = launcher_for(probe, self._options, self._fleet, self._api, self._pod_templates)

        def launch(trials: list[Trial]) -> list[dict[str, Outcome]]:
            self._say(_progress_line(trials))
            return launcher(trials)

        investigation = Investigation(found.targets, self._options, launch, self._records.keep_logs)
        investigation.run()
        conclusions, bad_links = conclude(investigation, found.health, self._options)

        trials = list(investigation.judged)
        for of_one_host in investigation.by_adapter.values():
            trials += of_one_host
        self._trials = [report.trial_record(judged) for judged in trials]
        self._rounds = investigation.rounds
        self._bad_links = [list(pair) for pair in bad_links]
        return conclusions

    def _consult_history(
        self, conclusions: dict[str, Conclusion], machines: dict[str, str], *, check_mode: bool
    ) -> dict[str, LastPass]:
        """Adds this check to the history, and returns the last pass of each host that has one.

        A history that cannot be read costs the check none of its verdicts. It gives a warning.
        """
        try:
            if not check_mode:
                self._remember(conclusions, machines)
            passes = self._records.history()["passes"]
        except FleetError as error:
            message = f"{error.finding.message} No check is recorded until it can be read."
            warning = replace(error.finding, message=message).as_warning()
            for conclusion in conclusions.values():
                conclusion.findings.append(warning)
            return {}

        last_passes = {}
        for host, machine in machines.items():
            if machine in passes:
                last_passes[host] = passes[machine]
        return last_passes

    def _remember(self, conclusions: dict[str, Conclusion], machines: dict[str, str]) -> None:
        """A host that was skipped keeps the record that it had.

        So does one that had no peer, unless its failure had nothing to do with peers either.
        """
        with_a_peer: set[str] = set()
        for trial in self._trials:
            if len(trial["hosts"]) > 1:
                with_a_peer.update(trial["hosts"])

        passes = {}
        cleared = []
        failed = []
        for host, conclusion in conclusions.items():
            identity = self._fleet.identity(host)
            if conclusion.verdict == "pass":
                transport = conclusion.measurement.transport
                passes[machines[host]] = LastPass(time=self._records.started, transport=transport)
                cleared.append(identity)
            elif errors(conclusion.findings):
                failed.append(identity)
            elif conclusion.lacks_only_a_peer and self._options["require"] == "any":
                cleared.append(identity)  # or a cluster of one host could never launch again
        alone = {self._fleet.identity(host) for host in conclusions if host not in with_a_peer}
        whole_cluster = [*self._fleet.group("gpu_nodes"), *self._fleet.group("gpu_spares")]
        if len(whole_cluster) == 1:  # it can never have a peer, so its probe clears any failure
            alone.discard(self._fleet.identity(whole_cluster[0]))
        self._records.remember(passes, cleared, failed, alone)

    def _quarantine(
        self, conclusions: dict[str, Conclusion], *, check_mode: bool
    ) -> dict[str, bool]:
        """For each host whose Node has moved, whether it is in quarantine now."""
        assert self._api
        passed_with_a_peer = self._hosts_that_passed_with_a_peer()
        bad = []
        good = []
        for host, conclusion in conclusions.items():
            if conclusion.hardware_at_fault:
                bad.append(host)
            elif conclusion.verdict == "pass" and host in passed_with_a_peer:
                good.append(host)

        verdicts = quarantine.Verdicts("nccl", self._options["require"], bad, good)
        nodes = {host: self._fleet.node_name(host) for host in conclusions}
        most_percent = self._options["max_quarantine_percent"]
        done = quarantine.enforce(self._api, nodes, verdicts, most_percent, check_mode=check_mode)
        for host, finding in done.findings:
            conclusions[host].findings.append(finding)
        for line in done.news:
            self._say(line)
        return done.moved

    def _hosts_that_passed_with_a_peer(self) -> set[str]:
        hosts: set[str] = set()
        for trial in self._trials:
            if trial["passed"] and len(trial["hosts"]) > 1:
                hosts.update(trial["hosts"])
        return hosts

    def _summary(self, conclusions: dict[str, Conclusion], coverage_percent: float) -> Summary:
        return Summary(
            rounds=self._rounds,
            bad_links=self._bad_links,
            overall=report.overall(conclusions),
            bad_nodes=[host for host, each in conclusions.items() if each.verdict == "fail"],
            coverage_percent=coverage_percent,
        )

    def _report(
        self, results: dict[str, HostResult], summary: Summary, *, check_mode: bool
    ) -> ReportPaths:
        """Writes the reports, and shows the table of verdicts."""
        paths = ReportPaths()
        footer = f"Overall: {summary['overall']}. "
        if not check_mode:
            started = self._records.started
            whole: Report = {
                "started": started,
                **summary,
                "hosts": results,
                "trials": self._trials,
            }
            paths = self._records.write_reports(whole, junit_xml(results, started))
            footer += f"Logs and reports: {self._records.folder}"
        self._say("\n".join([*report.verdict_table(results), footer]))
        return paths


def _would_probe(host: str) -> Conclusion:
    message = f"{host} would be probed; check mode starts no probe."
    finding = Finding("nccl_skipped_check_mode", message, "Run without --check.", "info", host)
    return Conclusion.unprobed([finding])


def _progress_line(trials: list[Trial]) -> str:
    names = []
    for trial in trials:
        if len(trial.hosts) <= 2:
            names.append("+".join(trial.hosts))
        else:
            names.append(count(len(trial.hosts), "host"))
    if trials[0].hca:
        return f"Probing {some(names)} through {trials[0].hca}"
    return f"Probing {some(names)}"


def _tell_skipped_hosts_their_last_pass(
    conclusions: dict[str, Conclusion], last_passes: dict[str, LastPass]
) -> None:
    for host, conclusion in conclusions.items():
        if conclusion.verdict == "skipped":
            reason = conclusion.findings[0]
            message = f"{reason.message} {_last_pass_in_words(last_passes.get(host))}"
            conclusion.findings[0] = replace(reason, message=message)


def _last_pass_in_words(last_pass: LastPass | None) -> str:
    if last_pass is None:
        return "No pass is on record."
    if last_pass["transport"] == "unknown":
        return f"It last passed at {last_pass['time']}."
    return f"It last passed at {last_pass['time']}, over {last_pass['transport']}."


def _host_results(
    conclusions: dict[str, Conclusion], last_passes: dict[str, LastPass], moved: dict[str, bool]
) -> dict[str, HostResult]:
    results = {}
    for host, conclusion in conclusions.items():
        result = report.host_result(conclusion)
        result["last_passed"] = last_passes.get(host)
        if host in moved:
            result["changed"] = True
            result["quarantined"] = moved[host]
        results[host] = result
    return results
