"""One RDMA check: surveys the hosts, tries their ports with each other, and reports.

survey.py         which hosts can take part
rails.py          which of their ports belong together
endpoints.py      each port's GID, memory and floor
investigation.py  tries them in rounds, through waves.py
port_verdicts.py  gives each port its verdict, and host_verdicts.py each host
"""

from __future__ import annotations

from collections.abc import Callable, Collection
from dataclasses import dataclass, field

from ...module_utils._common.findings import Finding
from ...module_utils._common.text import count, some
from ...module_utils._gpu.hardware import HardwareFacts
from .._common.fleet import Fleet
from .._history.checks import FinishedCheck, record_check
from .._nccl.check_folder import CheckFolder
from .._nccl.peers import excuse
from .._nccl.report import apply_coverage, overall
from .._nccl.results import ReportPaths
from . import report
from .endpoints import Endpoint, endpoints_of, why_unusable
from .host_verdicts import Conclusion, conclude, note_on_memory, ports_beyond_trial, why_left_out
from .investigation import Investigation
from .options import RdmaOptions, require_in_range
from .port_verdicts import Evidence, PortVerdict
from .rails import fabrics_of
from .results import CheckResult, Report, Summary
from .survey import Host, survey
from .waves import Wave, WaveOutcome, run_wave


@dataclass
class _Plan:
    """Each host is left out or has endpoints, never both."""

    left_out: dict[str, Finding] = field(default_factory=dict)  # by host, why
    endpoints: dict[str, list[Endpoint]] = field(default_factory=dict)  # by host
    notes: dict[str, list[Finding]] = field(default_factory=dict)  # by host, on no port that it has
    unusable: dict[Endpoint, Finding] = field(default_factory=dict)
    facts: dict[str, HardwareFacts] = field(default_factory=dict)  # of the hosts that answered

    @property
    def usable(self) -> list[Endpoint]:
        usable = []
        for of_host in self.endpoints.values():
            usable += [endpoint for endpoint in of_host if endpoint not in self.unusable]
        return usable


def check_rdma(
    options: RdmaOptions,
    fleet: Fleet,
    say: Callable[[str], None],
    *,
    check_mode: bool,
    peers: Collection[str] = (),
) -> dict[str, CheckResult]:
    """A result for each host that takes part. Check mode sends nothing and writes nothing.

    `peers` are those of the hosts that only partner a suspect.
    """
    require_in_range(options)
    hosts = fleet.taking_part(options["hosts"])
    folder = CheckFolder("rdma", options["output_dir"])

    def announce_and_run(wave: Wave) -> WaveOutcome:
        say(_progress_line(wave))
        return run_wave(wave, fleet, options)

    if check_mode:
        plan = _plan(hosts, fleet, options)
        investigation = Investigation([], options, announce_and_run, folder)
    else:
        with folder.sole_use_of(hosts):
            plan = _plan(hosts, fleet, options)
            investigation = Investigation(plan.usable, options, announce_and_run, folder)
            investigation.run()
    plan.left_out.update(investigation.dropped)

    evidence = Evidence(investigation)
    verdict_on = _would_try if check_mode else evidence.verdict_on
    conclusions = {}
    for host in hosts:
        conclusions[host] = _conclusion(host, plan, verdict_on, investigation, options)
    excuse(conclusions, peers, Conclusion)
    least_coverage = 0 if check_mode else options["min_coverage_percent"]
    coverage = apply_coverage(conclusions, least_coverage, "rdma_coverage")
    if not check_mode:
        finished = FinishedCheck("rdma", conclusions, plan.facts, _with_a_bad_port(conclusions))
        record_check(fleet, finished, fleet.optional_cluster(options))
    for host, conclusion in conclusions.items():
        conclusion.findings = [finding.on(host) for finding in conclusion.findings]

    results = {host: report.host_result(conclusion) for host, conclusion in conclusions.items()}
    summary = _summary(conclusions, evidence, coverage, investigation.rounds)
    paths = ReportPaths()
    footer = f"Overall: {summary['overall']}."
    if not check_mode:
        trials = [report.trial_record(judged) for judged in investigation.judged]
        whole: Report = {"started": folder.started, **summary, "hosts": results, "trials": trials}
        paths = folder.write_reports(whole, report.junit_xml(results, folder.started))
        footer += f" Logs and reports: {folder.folder}"
    say("\n".join([*report.verdict_table(results), footer]))
    return {host: {**result, **summary, **paths} for host, result in results.items()}


