"""The options of nccl_check. The module's documentation says what each means."""

from __future__ import annotations

from typing import Final, Literal

from ...module_utils._common.findings import FleetError
from ...module_utils._common.foreign import AnsibleData
from ...module_utils._common.text import some
from ...module_utils._kube.pods import PodOptions
from ...module_utils._nccl.probe.settings import Backend
from ...module_utils._scheduling.planned import PlannedOptions
from .._common.fleet import Fleet

# The least that every channel between nodes must use.
Requirement = Literal["gdrdma", "rdma", "any"]

# What the words of `command` may hold.
HOSTS_PLACEHOLDER = "{hosts}"
RANKS_PLACEHOLDER = "{ranks}"

_AT_LEAST_ONE: Final = (
    "timeout",
    "pull_timeout",
    "max_parallel",
    "ranks_per_node",
    "max_message_mib",
)
_NEED_ISOLATION: Final = ("all_pairs", "per_nic", "quarantine")
# In gpufleet_pod these fit training pods: their size, their volumes, their service account.
_FOR_TRAINING = ("cpu", "memory", "pod_patch")


class CheckOptions(PlannedOptions):
    """Those that gpu_burn_check has too."""

    hosts: list[str] | None  # None for all of the task's hosts
    launcher: Literal["kubernetes", "ssh"]
    max_parallel: int
    min_coverage_percent: float
    quarantine: bool
    max_quarantine_percent: float
    queue: str | None
    torchrun: str
    timeout: int  # seconds
    pull_timeout: int  # seconds
    image: str
    namespace: str
    cpu: str | None  # None for a small request for each rank
    memory: str | None  # likewise
    output_dir: str | None


class LaunchOptions(CheckOptions, PodOptions):
    """What the launchers go by, whichever program they run."""


class NcclOptions(LaunchOptions):
    backend: Backend
    require: Requirement
    min_busbw_gbs: float | None  # None derives it from the ports' rates; 0 asks for none
    outlier_ratio: float | None  # None for the backend's default
    isolate: bool
    all_pairs: bool
    per_nic: bool
    command: list[str] | None  # runs in place of the probe
    logs: list[str] | None  # are judged in place of running anything
    master_port: int | None  # None for a random one
    ranks_per_node: int | None  # None for one on each GPU
    max_message_mib: int | None  # None for the backend's default
    hcas: list[str] | None  # None for each host's fabric ports
    interface: str | None  # None lets the probe choose
    gdr_level: Literal["LOC", "PIX", "PXB", "PHB", "SYS"] | None
    gid_index: int | None
    ring: bool


def from_inventory(fleet: Fleet) -> AnsibleData:
    """The options that a task gets unless it gives them. They are not checked yet."""
    options: AnsibleData = dict(fleet.output_dir("nccl"))
    if not fleet.has_kubernetes():
        options["launcher"] = "ssh"
    of_pods = fleet.those_of("nccl_check", fleet.settings("gpufleet_pod"))
    options.update({name: of_pods[name] for name in of_pods if name not in _FOR_TRAINING})
    return {**options, **fleet.settings("gpufleet_nccl")}


def command_spans_hosts(options: NcclOptions) -> bool:
    """Whether the user's command starts its own ranks on the other hosts, as mpirun does."""
    words = options["command"] or []
    return any(HOSTS_PLACEHOLDER in word for word in words)


def require_consistent(options: NcclOptions) -> None:
    """Raises FleetError for what the argument spec cannot refuse."""
    for name in _AT_LEAST_ONE:
        number = options[name]
        if number is not None and number < 1:
            raise FleetError("bad_option", f"{name} is {number}.", "Give 1 or more.")

    needing_isolation = [name for name in _NEED_ISOLATION if options[name]]
    if needing_isolation and not options["isolate"]:
        message = f"{some(needing_isolation)} cannot work without isolation."
        raise FleetError("bad_option", message, "Set isolate: true.")

    if options["launcher"] == "kubernetes" and command_spans_hosts(options):
        message = "A command across hosts needs SSH between them, which pods lack."
        fix = "Use launcher: ssh, or leave {hosts} out to run it on each node alone."
        raise FleetError("bad_option", message, fix)
