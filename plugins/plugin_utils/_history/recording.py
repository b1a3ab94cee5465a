"""Adds to the nodes' history, and tells Kubernetes.

Each function is one call to the orchestrator for all its hosts. It returns warnings, and never
raises. Call none in check mode.
"""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field

from ...module_utils._common.findings import Finding, FleetError, from_dicts
from ...module_utils._common.module import request
from ...module_utils._gpu.health.protocol import HealthResult
from ...module_utils._history import store
from ...module_utils._history.protocol import NewEvent, News
from ...module_utils._kube.api import Api
from .._common.fleet import Fleet
from .calls import ask_store, inventory_rule
from .looks import look_of, machines_of
from .publishing import publish


@dataclass
class Visit:
    warnings: list[Finding] = field(default_factory=list)
    offenders: list[Finding] = field(default_factory=list)


def record(
    fleet: Fleet, events: Mapping[str, Sequence[NewEvent]], api: Api | None
) -> list[Finding]:
    """A host with no event only has those published that a supervisor has stored."""
    news = []
    for host, of_host in events.items():
        news.append(News(host=host, identity=fleet.identity(host), events=list(of_host)))
    return visit(fleet, news, api).warnings


def record_health(
    fleet: Fleet, results: Mapping[str, HealthResult], api: Api | None
) -> list[Finding]:
    """The results should be fresh. That of a host which could not be read clears nothing."""
    return visit(fleet, health_news(fleet, results), api).warnings


def health_news(fleet: Fleet, results: Mapping[str, HealthResult]) -> list[News]:
    """A result without `hardware` is that of a host which could not be read."""
    facts = {host: result["hardware"] for host, result in results.items() if "hardware" in result}
    machines = machines_of(facts)
    news = []
    for host in results:
        item = News(host=host, identity=fleet.identity(host))
        if host in machines:
            item["machine"] = machines[host]
            item["look"] = look_of(results[host], machines[host])
        news.append(item)
    return news


def visit(fleet: Fleet, news: list[News], api: Api | None) -> Visit:
    if not news:
        return Visit()
    try:
        rule = inventory_rule(fleet)
    except FleetError as error:
        return Visit([store.not_recorded(f"In gpufleet_history, {error}")])

    whole_fleet = {*fleet.group("gpu_nodes"), *fleet.group("gpu_spares")}
    call = request(
        store.record_all,
        news=news,
        fleet_size=max(len(whole_fleet), len(news)),
        rule=rule,
        publishes=api is not None,
    )
    answer = ask_store(fleet, call)
    if answer.reply is None:
        return Visit([store.not_recorded(finding.message) for finding in answer.findings])

    warnings = list(answer.findings)
    if api and answer.reply["unpublished"]:
        warnings += publish(fleet, answer.reply["unpublished"], api)
    return Visit(warnings, from_dicts(answer.reply["offenders"]))
