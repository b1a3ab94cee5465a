"""Calls to the history's store, and the inventory's settings for it."""

from __future__ import annotations

from typing import TypedDict, cast

from ...module_utils._common.findings import FleetError, from_dicts
from ...module_utils._common.module import REPLIED, Reply, Request, answer, outcome
from ...module_utils._history import store
from ...module_utils._history.node import MOST_INCIDENTS
from ...module_utils._history.protocol import DEFAULT_RULE, RepeatRule
from .._common.fleet import Answer, Fleet
from .._common.orchestrator import ask_orchestrator

STORE_MODULE = "gpufleet.ops._history_store"


class RuleOptions(TypedDict):
    """The keys of gpufleet_history."""

    repeat_incidents: int
    repeat_days: float


def ask_store(fleet: Fleet, request: Request[Reply]) -> Answer[Reply]:
    if fleet.group("orchestrator") or "localhost" in fleet.group("all"):
        return ask_orchestrator(fleet, request, STORE_MODULE)

    # No module, which `-e ansible_become=true` would run as root, who has another history.
    result = outcome(lambda: answer(request.as_options(), *store.SERVED))
    findings = from_dicts(result["findings"])
    if not result.pop(REPLIED, False):
        return Answer(None, findings)
    return Answer(cast(Reply, {**result, "findings": findings}), findings)


def inventory_rule(fleet: Fleet) -> RepeatRule:
    """Raises FleetError if gpufleet_history makes no sense."""
    settings = fleet.settings("gpufleet_history")
    if not settings:
        return DEFAULT_RULE
    return rule_of(cast(RuleOptions, fleet.validated("node_history_info", settings)))


def rule_of(options: RuleOptions) -> RepeatRule:
    incidents = options["repeat_incidents"]
    days = options["repeat_days"]
    if incidents is None or not 1 <= incidents <= MOST_INCIDENTS:
        fix = f"Give a number from 1 to {MOST_INCIDENTS}."
        raise FleetError("bad_option", f"repeat_incidents is {incidents}.", fix)
    if days is None or not days > 0:
        raise FleetError("bad_option", f"repeat_days is {days}.", "Give a number above 0.")
    return RepeatRule(incidents=incidents, days=days)
