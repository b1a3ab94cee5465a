"""Why a host may have failed its probes: what its health check shows, and which adapter is bad."""

from __future__ import annotations

import re
from collections import Counter
from collections.abc import Collection

from ...module_utils._common.codes.every import Code
from ...module_utils._common.findings import Finding
from .bandwidth_floor import typical_bandwidth
from .verdict import JudgedTrial

_WORD_WITH_A_DIGIT = re.compile(r"\s*\S*\d\S*")

# The health findings that can explain a failed probe, likeliest first.
_CAUSES: tuple[Code, ...] = (
    # The fabric.
    "port_down",
    "ports_missing",
    "port_slow",
    "link_flapped",
    "link_symbol_errors",
    "no_gpudirect",
    "fabric_manager_down",
    "nvlink_inactive",
    "nvlink_fabric_unhealthy",
    # The GPUs.
    "gpus_missing",
    "ecc_uncorrectable",
    "row_remap_pending",
    "memory_repair_failed",
    "gpu_reset_required",
    "xid",
    # The host.
    "pcie_narrow",
    "acs_enabled",
    "power_brake",
    "thermal_slowdown",
    "hw_slowdown",
    "memlock_low",
    "shm_small",
)


def likely_causes(
    health: list[Finding], of_passing_hosts: Collection[list[Finding]] = ()
) -> list[Finding]:
    """Those of a host's health findings that can explain a failed probe, likeliest first.

    What a like host has too, and passes with, explains nothing.
    """
    causes = []
    for finding in health:
        if finding.code in _CAUSES and finding.severity != "info":
            causes.append(finding)
    shared: set[Finding] = set()
    for of_passing_host in of_passing_hosts:
        shared.update(_shared(causes, of_passing_host))
    own = [cause for cause in causes if cause not in shared]
    return sorted(own, key=lambda finding: _CAUSES.index(finding.code))


def _shared(causes: list[Finding], other: list[Finding]) -> list[Finding]:
    """Those that the other host has word for word, or has as many of the kind of."""
    own_count = Counter(map(_kind, causes))
    other_count = Counter(map(_kind, other))
    other_messages = {finding.message for finding in other}
    shared = []
    for cause in causes:
        kind = _kind(cause)
        if cause.message in other_messages or other_count[kind] >= own_count[kind]:
            shared.append(cause)
    return shared


def _kind(finding: Finding) -> tuple[str, str, str]:
    """The same for findings that differ only in their devices and figures."""
    return finding.code, finding.severity, _WORD_WITH_A_DIGIT.sub("", finding.message)


def bad_adapters(host: str, trials: list[JudgedTrial], outlier_ratio: float) -> list[Finding]:
    """`trials` has one trial through each adapter of the host."""
    bandwidths = [judged.busbw_or_zero for judged in trials if judged.passed_on_its_own]
    typical = typical_bandwidth(bandwidths)
    findings = []
    for judged in trials:
        seen = judged.busbw_or_zero
        if not judged.passed_on_its_own:
            why = f"fails on its own ({judged.faults(host)[0].code})"
        elif seen < typical * outlier_ratio:
            why = f"reaches {seen:.3g} GB/s on its own, where the others reach {typical:.3g}"
        else:
            continue
        message = f"The adapter {judged.trial.hca} of {host} {why}."
        fix = "Reseat or replace its cable, and check its switch port."
        findings.append(Finding("nccl_bad_nic", message, fix))
    if len(findings) == len(trials):
        return []  # if all fail, none is the reason
    return findings
