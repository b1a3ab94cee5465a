"""One NCCL check: surveys the hosts, probes them, acts on the verdicts and reports."""

from __future__ import annotations

from collections.abc import Callable
from contextlib import nullcontext
from dataclasses import replace

from ...module_utils._common.findings import Finding, FleetError, Json, errors
from ...module_utils._common.text import count, some
from ...module_utils._kube.api import Api
from ...module_utils._kube.kinds import NODE
from .._common.bundle import bundle
from .._common.fleet import Fleet
from . import admission, quarantine, report
from .conclusions import Conclusion, conclude
from .investigation import Investigation
from .outcome import Launcher, Outcome, Trial
from .pod_launcher import PodLauncher
from .records import Records
from .ssh_launcher import SshLauncher
from .survey import Survey, survey

_AT_LEAST_ONE = ("timeout", "pull_timeout", "max_parallel", "ranks_per_node", "max_message_mib")


class Check:
    def __init__(self, options: Json, fleet: Fleet, say: Callable[[str], None]) -> None:
        _refuse_nonsense(options)
        self._options, self._fleet, self._say = options, fleet, say
        self._hosts = fleet.taking_part(options["hosts"])
        self._records = Records(options["output_dir"])
        self._api = self._cluster()
        self._shared: Json = {"rounds": 0, "bad_links": []}  # what every host's result has
        self._trials: list[Json] = []

    def run(self, *, check_mode: bool) -> dict[str, Json]:
        with nullcontext() if check_mode else self._records.sole_use_of(self._hosts):
            found = survey(self._hosts, self._fleet, self._api, self._options)
            conclusions = {
                host: Conclusion.unprobed(findings) for host, findings in found.obstacles.items()
            }
            if self._api and self._options["launcher"] == "kubernetes":
                self._options["max_parallel"] = admission.probes_that_fit(
                    self._api, found.targets, self._options
                )
            if check_mode:
                conclusions.update(
                    {target.host: _would_probe(target.host) for target in found.targets}
                )
            elif found.targets:
                conclusions.update(self._probe(found))
        conclusions = {host: conclusions[host] for host in self._hosts}
        if not check_mode:
            self._remember(conclusions, found)
        last_passed = self._last_passes(conclusions, found)
        coverage = report.apply_coverage(
            conclusions, 0 if check_mode else self._options["min_coverage_percent"]
        )
        moved = self._quarantine(conclusions) if self._options["quarantine"] else {}

        results = {
            host: {
                **report.host_result(each),
                "last_passed": last_passed.get(host),
                **moved.get(host, {}),
            }
            for host, each in conclusions.items()
        }
        bad_nodes = [host for host, each in conclusions.items() if each.verdict == "fail"]
        self._shared.update(
            overall=report.overall(conclusions), bad_nodes=bad_nodes, coverage_percent=coverage
        )
        if not check_mode:
            whole = {
                "started": self._records.started,
                **self._shared,
                "hosts": results,
                "trials": self._trials,
            }
            self._shared.update(
                self._records.write_reports(whole, report.junit(results, self._records.started))
            )
        footer = f"Overall: {self._shared['overall']}. {'' if check_mode else f'Logs and reports: {self._records.folder}'}"
        self._say("\n".join([*report.verdict_table(results), footer]))
        return {host: {**result, **self._shared} for host, result in results.items()}

    def _cluster(self) -> Api | None:
        """The ssh launcher also asks Kubernetes, where there is one, which GPUs its pods hold."""
        needed = self._options["launcher"] == "kubernetes" or self._options["quarantine"]
        return Api.of(self._options) if needed else self._fleet.optional_cluster(self._options)

    def _probe(self, found: Survey) -> dict[str, Conclusion]:
        launcher = self._launcher()

        def launch(trials: list[Trial]) -> list[dict[str, Outcome]]:
            groups = (
                "+".join(each.hosts) if len(each.hosts) < 3 else count(len(each.hosts), "host")
                for each in trials
            )
            self._say(
                f"Probing {some(groups)}{f' through {trials[0].hca}' if trials[0].hca else ''}"
            )
            return launcher(trials)

        investigation = Investigation(found.targets, self._options, launch, self._records.keep_logs)
        investigation.run()
        conclusions, bad_links = conclude(investigation, found.health, self._options)
        self._shared.update(
            rounds=investigation.rounds, bad_links=[list(pair) for pair in bad_links]
        )
        by_adapter = [judged for trials in investigation.by_adapter.values() for judged in trials]
        self._trials = [
            report.trial_record(judged) for judged in (*investigation.judged, *by_adapter)
        ]
        return conclusions

    def _launcher(self) -> Launcher:
        program = bundle("_nccl.probe.main")
        if self._options["launcher"] == "ssh" or not self._api:
            return SshLauncher(self._fleet, program, self._options)
        priority_class = admission.patient_priority_class(
            self._api, self._options["priority_class"]
        )
        return PodLauncher(self._api, program, {**self._options, "priority_class": priority_class})

    def _remember(self, conclusions: dict[str, Conclusion], found: Survey) -> None:
        passed = [host for host, each in conclusions.items() if each.verdict == "pass"]
        failed = [host for host, each in conclusions.items() if errors(each.findings)]
        when = self._records.started
        passes = {
            found.machines[host]: {
                "time": when,
                "transport": conclusions[host].measurement.transport,
            }
            for host in passed
        }
        self._records.remember(
            passes, list(map(self._fleet.identity, passed)), list(map(self._fleet.identity, failed))
        )

    def _last_passes(
        self, conclusions: dict[str, Conclusion], found: Survey
    ) -> dict[str, Json | None]:
        passes = self._records.history()["passes"]
        last = {host: passes.get(machine) for host, machine in found.machines.items()}
        for host, conclusion in conclusions.items():
            if conclusion.verdict == "skipped":
                reason = conclusion.findings[0]
                conclusion.findings[0] = replace(
                    reason, message=f"{reason.message} {_told(last.get(host))}"
                )
        return last

    def _quarantine(self, conclusions: dict[str, Conclusion]) -> dict[str, Json]:
        assert self._api
        host_of = {self._fleet.node_name(host): host for host in conclusions}
        bad = [node for node, host in host_of.items() if conclusions[host].convicted]
        with_a_peer = {
            host
            for trial in self._trials
            if trial["passed"] and trial["hosts"][1:]
            for host in trial["hosts"]
        }
        good = [
            node
            for node, host in host_of.items()
            if conclusions[host].verdict == "pass" and host in with_a_peer
        ]
        nodes = {node["metadata"]["name"]: node for node in self._api.each(NODE)}
        changes, refusal = quarantine.plan(
            nodes, bad, good, self._options["max_quarantine_percent"], self._options["require"]
        )
        if refusal:
            for host in (host_of[node] for node in bad):
                conclusions[host].findings.append(refusal.on(host))
        moved = {}
        for node, inside in changes.items():
            try:
                quarantine.move(self._api, node, self._options["require"], inside=inside)
            except FleetError as error:
                conclusions[host_of[node]].findings.append(error.finding.on(host_of[node]))
            else:
                self._say(f"{node} is {'now in' if inside else 'out of'} quarantine.")
                moved[host_of[node]] = {"changed": True, "quarantined": inside}
        return moved


