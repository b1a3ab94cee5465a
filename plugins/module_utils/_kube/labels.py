"""Labels a whole fleet: one list, then one patch for each Node that differs."""

from __future__ import annotations

from collections.abc import Mapping
from typing import TypedDict

from .._common.findings import Finding, FleetError
from .._common.foreign import KubeObject
from .api import Api, in_parallel
from .config import ClusterOptions
from .kinds import NODE
from .label_plan import LabelPlan, manager_of, plan_labels
from .nodes import nodes_not_found
from .reconcile import Diff


class NodeLabelsOptions(ClusterOptions):
    nodes: dict[str, dict[str, object]]  # by Node, all its labels in this scope
    scope: str
    adopt: bool


class LabelResult(TypedDict):
    changed: bool
    changed_nodes: list[str]
    diff: list[Diff]  # one for each of changed_nodes
    findings: list[Finding]  # each with its Node as the host


def label_nodes(
    api: Api,
    nodes: Mapping[str, Mapping[str, object]],
    scope: str,
    *,
    adopt: bool,
    check_mode: bool,
    live: Mapping[str, KubeObject] | None = None,
) -> LabelResult:
    """A Node that is missing or cannot be labelled gets a finding, and does not stop the others.

    `live` is from `metadata_by_name`, for a caller that labels several scopes.
    """
    _require_mappings(nodes)
    if live is None:
        live = metadata_by_name(api)

    findings = nodes_not_found(nodes, live)
    plans = {}
    for name, labels in nodes.items():
        if name in live:
            plans[name] = plan_labels(live[name], labels, scope, adopt=adopt)
    for plan in plans.values():
        findings += plan.findings

    def patch(name: str) -> Finding | None:
        if check_mode:
            return None
        return _apply(api, live[name], plans[name], scope, adopt=adopt)

    differing = [name for name, plan in plans.items() if plan.changes]
    changed_nodes = []
    diffs = []
    for name, refusal in zip(differing, in_parallel(patch, differing)):
        if refusal:
            findings.append(refusal)
        else:
            changed_nodes.append(name)
            diffs.append(_diff(name, plans[name]))
    return LabelResult(
        changed=bool(changed_nodes), changed_nodes=changed_nodes, diff=diffs, findings=findings
    )


def _require_mappings(nodes: Mapping[str, object]) -> None:
    for name, labels in nodes.items():
        if not isinstance(labels, dict):
            message = f"The labels of {name} are {labels!r}."
            raise FleetError("bad_option", message, "Give them as {label: value}.")


def metadata_by_name(api: Api) -> dict[str, KubeObject]:
    found = {}
    for node in api.each(NODE, metadata_only=True):
        metadata = node["metadata"]
        found[metadata["name"]] = metadata
    return found


def _apply(
    api: Api, live: KubeObject, plan: LabelPlan, scope: str, *, adopt: bool
) -> Finding | None:
    """Returns the server's refusal, if there is one."""
    # Without the uid, the apply would create anew a Node that was deleted meanwhile.
    manifest = NODE.manifest({"name": live["name"], "uid": live["uid"], "labels": plan.claimed})
    try:
        api.apply(NODE, manifest, manager=manager_of(scope), force=adopt, metadata_only=True)
    except FleetError as error:
        return error.finding.on(live["name"])
    return None


def _diff(node: str, plan: LabelPlan) -> Diff:
    return Diff(before_header=node, before=plan.before, after_header=node, after=plan.after)
