"""Changes MIG layouts a few Nodes at a time, through the GPU Operator's MIG manager."""

from __future__ import annotations

import re
import time
from contextlib import suppress

from ..._common.findings import Finding, FleetError, Json
from ..._common.text import some
from ..._kube.api import Api, in_parallel
from ..._kube.kinds import NODE
from ..._kube.label_plan import manager_of, plan_labels
from ..._kube.nodes import node_not_found
from ..._kube.requests import gpu_pods
from .layouts import DISABLED, Goal, advertised, goal_for
from .progress import CONFIG, STATE, Change, is_reached, state_of

_POLL = 1
SCOPE = "gpu-mig"


class Rollout:
    def __init__(self, api: Api, options: Json) -> None:
        self._api, self._options = api, options
        self._nodes = {node["metadata"]["name"]: node for node in api.each(NODE)}
        self._before = {
            name: self._layout(name) for name in options["nodes"] if name in self._nodes
        }
        self._states = dict.fromkeys(options["nodes"], "refused")
        self._asked: list[str] = []
        self._findings: list[Finding] = []

    def run(self, *, check_mode: bool) -> Json:
        width = _width(self._options["max_unavailable"], len(self._options["nodes"]))
        goals = self._plan()
        if check_mode:
            for name in self._idle(list(goals)):
                self._states[name] = "changed"
                self._asked += [name] if self._before[name] != goals[name].layout else []
        else:
            self._roll(goals, width)
        after = {name: goals[name].layout for name in self._asked}
        return {
            "changed": bool(self._asked),
            "changed_nodes": self._asked,
            "nodes": {name: self._report(name) for name in self._states},
            "diff": {"before": {name: self._before[name] for name in after}, "after": after},
            "findings": self._findings,
        }

    def _plan(self) -> dict[str, Goal]:
        """The Nodes that must change and may. Those that are changing already come first: they are unavailable."""
        goals = {}
        for name, layout in self._options["nodes"].items():
            if name not in self._nodes:
                self._findings.append(node_not_found(name, self._nodes))
                continue
            try:
                goal = goal_for(self._nodes[name], str(layout), self._options["custom_layouts"])
                never_sliced = goal.layout == DISABLED and not self._before[name]
                if is_reached(goal, self._nodes[name]) or (
                    never_sliced and goal.is_advertised_by(self._nodes[name])
                ):
                    self._states[name] = "unchanged"
                else:
                    self._check_may_ask(name, goal)
                    goals[name], self._states[name] = goal, "not_started"
            except FleetError as error:
                self._findings.append(error.finding.on(name))
        return dict(sorted(goals.items(), key=lambda item: self._before[item[0]] != item[1].layout))

    def _check_may_ask(self, name: str, goal: Goal) -> None:
        node, metadata = self._nodes[name], self._nodes[name]["metadata"]
        if self._layout(name) == goal.layout and state_of(node) == "success":
            message = f"{name} has {goal.layout} already, yet offers {advertised(node) or 'no GPU'} and not {goal.resources}."
            raise FleetError(
                "mig_resources", message, "Check its GPUs and the device plugin's pod on it."
            )
        if not {STATE, "nvidia.com/gpu.deploy.mig-manager"} & set(metadata.get("labels", {})):
            fix = "Install the GPU Operator with migManager.enabled=true."
            raise FleetError("mig_manager_missing", f"No MIG manager runs on {name}.", fix)
        # The operator sets all-disabled by itself, so that is nobody's choice.
        adopt = self._options["adopt"] or self._layout(name) == DISABLED
        for finding in plan_labels(metadata, {CONFIG: goal.layout}, SCOPE, adopt=adopt).findings:
            raise FleetError(finding.code, finding.message, finding.fix)

    def _roll(self, goals: dict[str, Goal], width: int) -> None:
        waiting, changing = list(goals), dict[str, Change]()
        while True:
            while waiting and len(changing) < width and "failed" not in self._states.values():
                name = waiting.pop(0)
                if change := self._start(name, goals[name]):
                    changing[name] = change
            if not changing:
                break
            time.sleep(_POLL)
            in_parallel(self._refresh, changing)
            for name in list(changing):
                if is_reached(goals[name], self._nodes[name]):
                    self._states[name] = "changed"
                elif failure := changing[name].failure(
                    self._nodes[name], time.monotonic(), self._options["timeout"]
                ):
                    self._fail(name, failure)
                if self._states[name] != "not_started":
                    del changing[name]
        for name in waiting:
            message = f"{name} keeps its layout, as the rollout stopped at a failure."
            self._findings.append(
                Finding("mig_not_started", message, "Mend that, then run again.", "info", name)
            )

    def _start(self, name: str, goal: Goal) -> Change | None:
        if self._before[name] == goal.layout:
            return Change(goal, time.monotonic(), old_failure=False)
        # Asked again at its turn, as the rollout may have taken an hour to get here.
        self._refresh(name)
        node = self._nodes[name]
        try:
            self._check_may_ask(name, goal)
            if not self._idle([name]):
                return None
            metadata = {
                "name": name,
                "uid": node["metadata"]["uid"],
                "labels": {CONFIG: goal.layout},
            }
            self._api.apply(NODE, NODE.manifest(metadata), manager=manager_of(SCOPE), force=True)
        except FleetError as error:
            self._fail(name, error.finding)
            return None
        self._asked.append(name)
        return Change(goal, time.monotonic(), old_failure=state_of(node) == "failed")

    def _refresh(self, name: str) -> None:
        with suppress(
            FleetError
        ):  # the change goes on without us; if the API server stays away, it times out
            self._nodes[name] = self._api.get(NODE, name) or self._nodes[name]

    def _idle(self, names: list[str]) -> list[str]:
        if self._options["force"] or not names:
            return names
        pods = gpu_pods(self._api, names[0] if len(names) == 1 else None)
        idle = []
        for name in names:
            if users := [*pods.get(name, []), *self._options["busy"].get(name, [])]:
                message = f"The GPUs of {name} are in use by {some(users, 3)}, so its layout stays."
                self._findings.append(
                    Finding("mig_busy", message, "Drain it, or set force: true.", host=name)
                )
                self._states[name] = "refused"
            else:
                idle.append(name)
        return idle

    def _fail(self, name: str, finding: Finding) -> None:
        self._states[name] = "failed"
        self._findings.append(finding.on(name))

    def _layout(self, name: str) -> str | None:
        layout: str | None = self._nodes[name]["metadata"].get("labels", {}).get(CONFIG)
        return layout

    def _report(self, name: str) -> Json:
        known = name in self._nodes
        return {
            "state": self._states[name],
            "layout": self._layout(name) if known else None,
            "resources": advertised(self._nodes[name]) if known else {},
        }


def _width(max_unavailable: str, nodes: int) -> int:
    parts = re.fullmatch(r"([1-9]\d*)(%?)", max_unavailable.strip())
    if not parts:
        raise FleetError(
            "bad_option",
            f"max_unavailable is {max_unavailable!r}.",
            "Give a number or a share, as 2 or 10%.",
        )
    return max(int(parts[1]) * nodes // 100, 1) if parts[2] else int(parts[1])
