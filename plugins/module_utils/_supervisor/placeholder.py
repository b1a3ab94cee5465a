"""The pods that hold a supervised run's GPUs, which Kubernetes would otherwise give away.

A node has one, whichever runs use it. It ends by itself when the last of them removes its file from
a folder on the node, so that needs no access to the cluster.

We create the first pod ourselves: it holds the GPUs at once, and a refusal comes straight back to
us. A Job then adopts it, and replaces it whenever it is lost. The manifests are in _kube/holds.py.
"""

from __future__ import annotations

import time
from dataclasses import dataclass, field
from http import HTTPStatus

from .._common.findings import Finding, FleetError
from .._common.foreign import KubeObject
from .._kube import holds
from .._kube.api import Api, ApiError, in_parallel
from .._kube.holds import HoldOptions, Placeholder
from .._kube.kinds import JOB, NODE, POD, Kind
from .._kube.refusals import refusal_in
from .._kube.requests import is_gpu

_WAIT_SECONDS = 12
_POLL_SECONDS = 0.5
# A pod whose container has exited still reads as Running until its kubelet has reported.
_STATUS_LAG_SECONDS = 4
_MOST_PODS = 2  # that one call creates for a node; the Job goes on trying after that


def hold(
    api: Api, run: str, folders: dict[str, str], options: HoldOptions
) -> tuple[bool, list[Finding]]:
    """`folders` is by Node. Returns whether anything changed, and what could not be done.

    It waits a few seconds, for all nodes at once, until each pod is seen to run.
    """
    reconciler = _Reconciler(api, run, options)
    nodes = [_Node(name, folder) for name, folder in folders.items()]
    deadline = time.monotonic() + _WAIT_SECONDS
    waiting = reconciler.reconcile(nodes)
    while waiting and time.monotonic() < deadline:
        time.sleep(_POLL_SECONDS)
        waiting = reconciler.reconcile(waiting)

    findings = [node.finding for node in nodes if node.finding]
    if reconciler.jobs_refused and any(node.has_placeholder for node in nodes):
        findings.append(_not_kept(reconciler.jobs_refused))
    return reconciler.changed, findings


def release(api: Api, run: str, options: HoldOptions, *, check_mode: bool) -> bool:
    """Remove the placeholders that no other run uses. Returns whether the run had any."""
    placeholders, _refusal = _read(api, options["namespace"])
    key = holds.run_key(run)
    ours = [each for each in placeholders.values() if key in each.runs]

    def release_one(placeholder: Placeholder) -> None:
        if len(placeholder.runs) == 1:
            _delete(api, placeholder)
            return
        if placeholder.job:
            holds.annotate(api, JOB, placeholder.job, {key: None})
        for pod in placeholder.pods:
            if key in holds.runs_of(pod):
                holds.annotate(api, POD, pod, {key: None})

    if not check_mode:
        in_parallel(release_one, ours)
    return bool(ours)


@dataclass
class _Node:
    """Where one call of `hold` stands with a node."""

    name: str
    folder: str  # on the node; the pod ends when it is empty
    created_pods: list[str] = field(default_factory=list)
    has_placeholder: bool = False
    settled: bool = False  # waiting longer would tell nothing new
    finding: Finding | None = None  # what to report if the wait ends now


