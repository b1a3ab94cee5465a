"""Changes MIG layouts a few Nodes at a time, through the GPU Operator's MIG manager."""

from __future__ import annotations

import re
import time
from typing import Literal, TypedDict

from ..._common.findings import Finding, FleetError
from ..._common.foreign import KubeObject
from ..._common.text import some
from ..._kube import dra
from ..._kube.api import Api, in_parallel
from ..._kube.busy import GpuHolders
from ..._kube.config import ClusterOptions
from ..._kube.dra_devices import NodeDevices
from ..._kube.kinds import NODE
from ..._kube.label_plan import manager_of, plan_labels
from ..._kube.nodes import node_not_found
from ..labels import profile_label
from .cards import Slices
from .layouts import DISABLED, Goal, advertised, as_published, fixed_layout, goal_for, labels_of
from .progress import CONFIG, STATE, Change, claims_success, is_reached, layout_of, state_of

SCOPE = "gpu-mig"
_POLL_SECONDS = 1
_MANAGER_IS_DEPLOYED = "nvidia.com/gpu.deploy.mig-manager"

NodeState = Literal[
    "unchanged",  # it had its layout already
    "changed",  # it has its layout now, or would have but for check mode
    "refused",  # it was left alone, and a finding says why
    "failed",
    "not_started",  # the rollout stopped at another Node's failure
]


class MigOptions(ClusterOptions):
    nodes: dict[str, str]  # the layout for each Node
    max_unavailable: str  # a number of Nodes, or a share such as 10%
    force: bool  # change a Node although its GPUs are in use
    busy: dict[str, list[str]]  # what uses each Node's GPUs outside Kubernetes
    custom_layouts: dict[str, Slices]
    adopt: bool  # change a layout that someone else chose
    timeout: int  # seconds for each Node


class NodeReport(TypedDict):
    state: NodeState
    layout: str | None  # what it was last asked to have; None if nothing, or if it does not exist
    resources: dict[str, int]  # the GPUs and slices that it advertises


class LayoutDiff(TypedDict):
    before: dict[str, str | None]
    after: dict[str, str]


class MigResult(TypedDict):
    changed: bool
    changed_nodes: list[str]  # those that were asked for a new layout, with success or not
    nodes: dict[str, NodeReport]
    diff: LayoutDiff
    findings: list[Finding]  # the host of each is a Node


