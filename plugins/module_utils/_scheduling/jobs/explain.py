"""Why a job waits or has failed, from its pods and events. Nothing here does anything."""

from __future__ import annotations

from collections.abc import Iterator
from typing import NamedTuple

from ..._common.findings import Finding, Json
from ..._common.text import last_line
from ..._training_log.crash_log import CrashLog, precedence

_WAITING = {
    "ErrImagePull": ("image_pull", "Check the image's name, and set image_pull_secrets."),
    "ImagePullBackOff": ("image_pull", "Check the image's name, and set image_pull_secrets."),
    "InvalidImageName": ("image_pull", "Correct the image's name."),
    "CreateContainerConfigError": ("container_config", "Create what the message names."),
    "CreateContainerError": ("container_config", "Correct the command or the mounts."),
}
_EVENTS = {
    "FailedMount": (
        "volume_unavailable",
        "Create the volume's source, or stage the dataset on that node.",
    ),
    "FailedAttachVolume": (
        "volume_unavailable",
        "Check whether a pod on another node holds the claim.",
    ),
    "FailedCreatePodSandBox": (
        "pod_network",
        "Check the network attachment and the node's CNI plugins.",
    ),
    "FailedCreate": (
        "pods_refused",
        "Correct what the message names; often a quota or the pod security level.",
    ),
    "FailedCreatePod": (
        "pods_refused",
        "Correct what the message names; often a quota or the pod security level.",
    ),
}
_FIXES = {
    "nan": "Lower the learning rate, or resume from an earlier checkpoint.",
    "cuda_oom": "Lower the batch size.",
    "host_oom": "Raise memory or shm_size, or use fewer loader workers.",
    "gpu_fault": "Run the health check on that node.",
    "disk_full": "Free space, or keep fewer checkpoints.",
    "storage": "Check the mount or the object store that the message names.",
    "bad_checkpoint": "Resume from an earlier checkpoint.",
    **dict.fromkeys(
        ("network", "nccl_timeout", "rendezvous"), "Run nccl_check, and read the other pods' logs."
    ),
}


class Crash(NamedTuple):
    pod: Json
    container: str
    ending: Json
    is_previous: bool  # the container has been started again since


def crashes(pods: list[Json]) -> list[Crash]:
    """The earliest first."""
    found = []
    for pod, status in _containers(pods):
        for state in ("state", "lastState"):
            if (ending := status.get(state, {}).get("terminated")) and ending.get("exitCode"):
                found.append(
                    Crash(
                        pod,
                        status["name"],
                        ending,
                        state == "lastState" and "waiting" not in status["state"],
                    )
                )
                break
    return sorted(found, key=lambda crash: crash.ending.get("finishedAt") or "")


def first_fault(logs: list[tuple[Crash, str]]) -> Finding:
    """Of these crashes, the one that is least likely to be an echo."""
    judged = [(crash, *_cause(crash, log)) for crash, log in logs]
    crash, cause, evidence = min(
        judged, key=lambda each: precedence("killed" if each[1] == "none" else each[1])
    )
    pod = crash.pod["metadata"]
    message = f"The container {crash.container} of {pod['name']} exited with {crash.ending['exitCode']}: {evidence}"
    fix = _FIXES.get(
        cause, f"See `kubectl logs -n {pod['namespace']} {pod['name']} -c {crash.container}`."
    )
    code = "container_failed" if cause in ("none", "killed") else cause
    return Finding(code, message.rstrip(".: ") + ".", fix, host=crash.pod["spec"].get("nodeName"))  # type: ignore[arg-type]


def stuck_pods(pods: list[Json], events: list[Json]) -> Iterator[Finding]:
    """For pods that have a node and do not start, and for pods that could not be made."""
    for pod, status in _containers(pods):
        waiting = status.get("state", {}).get("waiting", {})
        if known := _WAITING.get(waiting.get("reason")):
            message = f"{pod['metadata']['name']} cannot start: {waiting.get('message') or waiting['reason']}."
            yield Finding(known[0], message, known[1], "warning", pod["spec"].get("nodeName"))  # type: ignore[arg-type]
    pending = {
        pod["metadata"]["name"] for pod in pods if pod.get("status", {}).get("phase") == "Pending"
    }
    for event in reversed(events):
        about = event["involvedObject"]
        current = about["name"] in pending if about.get("kind") == "Pod" else not pods
        if current and (known := _EVENTS.get(event.get("reason", ""))):
            yield Finding(
                known[0],  # type: ignore[arg-type]
                f"{about['name']} cannot start: {event.get('message')}.",
                known[1],
                "warning",
            )


def schedulers_word(pods: list[Json], group: Json | None, events: list[Json]) -> str | None:
    conditions = [
        each
        for thing in (*pods, group or {})
        for each in thing.get("status", {}).get("conditions") or []
    ]
    said = [
        each.get("message")
        for each in conditions
        if (each["type"], each["status"]) in (("Unschedulable", "True"), ("PodScheduled", "False"))
    ]
    said += [
        each.get("message")
        for each in reversed(events)
        if each.get("reason") in ("Unschedulable", "FailedScheduling")
    ]
    return next((str(each).strip().rstrip(".")[:400] for each in said if each), None)


def _containers(pods: list[Json]) -> Iterator[tuple[Json, Json]]:
    for pod in pods:
        for part in ("initContainerStatuses", "containerStatuses"):
            yield from ((pod, status) for status in pod.get("status", {}).get(part, []))


def _cause(crash: Crash, log: str) -> tuple[str, str]:
    if crash.ending.get("reason") == "OOMKilled":
        return "host_oom", "it was killed for using more than its memory limit (OOMKilled)"
    cause, evidence = CrashLog.of(log.splitlines()).cause()
    return cause, evidence or last_line(crash.ending.get("message") or log) or crash.ending.get(
        "reason", ""
    )
