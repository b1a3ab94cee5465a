"""What the cluster must allow before any probe pod is made."""

from __future__ import annotations

import sys

from ...module_utils._common.findings import FleetError
from ...module_utils._common.foreign import KubeObject
from ...module_utils._kube.api import MANAGED_BY, MANAGER, Api
from ...module_utils._kube.kinds import PRIORITY_CLASS, QUEUE
from ...module_utils._kube.pods import GPU
from ...module_utils._kube.quantity import amount
from .options import NcclOptions
from .outcome import Target


def non_preempting_priority_class(api: Api, named: str | None) -> str:
    """The name of a class that has the priority of `named` and never preempts.

    A pod cannot ask for that by itself, so the class is created if there is none.
    """
    priority = 0
    if named:
        wanted = api.get(PRIORITY_CLASS, named)
        if wanted is None:
            message = f"There is no PriorityClass {named}."
            raise FleetError("api_not_found", message, "Create it, or correct priority_class.")
        if wanted.get("preemptionPolicy") == "Never":
            return named
        priority = wanted["value"]

    name = f"gpufleet-probe-{priority}".replace("--", "-minus-")
    if api.get(PRIORITY_CLASS, name) is None:
        metadata = {"name": name, "labels": {MANAGED_BY: MANAGER}}
        manifest = PRIORITY_CLASS.manifest(metadata, value=priority, preemptionPolicy="Never")
        api.apply(PRIORITY_CLASS, manifest)
    return name


def probes_that_fit(api: Api, targets: list[Target], options: NcclOptions) -> int:
    """How many probes may run at once, given their queue. Raises FleetError if none may."""
    if not options["queue"] or not targets:
        return options["max_parallel"]
    queue = api.get(QUEUE, options["queue"])
    if queue is None:
        message = f"There is no queue {options['queue']}."
        raise FleetError("queue_missing", message, "Create it, or leave queue out.")

    pods = len(targets)
    if options["isolate"]:
        pods = min(pods, 2)
    gpus = pods * max(target.gpus for target in targets)
    rdma = pods * max(target.rdma for target in targets)
    return min(options["max_parallel"], room_in(queue, resources(gpus, rdma, options)))


def resources(gpus: int, rdma: int, options: NcclOptions) -> dict[str, int]:
    """These amounts by the names of their resources, without any that is zero."""
    amounts = {}
    if gpus:
        amounts[GPU] = gpus
    if rdma:
        amounts[options["rdma_resource"]] = rdma
    return amounts


def room_in(queue: KubeObject, needs: dict[str, int]) -> int:
    """How many probes with these needs the queue has room for. Raises FleetError for none."""
    name = queue["metadata"]["name"]
    status = queue.get("status", {})
    if status.get("state", "Open") != "Open":
        message = f"The queue {name} is {status['state']}."
        raise FleetError("queue_closed", message, "Open it, or name another.")

    capability = queue.get("spec", {}).get("capability", {})
    allocated = status.get("allocated", {})
    room = sys.maxsize
    for resource, limit in capability.items():
        if resource not in needs:
            continue
        free = int(amount(limit) - amount(allocated.get(resource, 0)))
        if free < needs[resource]:
            message = (
                f"One probe needs {needs[resource]} {resource}, "
                f"and the queue {name} has {free} of {limit} free."
            )
            fix = "Raise its capability, lower rdma_per_node, or name another."
            raise FleetError("queue_too_small", message, fix)
        room = min(room, free // needs[resource])
    return room
