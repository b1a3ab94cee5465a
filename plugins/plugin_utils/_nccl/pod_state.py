"""Where a probe's pod stands, and why it has not started."""

from __future__ import annotations

from dataclasses import dataclass

from ...module_utils._common.findings import Finding
from ...module_utils._common.foreign import KubeObject
from ...module_utils._kube.pods import GPU
from .eligibility import busy
from .outcome import Target

_PULL_FAILURES = ("ErrImagePull", "ImagePullBackOff", "ErrImageNeverPull", "InvalidImageName")
_START_FAILURES = (
    "CreateContainerConfigError",
    "CreateContainerError",
    "RunContainerError",
    "StartError",
)
# Both schedulers give every such pod the reason Unschedulable, so only their words tell these.
_GPUS_TAKEN = f"Insufficient {GPU}"
_WAITS_FOR_GANG = "can possibly be assigned"


@dataclass(frozen=True)
class PodState:
    pod: str = ""  # its name, once it has started
    unplaced: bool = False  # no scheduler has given it a Node
    waits_for_gang: bool = False  # it would fit, and another pod of its gang does not
    pulling: bool = False
    exit_code: int | None = None  # None until it has exited
    obstacle: Finding | None = None  # why it has not started
    hopeless: bool = False  # it has not started, and waiting will not help

    @property
    def started(self) -> bool:
        return bool(self.pod)

    @property
    def ended(self) -> bool:
        return self.hopeless or self.exit_code is not None

    @property
    def failed(self) -> bool:
        return self.hopeless or bool(self.exit_code)


def pod_state(target: Target, pod: KubeObject | None, events: list[KubeObject]) -> PodState:
    """`pod` is None if the Job has made none. `events` are those of both, oldest first."""
    node = target.node
    warning = _last_warning(events)
    if pod is None:
        return _not_created(node, warning)

    status = pod.get("status", {})
    container = _container_state(status)
    detail = container.get("waiting") or container.get("terminated") or {}
    said = _first_given(detail.get("message"), warning, "the kubelet has not reported on it")
    if detail.get("reason") in _PULL_FAILURES:
        message = f"{node} cannot pull the image: {said}"
        fix = "Check image and image_pull_secrets, and that the node reaches the registry."
        return PodState(obstacle=Finding("image_pull_failed", message, fix), hopeless=True)
    if detail.get("reason") in _START_FAILURES:
        message = f"The probe cannot start on {node}: {said}"
        fix = "Use an image that has python3 and PyTorch, and check runtime_class."
        return PodState(obstacle=Finding("probe_not_started", message, fix), hopeless=True)

    if "running" in container or "terminated" in container:
        exit_code = container.get("terminated", {}).get("exitCode")
        return PodState(pod=pod["metadata"]["name"], exit_code=exit_code)
    if not pod["spec"].get("nodeName"):
        return _not_scheduled(target, status, warning)
    if _is_pulling(events):
        message = f"{node} is still pulling the image."
        fix = "Pull the image on the nodes beforehand, or raise pull_timeout."
        return PodState(pulling=True, obstacle=Finding("image_pull_slow", message, fix))

    message = f"The probe did not start on {node}: {_first_given(status.get('message'), said)}"
    fix = "Check the node's kubelet, the network attachment and host_mounts."
    hopeless = status.get("phase") == "Failed"
    return PodState(obstacle=Finding("probe_not_started", message, fix), hopeless=hopeless)


def _not_created(node: str, warning: str | None) -> PodState:
    message = f"No pod was created for {node}: {warning}"
    fix = (
        "Check the namespace's quota and Pod Security level; "
        "the probe needs the capability IPC_LOCK."
    )
    return PodState(obstacle=Finding("probe_refused", message, fix), hopeless=bool(warning))


def _not_scheduled(target: Target, status: KubeObject, warning: str | None) -> PodState:
    condition = None
    if status.get("conditions"):
        condition = status["conditions"][0].get("message")
    said = _first_given(condition, warning, "no scheduler has looked at it")
    if _GPUS_TAKEN in said:
        obstacle = busy(target.host, "a pod that came after the check began")
        return PodState(unplaced=True, obstacle=obstacle)
    message = f"The probe cannot be scheduled on {target.node}: {said}"
    fix = (
        "Add the tolerations that its taints need, or free what is named; "
        "with a queue, Volcano must be running."
    )
    obstacle = Finding("unschedulable", message, fix)
    return PodState(unplaced=True, waits_for_gang=_WAITS_FOR_GANG in said, obstacle=obstacle)


def _container_state(status: KubeObject) -> KubeObject:
    """Empty until the kubelet has reported on the pod's one container."""
    if not status.get("containerStatuses"):
        return {}
    state: KubeObject = status["containerStatuses"][0].get("state", {})
    return state


def _last_warning(events: list[KubeObject]) -> str | None:
    for event in reversed(events):
        if event.get("type") == "Warning":
            return str(event["message"])
    return None


def _is_pulling(events: list[KubeObject]) -> bool:
    for event in reversed(events):
        if event.get("reason") == "Pulling":
            return True
        if event.get("reason") == "Pulled":
            return False
    return False


def _first_given(*texts: str | None) -> str:
    for text in texts:
        if text:
            return text
    return ""
