"""A placeholder as Kubernetes has it: a pod with a node's GPUs, and the Job that keeps it."""

from __future__ import annotations

import hashlib
import secrets
from collections import defaultdict
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import TypedDict

from .._common.foreign import KubeObject
from .api import MANAGED_BY, MANAGER, Api
from .hold_signal import SIGNAL_FILE
from .kinds import JOB, POD, Kind
from .placement import REQUIRED
from .pods import without_empty

LABEL = "gpufleet.ops/placeholder"
SELECTOR = "gpufleet.ops/placeholder-job"  # the label by which a Job adopts a pod
OURS = f"{LABEL},{MANAGED_BY}={MANAGER}"

_RUN = "run.gpufleet.ops/"
_HAS_A_RUN = 'set -- /holds/*; [ -e "$1" ]'
# SIGTERM does not end it. So an evicted pod holds the GPUs through its grace period, during which
# the Job waits out its back-off (10 s, doubling with each loss) and makes the next one.
_ON_SIGTERM = f'trap "" TERM; {_HAS_A_RUN} && echo > /holds/{SIGNAL_FILE}'
# A trap would wait for a sleep in the foreground, and the grace period may be shorter.
_SCRIPT = f"trap '{_ON_SIGTERM}' TERM; while {_HAS_A_RUN}; do sleep 2 & wait; done"
_GRACE_SECONDS = 30
_NEVER_GIVE_UP = 2**31 - 1
_KEEP_FINISHED_SECONDS = 600
_FINISHED = ("Succeeded", "Failed")
_STARTING = ("ContainerCreating", "PodInitializing")


class HoldOptions(TypedDict):
    """Those suboptions of supervised_run's `placeholder` that go into the manifests."""

    namespace: str
    image: str
    image_pull_secrets: list[str]
    priority_class: str | None
    runtime_class: str | None


@dataclass
class Placeholder:
    """What one node has. Pods that failed stay until their Job is deleted."""

    job: KubeObject | None = None
    pods: list[KubeObject] = field(default_factory=list)

    @property
    def runs(self) -> dict[str, str]:
        """The annotations that name the runs which use it."""
        runs = {}
        if self.job:
            runs.update(runs_of(self.job))
        for each in self.pods:
            is_being_removed = each["metadata"].get("deletionGracePeriodSeconds") == 0
            if not is_being_removed:
                runs.update(runs_of(each))
        return runs

    def unfinished_pods(self) -> list[KubeObject]:
        return [each for each in self.pods if each["status"]["phase"] not in _FINISHED]

    def holding_pod(self) -> KubeObject | None:
        """The pod that is bound to the node and is not ending."""
        for each in self.unfinished_pods():
            is_ending = "deletionTimestamp" in each["metadata"] or _has_exited_well(each)
            if each["spec"].get("nodeName") and not is_ending:
                return each
        return None

    def ended_by_itself(self) -> bool:
        return any(map(_has_exited_well, self.pods))

    def why_not_holding(self) -> str:
        if not self.pods:
            return "It has no pod."
        newest = max(self.pods, key=_recency)
        name = newest["metadata"]["name"]
        status = newest["status"]
        if _has_exited_well(newest):
            return f"The pod {name} ended, as it found no run in its folder."
        if status["phase"] == "Failed":
            return f"The pod {name} failed: {status.get('message', 'no reason was given')}"
        if "deletionTimestamp" in newest["metadata"]:
            return f"The pod {name} is being deleted."
        for condition in status.get("conditions", []):
            if condition["type"] == "PodScheduled" and condition.get("message"):
                return f"The pod {name} cannot be scheduled: {condition['message']}"
        return f"The pod {name} has not been scheduled."


def by_node(jobs: list[KubeObject], pods: list[KubeObject]) -> dict[str, Placeholder]:
    placeholders: dict[str, Placeholder] = defaultdict(Placeholder)
    for each in jobs:
        placeholders[node_of(each["spec"]["template"]["spec"])].job = each
    for each in pods:
        placeholders[node_of(each["spec"])].pods.append(each)
    return dict(placeholders)


def node_of(spec: KubeObject) -> str:
    """The node that a placeholder's pod is bound to, or waits for."""
    if spec.get("nodeName"):
        return str(spec["nodeName"])
    terms = spec["affinity"]["nodeAffinity"][REQUIRED]["nodeSelectorTerms"]
    return str(terms[0]["matchFields"][0]["values"][0])


def run_key(run: str) -> str:
    """The annotation by which a run says that it uses a placeholder."""
    return _RUN + _digest(run)[:8]


def runs_of(thing: KubeObject) -> dict[str, str]:
    annotations = thing["metadata"].get("annotations", {})
    return {key: run for key, run in annotations.items() if key.startswith(_RUN)}


def annotate(
    api: Api, kind: Kind, thing: KubeObject, annotations: Mapping[str, str | None]
) -> None:
    metadata = thing["metadata"]
    patch = {"metadata": {"annotations": annotations}}
    api.merge(kind, metadata["name"], patch, metadata["namespace"])


def has_finished(job: KubeObject) -> bool:
    """Whether it will make no more pods."""
    if job["status"].get("succeeded"):
        return True
    for condition in job["status"].get("conditions", []):
        if condition["type"] in ("Complete", "Failed") and condition["status"] == "True":
            return True
    return False


def is_running(pod: KubeObject) -> bool:
    return bool(_container_status(pod).get("started"))


