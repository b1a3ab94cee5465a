"""Submits a job once, and replaces or removes it only when asked."""

from __future__ import annotations

import hashlib
import json
import re
import time
from collections.abc import Callable
from dataclasses import dataclass, field

from ..._common.findings import Finding, FleetError, Json, errors
from ..._common.text import is_one_line, some
from ..._kube.api import Api, get_if_installed
from ..._kube.kinds import JOB_SET, NAMESPACE, POD_GROUP, Kind
from ..._kube.reconcile import (
    combined,
    difference,
    is_ours,
    labelled,
    remove,
    require_ours,
    without_bookkeeping,
)
from ..checks.nodes import node_findings
from ..checks.references import Reference, reference_findings
from ..checks.volcano import queue_findings, volcano_findings
from ..cluster import Cluster
from ..gang import Gang
from ..options import JOB_CONTROL_OPTIONS
from .status import ENDED, awaited, is_pod_of, phase_of, pods_of

_FINGERPRINTS = "gpufleet.ops/options"
_DELETION_PATIENCE = 600
_LONGEST_NAME = 63


@dataclass
class Job:
    manifest: Json
    gang: Gang | None
    longest_suffix: int  # that the controllers add to the name, for a pod's
    owned: list[tuple[Kind, Json]] = field(
        default_factory=list
    )  # made after the job, and removed with it
    findings: list[Finding] = field(default_factory=list)


@dataclass
class Lasting:
    """Objects that a job needs and that outlive it."""

    references: list[Reference]
    ensure: Callable[[bool], list[Json]]  # given check mode


def ensure_job(
    api: Api,
    kind: Kind,
    options: Json,
    plan: Callable[[Cluster], Job],
    *,
    check_mode: bool,
    lasting: Lasting | None = None,
) -> Json:
    name, namespace = options["name"], options["namespace"]
    if is_one_line(options["command"] or []):
        raise FleetError(
            "bad_option", f"The command of {name} is one string.", "Give a list of words."
        )
    lasting = lasting or Lasting([], lambda _: [])
    live = api.get(kind, name, namespace)
    if options["state"] == "absent":
        result = remove(api, kind, live, adopt=options["adopt"], check_mode=check_mode)
        if live and not check_mode:
            _await_removal(api, kind, name, namespace)
        return result
    if live is None:
        next(
            api.each(kind, namespace, metadata_only=True), None
        )  # names a missing operator before anything else
    cluster = Cluster(api, options, leaving=lambda pod: is_pod_of(kind, name, namespace, pod))
    if live and not _is_to_be_replaced(kind, live, options, lambda: plan(cluster)):
        results = lasting.ensure(check_mode)
        if phase_of(live) not in ENDED and _FINGERPRINTS in (
            live["metadata"].get("annotations") or {}
        ):
            results += _make_owned(
                api, kind, live, plan(cluster).owned, check_mode
            )  # an interrupted task's rest
        elif phase_of(live) in ENDED:
            results += _free_the_queue(api, kind, live, check_mode)
        result = {**combined(results), "job": without_bookkeeping(live), "findings": []}
    else:
        job = plan(cluster)
        findings = _checked(job, cluster, lasting.references, options)
        if errors(findings):
            return {"changed": False, "findings": findings}
        result = {
            **_submit(api, kind, job, live, lasting, options, check_mode),
            "findings": findings,
        }
    if options["wait"] and not check_mode:
        status = awaited(api, kind, options)
        if status["phase"] in ENDED and _free_the_queue(api, kind, status["job"], check_mode):
            result["changed"] = True
        return {**result, **status, "findings": [*result["findings"], *status["findings"]]}
    return {**result, "phase": phase_of(result["job"])}