class Rollout:
    """One run of mig_config."""

    def __init__(self, api: Api, options: MigOptions) -> None:
        self._api = api
        self._options = options
        self._nodes = {node["metadata"]["name"]: node for node in api.each(NODE)}
        self._dra = dra.Reader(api)
        self._by_dra: set[str] = set()  # the Nodes on which DRA stands in for the device plugin
        for name, devices in self._dra.devices().items():
            if name in self._nodes and not advertised(self._nodes[name]):
                self._by_dra.add(name)
                self._nodes[name] = as_published(self._nodes[name], devices)
        self._unread: dict[str, Finding] = {}  # why a Node's last reading failed
        self._layout_before = {name: layout_of(node) for name, node in self._nodes.items()}
        self._states: dict[str, NodeState] = dict.fromkeys(options["nodes"], "refused")
        self._asked: dict[str, str] = {}  # the new layout of each Node that was asked for one
        self._findings: list[Finding] = []

    def run(self, *, check_mode: bool) -> MigResult:
        """A Node that is refused does not stop the others. After a failure, none is started."""
        at_once = _nodes_at_once(self._options["max_unavailable"], len(self._options["nodes"]))
        goals = self._plan()
        if check_mode:
            self._pretend(goals)
        else:
            self._roll(goals, at_once)

        before = {name: self._layout_before[name] for name in self._asked}
        return MigResult(
            changed=bool(self._asked),
            changed_nodes=list(self._asked),
            nodes={name: self._report(name) for name in self._states},
            diff=LayoutDiff(before=before, after=self._asked),
            findings=self._findings,
        )

    def _plan(self) -> dict[str, Goal]:
        """The Nodes that must change and may, in the order of their turns."""
        under_way = {}
        to_ask = {}
        for name, layout in self._options["nodes"].items():
            if name not in self._nodes:
                self._findings.append(node_not_found(name, self._nodes))
                continue
            try:
                goal = self._goal_if_different(self._nodes[name], str(layout))
                if goal is None:
                    self._states[name] = "unchanged"
                    continue
                self._check_may_ask(name, goal)
            except FleetError as error:
                self._findings.append(error.finding.on(name))
                continue

            self._states[name] = "not_started"
            if self._was_asked_before(name, goal):
                under_way[name] = goal
            else:
                to_ask[name] = goal
        # Those that are changing already come first, as they count among the unavailable.
        return {**under_way, **to_ask}

    def _goal_if_different(self, node: KubeObject, layout: str) -> Goal | None:
        """None if the Node has the layout. Raises FleetError if it cannot have it."""
        fixed = fixed_layout(node)
        if fixed and not _has_manager(node):
            _require_same(node, fixed, profile_label(layout))
            return None
        goal = goal_for(node, layout, self._options["custom_layouts"])
        if _needs_no_change(goal, node):
            return None
        return goal

    def _was_asked_before(self, name: str, goal: Goal) -> bool:
        return self._layout_before[name] == goal.layout

    def _check_may_ask(self, name: str, goal: Goal) -> None:
        """Raises FleetError if asking would be of no use, or would undo someone else's choice."""
        node = self._nodes[name]
        if claims_success(goal, node):
            offered = advertised(node) or "no GPU"
            message = (
                f"{name} has {goal.layout} already, yet offers {offered} and not {goal.resources}."
            )
            fix = "Check its GPUs and the device plugin's pod on it."
            if name in self._by_dra:
                fix = "Delete the NVIDIA DRA driver's pod on it, so that it looks again."
            raise FleetError("mig_resources", message, fix)

        if not _has_manager(node):
            fix = "Install the GPU Operator with migManager.enabled=true."
            raise FleetError("mig_manager_missing", f"No MIG manager runs on {name}.", fix)

        # The operator sets all-disabled by itself, so that is nobody's choice.
        adopt = self._options["adopt"] or layout_of(node) == DISABLED
        plan = plan_labels(node["metadata"], {CONFIG: goal.layout}, SCOPE, adopt=adopt)
        if plan.findings:
            conflict = plan.findings[0]
            raise FleetError(conflict.code, conflict.message, conflict.fix)

    def _pretend(self, goals: dict[str, Goal]) -> None:
        for name in self._refuse_busy(list(goals)):
            self._states[name] = "changed"
            if not self._was_asked_before(name, goals[name]):
                self._asked[name] = goals[name].layout

    def _roll(self, goals: dict[str, Goal], at_once: int) -> None:
        waiting = list(goals)
        changing: dict[str, Change] = {}
        while True:
            while waiting and len(changing) < at_once and not self._has_failed():
                name = waiting.pop(0)
                change = self._start(name, goals[name])
                if change:
                    changing[name] = change
            if not changing:
                break
            time.sleep(_POLL_SECONDS)
            changing = self._poll(changing)

        for name in waiting:
            message = f"{name} keeps its layout, as the rollout stopped at a failure."
            fix = "Mend that, then run again."
            self._findings.append(Finding("mig_not_started", message, fix, "info", name))

    def _has_failed(self) -> bool:
        return "failed" in self._states.values()

    def _start(self, name: str, goal: Goal) -> Change | None:
        """Asks the MIG manager. None if the Node turns out to be busy, or cannot be asked."""
        if self._was_asked_before(name, goal):
            return self._change(name, goal, old_failure=False)

        # Checked again at its turn, as the rollout may have taken an hour to get here.
        self._refresh(name)
        node = self._nodes[name]
        try:
            self._check_may_ask(name, goal)
            idle = self._refuse_busy([name])
            if not idle:
                return None
            self._set_layout(node, goal.layout)
        except FleetError as error:
            self._fail(name, error.finding)
            return None
        self._asked[name] = goal.layout
        return self._change(name, goal, old_failure=state_of(node) == "failed")

    def _change(self, name: str, goal: Goal, *, old_failure: bool) -> Change:
        return Change(goal, self._api.clock(), old_failure, by_dra=name in self._by_dra)

    def _set_layout(self, node: KubeObject, layout: str) -> None:
        metadata = {
            "name": node["metadata"]["name"],
            "uid": node["metadata"]["uid"],
            "labels": {CONFIG: layout},
        }
        self._api.apply(NODE, NODE.manifest(metadata), manager=manager_of(SCOPE), force=True)

    def _poll(self, changing: dict[str, Change]) -> dict[str, Change]:
        """Notes the changes that have ended, and returns the others."""
        in_parallel(self._refresh, changing)
        still_changing = {}
        for name, change in changing.items():
            node = self._nodes[name]
            if is_reached(change.goal, node):
                self._states[name] = "changed"
                continue
            failure = change.failure(node, self._api.clock(), self._options["timeout"])
            if failure:
                self._fail(name, self._unread.get(name, failure))
            else:
                still_changing[name] = change
        return still_changing

    def _refresh(self, name: str) -> None:
        try:
            node = self._api.get(NODE, name)
            if node and name in self._by_dra:
                node = as_published(node, self._dra.devices(name).get(name, NodeDevices()))
        except FleetError as error:
            # The change goes on without us. If the API server stays away, it times out.
            self._unread[name] = error.finding
            return
        self._unread.pop(name, None)
        if node:
            self._nodes[name] = node

    def _refuse_busy(self, names: list[str]) -> list[str]:
        """Refuses the Nodes whose GPUs are in use, or may be, and returns the others."""
        if self._options["force"] or not names:
            return names
        holders = GpuHolders(self._api, names)

        idle = []
        for name in names:
            refusal = self._why_busy(name, holders)
            if refusal:
                self._findings.append(refusal)
                self._states[name] = "refused"
            else:
                idle.append(name)
        return idle

    def _why_busy(self, name: str, holders: GpuHolders) -> Finding | None:
        users = [*holders.on(name), *self._options["busy"].get(name, [])]
        if users:
            message = f"The GPUs of {name} are in use by {some(users, 3)}, so its layout stays."
            return Finding("mig_busy", message, "Drain it, or set force: true.", host=name)
        doubt = holders.doubt_about(name)
        if doubt:  # a new layout would end that work
            message = f"{doubt.message} Its layout stays."
            return Finding(doubt.code, message, f"{doubt.fix} Or set force: true.", host=name)
        return None

    def _fail(self, name: str, finding: Finding) -> None:
        self._states[name] = "failed"
        self._findings.append(finding.on(name))

    def _report(self, name: str) -> NodeReport:
        state = self._states[name]
        if name not in self._nodes:
            return NodeReport(state=state, layout=None, resources={})
        node = self._nodes[name]
        return NodeReport(state=state, layout=layout_of(node), resources=advertised(node))


