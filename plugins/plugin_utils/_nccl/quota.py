"""How many probes a namespace's ResourceQuotas have room for."""

from __future__ import annotations

import sys
import time
from collections.abc import Iterable
from http import HTTPStatus
from typing import NamedTuple

from ...module_utils._common.findings import Finding
from ...module_utils._common.foreign import KubeObject
from ...module_utils._kube.api import Api, ApiError
from ...module_utils._kube.kinds import Kind
from ...module_utils._kube.quantity import MILLI, in_milli, shown
from ...module_utils._kube.requests import Amounts, requests_of, total

RESOURCE_QUOTA = Kind("ResourceQuota", "v1", "resourcequotas")

_POLL_SECONDS = 1


class Room(NamedTuple):
    probes: int
    shortage: Finding | None = None  # why it is 0


def charge_of(spec: KubeObject, pods: int, services: int) -> Amounts:
    """What a probe of so many such pods counts for, under each name that a quota may use."""
    of_one: Amounts = dict.fromkeys(("pods", "count/pods", "count/jobs.batch"), MILLI)
    for resource, amount in requests_of(spec).items():
        of_one[f"requests.{resource}"] = amount
        if "/" not in resource:
            of_one[resource] = amount
    limits = []
    for container in spec["containers"]:
        limits.append(in_milli(container.get("resources", {}).get("limits")))
    for resource, amount in total(limits).items():
        if "/" not in resource:  # a quota counts no limit of a device
            of_one[f"limits.{resource}"] = amount

    charge = {name: amount * pods for name, amount in of_one.items()}
    if services:
        charge.update(dict.fromkeys(("services", "count/services"), services * MILLI))
    return charge


def await_room(api: Api, namespace: str, charge: Amounts, seconds: float) -> Room:
    """Waits so long for room for one, as a quota counts pods until a moment after their end."""
    deadline = api.clock() + seconds
    while True:
        try:
            room = room_in(api.each(RESOURCE_QUOTA, namespace), charge)
        except ApiError as error:
            if error.status != HTTPStatus.FORBIDDEN:
                raise
            return Room(sys.maxsize)
        if room.probes or api.clock() >= deadline:
            return room
        time.sleep(_POLL_SECONDS)


def room_in(quotas: Iterable[KubeObject], charge: Amounts) -> Room:
    """A quota with scopes may not apply to the probe, and is left to the API server."""
    probes = sys.maxsize
    for quota in quotas:
        spec = quota.get("spec", {})
        if spec.get("scopes") or spec.get("scopeSelector"):
            continue
        used = in_milli(quota.get("status", {}).get("used"))
        for name, hard in in_milli(spec.get("hard")).items():
            if name not in charge:
                continue
            free = max(hard - used.get(name, 0), 0)
            if free < charge[name]:
                return Room(0, _shortage(quota, name, charge[name], free, hard))
            probes = min(probes, free // charge[name])
    return Room(probes)


def _shortage(quota: KubeObject, name: str, needed: int, free: int, hard: int) -> Finding:
    metadata = quota["metadata"]
    message = (
        f"One probe needs {shown(needed)} {name}, and the quota {metadata['name']} of the "
        f"namespace {metadata['namespace']} has {shown(free)} of {shown(hard)} free."
    )
    fix = "Raise the quota, use another namespace, or lower cpu, memory or rdma_per_node."
    return Finding("probe_refused", message, fix)
