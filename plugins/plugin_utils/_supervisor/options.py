"""The options of supervised_run and supervised_run_info, whose documentation explains them."""

from __future__ import annotations

from typing import Literal, TypedDict

from ...module_utils._common.foreign import AnsibleData
from ...module_utils._kube.config import ClusterOptions
from ...module_utils._kube.holds import HoldOptions
from ...module_utils._supervisor.settings import SharedOptions


class PlaceholderOptions(HoldOptions):
    enabled: bool


class SupervisedRunOptions(SharedOptions, ClusterOptions):
    state: Literal["started", "stopped"]
    hosts: list[str] | None  # a stop needs none
    spares: list[str] | None  # None: the group gpu_spares
    command: list[str] | None  # a stop needs none
    env: AnsibleData  # a value may be of any type, and is turned into text
    code: str | None  # a folder on the controller
    checkpoint_dir: str | None
    observe: bool
    placeholder: PlaceholderOptions
    restart: bool
    restart_if_changed: bool
    ignore_cordons: bool
    ignore_nccl_check: bool
    ignore_burn_check: bool
    wait: bool


class SupervisedRunInfoOptions(TypedDict):
    name: str | None  # None: every run
    log_lines: int | None  # None: some if `host` is given, and else none
    host: str | None  # None: that of node rank 0