def _has_manager(node: KubeObject) -> bool:
    labels = labels_of(node)
    return STATE in labels or _MANAGER_IS_DEPLOYED in labels


def _require_same(node: KubeObject, fixed: str, wanted: str) -> None:
    if wanted == fixed:
        return
    message = f"The GKE node pool of {node['metadata']['name']} has {fixed}, and not {wanted}."
    fix = f"Give it {fixed}, or none. Another layout needs a new pool, with its gpu-partition-size."
    raise FleetError("mig_layout", message, fix)


def _needs_no_change(goal: Goal, node: KubeObject) -> bool:
    # Such a Node may have no MIG manager, which would say `success`.
    stays_without_mig = goal.layout == DISABLED and not layout_of(node)
    if stays_without_mig:
        return goal.is_advertised_by(node)
    return is_reached(goal, node)


def _nodes_at_once(max_unavailable: str, nodes: int) -> int:
    parts = re.fullmatch(r"(?P<number>[1-9]\d*)(?P<percent>%?)", max_unavailable.strip())
    if not parts:
        message = f"max_unavailable is {max_unavailable!r}."
        raise FleetError("bad_option", message, "Give a number or a share, as 2 or 10%.")
    number = int(parts["number"])
    if parts["percent"]:
        return max(number * nodes // 100, 1)
    return number
