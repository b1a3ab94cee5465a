"""Frees the GPUs of hosts that are out: evicts their pods, and waits for their processes."""

from __future__ import annotations

import time
from collections.abc import Callable, Mapping
from http import HTTPStatus

from ...module_utils._common.findings import Finding, errors
from ...module_utils._common.foreign import KubeObject
from ...module_utils._common.text import some
from ...module_utils._gpu.facts import HARDWARE_OPTIONS
from ...module_utils._gpu.smi_output import gpu_processes
from ...module_utils._kube import holds
from ...module_utils._kube.api import Api, ApiError, in_parallel
from ...module_utils._kube.kinds import JOB, NODE, POD, title_of
from ...module_utils._kube.nodes import is_ready
from .._common.fleet import Fleet, findings_of
from .._gpu.host_health import health_options
from .gpu_pods import GpuPods, is_ending, loss_from_evicting
from .results import Outcome

_POLL_SECONDS = 2
_HOST_SECONDS = 180  # for a host to answer; nvidia-smi has a shorter limit of its own


class GpuRelease:
    """What it does and finds goes into `outcomes`. `node_of` has the hosts that have a Node."""

    def __init__(
        self,
        fleet: Fleet,
        api: Api | None,
        node_of: Mapping[str, str],
        outcomes: Mapping[str, Outcome],
        say: Callable[[str], None],
    ) -> None:
        self._fleet = fleet
        self._api = api
        self._node_of = node_of
        self._outcomes = outcomes
        self._say = say

    def refuse_or_foresee(self, hosts: list[str], *, check_mode: bool) -> None:
        """Changes nothing. A host whose pods may not be evicted by this account gets an error."""
        pods = self._read_pods(hosts)
        if pods is None:
            return

        def foresee(host: str) -> None:
            node = self._node_of[host]
            outcome = self._outcomes[host]
            outcome.add(*_doubts(pods, node))
            for pod in pods.evictable(node):
                refusal = self._evict(pod, dry_run=True)
                if refusal and refusal.code == "api_forbidden":
                    outcome.add(refusal)
                    return
                if refusal and check_mode:
                    outcome.add(refusal.as_warning())
                if check_mode and not is_ending(pod):
                    _note_eviction(pod, outcome)

        in_parallel(foresee, [host for host in hosts if host in self._node_of])

    def free(self, hosts: list[str], seconds: float) -> None:
        """Returns when each host is idle, cannot be asked, or has an error that says why not."""
        clock = self._api.clock if self._api else time.monotonic
        deadline = clock() + seconds
        said = set()
        waiting = self._step(hosts)
        while waiting and clock() < deadline:
            for host, obstacles in waiting.items():
                if host not in said:
                    self._say(f"Waiting for {host}. {obstacles[0].message}")
                    said.add(host)
            time.sleep(_POLL_SECONDS)
            waiting = self._step(list(waiting))

        for host, obstacles in waiting.items():
            self._outcomes[host].add(*obstacles)
        self._remove_placeholders([host for host in hosts if host not in waiting])

    def _step(self, hosts: list[str]) -> dict[str, list[Finding]]:
        """By host that is not idle yet, why."""
        waiting = {}
        pods = self._read_pods(hosts)
        if pods:
            with_nodes = [host for host in hosts if host in self._node_of]
            each = in_parallel(lambda host: self._evict_from(host, pods), with_nodes)
            waiting = {host: obstacles for host, obstacles in zip(with_nodes, each) if obstacles}
        without_pods = [host for host in hosts if host not in waiting]
        for host, processes in self._processes(without_pods).items():
            waiting[host] = [_not_idle(host, processes)]
        return waiting

    def _evict_from(self, host: str, pods: GpuPods) -> list[Finding]:
        """Returns what keeps the Node from being rid of them."""
        assert self._api
        outcome = self._outcomes[host]
        obstacles = []
        ending = []
        for pod in pods.evictable(self._node_of[host]):
            refusal = self._evict(pod)
            if refusal:
                obstacles.append(refusal)
                continue
            ending.append(title_of(pod))
            if not is_ending(pod) and title_of(pod) not in outcome.evicted_pods:
                _note_eviction(pod, outcome)

        if not ending:
            return obstacles
        if is_ready(self._api.get(NODE, self._node_of[host]) or {}):
            obstacles.append(_not_idle(host, [f"pod {title}" for title in ending]))
        else:
            outcome.add(_never_ending(host, ending))
        return obstacles

    def _evict(self, pod: KubeObject, *, dry_run: bool = False) -> Finding | None:
        """Returns the refusal, if there is one."""
        assert self._api
        try:
            if not is_ending(pod):
                self._api.evict(pod, dry_run=dry_run)
        except ApiError as error:
            cause = error.finding
            message = f"The pod {title_of(pod)} cannot be evicted. {cause.message}"
            return Finding(cause.code, message, cause.fix)
        return None

    def _processes(self, hosts: list[str]) -> dict[str, list[str]]:
        """By host that has any, its compute processes. One that cannot tell gets a warning."""
        if not hosts:
            return {}
        arguments = {}
        for host in hosts:
            options = health_options(self._fleet, host)
            arguments[host] = {name: options[name] for name in options if name in HARDWARE_OPTIONS}
        results = self._fleet.run_module("gpufleet.ops.gpu_facts", arguments, timeout=_HOST_SECONDS)

        busy = {}
        for host, result in results.items():
            facts = result.get("ansible_facts", {}).get("gpufleet")
            if not facts or not facts["gpus"]:
                self._outcomes[host].add(_unverified(host, findings_of(host, result)))
            elif gpu_processes(facts):
                busy[host] = gpu_processes(facts)
        return busy

    def _remove_placeholders(self, hosts: list[str]) -> None:
        """A supervisor removes its own, unless it is of an earlier release or has ended."""
        host_of = {self._node_of[host]: host for host in hosts if host in self._node_of}
        if not self._api or not host_of:
            return
        for kind in (JOB, POD):  # the Jobs go first, or they would replace the pods
            try:
                for thing in self._api.each(kind, labelSelector=holds.OURS):
                    spec = thing["spec"].get("template", thing)["spec"]
                    host = host_of.get(holds.node_of(spec))
                    metadata = thing["metadata"]
                    if host and metadata.get("deletionGracePeriodSeconds") != 0:
                        self._api.delete(kind, metadata["name"], metadata["namespace"], grace=0)
                        self._outcomes[host].changed = True
            except ApiError as error:
                if error.status != HTTPStatus.FORBIDDEN:
                    raise
                for host in host_of.values():
                    self._outcomes[host].add(error.finding.as_warning())

    def _read_pods(self, hosts: list[str]) -> GpuPods | None:
        nodes = {self._node_of[host] for host in hosts if host in self._node_of}
        if not self._api or not nodes:
            return None
        return GpuPods(self._api, nodes)


