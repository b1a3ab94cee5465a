"""Does a job of this shape fit, and if not, what would have to move."""

from __future__ import annotations

from collections.abc import Callable, Iterator

from .._common.findings import FleetError, Json
from .._common.text import count, some
from .._kube.kinds import title_of
from .._kube.placement import ONE_POD, selector_holds, selects, untolerated
from .._kube.pods import GPU
from .._kube.quantity import amount, in_milli
from .._kube.requests import Amounts
from .._scheduling.workload import label_values
from .search import Item, Plan, Search
from .snapshot import GPU_TOLERATION, LEAVING, Node, Pod, Snapshot

SHAPE_OPTIONS: Json = {
    "name": {"type": "str"},
    "nodes": {"type": "int", "default": 1},
    "gpus_per_node": {"type": "int", "required": True},
    "resource": {"type": "str", "default": GPU},
    "unit": {"type": "str", "choices": ["whole", "mig", "time_sliced"]},
    "cpu": {"type": "str", "default": "0"},
    "memory": {"type": "str", "default": "0"},
    "pool": {"type": "str"},
    "node_selector": {"type": "dict", "default": {}},
    "tolerations": {"type": "list", "elements": "dict", "default": []},
}


class Planner:
    def __init__(
        self,
        snapshot: Snapshot,
        budgets: list[Json],
        gang_sizes: dict[str, int],
        tolerations: list[Json],
    ) -> None:
        """`gang_sizes` has each PodGroup's minMember."""
        self._nodes = {
            node.name: node for node in snapshot.nodes if node.state in ("available", "tainted")
        }
        self._tolerations = [GPU_TOLERATION, *tolerations]
        self._budgets = {
            title_of(each): each.get("status", {}).get("disruptionsAllowed", 0) for each in budgets
        }
        self._pods: dict[Item, Pod] = {}
        self._held: dict[Pod, str] = {}  # those that stay, and why
        for pod in (pod for node in self._nodes.values() for pod in node.pods):
            covering = [title_of(each) for each in budgets if _covers(each, pod)]
            if pod.gang and gang_sizes.get(pod.gang, snapshot.gang_sizes[pod.gang]) > 1:
                self._held[pod] = "is part of a gang"
            elif pod.pinned or pod.unmodelled:
                self._held[pod] = pod.pinned or f"has {pod.unmodelled}"
            elif len(covering) > 1 or (covering and not self._budgets[covering[0]]):
                self._held[pod] = f"is protected by the disruption budget {covering[0]}"
            else:
                self._pods[
                    Item(pod.title, pod.request, self._allowing(pod), next(iter(covering), None))
                ] = pod

    def answer(self, shape: Json) -> Json:
        job, title = self._job_pod(shape), shape["name"] or _title_of_shape(shape)
        movable: dict[str, list[Item]] = {name: [] for name in self._nodes}
        for item, pod in self._pods.items():
            movable[str(pod.node)].append(item)
        plan = Search(
            {name: node.free() for name, node in self._nodes.items()}, movable, self._budgets
        ).plan(job, shape["nodes"])
        eligible = [node for name, node in self._nodes.items() if job.may_use(name)]
        large = [node for node in eligible if not _lacks(node.allocatable, job)]
        could_be_better = plan.moves or (not plan.nodes and len(large) >= shape["nodes"])
        doubts = list(self._doubts(plan, job, large)) if could_be_better else []
        caveats, is_exact = [*doubts, *self._cautions(plan)], not doubts
        answer = (
            ("after_moves" if plan.moves else "yes")
            if plan.nodes
            else "no"
            if is_exact
            else "unknown"
        )
        moves = [
            {
                "pod": pod.title,
                "from": pod.node,
                "to": node,
                "gpus": pod.gpus,
                "has_controller": pod.has_controller,
            }
            for pod, node in ((self._pods[item], node) for item, node in plan.moves.items())
        ]
        result = {
            "name": title,
            "answer": answer,
            "fits": answer == "yes",
            "nodes": sorted(plan.nodes or []),
        }
        summary = f"{title}: {self._summary(plan, shape, large)}"
        return {
            **result,
            "moves": moves,
            "minimal": is_exact,
            "caveats": caveats,
            "summary": summary,
        }

    def _job_pod(self, shape: Json) -> Item:
        if min(shape["nodes"], shape["gpus_per_node"]) < 1:
            raise FleetError(
                "bad_option",
                "A shape has nodes or gpus_per_node below 1.",
                "Give 1 or more of each.",
            )
        resource = shape["resource"]
        for name in ("cpu", "memory"):
            amount(shape[name], name)
        request = in_milli(
            {resource: shape["gpus_per_node"], "cpu": shape["cpu"], "memory": shape["memory"]}
        )
        unit = shape["unit"] or (
            "time_sliced"
            if resource.endswith(".shared")
            else "mig"
            if "/mig-" in resource
            else "whole"
        )
        selector = label_values(
            {**shape["node_selector"], **({"gpu.pool": shape["pool"]} if shape["pool"] else {})}
        )
        spec = {
            "nodeSelector": selector,
            "tolerations": [*self._tolerations, *shape["tolerations"]],
        }
        request = {name: number for name, number in {**request, **ONE_POD}.items() if number}
        return Item("", request, self._allowed(spec, {resource: unit}))

    def _allowing(self, pod: Pod) -> Callable[[str], bool]:
        units = self._nodes[str(pod.node)].units
        return self._allowed(pod.placing, {name: units.get(name) for name in pod.gpus})

    def _allowed(self, spec: Json, units: Json) -> Callable[[str], bool]:
        """A slice or a share is no substitute for a GPU, although it may go by the same name."""

        def may_use(name: str) -> bool:
            node = self._nodes[name]
            alike = all(node.units.get(resource) == unit for resource, unit in units.items())
            return alike and selects(spec, node.manifest) and not untolerated(spec, node.manifest)

        return may_use

    def _doubts(self, plan: Plan, job: Item, large: list[Node]) -> Iterator[str]:
        """Why there may be a better plan."""
        if not plan.is_exact:
            yield "The search was cut short, so there may be a plan with fewer moves."
        in_the_way = {
            pod
            for node in large
            if (short := _lacks(node.free(), job))
            for pod in node.pods
            if short & set(pod.request)
        }
        # A pod on another node matters only to a plan of two moves or more.
        far_matters = len(plan.moves) not in (1, 2) and any(
            pod not in self._held for pod in in_the_way
        )
        beyond = [
            f"{pod.title} ({pod.unmodelled})"
            for pod, why in self._held.items()
            if why == f"has {pod.unmodelled}" and (pod in in_the_way or (far_matters and pod.gpus))
        ]
        if beyond:
            yield f"The planner cannot tell where these could go, and left them in place: {some(beyond, 3)}."
        if leaving := sorted(pod.title for pod in in_the_way if pod.pinned == LEAVING):
            yield f"Room will come free when {some(leaving, 3)} has ended."
        gpuless = sorted(pod.title for pod in in_the_way if not pod.gpus and pod not in self._held)
        if gpuless and not plan.nodes:
            yield f"{some(gpuless, 3)} might move to a node without GPUs, which the planner does not consider."

    def _cautions(self, plan: Plan) -> list[str]:
        caveats = []
        if plan.nodes and (
            repelling := [
                pod.title for node in self._nodes.values() for pod in node.pods if pod.repels
            ]
        ):
            caveats.append(
                f"The anti-affinity of {some(repelling, 3)} was not followed, and may keep pods off a node."
            )
        if lost := [
            self._pods[item].title for item in plan.moves if not self._pods[item].has_controller
        ]:
            caveats.append(f"Nothing would start {some(lost, 3)} again.")
        return caveats

    def _summary(self, plan: Plan, shape: Json, large: list[Node]) -> str:
        if plan.nodes:
            after = f" after moving {count(len(plan.moves), 'pod')}" if plan.moves else ""
            return f"fits on {some(sorted(plan.nodes), 4)}{after}."
        if len(large) < shape["nodes"]:
            return f"does not fit; {count(len(large), 'available node')} could hold such a pod, even if empty."
        free = sum(max(node.free().get(shape["resource"], 0), 0) for node in large) // 1000
        held = [
            f"{pod.title} {self._held[pod]}"
            for node in large
            for pod in node.pods
            if pod in self._held and pod.gpus
        ]
        return f"no way was found to make room; its nodes have {free} free{f', and {some(held, 2)}' if held else ''}."


def _lacks(room: Amounts, job: Item) -> set[str]:
    return {name for name, number in job.request.items() if room.get(name, 0) < number}


def _covers(budget: Json, pod: Pod) -> bool:
    selector = budget["spec"].get("selector")
    return (
        budget["metadata"]["namespace"] == pod.namespace
        and selector is not None
        and selector_holds(selector, pod.labels)
    )


def _title_of_shape(shape: Json) -> str:
    what = (
        count(shape["gpus_per_node"], "GPU")
        if shape["resource"] == GPU
        else "{gpus_per_node} {resource}".format(**shape)
    )
    return f"{count(shape['nodes'], 'node')} x {what}" + (
        f" in {shape['pool']}" if shape["pool"] else ""
    )
