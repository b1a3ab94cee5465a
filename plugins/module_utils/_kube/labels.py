"""Labels a whole fleet: one list, then one patch for each Node that differs."""

from __future__ import annotations

from .._common.findings import Finding, FleetError, Json
from .api import Api, in_parallel
from .kinds import NODE
from .label_plan import manager_of, plan_labels
from .nodes import node_not_found


def label_nodes(api: Api, nodes: Json, scope: str, *, adopt: bool, check_mode: bool) -> Json:
    for name, labels in nodes.items():
        if not isinstance(labels, dict):
            raise FleetError(
                "bad_option",
                f"The labels of {name} are {labels!r}.",
                "Give them as {label: value}.",
            )
    live = {
        node["metadata"]["name"]: node["metadata"] for node in api.each(NODE, metadata_only=True)
    }
    plans = {
        name: plan_labels(live[name], labels, scope, adopt=adopt)
        for name, labels in nodes.items()
        if name in live
    }

    def patch(name: str) -> Finding | None:
        # With the uid, the apply fails for a Node deleted meanwhile, where it would otherwise create one.
        metadata = {"name": name, "uid": live[name]["uid"], "labels": plans[name].claimed}
        try:
            api.apply(
                NODE,
                NODE.manifest(metadata),
                manager=manager_of(scope),
                force=adopt,
                metadata_only=True,
            )
        except FleetError as error:
            return error.finding.on(name)
        return None

    differing = [name for name, plan in plans.items() if plan.changes]
    refused = (
        {}
        if check_mode
        else {finding.host: finding for finding in in_parallel(patch, differing) if finding}
    )
    changed = [name for name in differing if name not in refused]
    return {
        "changed": bool(changed),
        "changed_nodes": changed,
        "diff": [
            {
                "before_header": name,
                "before": plans[name].before,
                "after_header": name,
                "after": plans[name].after,
            }
            for name in changed
        ],
        "findings": [
            *(node_not_found(name, live) for name in nodes if name not in live),
            *(finding for plan in plans.values() for finding in plan.findings),
            *refused.values(),
        ],
    }
