"""What gpu_health_info takes and gives."""

from __future__ import annotations

from typing import Literal, TypedDict

from ..._common.findings import FindingDict
from ..hardware import AnsibleFacts, HardwareFacts, HardwareOptions

# By the worst finding: none or only notes, a warning, an error.
Health = Literal["healthy", "degraded", "unhealthy"]


class HealthOptions(HardwareOptions):
    expected_gpus: int | None  # None for as many as are on the PCI bus
    expected_ports: int | None  # fabric ports; None for any number
    expected_rate_gbit: float | None  # None for the rate of the host's fastest fabric port
    xid_hours: float  # how far back an Xid counts
    min_memlock_mib: int
    min_shm_mib: int
    max_nvme_percent: int
    nvme_paths: list[str]  # checked besides what is mounted straight from an NVMe drive
    ignore: list[str]  # the codes of findings to leave out
    set_facts: bool


class LinkCounter(TypedDict):
    port: str  # as mlx5_0:1
    counter: str  # link_downed or symbol_error
    value: int
    compared_since: str | None  # the last look's time; None if there was none to compare with


class _AlwaysReturned(TypedDict):
    changed: bool
    health: Health
    findings: list[FindingDict]  # the worst first; they name no host
    hardware: HardwareFacts  # what was judged, with `nvlinks` in each GPU


class HealthResult(_AlwaysReturned, total=False):
    pool_checks: list[str]  # the codes that a comparison with the host's pool may add
    link_counters: list[LinkCounter]  # of the fabric ports; only gpu_health_info gives them
    uid: int  # of the user with whose last look those were compared
    options: HealthOptions  # those that it was checked with
    kernel_log_read: bool  # without it, no Xid could be found
    ansible_facts: AnsibleFacts  # only with set_facts
