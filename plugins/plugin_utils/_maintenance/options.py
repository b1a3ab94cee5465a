"""The options of node_maintenance."""

from __future__ import annotations

from typing import Literal

from ...module_utils._kube.config import ClusterOptions

State = Literal["out", "in"]


class MaintenanceOptions(ClusterOptions):
    state: State
    reason: str | None
    force: bool
    wait_for_save: bool
    timeout: int