def _doubts(pods: GpuPods, node: str) -> list[Finding]:
    doubts = []
    if pods.staying(node):
        message = f"{some(pods.staying(node))} will stay on {node}, as DaemonSet or mirror pods."
        fix = "Stop them yourself if they must not have its GPUs."
        doubts.append(Finding("gpu_pods_stay", message, fix, "warning"))
    if pods.unknown(node):
        doubts.append(pods.dra.unreadable(f"{some(pods.unknown(node))} may keep GPUs of {node}"))
    return doubts


def _note_eviction(pod: KubeObject, outcome: Outcome) -> None:
    outcome.evicted_pods.append(title_of(pod))
    outcome.changed = True
    loss = loss_from_evicting(pod)
    if loss:
        message = f"The evicted pod {title_of(pod)} {loss}."
        outcome.add(Finding("eviction_loses_work", message, "Tell its owner.", "warning"))


def _not_idle(host: str, users: list[str]) -> Finding:
    message = f"The GPUs of {host} are still in use by {some(users)}."
    return Finding("gpus_not_idle", message, "End that work, or raise timeout. Then run again.")


def _never_ending(host: str, pods: list[str]) -> Finding:
    message = f"The Node of {host} is not Ready, so nothing confirms the end of {some(pods)}."
    fix = (
        "They go when its kubelet returns. If the host is off, and they must start elsewhere now, "
        "delete them with --force."
    )
    return Finding("gpus_unverified", message, fix, "warning")


def _unverified(host: str, findings: list[Finding]) -> Finding:
    message = f"Whether the GPUs of {host} are idle is not known."
    for cause in errors(findings)[:1] or findings[:1]:
        message += f" {cause.message}"
    fix = "If the host is up, see that nothing runs there before you work on it."
    return Finding("gpus_unverified", message, fix, "warning")
