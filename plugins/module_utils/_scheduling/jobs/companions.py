"""Makes and removes the objects that go with a job.

An owned one, such as the ConfigMap with its scripts, is made after the job and goes with it.
A persistent one, such as the claim for its output, is made before the job and outlives it.
"""

from __future__ import annotations

from collections.abc import Sequence

from ..._common.findings import FleetError
from ..._common.foreign import KubeObject
from ..._kube.api import Api, get_if_installed
from ..._kube.kinds import CLAIM, JOB_SET, POD_GROUP
from ..._kube.reconcile import Change, difference, is_ours, labelled, reconcile, remove
from ..metadata import owner_reference
from .job import JobId, pods_of
from .plan import Companion


def ensure_persistent(api: Api, companion: Companion, *, adopt: bool, check_mode: bool) -> Change:
    kind = companion.kind
    live = _get(api, companion)
    if not live:
        api.apply(kind, labelled(companion.manifest), dry_run=check_mode)
        return Change(changed=True, diff=difference(kind, None, companion.manifest))
    if kind == CLAIM:  # it may hold results, and is never altered
        return Change(changed=False)
    return reconcile(api, kind, companion.manifest, live, adopt=adopt, check_mode=check_mode)


def require_free_names(api: Api, job: JobId, owned: Sequence[Companion]) -> None:
    """An earlier job of the same name may still have them, but nobody else."""
    for companion in owned:
        live = _get(api, companion)
        if live and not _is_owned_by(live, job):
            message = f"The {companion.kind.name} {companion.name} exists, and is not this job's."
            raise FleetError("not_ours", message, "Give the job another name.")


def ensure_owned(
    api: Api, job: JobId, live_job: KubeObject, owned: Sequence[Companion], *, check_mode: bool
) -> list[Change]:
    """Makes those that the job lacks. Those that it has, and other people's, stay as they are."""
    owner = owner_reference(job.kind, live_job)
    changes = []
    for companion in owned:
        live = _get(api, companion)
        if live and not _is_leftover(live, job, owner["uid"]):
            continue
        if not check_mode:
            if live:
                api.delete(companion.kind, companion.name, companion.namespace)
            manifest = labelled(_with_owner(companion.manifest, owner))
            api.create(companion.kind, manifest)
        diff = difference(companion.kind, None, companion.manifest)
        changes.append(Change(changed=True, diff=diff))
    return changes


def remove_pod_group(api: Api, job: JobId, *, check_mode: bool) -> Change:
    """For a job that has ended. No operator removes a PodGroup of ours, and it holds the queue."""
    group = get_if_installed(api, POD_GROUP, job.name, job.namespace)
    if group and is_ours(group) and _is_owned_by(group, job):
        return remove(api, POD_GROUP, group, adopt=False, check_mode=check_mode)
    return Change(changed=False)


def has_remains(api: Api, job: JobId) -> bool:
    """Whether a deleted job has left a JobSet, a PodGroup or pods that are still to go."""
    for kind in (JOB_SET, POD_GROUP):
        live = get_if_installed(api, kind, job.name, job.namespace)
        if live and _is_owned_by(live, job):
            return True
    return any(map(_owners, pods_of(api, job)))


def _get(api: Api, companion: Companion) -> KubeObject | None:
    return api.get(companion.kind, companion.name, companion.namespace)


def _owners(thing: KubeObject) -> list[KubeObject]:
    owners: list[KubeObject] = thing["metadata"].get("ownerReferences", [])
    return owners


def _with_owner(manifest: KubeObject, owner: KubeObject) -> KubeObject:
    metadata = {**manifest["metadata"], "ownerReferences": [owner]}
    return {**manifest, "metadata": metadata}


def _is_owned_by(thing: KubeObject, job: JobId) -> bool:
    """By this job, or by an earlier one of its name."""
    for owner in _owners(thing):
        if owner["kind"] == job.kind.name and owner["name"] == job.name:
            return True
    return False


def _is_leftover(thing: KubeObject, job: JobId, job_uid: str) -> bool:
    """Whether it is an earlier job's, which the garbage collector has yet to take."""
    owner_uids = [owner["uid"] for owner in _owners(thing)]
    return _is_owned_by(thing, job) and job_uid not in owner_uids
