"""Whether the MIG manager has done what it was asked, from a Node's labels and resources."""

from __future__ import annotations

from dataclasses import dataclass

from ..._common.findings import Finding, Json
from .layouts import Goal, advertised

CONFIG = "nvidia.com/mig.config"
STATE = "nvidia.com/mig.config.state"

_STALE_FOR = 30  # seconds for which the previous layout's state may linger


def state_of(node: Json) -> str | None:
    state: str | None = node["metadata"].get("labels", {}).get(STATE)
    return state


def is_reached(goal: Goal, node: Json) -> bool:
    """`success` alone may be the previous layout's. The resources tell."""
    asked = node["metadata"].get("labels", {}).get(CONFIG) == goal.layout
    return asked and state_of(node) == "success" and goal.is_advertised_by(node)


@dataclass
class Change:
    """One Node on its way to a layout."""

    goal: Goal
    started: float
    old_failure: bool  # it already said `failed` when we asked

    def failure(self, node: Json, now: float, timeout: float) -> Finding | None:
        name, state, waited = node["metadata"]["name"], state_of(node), now - self.started
        self.old_failure = self.old_failure and state == "failed"
        fix = f"Read the log of the nvidia-mig-manager pod on {name}, mend the cause, and delete that pod to retry."
        if state == "failed" and (not self.old_failure or waited > min(_STALE_FOR, timeout)):
            return Finding(
                "mig_failed",
                f"The MIG manager failed to give {name} {self.goal.layout}.",
                fix,
                host=name,
            )
        if waited <= timeout:
            return None
        message = (
            f"After {timeout:g} s, {name} is in the state {state or 'none'} and offers {advertised(node) or 'no GPU'}; "
            f"{self.goal.layout} should give {self.goal.resources or 'none'}."
        )
        return Finding("mig_timeout", message, fix, host=name)
