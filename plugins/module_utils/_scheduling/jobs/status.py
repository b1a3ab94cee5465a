"""A job's phase, and the reason for it."""

from __future__ import annotations

import time
from collections.abc import Iterable

from ..._common.findings import Finding, FleetError, Json, worst_first
from ..._common.text import count
from ..._kube.api import Api, get_if_installed
from ..._kube.kinds import EVENT, POD, POD_GROUP, TF_JOB, TRAIN_JOB, Kind
from ..._kube.placement import labels_of
from ..._kube.reconcile import without_bookkeeping
from ..checks.nodes import node_findings
from ..checks.references import reference_findings
from ..checks.volcano import queue_findings
from ..cluster import Cluster
from ..gang import Gang
from . import explain

KINDS = {kind.name: kind for kind in (TRAIN_JOB, TF_JOB)}
ENDED = ("Succeeded", "Failed")

_POD_LABEL = {TRAIN_JOB: "jobset.sigs.k8s.io/jobset-name", TF_JOB: "training.kubeflow.org/job-name"}
_PHASES = {
    "Failed": "Failed",
    "Complete": "Succeeded",
    "Succeeded": "Succeeded",
    "Suspended": "Suspended",
}
_LOGS_READ = 8
_POLL = 2


def is_pod_of(kind: Kind, name: str, namespace: str, pod: Json) -> bool:
    return bool(
        pod["metadata"].get("namespace") == namespace
        and labels_of(pod).get(_POD_LABEL[kind]) == name
    )


def pods_of(api: Api, kind: Kind, name: str, namespace: str) -> list[Json]:
    return list(api.each(POD, namespace, labelSelector=f"{_POD_LABEL[kind]}={name}"))


def phase_of(job: Json, pods: list[Json] | None = None) -> str:
    """A TrainJob has no condition for running, and a TFJob's says so as soon as one pod does."""
    true = _conditions(job)
    if phase := next((phase for condition, phase in _PHASES.items() if condition in true), None):
        return phase
    if pods:
        phases = {pod.get("status", {}).get("phase", "Pending") for pod in pods}
        return "Pending" if "Pending" in phases else "Running"
    ready = any(each.get("ready") for each in job.get("status", {}).get("jobsStatus") or [])
    return "Running" if ready or "Running" in true else "Pending"


def job_status(api: Api, kind: Kind, options: Json) -> Json:
    """Its findings are warnings: they are about the job, and the question was answered."""
    job = _existing(api, kind, options)
    pods = pods_of(api, kind, options["name"], options["namespace"])
    phase = phase_of(job, pods)
    findings = [
        each.as_warning() for each in _first_of_each(_reasons(api, job, phase, pods, options))
    ]
    listed = [
        {
            "name": pod["metadata"]["name"],
            "node": pod["spec"].get("nodeName"),
            "phase": pod["status"].get("phase"),
        }
        for pod in pods
    ]
    summary = (
        f"The {kind.name} {options['name']} is {phase}. {findings[0] if findings else ''}".strip()
    )
    return {"phase": phase, "summary": summary, "pods": listed, "findings": findings}


def awaited(api: Api, kind: Kind, options: Json) -> Json:
    """Anything but success is an error."""
    deadline = time.monotonic() + (options["wait_timeout"] or float("inf"))
    crashed: list[explain.Crash] = []
    last_fault: list[Finding] = []  # a failed job's pods may be deleted, and their logs with them
    while phase_of(_existing(api, kind, options)) not in ENDED and time.monotonic() < deadline:
        before, crashed = (
            crashed,
            explain.crashes(pods_of(api, kind, options["name"], options["namespace"]))[:_LOGS_READ],
        )
        if crashed and [each.ending for each in crashed] != [each.ending for each in before]:
            last_fault = [
                explain.first_fault(
                    [(crash, _log_of(api, crash)) for crash in crashed]
                ).as_warning()
            ]
        time.sleep(_POLL)
    status = {
        **job_status(api, kind, options),
        "job": without_bookkeeping(_existing(api, kind, options)),
    }
    if status["phase"] == "Succeeded":
        return status
    reasons = status["findings"]
    if reasons and reasons[0].code == "job_failed":
        reasons = [*last_fault, *reasons]
    code, verdict = (
        ("job_failed", "failed")
        if status["phase"] == "Failed"
        else ("job_timeout", f"is still {status['phase']}")
    )
    message = f"The {kind.name} {options['name']} {verdict}. {reasons[0].message if reasons else ''}".strip()
    return {
        **status,
        "findings": [
            Finding(code, message, reasons[0].fix if reasons else "Wait longer."),  # type: ignore[arg-type]
            *reasons[1:],
        ],
    }