def _told(last_pass: Json | None) -> str:
    if not last_pass:
        return "No pass is on record."
    path = "" if last_pass["transport"] == "unknown" else f", over {last_pass['transport']}"
    return f"It last passed at {last_pass['time']}{path}."


def _would_probe(host: str) -> Conclusion:
    message = f"{host} would be probed; check mode starts no probe."
    return Conclusion.unprobed(
        [Finding("nccl_skipped_check_mode", message, "Run without --check.", "info", host)]
    )


def _refuse_nonsense(options: Json) -> None:
    for name in _AT_LEAST_ONE:
        if options[name] is not None and options[name] < 1:
            raise FleetError("bad_option", f"{name} is {options[name]}.", "Give 1 or more.")
    if not options["isolate"] and (
        asked := [name for name in ("all_pairs", "per_nic", "quarantine") if options[name]]
    ):
        raise FleetError(
            "bad_option", f"{some(asked)} cannot work without isolation.", "Set isolate: true."
        )
    if options["launcher"] == "kubernetes" and any(
        "{hosts}" in word for word in options["command"] or []
    ):
        fix = "Use launcher: ssh, or leave {hosts} out to run it on each node alone."
        raise FleetError(
            "bad_option", "A command across hosts needs SSH between them, which pods lack.", fix
        )