def fingerprints(options: Json) -> dict[str, str]:
    """Of the options, not the manifest: that also follows the cluster and the release. Keys are no part of a job."""
    given = {name: value for name, value in options.items() if name not in JOB_CONTROL_OPTIONS}
    if given.get("upload"):
        given["upload"] = {key: given["upload"][key] for key in ("destination", "secret", "image")}
    return {
        name: hashlib.sha256(json.dumps(value, sort_keys=True).encode()).hexdigest()[:8]
        for name, value in given.items()
    }


def name_findings(name: str, longest_suffix: int) -> list[Finding]:
    if len(name) + longest_suffix > _LONGEST_NAME:
        message = f"The name {name} has {len(name)} characters, and its pods' names leave {_LONGEST_NAME - longest_suffix}."
        return [Finding("name_too_long", message, "Shorten it.")]
    if not re.fullmatch(r"[a-z]([-a-z0-9]*[a-z0-9])?", name):
        return [
            Finding(
                "bad_option",
                f"{name!r} cannot name a job.",
                "Use a-z, 0-9 and '-', with a letter first.",
            )
        ]
    return []


def _is_to_be_replaced(kind: Kind, live: Json, options: Json, plan: Callable[[], Job]) -> bool:
    stored = (live["metadata"].get("annotations") or {}).get(_FINGERPRINTS)
    if stored is None:
        differing = [] if _contains(live.get("spec"), plan().manifest["spec"]) else ["spec"]
    else:
        now = fingerprints(options)
        differing = [
            name for name, value in json.loads(stored).items() if now.get(name, value) != value
        ]
    if not (differing or options["restart"] or live["metadata"].get("deletionTimestamp")):
        return False
    require_ours(kind, live, adopt=options["adopt"])
    if differing and not (
        options["replace"] or options["restart"] or live["metadata"].get("deletionTimestamp")
    ):
        message = (
            f"The {kind.name} {options['name']} is {phase_of(live)} with another {some(differing)}."
        )
        raise FleetError(
            "job_differs",
            message,
            "Set replace: true (-e gpufleet_restart=NAME), or use another name.",
        )
    return True


def _contains(whole: object, part: object) -> bool:
    if isinstance(part, dict):
        return isinstance(whole, dict) and all(
            _contains(whole.get(key), value) for key, value in part.items()
        )
    if isinstance(part, list):
        return (
            isinstance(whole, list) and len(whole) == len(part) and all(map(_contains, whole, part))
        )
    return whole == part


def _checked(job: Job, cluster: Cluster, coming: list[Reference], options: Json) -> list[Finding]:
    name, namespace = options["name"], options["namespace"]
    findings = [*name_findings(name, job.longest_suffix), *job.findings]
    try:
        if not cluster.has(NAMESPACE, namespace, None):
            findings.append(
                Finding("namespace_missing", f"There is no namespace {namespace}.", "Create it.")
            )
    except FleetError as error:
        if error.finding.code != "api_forbidden":
            raise
    if gang := job.gang:
        made = [*coming, *((kind, each["metadata"]["name"], namespace) for kind, each in job.owned)]
        findings += reference_findings(gang, cluster, made)
        findings += volcano_findings(gang, cluster, f"the job {name}")
        findings += queue_findings(gang, cluster.queues if gang.queue else {})
        findings += node_findings(gang, cluster)
    return [
        each.as_warning() if each.code in options["ignore_checks"] and errors([each]) else each
        for each in findings
    ]


