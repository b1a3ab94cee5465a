"""From an investigation to a verdict for each host."""

from __future__ import annotations

import re
from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass, field, replace

from ...module_utils._common.findings import Finding, Json, errors
from ...module_utils._common.text import some
from .bandwidth_floor import outlier_ratio, usual
from .investigation import Investigation
from .isolation import Pair
from .verdict import Judged, Measurement

# Health findings that can explain a failed probe, likeliest first.
_CAUSES = (
    *(
        "port_down",
        "ports_missing",
        "port_slow",
        "no_gpudirect",
        "fabric_manager_down",
        "nvlink_inactive",
    ),
    *(
        "gpus_missing",
        "ecc_uncorrectable",
        "row_remap_pending",
        "memory_repair_failed",
        "gpu_reset_required",
        "xid",
    ),
    *(
        "pcie_narrow",
        "acs_enabled",
        "power_brake",
        "thermal_slowdown",
        "hw_slowdown",
        "memlock_low",
        "shm_small",
    ),
)


@dataclass
class Conclusion:
    verdict: str
    findings: list[Finding] = field(default_factory=list)
    measurement: Measurement = field(default_factory=Measurement)
    log: str | None = None
    convicted: bool = False  # by probes against known-good hosts, so the fault is its own

    @classmethod
    def unprobed(cls, findings: list[Finding]) -> Conclusion:
        return cls("fail" if errors(findings) else "skipped", findings)


def conclude(
    investigation: Investigation, health: dict[str, list[Finding]], options: Json
) -> tuple[dict[str, Conclusion], list[Pair]]:
    """Each host's conclusion, and the pairs of good hosts that cannot talk."""
    trials = defaultdict(list)
    for judged in investigation.judged:
        for host in judged.trial.hosts:
            trials[host].append(judged)
    diagnoses = (
        [investigation.diagnosis(family) for family in investigation.families]
        if options["isolate"]
        else []
    )
    convicted = {host for diagnosis in diagnoses for host in diagnosis.bad}
    bad_links = [pair for diagnosis in diagnoses for pair in diagnosis.bad_links]

    explained = {
        *convicted,
        *(host for diagnosis in diagnoses for host in diagnosis.unsure),
        *(host for pair in bad_links for host in pair),
    }

    conclusions = {
        host: Conclusion.unprobed([fault]) for host, fault in investigation.not_started.items()
    }
    for host in trials.keys() - conclusions.keys():
        passed = [judged for judged in trials[host] if judged.passed]
        telling = (
            max(passed, key=lambda judged: judged.busbw_gbs or 0) if passed else trials[host][-1]
        )
        causes = _causes(health.get(host, []))
        if passed:
            verdict, findings = _after_a_pass(host, telling, options)
            findings += [
                *_flukes(host, trials[host], explained),
                *(replace(each, severity="warning") for each in causes),
            ]
            verdict = "inconclusive" if errors(findings) else verdict
        elif host in convicted:
            adapters = _bad_adapters(host, investigation.by_adapter.get(host, []), options)
            verdict, findings = (
                "fail",
                [_named(host, trials[host], adapters + causes), *telling.faults(host), *adapters],
            )
        elif options["isolate"] and len(telling.trial.hosts) > 1:
            verdict, findings = (
                "inconclusive",
                [*telling.faults(host), _cannot_tell(host, trials[host]), *causes[:1]],
            )
        else:
            verdict, findings = "fail", [*telling.faults(host), *causes[:1]]
        findings = [finding.on(host) for finding in findings]
        conclusions[host] = Conclusion(
            verdict,
            findings,
            telling.measurements[host],
            telling.logs.get(host),
            host in convicted and not _is_software(telling),
        )
    for pair in bad_links:
        failed = next(judged for judged in reversed(trials[pair[0]]) if judged.trial.hosts == pair)
        for host in pair:
            conclusions[host].verdict = "inconclusive"
            conclusions[host].findings.append(_bad_link(failed).on(host))
    return conclusions, bad_links