def _plan(hosts: list[str], fleet: Fleet, options: RdmaOptions) -> _Plan:
    found = survey(hosts, fleet, options)
    plan = _Plan(left_out=dict(found.obstacles))
    plan.facts = {host.name: host.facts for host in found.hosts}
    for number, fabric in enumerate(fabrics_of(found.hosts)):
        for host in fabric.hosts:
            if host.name not in plan.left_out:
                endpoints = endpoints_of(host, fabric, number, options)
                _add_host(plan, host, endpoints, options)
    for name, doubt in found.doubts.items():
        plan.notes.setdefault(name, []).append(doubt)
    return plan


def _add_host(plan: _Plan, host: Host, endpoints: list[Endpoint], options: RdmaOptions) -> None:
    plan.notes[host.name] = ports_beyond_trial(host)
    reason = why_left_out(host, endpoints, options)
    if reason:
        plan.left_out[host.name] = reason
        return

    plan.endpoints[host.name] = endpoints
    for endpoint in endpoints:
        fault = why_unusable(endpoint, options)
        if fault:
            plan.unusable[endpoint] = fault


def _conclusion(
    host: str,
    plan: _Plan,
    verdict_on: Callable[[Endpoint], PortVerdict],
    investigation: Investigation,
    options: RdmaOptions,
) -> Conclusion:
    notes = plan.notes.get(host, [])
    if host in plan.left_out:
        return Conclusion.left_out([plan.left_out[host], *notes])
    endpoints = plan.endpoints[host]
    ports = []
    for endpoint in endpoints:
        fault = plan.unusable.get(endpoint)
        if fault is None:
            ports.append(verdict_on(endpoint))
        elif fault.code == "port_down":
            ports.append(PortVerdict(endpoint, "fail", [fault]))
        else:
            ports.append(PortVerdict(endpoint, "inconclusive", [fault], host_at_fault=True))

    of_host = note_on_memory(endpoints[0].host, endpoints, investigation.refused_gpu, options)
    return conclude(ports, notes + of_host)


def _with_a_bad_port(conclusions: dict[str, Conclusion]) -> set[str]:
    hosts = set()
    for host, conclusion in conclusions.items():
        if any(port.verdict == "fail" for port in conclusion.ports):
            hosts.add(host)
    return hosts


def _would_try(endpoint: Endpoint) -> PortVerdict:
    message = f"Check mode sends nothing; {endpoint} would be tried."
    finding = Finding("rdma_skipped_check_mode", message, "Run without --check.", "info")
    return PortVerdict(endpoint, "skipped", [finding])


def _summary(
    conclusions: dict[str, Conclusion], evidence: Evidence, coverage_percent: float, rounds: int
) -> Summary:
    bad_ports = []
    for conclusion in conclusions.values():
        bad_ports += [port.endpoint.name for port in conclusion.ports if port.verdict == "fail"]
    return Summary(
        overall=overall(conclusions),
        bad_ports=bad_ports,
        bad_nodes=[host for host, each in conclusions.items() if each.verdict == "fail"],
        bad_links=[[one.name, other.name] for one, other in evidence.bad_links],
        coverage_percent=coverage_percent,
        rounds=rounds,
    )


def _progress_line(wave: Wave) -> str:
    pairs = []
    for turn in wave:
        pairs += [f"{first.host.name}+{second.host.name}" for first, second in turn]
    return f"Trying {count(len(pairs), 'pair')} of ports: {some(dict.fromkeys(pairs))}"