def _submit(
    api: Api,
    kind: Kind,
    job: Job,
    live: Json | None,
    lasting: Lasting,
    options: Json,
    check_mode: bool,
) -> Json:
    wanted = labelled(job.manifest)
    annotations = {
        **wanted["metadata"].get("annotations", {}),
        _FINGERPRINTS: json.dumps(fingerprints(options)),
    }
    wanted["metadata"]["annotations"] = annotations
    for owned_kind, each in job.owned:
        taken = api.get(owned_kind, **each["metadata"])
        if taken and not _is_owned_by(taken, kind, options["name"]):
            message = (
                f"The {owned_kind.name} {each['metadata']['name']} exists, and is not this job's."
            )
            raise FleetError("not_ours", message, "Give the job another name.")
    if (
        job.gang or not check_mode
    ):  # the server judges the new job and its companions before the old one goes
        api.create(kind, wanted, dry_run=True)
        for owned_kind, each in job.owned if live else []:
            api.create(owned_kind, each, dry_run=True)
    results = [
        *lasting.ensure(check_mode),
        {"changed": True, "diff": difference(kind, live, wanted)},
    ]
    if check_mode:
        return {**combined(results), "job": wanted}
    if live:
        delete_job(api, kind, live)
    made = api.create(kind, wanted)
    if made is None:
        raise FleetError(
            "api_conflict",
            f"Someone else has just made the {kind.name} {options['name']}.",
            "Run again.",
        )
    _make_owned(api, kind, made, job.owned, check_mode=False)
    return {**combined(results), "job": without_bookkeeping(made)}


def _make_owned(
    api: Api, kind: Kind, job: Json, owned: list[tuple[Kind, Json]], check_mode: bool
) -> list[Json]:
    owner = {
        "apiVersion": kind.api_version,
        "kind": kind.name,
        **{key: job["metadata"][key] for key in ("name", "uid")},
    }
    results = []
    for each_kind, each in owned:
        name, namespace = each["metadata"]["name"], each["metadata"]["namespace"]
        live = api.get(each_kind, name, namespace)
        if live and (
            not _is_owned_by(live, kind, owner["name"])
            or owner["uid"] in (o["uid"] for o in _owners(live))
        ):
            continue
        if not check_mode:
            if live:  # an earlier job's, which the garbage collector has yet to take
                api.delete(each_kind, name, namespace)
            api.create(
                each_kind,
                labelled({**each, "metadata": {**each["metadata"], "ownerReferences": [owner]}}),
            )
        results.append({"changed": True, "diff": difference(each_kind, None, each)})
    return results


def _is_owned_by(thing: Json, kind: Kind, name: str) -> bool:
    return any((each["kind"], each["name"]) == (kind.name, name) for each in _owners(thing))


def _owners(thing: Json) -> list[Json]:
    return list(thing["metadata"].get("ownerReferences", []))


def _free_the_queue(api: Api, kind: Kind, job: Json, check_mode: bool) -> list[Json]:
    """A PodGroup that we made would keep its queue busy after the job, as no operator looks after it."""
    group = get_if_installed(api, POD_GROUP, job["metadata"]["name"], job["metadata"]["namespace"])
    if group and is_ours(group) and _is_owned_by(group, kind, job["metadata"]["name"]):
        return [remove(api, POD_GROUP, group, adopt=False, check_mode=check_mode)]
    return []


def delete_job(api: Api, kind: Kind, live: Json) -> None:
    name, namespace = live["metadata"]["name"], live["metadata"]["namespace"]
    api.delete(kind, name, namespace)
    _await_removal(api, kind, name, namespace)


def _await_removal(api: Api, kind: Kind, name: str, namespace: str) -> None:
    """Of what it owned too, as the next job's would have those names.

    Deleting in the foreground would never end: Trainer makes the JobSet again for as long as the TrainJob exists.
    """
    deadline = time.monotonic() + _DELETION_PATIENCE
    while api.get(kind, name, namespace) or _has_remains(api, kind, name, namespace):
        if time.monotonic() > deadline:
            message = f"The {kind.name} {name} is still being deleted after {_DELETION_PATIENCE} s."
            raise FleetError(
                "job_lingers", message, "Look for its pods on a node that is down, then run again."
            )
        time.sleep(0.5)


def _has_remains(api: Api, kind: Kind, name: str, namespace: str) -> bool:
    named = [get_if_installed(api, each, name, namespace) for each in (JOB_SET, POD_GROUP)]
    owned_pods = filter(_owners, pods_of(api, kind, name, namespace))
    return any(each and _is_owned_by(each, kind, name) for each in named) or any(owned_pods)
