"""The work of node_history_info, and of the roles' task that records the hosts' health."""

from __future__ import annotations

from collections import defaultdict
from contextlib import suppress
from dataclasses import replace
from typing import TypedDict, cast

from ...module_utils._common.findings import (
    Failure,
    Finding,
    FindingDict,
    FleetError,
    as_dicts,
    failure,
)
from ...module_utils._common.text import count
from ...module_utils._gpu.health.protocol import HealthResult
from ...module_utils._history.protocol import (
    Event,
    LastCheck,
    Machine,
    News,
    NodeHistory,
    RepeatRule,
)
from ...module_utils._kube.config import ClusterOptions
from .._common.fleet import Fleet
from .._gpu.fleet_health import finding_lines
from .._gpu.pool_ports import DEFAULT_POOL, revised_by_pools
from .calls import RuleOptions, rule_of
from .reading import read_histories
from .recording import health_news, visit


class NodeHistoryInfoOptions(RuleOptions):
    latest: int | None  # None for all events


class NodeHistoryInfoResult(TypedDict):
    changed: bool
    events: list[Event]
    findings: list[FindingDict]
    incidents: int
    last_checks: dict[str, LastCheck]
    machine: Machine | None
    repeat_offender: bool
    summary: str
    timeline: list[str]


class RecordHealthOptions(ClusterOptions):
    health_from: str
    kubernetes: bool


class RecordHealthResult(TypedDict):
    changed: bool
    lines: list[str]  # that name the repeat offenders
    findings: list[FindingDict]


def node_history_info(
    options: NodeHistoryInfoOptions, fleet: Fleet
) -> dict[str, NodeHistoryInfoResult | Failure]:
    rule = rule_of(options)
    latest = options["latest"]
    if latest is not None and latest < 0:
        raise FleetError("bad_option", f"latest is {latest}.", "Give 0 or more.")
    hosts = fleet.taking_part(None)
    found = read_histories(fleet, hosts, latest, rule)

    warnings = defaultdict(list)
    for warning in found["findings"]:
        warnings[warning.host].append(warning)
    results: dict[str, NodeHistoryInfoResult | Failure] = {}
    for host in hosts:
        if host in found["histories"]:
            results[host] = _result(found["histories"][host], rule, warnings[host])
        else:
            results[host] = failure([replace(each, severity="error") for each in warnings[host]])
    return results


def _result(
    history: NodeHistory, rule: RepeatRule, warnings: list[Finding]
) -> NodeHistoryInfoResult:
    findings = as_dicts(warnings)
    summary = f"{count(history['incidents'], 'incident')} in {rule['days']:g} days."
    if history["repeat_offender"]:
        findings.append(history["repeat_offender"])
        summary = f"A repeat offender: {summary}"
    elif history["machine"] is None and not history["events"]:
        summary = "Nothing is on record. The playbooks label, audit and sweep start the record."
    return NodeHistoryInfoResult(
        changed=False,
        events=history["events"],
        findings=findings,
        incidents=history["incidents"],
        last_checks=history["last_checks"],
        machine=history["machine"],
        repeat_offender=history["repeat_offender"] is not None,
        summary=summary,
        timeline=[f"{e['time']} {e['code']}: {e['message']}" for e in history["events"]],
    )


def record_registered_health(
    options: RecordHealthOptions, fleet: Fleet, *, check_mode: bool
) -> RecordHealthResult:
    """Records what the hosts of this batch have registered. No fault of the history fails it."""
    if check_mode:
        return RecordHealthResult(changed=False, lines=[], findings=[])

    # Those of other batches have been recorded, or will be.
    wanted = {*fleet.batch, *fleet.failed()}
    fresh = set(fleet.batch)
    results: dict[str, HealthResult] = {}
    pool_of = {}
    unread = []
    for host, variables in fleet.play_hosts().items():
        if host not in wanted:
            continue
        result = variables.get(options["health_from"]) or {}
        if host in fresh and "hardware" in result:
            results[host] = cast(HealthResult, result)
            pool_of[host] = str(variables.get("gpu_pool") or DEFAULT_POOL)
        else:
            unread.append(News(host=host, identity=fleet.identity(host)))
    results.update(revised_by_pools(results, pool_of))

    api = None
    if options["kubernetes"]:
        # The task that needs the cluster says what is wrong with it. The Events wait for it.
        with suppress(FleetError):
            api = fleet.optional_cluster(options)
    done = visit(fleet, [*health_news(fleet, results), *unread], api)
    return RecordHealthResult(
        changed=False, lines=list(finding_lines(done.offenders)), findings=as_dicts(done.warnings)
    )
