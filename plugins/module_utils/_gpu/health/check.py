"""One host's health."""

from __future__ import annotations

from pathlib import Path

from ..._common.findings import Finding, Json, as_dicts, worst_first
from ..facts import gather
from .evidence import Evidence, collect
from .gpu_rules import gpu_findings
from .host_rules import fabric_findings, host_findings
from .kernel_log import xid_findings
from .protocol import Health, HealthOptions, HealthResult


def check(options: HealthOptions) -> HealthResult:
    hardware = gather(options)
    evidence = collect(hardware.smi, Path(options["sysfs_root"]), options["nvme_paths"])
    for gpu in hardware.facts["gpus"] or []:
        gpu["nvlinks"] = (evidence.nvlinks or {}).get(gpu["index"], {}).get("active", 0)
    findings = [*hardware.findings, *judge(hardware.facts, evidence, options)]
    findings = worst_first(finding for finding in findings if finding.code not in options["ignore"])
    result: HealthResult = {
        "changed": False,
        "health": health_of(findings),
        "findings": as_dicts(findings),
        "hardware": hardware.facts,
    }
    return (
        {**result, "ansible_facts": {"gpufleet": hardware.facts}}
        if options["set_facts"]
        else result
    )


def judge(facts: Json, evidence: Evidence, options: Json) -> list[Finding]:
    unread = {
        "Xids": evidence.xids is None,
        "ACS": evidence.acs_switches is None,
        "NVLinks": evidence.nvlinks is None and bool(facts["gpus"]),
    }
    return [
        *evidence.faults,
        *(gpu_findings(facts, evidence, options) if facts["gpus"] else []),
        *xid_findings(evidence.xids or [], options["xid_hours"]),
        *fabric_findings(facts, evidence, options),
        *host_findings(evidence, options),
        *(
            Finding(
                "not_checked", f"{what} could not be checked.", "Run as root, with become.", "info"
            )
            for what, failed in unread.items()
            if failed
        ),
    ]


def health_of(findings: list[Finding]) -> Health:
    severities = {finding.severity for finding in findings}
    return (
        "unhealthy"
        if "error" in severities
        else "degraded"
        if "warning" in severities
        else "healthy"
    )