def _after_a_pass(host: str, judged: Judged, options: Json) -> tuple[str, list[Finding]]:
    findings = judged.measurements[host].findings
    if len(judged.trial.hosts) > 1 or options["require"] == "any":
        return "pass", list(findings)
    message = f"{host} was probed alone, so nothing is known of its path to other nodes."
    fix = "Check it together with another idle host that has the same GPUs."
    return "inconclusive", [*findings, Finding("nccl_no_peer", message, fix, "warning")]


def _flukes(host: str, trials: list[Judged], explained: set[str]) -> Iterator[Finding]:
    """Failures that no bad node or link accounts for. Corruption comes and goes, so that one is never let pass."""
    for judged in trials:
        if not judged.passed and explained.isdisjoint(judged.trial.hosts):
            fault = judged.faults(host)[0]
            message = (
                f"{host} passed, but failed once with {_partners(host, [judged])}: {fault.message}"
            )
            if fault.code == "nccl_wrong_values":
                yield Finding(fault.code, message, fault.fix)
            else:
                yield Finding(
                    "nccl_fluke",
                    message,
                    "Check again; if it comes back, use all_pairs: true.",
                    "warning",
                )


def _is_software(judged: Judged) -> bool:
    """A missing package or someone else's job is no reason to take a node out of service."""
    said = " ".join(
        finding.message for each in judged.measurements.values() for finding in each.findings
    )
    return bool(re.search("ImportError|No module named|out of memory", said))


def _causes(health: list[Finding]) -> list[Finding]:
    relevant = [
        finding for finding in health if finding.code in _CAUSES and finding.severity != "info"
    ]
    return sorted(relevant, key=lambda finding: _CAUSES.index(finding.code))


def _partners(host: str, trials: list[Judged]) -> str:
    return some(
        dict.fromkeys(other for judged in trials for other in judged.trial.hosts if other != host),
        4,
    )


def _named(host: str, trials: list[Judged], causes: list[Finding]) -> Finding:
    message = f"{host} is the bad node: it failed with {_partners(host, trials)}, and others pass without it."
    if causes:
        return Finding(
            "nccl_bad_node",
            f"{message} Likely cause: {' '.join(each.message for each in causes[:2])}",
            causes[0].fix,
        )
    fix = "Its health check shows no cause. Check its cables and switch ports; per_nic: true finds the adapter."
    return Finding("nccl_bad_node", message, fix)


def _cannot_tell(host: str, trials: list[Judged]) -> Finding:
    message = f"The check cannot tell whether {host} is at fault: it failed with {_partners(host, trials)}, "
    message += "and there is no known-good host to try it with."
    return Finding(
        "nccl_cannot_tell",
        message,
        "Check again with more hosts. If all fail alike, suspect a setting.",
    )


def _bad_link(failed: Judged) -> Finding:
    one, other = failed.trial.targets
    between = f"the racks {one.rack} and {other.rack}" if one.rack != other.rack else "them"
    message = f"{one.host} and {other.host} pass with other hosts and fail together, so the link between {between} is bad."
    fix = "Check the switches' uplinks and routes. If the racks' uplinks are oversubscribed, lower max_parallel."
    return Finding("nccl_bad_link", f"{message} {failed.faults(one.host)[0].message}", fix)


def _bad_adapters(host: str, trials: list[Judged], options: Json) -> list[Finding]:
    typical = usual([judged.busbw_gbs or 0 for judged in trials if judged.sound])
    findings = []
    for judged in trials:
        if not judged.sound:
            why = f"fails on its own ({judged.faults(host)[0].code})"
        elif (judged.busbw_gbs or 0) < typical * outlier_ratio(options):
            why = f"reaches {judged.busbw_gbs:.3g} GB/s on its own, where the others reach {typical:.3g}"
        else:
            continue
        fix = "Reseat or replace its cable, and check its switch port."
        findings.append(
            Finding("nccl_bad_nic", f"The adapter {judged.trial.hca} of {host} {why}.", fix)
        )
    return findings if len(findings) < len(trials) else []  # if all fail, none is the reason
