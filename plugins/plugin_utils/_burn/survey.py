"""Looks at the hosts and their Nodes, to see which GPUs can be loaded."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import cast

from ...module_utils._burn.on_host import HostState, read_host
from ...module_utils._common.findings import Finding, from_dicts
from ...module_utils._common.foreign import KubeObject
from ...module_utils._common.module import request
from ...module_utils._common.text import count, some
from ...module_utils._gpu.hardware import Gpu, HardwareFacts
from ...module_utils._gpu.health.protocol import HealthOptions
from ...module_utils._gpu.labels import hardware_labels
from ...module_utils._gpu.smi_output import gpu_processes
from ...module_utils._kube import dra
from ...module_utils._kube.api import Api
from ...module_utils._kube.busy import GpuHolders
from ...module_utils._kube.pods import GPU, claims_gpus
from .._common.fleet import Fleet, ask
from .._gpu.host_health import health_options
from .._nccl.eligibility import allocatable, obstacle_in_cluster
from .._nccl.outcome import Target
from .._nccl.survey import nodes_for_pods, why_no_gpus
from .options import BurnOptions

PROBE_MODULE = "gpufleet.ops._burn_probe"

_LEAST_HEALTH_SECONDS = 60
_USERS_SHOWN = 3


@dataclass(frozen=True)
class Load:
    """What is to be burnt on one host."""

    target: Target
    idle: list[Gpu]  # a pod gets `target.gpus` of these, and the device plugin chooses which
    nvidia_smi: str | None  # its path on the host
    notes: list[Finding]  # on the GPUs that are left out
    is_whole: bool  # none is left out, except for MIG
    has_other_work: bool


@dataclass
class Survey:
    """Each host has a load or an obstacle, never both."""

    states: dict[str, HostState] = field(default_factory=dict)  # of those that answered
    loads: dict[str, Load] = field(default_factory=dict)
    obstacles: dict[str, Finding] = field(default_factory=dict)

    def facts_of(self, host: str) -> HardwareFacts | None:
        state = self.states.get(host)
        return state["health"]["hardware"] if state else None


def survey(
    hosts: list[str],
    fleet: Fleet,
    api: Api | None,
    options: BurnOptions,
    earlier: Mapping[str, HostState],
) -> Survey:
    """A host that has an `earlier` state reports only the Xids since then."""
    health = {host: _health_options(fleet, host) for host in hosts}
    requests = {}
    for host in hosts:
        since = earlier[host]["time"] if host in earlier else None
        requests[host] = request(read_host, options=health[host], xids_since=since)
    timeout = max(options["timeout"], _LEAST_HEALTH_SECONDS)
    answers = ask(fleet, PROBE_MODULE, requests, timeout=timeout)

    nodes = [fleet.node_name(host) for host in hosts]
    planner = _Planner(api, nodes, options)  # after the hosts, which take longer to ask
    found = Survey()
    for host in hosts:
        state = answers[host].reply
        if state is None:
            found.obstacles[host] = answers[host].findings[0]
            continue
        found.states[host] = state
        planned = planner.plan(host, fleet.node_name(host), state, health[host]["nvidia_smi"])
        if isinstance(planned, Finding):
            found.obstacles[host] = planned.on(host)
        else:
            found.loads[host] = planned
    return found


def busy(gpus: str, users: list[str]) -> Finding:
    """`gpus` is as "The GPUs of node1"."""
    message = f"{gpus} are in use by {some(users, _USERS_SHOWN)}."
    return Finding("burn_skipped_busy", message, "Check it again when it is idle.", "info")


def _health_options(fleet: Fleet, host: str) -> HealthOptions:
    given = {**health_options(fleet, host), "set_facts": False}
    return cast(HealthOptions, fleet.validated("gpu_health_info", given))


class _Planner:
    """It reads the cluster once."""

    def __init__(self, api: Api | None, nodes: list[str], options: BurnOptions) -> None:
        self._options = options
        self._uses_pods = options["launcher"] == "kubernetes"
        self._holders = GpuHolders(api, nodes) if api else None
        self._nodes: dict[str, KubeObject] = {}
        self._by_dra: set[str] = set()
        if api and self._uses_pods:
            self._nodes = nodes_for_pods(api, nodes)
            self._by_dra = dra.nodes_with_gpus(api)

    def plan(
        self, host: str, node: str, state: HostState, nvidia_smi: str | None
    ) -> Load | Finding:
        """The finding says why no GPU can be loaded."""
        facts = state["health"]["hardware"]
        if not facts["gpus"]:
            return why_no_gpus(host, from_dicts(state["health"]["findings"]))
        unsplit = [gpu for gpu in facts["gpus"] if not gpu["mig_enabled"]]
        if not unsplit:
            return _uses_mig(f"all GPUs of {host}")

        runs = [f"the run {run}" for run in state["runs"]]
        pods = self._holders.on(node) if self._holders else []
        users = [*runs, *pods, *gpu_processes(facts)]
        idle = [gpu for gpu in unsplit if not gpu["processes"]]
        if runs or not idle or (users and not self._can_share(node, len(unsplit), idle)):
            return busy(f"The GPUs of {host}", users)

        free = len(idle)
        if self._uses_pods:
            obstacle = obstacle_in_cluster(node, self._nodes, self._by_dra, self._options)
            if obstacle:
                return obstacle
            if not claims_gpus(self._options):
                free = min(len(unsplit), self._offered(node)) - (self._held(node) or 0)
        if free <= 0:
            return busy(f"The GPUs of {host}", users)

        notes = []
        is_shared = bool(users) and min(free, len(idle)) < len(unsplit)
        if is_shared:
            notes.append(busy(f"Some GPUs of {host}", users))
        if len(unsplit) < len(facts["gpus"]):
            split = count(len(facts["gpus"]) - len(unsplit), "GPU")
            notes.append(_uses_mig(f"{split} of {host}"))
        doubt = self._holders.doubt_about(node) if self._holders else None
        if doubt:
            notes.append(doubt)

        ranks = free if self._options["device"] == "cuda" else 1
        model = hardware_labels(facts).get("gpu.model", "")
        target = Target(host=host, node=node, gpus=free, ranks=ranks, model=model)
        return Load(
            target, idle, nvidia_smi, notes, is_whole=not is_shared, has_other_work=bool(users)
        )

    def _can_share(self, node: str, unsplit: int, idle: list[Gpu]) -> bool:
        """Whether the burn is sure to stay off what others use on a host that is partly busy."""
        options = self._options
        if options["device"] == "cpu":
            return False
        held = self._held(node)
        if held == 0:
            return True  # it is told which GPUs are idle
        # A pod's GPUs may look idle, and only the device plugin knows which they are.
        if held is None or not self._uses_pods or node not in self._nodes:
            return False
        if options["privileged"] or claims_gpus(options):  # such a pod has them all
            return False
        is_time_sliced = self._offered(node) > unsplit
        in_use_outside_pods = unsplit - len(idle) > held
        return not is_time_sliced and not in_use_outside_pods

    def _held(self, node: str) -> int | None:
        return self._holders.whole_gpus_on(node) if self._holders else 0

    def _offered(self, node: str) -> int:
        return allocatable(self._nodes[node], GPU)


def _uses_mig(gpus: str) -> Finding:
    message = f"MIG is on for {gpus}, and the burn needs whole GPUs."
    return Finding("burn_skipped_mig", message, "None; to check them, turn MIG off first.", "info")
