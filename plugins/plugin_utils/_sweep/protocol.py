"""What fleet_sweep takes and gives. The module's documentation says what each key means."""

from __future__ import annotations

from typing import Literal, TypedDict

from ...module_utils._common.findings import FindingDict, FleetError
from ...module_utils._kube.config import ClusterOptions
from ...module_utils._kube.reconcile import Diff
from .._nccl.results import Verdict
from .._repair.checks import ActiveCheck

State = Literal["checked", "skipped", "failed"]


class SweepOptions(ClusterOptions):
    budget: int  # seconds
    batch: int
    checks: list[ActiveCheck] | None  # None for those that the inventory leaves on
    adopt: bool


class SweptHost(TypedDict):
    state: State
    health: str  # as the label gpu.health
    verdicts: dict[ActiveCheck, Verdict]
    reason: str | None  # why it missed a check; it completes "node3 is …"


class SweepResult(TypedDict):
    changed: bool
    diff: list[Diff]
    hosts: dict[str, SweptHost]
    bad_nodes: list[str]
    findings: list[FindingDict]
    lines: list[str]
    failure_message: str


def require_in_range(options: SweepOptions) -> None:
    if options["budget"] < 1:
        raise FleetError("bad_option", f"budget is {options['budget']}.", "Give 1 second or more.")
    if options["batch"] < 2:
        fix = "Give 2 or more, as the network checks need a peer."
        raise FleetError("bad_option", f"batch is {options['batch']}.", fix)
