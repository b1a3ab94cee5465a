"""Reads the cluster once, and answers all that is asked of its GPUs."""

from __future__ import annotations

from collections import Counter

from .._common.findings import Json
from .._kube.api import Api, all_if_installed
from .._kube.config import CONNECTION_OPTIONS
from .._kube.kinds import DISRUPTION_BUDGET, NODE, POD, POD_GROUP, title_of
from .._kube.quantity import in_milli
from .._kube.requests import UNFINISHED
from .._scheduling.jobs.explain import schedulers_word
from . import counts
from .fit import SHAPE_OPTIONS, Planner
from .snapshot import Pod, Snapshot, whole_gpus

CAPACITY_OPTIONS: Json = {
    **CONNECTION_OPTIONS,
    "fit": {"type": "list", "elements": "dict", "default": [], "options": SHAPE_OPTIONS},
    "tolerations": {"type": "list", "elements": "dict", "default": []},
}


def read_snapshot(api: Api, options: Json) -> Snapshot:
    return Snapshot.of(
        api.each(NODE), api.each(POD, fieldSelector=UNFINISHED), options["tolerations"]
    )


def capacity(api: Api, snapshot: Snapshot, options: Json) -> Json:
    groups = {title_of(group): group for group in all_if_installed(api, POD_GROUP)}
    rows = [counts.node_row(node) for node in snapshot.nodes]
    answers = []
    if options["fit"]:
        sizes = {name: group.get("spec", {}).get("minMember", 1) for name, group in groups.items()}
        planner = Planner(
            snapshot, list(api.each(DISRUPTION_BUDGET)), sizes, options["tolerations"]
        )
        answers = [planner.answer(shape) for shape in options["fit"]]
    return {
        "nodes": rows,
        "totals": counts.sums(rows),
        "pools": counts.pools(rows),
        "unavailable": counts.unavailable(rows),
        "fragmentation": counts.fragmentation(rows),
        "pending": [
            {
                "name": pod.name,
                "namespace": pod.namespace,
                "gpus": pod.gpus,
                "gang": pod.gang,
                "reason": pod.waits_because,
            }
            for pod in snapshot.pending
        ],
        "pending_gangs": _waiting_gangs(groups, snapshot.pending),
        "fit": answers,
    }


def _waiting_gangs(groups: dict[str, Json], pending: list[Pod]) -> list[Json]:
    """Some have no pods yet, as their controller waits for the queue to admit them."""
    asked: dict[str, Counter[str]] = {}
    for pod in pending:
        asked.setdefault(pod.gang or "", Counter()).update(pod.gpus)
    gangs = []
    for name, group in groups.items():
        spec = group.get("spec", {})
        gpus = whole_gpus(in_milli(spec.get("minResources"))) or dict(asked.get(name, {}))
        if gpus and (
            name in asked
            or group.get("status", {}).get("phase", "Pending") in ("Pending", "Inqueue")
        ):
            row = {
                "name": name,
                "queue": spec.get("queue", "default"),
                "pods": spec.get("minMember", 1),
                "gpus": gpus,
            }
            gangs.append({**row, "reason": schedulers_word([], group, [])})
    members = Counter(pod.gang for pod in pending)
    reasons = {pod.gang: pod.waits_because for pod in pending}
    for name in (name for name in asked if name and name not in groups):
        gangs.append(
            {
                "name": name,
                "queue": None,
                "pods": members[name],
                "gpus": dict(asked[name]),
                "reason": reasons[name],
            }
        )
    return gangs