def _existing(api: Api, kind: Kind, options: Json) -> Json:
    job = api.get(kind, options["name"], options["namespace"])
    if job is None:
        message = (
            f"There is no {kind.name} {options['name']} in the namespace {options['namespace']}."
        )
        raise FleetError("job_unknown", message, "Check the kind, the name and the namespace.")
    return job


def _conditions(job: Json) -> dict[str, Json]:
    return {
        each["type"]: each
        for each in job.get("status", {}).get("conditions") or []
        if each["status"] == "True"
    }


def _reasons(api: Api, job: Json, phase: str, pods: list[Json], options: Json) -> Iterable[Finding]:
    if phase == "Succeeded":
        return
    if phase == "Suspended":
        yield Finding(
            "job_suspended",
            "It is suspended.",
            "Set its suspend to false, or see the system that queues it.",
        )
        return
    if crashed := explain.crashes(pods)[:_LOGS_READ]:
        yield explain.first_fault([(crash, _log_of(api, crash)) for crash in crashed])
    if phase == "Failed":
        said = _conditions(job)["Failed"]
        message = f"Its controller says: {(said.get('message') or said.get('reason', 'nothing')).rstrip('.')}."
        keep = (
            " and clean_pod_policy: None, which keeps the logs"
            if job["kind"] == "TFJob" and not crashed
            else ""
        )
        yield Finding(
            "job_failed", message, f"Mend the cause, or submit it again with restart: true{keep}."
        )
    elif phase == "Pending":
        yield from _why_pending(api, job, pods, options)


def _why_pending(api: Api, job: Json, pods: list[Json], options: Json) -> Iterable[Finding]:
    name, namespace = options["name"], options["namespace"]
    ours = {name, f"{name}-node-0", *(pod["metadata"]["name"] for pod in pods)}
    born = job["metadata"]["creationTimestamp"]  # an earlier job of this name has left its events
    events = [
        each for each in api.each(EVENT, namespace) if each["involvedObject"].get("name") in ours
    ]
    events = sorted((each for each in events if _time_of(each) >= born), key=_time_of)
    if stuck := list(explain.stuck_pods(pods, events)):
        yield from stuck
        return
    group = get_if_installed(api, POD_GROUP, name, namespace)
    unplaced = [pod for pod in pods if not pod["spec"].get("nodeName")]
    if pods and not unplaced:
        yield Finding(
            "pods_starting",
            "Its pods have their nodes, and are pulling images or starting.",
            "Wait.",
        )
    elif not pods and not group:
        warnings = [each.get("message") for each in events if each.get("type") == "Warning"]
        message = f"Its controller has made no pods{f': {warnings[-1]}' if warnings else ''}."
        yield Finding(
            "no_pods", message, "Correct what it says, or check that the operator is running."
        )
    else:
        gang, cluster = Gang.of_pods(name, namespace, unplaced, group), Cluster(api, options)
        found = [
            *queue_findings(gang, cluster.queues if gang.queue else {}),
            *node_findings(gang, cluster),
            *reference_findings(gang, cluster),
        ]
        yield from worst_first(found)
        if not found:
            said = explain.schedulers_word(unplaced, group, events)
            message = (
                f"The scheduler says: {said}."
                if said
                else f"No scheduler has judged its {count(gang.size, 'pod')}."
            )
            fix = (
                "Mend that, or wait."
                if said
                else "If this lasts, check that the scheduler is running."
            )
            yield Finding("unschedulable" if said else "not_scheduled_yet", message, fix)  # type: ignore[arg-type]


def _time_of(event: Json) -> str:
    return str(
        event.get("lastTimestamp")
        or event.get("eventTime")
        or event["metadata"]["creationTimestamp"]
    )


def _log_of(api: Api, crash: explain.Crash) -> str:
    pod, previous = crash.pod["metadata"], str(crash.is_previous).lower()
    try:
        return api.pod_log(
            pod["name"],
            pod["namespace"],
            container=crash.container,
            tailLines=300,
            previous=previous,
        )
    except FleetError:  # its node is gone, or the account may not read logs
        return ""


def _first_of_each(findings: Iterable[Finding]) -> list[Finding]:
    first: dict[str, Finding] = {}
    for finding in findings:
        first.setdefault(finding.code, finding)
    return list(first.values())
