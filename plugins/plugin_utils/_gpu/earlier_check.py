"""Whether the health check with which site.yml began can stand for the audit's at its end."""

from __future__ import annotations

from typing import TypedDict

from ...module_utils._common.findings import FleetError
from ...module_utils._common.foreign import AnsibleData, HostVariables
from .._common.fleet import Fleet

_OLDEST_SECONDS = 300

# The results of tasks that may load the GPUs or the network, even if they change nothing.
_LOADS = (
    "nccl_validate_burn_result",
    "nccl_validate_rdma_result",
    "nccl_validate_result",
    "training_started",
    "training_train_jobs_result",
    "training_tf_jobs_result",
)


class EarlierCheckOptions(TypedDict):
    began: float | None  # in seconds since the epoch; None if there was no check


class EarlierCheckResult(TypedDict):
    changed: bool
    holds: bool
    msg: str


def judge_earlier_check(began: float | None, now: float, fleet: Fleet) -> EarlierCheckResult:
    """It holds for all hosts or for none, as hosts load each other and are compared together."""
    doubt = _doubt(began, now, fleet)
    if doubt:
        return EarlierCheckResult(changed=False, holds=False, msg=doubt)
    return EarlierCheckResult(changed=False, holds=True, msg="Nothing has happened since.")


def _doubt(began: float | None, now: float, fleet: Fleet) -> str | None:
    if began is None:
        return "There was no check."
    if not 0 <= now - began <= _OLDEST_SECONDS:
        return f"It began {now - began:.0f} s ago."
    if not fleet.batch:
        return "Every host has failed."

    hosts = fleet.play_hosts()
    for host, variables in hosts.items():
        event = _event_since(variables)
        if event:
            return f"On {host}, {event}."
    for host in fleet.batch:
        if not _has_audits_options(host, hosts[host].get("gpu_node_checked", {}), fleet):
            return f"{host} was not checked with the audit's options."
    return None


def _event_since(variables: HostVariables) -> str | None:
    for name in _LOADS:
        result = variables.get(name)
        if result and not result.get("skipped"):
            return f"the task of {name} ran"
    if variables.get("gpu_node_touched"):
        return "the play changed a MIG layout"
    # A staging that failed may have filled a disk, and is only in datasets_staged.
    for staged in [*variables.get("datasets_results", []), variables.get("datasets_staged", {})]:
        if staged.get("changed") or staged.get("failed"):
            return "a dataset was not as declared"
    if "audit_checked" in variables:
        return "an earlier audit left its result, which the report would prefer"
    return None


def _has_audits_options(host: str, checked: AnsibleData, fleet: Fleet) -> bool:
    if "options" not in checked:
        return False
    given = fleet.host_variables(host, "audit_health")["audit_health"]
    if not isinstance(given, dict):
        return False
    try:
        wanted = fleet.validated("gpu_health_info", {**given, "set_facts": True})
    except FleetError:
        return False  # the audit's own check reports it
    return bool(wanted == checked["options"])
