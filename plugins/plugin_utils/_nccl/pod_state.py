"""Where a probe's pod stands, and why it has not started."""

from __future__ import annotations

from dataclasses import dataclass

from ...module_utils._common.findings import Finding, Json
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


@dataclass(frozen=True)
class PodState:
    pod: str = ""  # its name, once it has started
    unplaced: bool = False
    waits_for_gang: bool = False  # it would fit, and another pod of its gang does not
    pulling: bool = False
    exit_code: int | None = None
    obstacle: Finding | None = None  # why it has not started
    hopeless: bool = False  # waiting will not help

    @property
    def started(self) -> bool:
        return bool(self.pod)


def pod_state(target: Target, pod: Json | None, events: list[Json]) -> PodState:
    """`events` are those of the pod and of its Job, oldest first."""
    node = target.node
    warning = next(
        (event["message"] for event in reversed(events) if event.get("type") == "Warning"), None
    )
    if pod is None:
        fix = "Check the namespace's quota and Pod Security level; the probe needs the capability IPC_LOCK."
        return _stuck(
            "probe_refused",
            f"No pod was created for {node}: {warning}",
            fix,
            hopeless=bool(warning),
        )
    status = pod.get("status", {})
    container = (status.get("containerStatuses") or [{}])[0].get("state", {})
    detail = container.get("waiting") or container.get("terminated") or {}
    said = detail.get("message") or warning or "the kubelet has not reported on it"
    if detail.get("reason") in _PULL_FAILURES:
        fix = "Check image and image_pull_secrets, and that the node reaches the registry."
        return _stuck(
            "image_pull_failed", f"{node} cannot pull the image: {said}", fix, hopeless=True
        )
    if detail.get("reason") in _START_FAILURES:
        fix = "Use an image that has python3 and PyTorch, and check runtime_class."
        return _stuck(
            "probe_not_started", f"The probe cannot start on {node}: {said}", fix, hopeless=True
        )
    if "running" in container or "terminated" in container:
        return PodState(
            pod=pod["metadata"]["name"], exit_code=container.get("terminated", {}).get("exitCode")
        )
    if not pod["spec"].get("nodeName"):
        reason = (
            next((each.get("message") for each in status.get("conditions", [])), None) or warning
        )
        if f"Insufficient {GPU}" in (reason or ""):
            return PodState(
                unplaced=True, obstacle=busy(target.host, "a pod that came after the check began")
            )
        message = (
            f"The probe cannot be scheduled on {node}: {reason or 'no scheduler has looked at it'}"
        )
        fix = "Add the tolerations that its taints need, or free what is named; with a queue, Volcano must be running."
        fits = "can possibly be assigned" in (reason or "")
        return PodState(
            unplaced=True, waits_for_gang=fits, obstacle=Finding("unschedulable", message, fix)
        )
    pulls = [event["reason"] for event in events if event.get("reason") in ("Pulling", "Pulled")]
    if pulls[-1:] == ["Pulling"]:
        fix = "Pull the image on the nodes beforehand, or raise pull_timeout."
        return PodState(
            pulling=True,
            obstacle=Finding("image_pull_slow", f"{node} is still pulling the image.", fix),
        )
    message = f"The probe did not start on {node}: {status.get('message') or said}"
    fix = "Check the node's kubelet, the network attachment and host_mounts."
    return _stuck("probe_not_started", message, fix, hopeless=status.get("phase") == "Failed")


def _stuck(code: str, message: str, fix: str, *, hopeless: bool = False) -> PodState:
    return PodState(obstacle=Finding(code, message, fix), hopeless=hopeless)  # type: ignore[arg-type]
