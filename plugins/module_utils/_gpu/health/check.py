"""One host's health: read the facts, collect further evidence, and apply the rules to both.

A rule is a function that takes a `Host` and yields a Finding for each fault. It reads nothing from
the machine itself. To add one:

1. Write it in the file for its subject, and add it to RULES at the end of that file.
   gpu_rules.py     the GPUs; a rule for one GPU joins CARD_RULES
   nvlink_rules.py  NVLink, its fabric and the fabric manager
   xid_rules.py     the driver's errors in the kernel log; xid_catalog.py says what each means
   fabric_rules.py  the training network's ports, and the settings that RDMA needs
   host_rules.py    memory and disks
   link_rules.py    the fabric ports' error counters; its rules take a `Look` instead
2. If it needs a value that the facts lack: one of `nvidia-smi -q` is declared in ../hardware.py and
   read in ../smi_output.py; anything else is collected in evidence.py.
   A threshold is an option, in protocol.py and in plugins/modules/gpu_health_info.py.
3. Add its code to _common/codes/gpu.py, a row to docs/health.md, and a case to CASES in
   tests/unit/gpu/test_health.py.
4. Choose its severity with care: an error stops the host's playbook, and disqualifies a spare.
   If the fault can explain a failed NCCL probe, add its code to plugin_utils/_nccl/causes.py.

A supervised run applies CARD_RULES while it trains, to the few values of ../smi_sample.py.

Rules that compare hosts with each other run on the controller, in plugin_utils/_gpu:
pool_ports.py and odd_ones.py.
"""

from __future__ import annotations

import os
from collections.abc import Mapping
from pathlib import Path

from ..._common.findings import Finding, as_dicts, from_dicts, worst_first
from ..facts import gather
from ..hardware import AnsibleFacts, HardwareFacts, Port
from . import fabric_rules, gpu_rules, host_rules, link_memory, link_rules, nvlink_rules, xid_rules
from .evidence import NVLINK_STATUS, Evidence, collect
from .host import Host
from .protocol import Health, HealthOptions, HealthResult


def check(options: HealthOptions) -> HealthResult:
    """Checks this machine. A fault, even a missing driver, is a finding and is never raised."""
    hardware = gather(options, also_ask=NVLINK_STATUS)
    evidence = collect(hardware.smi, Path(options["sysfs_root"]), options["nvme_paths"])
    _add_nvlink_counts(hardware.facts, evidence)

    found = hardware.findings + judge(hardware.facts, evidence, options)
    findings = worst_first(finding for finding in found if finding.code not in options["ignore"])
    result = HealthResult(
        changed=False,
        health=health_of(findings),
        findings=as_dicts(findings),
        hardware=hardware.facts,
        pool_checks=pool_checks(Host(hardware.facts, evidence, options)),
        options=options,
        kernel_log_read=evidence.xids is not None,
    )
    if options["set_facts"]:
        result["ansible_facts"] = AnsibleFacts(gpufleet=hardware.facts)
    return result


def check_with_link_counters(options: HealthOptions, *, check_mode: bool) -> HealthResult:
    """As `check`, and with what the fabric ports' counters tell of the time since the last look.

    Supervisors do without that: a link that flapped yesterday must keep no run from training.
    """
    result = check(options)
    fabric: list[Port] = [port for port in result["hardware"]["nics"] if port["fabric"]]
    look = link_memory.look(Path(options["sysfs_root"]), fabric, check_mode=check_mode)

    findings = from_dicts(result["findings"])
    for rule in link_rules.RULES:
        findings += [finding for finding in rule(look) if finding.code not in options["ignore"]]
    result["health"] = health_of(findings)
    result["findings"] = as_dicts(worst_first(findings))
    result["link_counters"] = link_rules.counters_of(look)
    result["uid"] = os.geteuid()
    return result


def check_health(options: HealthOptions, check_mode: bool) -> Mapping[str, object]:
    """The work of gpu_health_info."""
    result = check_with_link_counters(options, check_mode=check_mode)
    return {**result, "findings": from_dicts(result["findings"])}


def judge(facts: HardwareFacts, evidence: Evidence, options: HealthOptions) -> list[Finding]:
    """The findings of every rule, in the order of the rules."""
    host = Host(facts, evidence, options)
    rules = xid_rules.RULES + fabric_rules.RULES + host_rules.RULES
    if host.gpus:  # else the driver is broken, which is a finding already
        rules = gpu_rules.RULES + nvlink_rules.RULES + rules

    findings = list(evidence.faults)
    for rule in rules:
        findings.extend(rule(host))
    return findings


def pool_checks(host: Host) -> list[str]:
    """What the user has said of a host outweighs what its neighbours suggest."""
    if host.is_fabric_stated:
        return []
    codes = ["port_down", "port_slow"]
    pod_may_hide_adapters = host.is_busy or host.evidence.exclusive_rdma
    if not pod_may_hide_adapters:
        codes.append("ports_missing")
    return [code for code in codes if code not in host.options["ignore"]]


def health_of(findings: list[Finding]) -> Health:
    severities = {finding.severity for finding in findings}
    if "error" in severities:
        return "unhealthy"
    if "warning" in severities:
        return "degraded"
    return "healthy"


def _add_nvlink_counts(facts: HardwareFacts, evidence: Evidence) -> None:
    links = evidence.nvlinks or {}
    for gpu in facts["gpus"] or []:
        if gpu["index"] in links:
            gpu["nvlinks"] = links[gpu["index"]]["active"]
        else:
            gpu["nvlinks"] = 0
