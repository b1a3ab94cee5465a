"""The fleet's health, from each host's."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterator, Mapping
from typing import Any

from ...module_utils._common.findings import Finding, Json, as_dicts, worst_first
from ...module_utils._common.text import some
from ...module_utils._kube.nodes import node_name
from .odd_ones import odd_ones

_HOSTS_SHOWN = 3  # for each code; a fleet-wide fault would otherwise fill the screen


def health_of_fleet(hosts: Mapping[str, Mapping[str, Any]], registered: str) -> Json:
    by_health: dict[str, list[str]] = {
        "healthy": [],
        "degraded": [],
        "unhealthy": [],
        "unknown": [],
    }
    pools: dict[str, Json] = defaultdict(dict)
    findings, labels = [], {}
    for host, variables in hosts.items():
        result = variables.get(registered, {})
        health = result.get("health", "unknown")
        by_health[health].append(host)
        labels[node_name(host, variables)] = {"gpu.health": health}
        if health != "unknown":
            findings += [Finding(**finding).on(host) for finding in result["findings"]]
            if result["hardware"]["gpus"]:
                pools[str(variables.get("gpu_pool") or "default")][host] = result["hardware"]
    findings += odd_ones(pools)
    lines = [tally(by_health), *finding_lines(findings)]
    return {"hosts": by_health, "findings": as_dicts(findings), "labels": labels, "lines": lines}


def tally(by_health: Mapping[str, list[str]]) -> str:
    return ", ".join(
        f"{len(hosts)} {health}" + ("" if health == "healthy" else f" ({some(hosts, 4)})")
        for health, hosts in by_health.items()
        if hosts
    )


def finding_lines(findings: list[Finding]) -> Iterator[str]:
    by_code = defaultdict(list)
    for finding in worst_first(findings):
        by_code[finding.severity, finding.code].append(finding)
    for (severity, code), alike in by_code.items():
        for finding in alike[:_HOSTS_SHOWN]:
            yield f"{severity} {code}{f' on {finding.host}' if finding.host else ''} - {finding.message}"
        if rest := alike[_HOSTS_SHOWN:]:
            yield f"{severity} {code} - {len(rest)} more, on {some(dict.fromkeys(str(each.host) for each in rest))}"
        yield from (
            f"Fix - {fix}" for fix in dict.fromkeys(finding.fix for finding in alike[:_HOSTS_SHOWN])
        )