def is_being_evicted(pod: KubeObject) -> bool:
    """By the Eviction API, as `kubectl drain` does it. Kubernetes tells that from 1.26 on."""
    if "deletionTimestamp" not in pod["metadata"]:
        return False
    conditions = pod["status"].get("conditions", [])
    return any(each.get("reason") == "EvictionByEvictionAPI" for each in conditions)


def is_read_only(pod: KubeObject) -> bool:
    for container in pod["spec"]["containers"]:
        for mount in container.get("volumeMounts", []):
            if mount["name"] == "holds":
                return bool(mount.get("readOnly"))
    return False


def start_failure(pod: KubeObject) -> str | None:
    """Why the container cannot start, such as an image that cannot be pulled."""
    waiting = _container_state(pod).get("waiting", {})
    reason = waiting.get("reason")
    if not reason or reason in _STARTING:
        return None
    return f"{reason}: {waiting.get('message', 'no message')}"


def labels(node: str) -> dict[str, str]:
    return {MANAGED_BY: MANAGER, LABEL: "true", SELECTOR: _job_name(node)}


def pod_spec(
    node: str,
    gpus: Mapping[str, object],
    folder: str,
    options: HoldOptions,
    *,
    read_only: bool = False,
) -> KubeObject:
    """A pod that requests `gpus` for as long as the node's `folder` has a file in it.

    One that is `read_only` cannot tell its host of a SIGTERM.
    """
    container = {
        "name": "hold",
        "image": options["image"],
        "command": ["sh", "-c", _SCRIPT],
        # A container that exits at once reads as running for a moment, but never as started.
        "startupProbe": {
            "exec": {"command": ["sh", "-c", _HAS_A_RUN]},
            "periodSeconds": 1,
            "timeoutSeconds": 10,
            "failureThreshold": 60,
        },
        "resources": {
            "requests": {"cpu": "1m", "memory": "8Mi", **gpus},
            "limits": {"cpu": "100m", "memory": "64Mi", **gpus},  # a quota may demand both
        },
        "volumeMounts": [{"name": "holds", "mountPath": "/holds", "readOnly": read_only}],
    }
    # Not nodeName. While the device plugin is away, the kubelet would fail one pod after another
    # and the Job's back-off would grow to 10 minutes. The scheduler keeps one pod waiting.
    on_node = {"matchFields": [{"key": "metadata.name", "operator": "In", "values": [node]}]}
    spec = {
        "affinity": {"nodeAffinity": {REQUIRED: {"nodeSelectorTerms": [on_node]}}},
        "restartPolicy": "OnFailure",
        "terminationGracePeriodSeconds": _GRACE_SECONDS,
        "automountServiceAccountToken": False,
        "tolerations": [{"operator": "Exists"}],  # the ranks stay through a taint, so this must
        "priorityClassName": options["priority_class"],
        "runtimeClassName": options["runtime_class"],
        "imagePullSecrets": [{"name": name} for name in options["image_pull_secrets"]],
        "containers": [container],
        "volumes": [{"name": "holds", "hostPath": {"path": folder, "type": "Directory"}}],
    }
    return without_empty(spec)


def pod(node: str, spec: KubeObject, runs: dict[str, str], options: HoldOptions) -> KubeObject:
    metadata = {
        # Not generateName, with which a request that is repeated makes a second pod.
        "name": f"{_job_name(node)}-{secrets.token_hex(3)}",
        "namespace": options["namespace"],
        "labels": labels(node),
        "annotations": runs,
    }
    return POD.manifest(metadata, spec=spec)


def job(node: str, spec: KubeObject, runs: dict[str, str], options: HoldOptions) -> KubeObject:
    metadata = {
        "name": _job_name(node),
        "namespace": options["namespace"],
        "labels": labels(node),
        "annotations": runs,
    }
    job_spec = {
        "completions": 1,
        "backoffLimit": _NEVER_GIVE_UP,
        "ttlSecondsAfterFinished": _KEEP_FINISHED_SECONDS,
        "manualSelector": True,
        "selector": {"matchLabels": {SELECTOR: _job_name(node)}},
        "template": {"metadata": {"labels": labels(node)}, "spec": spec},
    }
    return JOB.manifest(metadata, spec=job_spec)


def _job_name(node: str) -> str:
    """Short enough for a label's value, and for a pod's name after it."""
    readable = node[:28].replace(".", "-").rstrip("-")
    return f"gpufleet-hold-{readable}-{_digest(node)[:12]}"


def _container_state(pod: KubeObject) -> KubeObject:
    return dict(_container_status(pod).get("state", {}))


def _container_status(pod: KubeObject) -> KubeObject:
    for container in pod["status"].get("containerStatuses", []):
        if container["name"] == "hold":
            return dict(container)
    return {}


def _has_exited_well(pod: KubeObject) -> bool:
    exit_code = _container_state(pod).get("terminated", {}).get("exitCode")
    return bool(pod["status"]["phase"] == "Succeeded" or exit_code == 0)


def _recency(pod: KubeObject) -> tuple[str, bool]:
    """Timestamps are in whole seconds, so a pod may tie with the one that it replaces."""
    metadata = pod["metadata"]
    return metadata["creationTimestamp"], "deletionTimestamp" not in metadata


def _digest(text: str) -> str:
    return hashlib.sha256(text.encode()).hexdigest()
