"""The options of rdma_check. plugins/modules/rdma_check.py says what each means."""

from __future__ import annotations

from typing import Final, Literal

from ...module_utils._common.findings import FleetError
from ...module_utils._common.foreign import AnsibleData
from ...module_utils._kube.config import ClusterOptions
from .._common.fleet import Fleet

_NOT_NEGATIVE: Final = ("min_gbit", "gid_index")
_AT_LEAST_ONE: Final = ("seconds", "timeout", "max_parallel", "message_kib", "queue_pairs")
_FIRST_TCP_PORTS = range(1024, 65001)


class RdmaOptions(ClusterOptions):
    hosts: list[str] | None
    min_gbit: float | None  # None for a share of the link rate
    outlier_ratio: float
    seconds: int
    memory: Literal["auto", "gpu", "host"]
    gid_index: int | None  # None to choose one for each port
    message_kib: int
    queue_pairs: int
    ib_write_bw: str
    extra_args: list[str]
    tcp_port: int | None
    timeout: int
    max_parallel: int
    min_coverage_percent: float
    output_dir: str | None


def from_inventory(fleet: Fleet) -> AnsibleData:
    """The options that a task gets unless it gives them. They are not checked yet."""
    return {**fleet.output_dir("rdma"), **fleet.settings("gpufleet_rdma")}


def require_in_range(options: RdmaOptions) -> None:
    """Raises FleetError for what the argument spec cannot refuse."""
    for name in _AT_LEAST_ONE:
        _require(name, options[name], options[name] >= 1, "1 or more")
    for optional in _NOT_NEGATIVE:
        number = options[optional]
        _require(optional, number, number is None or number >= 0, "0 or more")
    ratio = options["outlier_ratio"]
    _require("outlier_ratio", ratio, 0 <= ratio < 1, "0 or more, and less than 1")
    percent = options["min_coverage_percent"]
    _require("min_coverage_percent", percent, 0 <= percent <= 100, "0 to 100")
    port = options["tcp_port"]
    _require("tcp_port", port, port is None or port in _FIRST_TCP_PORTS, "1024 to 65000")


def _require(name: str, value: float | None, is_in_range: bool, expected: str) -> None:
    if not is_in_range:
        raise FleetError("bad_option", f"{name} is {value}.", f"Give {expected}.")
