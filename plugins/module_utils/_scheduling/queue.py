"""Volcano queues."""

from __future__ import annotations

from .._common.findings import Finding, FleetError, Json, Severity
from .._common.text import some
from .._kube.api import Api
from .._kube.kinds import POD_GROUP, QUEUE, title_of
from .._kube.pods import without_empty
from .._kube.quantity import amount, in_milli, milli, shown
from .._kube.reconcile import reconcile, remove
from . import scheduler_config
from .options import QueueOptions
from .queue_gate import set_gate
from .shares import LIMITS, with_shares_resolved

_AFFINITIES = {
    "required": ("nodeGroupAffinity", "requiredDuringSchedulingIgnoredDuringExecution"),
    "preferred": ("nodeGroupAffinity", "preferredDuringSchedulingIgnoredDuringExecution"),
    "forbidden": ("nodeGroupAntiAffinity", "requiredDuringSchedulingIgnoredDuringExecution"),
    "avoided": ("nodeGroupAntiAffinity", "preferredDuringSchedulingIgnoredDuringExecution"),
}


def ensure_queue(api: Api, options: Json, *, check_mode: bool) -> Json:
    live = api.get(QUEUE, options["name"])
    if options["state"] == "absent":
        if live:
            _require_unused(api, live)
        return remove(api, QUEUE, live, adopt=options["adopt"], check_mode=check_mode)
    try:
        options, annotations = with_shares_resolved(api, options, live)
        _require_parent(api, options)
    except FleetError as error:
        if not (check_mode and error.finding.code in ("pool_empty", "parent_missing")):
            raise
        # An earlier task of the same dry run may be the one to label the pool or make the parent.
        return {"changed": True, "findings": [error.finding.as_warning()]}
    wanted = queue_manifest(options, (live or {}).get("spec", {}))
    wanted["metadata"].update(without_empty({"annotations": annotations}))
    if live and not options["force"]:
        _require_room_for_holdings(wanted, live)
    filled_in = ".spec.parent" if (live or {}).get("spec", {}).get("parent") == "root" else ""
    result = reconcile(
        api, QUEUE, wanted, live, adopt=options["adopt"], check_mode=check_mode, filled_in=filled_in
    )
    result["queue"], result["findings"] = result.pop("object"), _lacking(api, options)
    return (
        set_gate(api, result, options, check_mode=check_mode)
        if options["state"] != "present"
        else result
    )


def require_legal_weight(options: QueueOptions) -> None:
    if not 1 <= options["weight"] <= 65535:
        raise FleetError(
            "bad_option", f"The queue's weight is {options['weight']}.", "Give one from 1 to 65535."
        )


def queue_manifest(options: Json, live_spec: Json) -> Json:
    require_legal_weight(options)
    stored = {**live_spec, "guarantee": live_spec.get("guarantee", {}).get("resource")}
    limits = {name: _spelt_as_stored(options[name], stored.get(name) or {}) for name in LIMITS}
    _require_order(limits)
    affinity: Json = {}
    for name, groups in without_empty(options["affinity"] or {}).items():
        affinity.setdefault(_AFFINITIES[name][0], {})[_AFFINITIES[name][1]] = groups
    spec = {
        **{name: options[name] for name in ("weight", "parent", "type")},
        **limits,
        "guarantee": without_empty({"resource": limits["guarantee"]}),
        "priority": options["priority"] or None,  # Volcano's controller drops a 0 when it writes
        "reclaimable": options["reclaimable"] is not False,
        "affinity": affinity,
        "dequeueStrategy": options["dequeue_strategy"],
        "extendClusters": options["extend_clusters"],
    }
    return QUEUE.manifest({"name": options["name"]}, spec=without_empty(spec))


def gangs_in(api: Api, queue: str) -> list[str]:
    return [
        title_of(group)
        for group in api.each(POD_GROUP)
        if group.get("spec", {}).get("queue", "default") == queue
        and group.get("status", {}).get("phase") != "Completed"
    ]


def _spelt_as_stored(wanted: Json, stored: Json) -> Json:
    """A CRD keeps quantities as text, so 1024Mi would look like a change from 1Gi."""
    amounts = {name: amount(value, name) for name, value in wanted.items()}
    return {
        name: stored[name]
        if name in stored and amount(stored[name]) == amounts[name]
        else str(value)
        for name, value in wanted.items()
    }


def _require_order(limits: Json) -> None:
    fix = "For each resource, keep guarantee <= deserved <= capability."
    for lower, upper in zip(LIMITS, LIMITS[1:]):
        for name, value in limits[lower].items():
            bound = limits[upper].get(name, 0 if upper == "deserved" else value)
            if milli(value) > milli(bound):
                raise FleetError(
                    "bad_option",
                    f"The queue's {lower} of {name} is {value}, and its {upper} {bound}.",
                    fix,
                )


def _require_parent(api: Api, options: Json) -> None:
    if options["parent"] not in (None, "root") and not api.get(QUEUE, options["parent"]):
        message = f"The parent {options['parent']} of the queue {options['name']} does not exist."
        raise FleetError("parent_missing", message, "Declare it before its children.")


def _require_room_for_holdings(wanted: Json, live: Json) -> None:
    held, before = (
        in_milli(live.get("status", {}).get("allocated")),
        in_milli(live.get("spec", {}).get("capability")),
    )
    for name, cap in in_milli(wanted["spec"].get("capability")).items():
        if cap < held.get(name, 0) and cap < before.get(name, cap + 1):
            message = f"The queue {live['metadata']['name']} holds {shown(held[name])} {name}, above {shown(cap)}."
            fix = "Wait for its jobs, or set force: true. They would run on, but could not restart."
            raise FleetError("queue_holds_more", message, fix)


def _require_unused(api: Api, live: Json) -> None:
    name, status = live["metadata"]["name"], live.get("status", {})
    if name in ("default", "root"):
        raise FleetError("bad_option", f"Volcano needs the queue {name}.", "Leave it.")
    if children := [
        each["metadata"]["name"]
        for each in api.each(QUEUE)
        if each.get("spec", {}).get("parent") == name
    ]:
        raise FleetError(
            "queue_busy",
            f"The queue {name} is the parent of {some(children)}.",
            "Remove those first.",
        )
    users = gangs_in(api, name) or [
        f"{shown(n)} {key}" for key, n in in_milli(status.get("allocated")).items() if n
    ]
    if users or any(status.get(phase) for phase in ("pending", "inqueue", "running")):
        fix = "Close it with state: closed, and remove it when its jobs have ended."
        raise FleetError(
            "queue_busy", f"The queue {name} still has {some(users, 4) or 'jobs'}.", fix
        )


def _lacking(api: Api, options: Json) -> list[Finding]:
    used = {"reclaim": options["reclaimable"], "hierarchy": options["parent"] not in (None, "root")}
    needs: dict[str, Severity] = {feature: "warning" for feature, wanted in used.items() if wanted}
    config = scheduler_config.read(api, options) if needs else None
    return scheduler_config.lacking(config, needs, f"the queue {options['name']}")