class _Reconciler:
    def __init__(self, api: Api, run: str, options: HoldOptions) -> None:
        self._api = api
        self._options = options
        self._run = {holds.run_key(run): run}
        self._trust_old_pods_at = time.monotonic() + _STATUS_LAG_SECONDS
        self.changed = False
        self.jobs_refused: Finding | None = None

    def reconcile(self, nodes: list[_Node]) -> list[_Node]:
        """Take one step for each node. Returns those that need another look."""
        placeholders, refusal = _read(self._api, self._options["namespace"])
        if self.jobs_refused is None:
            self.jobs_refused = refusal

        def step(node: _Node) -> None:
            try:
                self._step(node, placeholders.get(node.name, Placeholder()))
            except FleetError as error:
                node.finding = _refused(node.name, error.finding, self._options["namespace"])
                node.settled = True

        in_parallel(step, nodes)
        return [node for node in nodes if not node.settled]

    def _step(self, node: _Node, placeholder: Placeholder) -> None:
        pod = placeholder.holding_pod()
        if pod:
            node.has_placeholder = True
            self._keep(node, placeholder, pod)
            self._judge(node, pod)
            return

        fix = f"See `kubectl describe pods -n {self._options['namespace']} -l {holds.LABEL}`."
        node.finding = _not_held(node.name, placeholder.why_not_holding(), fix)
        for waiting in placeholder.unfinished_pods():
            if waiting["metadata"]["name"] in node.created_pods:
                return  # the scheduler has yet to place it
        if len(node.created_pods) < _MOST_PODS:
            self._replace(node, placeholder)
        else:
            node.settled = True

    def _judge(self, node: _Node, pod: KubeObject) -> None:
        """A pod holds the GPUs from the moment it is bound, also while its image is pulled."""
        node.finding = None
        obstacle = holds.start_failure(pod)
        if obstacle:
            node.finding = _not_started(node.name, obstacle)
            node.settled = True
        elif holds.is_running(pod):
            # An older pod may have found its folder empty just before this run came.
            is_new = pod["metadata"]["name"] in node.created_pods
            node.settled = is_new or time.monotonic() >= self._trust_old_pods_at

    def _keep(self, node: _Node, placeholder: Placeholder, pod: KubeObject) -> None:
        """Put the run's name and a Job on a pod that holds the GPUs, without disturbing it."""
        job = placeholder.job
        if job and not holds.has_finished(job):
            self._add_run(JOB, job)
            return
        self._add_run(POD, pod)
        if self.jobs_refused:
            return
        if job:
            self._api.delete(JOB, job["metadata"]["name"], self._options["namespace"])
        if holds.SELECTOR not in pod["metadata"]["labels"]:
            patch = {"metadata": {"labels": holds.labels(node.name)}}
            self._api.merge(POD, pod["metadata"]["name"], patch, self._options["namespace"])
        gpus = {}
        for container in pod["spec"]["containers"]:  # a webhook may have put a sidecar first
            gpus.update(_gpus_among(container.get("resources", {}).get("limits", {})))
        self._create_job(node, gpus, {**holds.runs_of(pod), **self._run}, pod)

    def _add_run(self, kind: Kind, thing: KubeObject) -> None:
        if self._run.keys() <= holds.runs_of(thing).keys():
            return
        holds.annotate(self._api, kind, thing, self._run)
        self.changed = True

    def _replace(self, node: _Node, old: Placeholder) -> None:
        """The Job is replaced too, as it may have finished or be backing off for minutes."""
        gpus = self._allocatable_gpus(node.name)
        if not gpus:
            self._leave(node, old)
            return
        runs = dict(self._run)
        if not old.ended_by_itself():
            runs.update(old.runs)

        _delete(self._api, old)

        def create_pod(*, read_only: bool) -> KubeObject:
            spec = holds.pod_spec(node.name, gpus, node.folder, self._options, read_only=read_only)
            # The kubelet would refuse a pod while the old one is ending. The scheduler waits.
            if not old.unfinished_pods():
                spec["nodeName"] = node.name
            pod = holds.pod(node.name, spec, runs, self._options)
            self._api.create(POD, pod)
            return pod

        try:
            pod = create_pod(read_only=False)
        except ApiError:  # a policy may allow only hostPath volumes that are read-only
            pod = create_pod(read_only=True)
        self.changed = True
        node.has_placeholder = True
        node.created_pods.append(pod["metadata"]["name"])
        node.finding = None
        if not self.jobs_refused:
            self._create_job(node, gpus, runs, pod)

    def _leave(self, node: _Node, placeholder: Placeholder) -> None:
        """Kubernetes has no GPU to give away here. A Job waits for the device plugin's return."""
        node.settled = True
        if placeholder.job and not holds.has_finished(placeholder.job):
            self._add_run(JOB, placeholder.job)
        elif not placeholder.pods:
            node.finding = None

    def _create_job(
        self, node: _Node, gpus: dict[str, str], runs: dict[str, str], pod: KubeObject
    ) -> None:
        """It mounts the folder as `pod` does, which the cluster is known to admit."""
        read_only = holds.is_read_only(pod)
        spec = holds.pod_spec(node.name, gpus, node.folder, self._options, read_only=read_only)
        try:
            self._api.create(JOB, holds.job(node.name, spec, runs, self._options))
        except ApiError as error:
            self.jobs_refused = error.finding  # the pod holds the GPUs all the same
            return
        self.changed = True

    def _allocatable_gpus(self, name: str) -> dict[str, str]:
        node = self._api.get(NODE, name)
        if not node:
            return {}
        return _gpus_among(node["status"].get("allocatable", {}))


def _read(api: Api, namespace: str) -> tuple[dict[str, Placeholder], Finding | None]:
    """By Node, with the refusal if the account may not see Jobs. Pods alone still hold GPUs."""
    pods = list(api.each(POD, namespace, labelSelector=holds.OURS))
    try:
        jobs = list(api.each(JOB, namespace, labelSelector=holds.OURS))
    except ApiError as error:
        if error.status != HTTPStatus.FORBIDDEN:
            raise
        return holds.by_node([], pods), error.finding
    return holds.by_node(jobs, pods), None


def _delete(api: Api, placeholder: Placeholder) -> None:
    """The Job goes first, or it would replace the pods."""
    if placeholder.job:
        metadata = placeholder.job["metadata"]
        api.delete(JOB, metadata["name"], metadata["namespace"])
    for pod in placeholder.pods:
        api.delete(POD, pod["metadata"]["name"], pod["metadata"]["namespace"], grace=0)


def _gpus_among(resources: dict[str, str]) -> dict[str, str]:
    gpus = {}
    for name, amount in resources.items():
        if is_gpu(name) and amount != "0":
            gpus[name] = amount
    return gpus


def _not_held(node: str, reason: str, fix: str) -> Finding:
    message = f"Kubernetes may give away the GPUs of {node}, as no placeholder pod holds them."
    return Finding("gpus_not_held", f"{message} {reason}", fix, "warning")


def _refused(node: str, finding: Finding, namespace: str) -> Finding:
    refusal = refusal_in(finding.message, namespace)
    if refusal:
        return _not_held(node, finding.message, refusal.fix)
    return _not_held(node, finding.message, finding.fix)


def _not_started(node: str, reason: str) -> Finding:
    message = (
        f"The placeholder pod of {node} cannot start ({reason}). "
        "It holds the GPUs, but will not free them by itself when the run ends."
    )
    fix = "Give placeholder an image with sh and sleep that the node can pull."
    return Finding("placeholder_not_started", message, fix, "warning")


def _not_kept(refusal: Finding) -> Finding:
    message = "The placeholder pods have no Job to bring them back after a reboot or an eviction."
    fix = "Let the account list, create, patch and delete Jobs, as examples/rbac.yml does."
    return Finding("placeholder_not_kept", f"{message} {refusal.message}", fix, "warning")
