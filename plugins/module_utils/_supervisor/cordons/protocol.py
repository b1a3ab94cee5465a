"""What a supervisor is told of the cluster by the last playbook."""

from __future__ import annotations

from typing import TypedDict

from ..._kube.config import Whereabouts
from ..._kube.holds import HoldOptions


class Closed(TypedDict):
    """Why a host takes no launch."""

    phrase: str  # completes "node3 is …"
    fix: str


class Rules(TypedDict):
    """What does not close a Node to this run. Each is an option of supervised_run."""

    ignore_cordons: bool
    ignore_nccl_check: bool
    ignore_burn_check: bool


class ClusterView(TypedDict):
    """cluster.json, in the run's folder. Each playbook that starts the run writes it anew."""

    access: Whereabouts
    rules: Rules
    nodes: dict[str, str]  # by host, the name of its Node
    placeholder: HoldOptions | None  # None if the run has no placeholder pods
    closed: dict[str, Closed] | None  # by host; None if the playbook could not read the Nodes
