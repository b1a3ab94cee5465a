"""What the cluster must allow before any probe pod is made."""

from __future__ import annotations

from ...module_utils._common.findings import FleetError, Json
from ...module_utils._kube.api import MANAGED_BY, MANAGER, Api
from ...module_utils._kube.kinds import PRIORITY_CLASS, QUEUE
from ...module_utils._kube.pods import GPU
from ...module_utils._kube.quantity import amount
from .outcome import Target


def patient_priority_class(api: Api, named: str | None) -> str:
    """A class of the wanted priority that never preempts. A pod cannot ask for that by itself."""
    wanted = api.get(PRIORITY_CLASS, named) if named else {"value": 0}
    if wanted is None:
        raise FleetError(
            "api_not_found",
            f"There is no PriorityClass {named}.",
            "Create it, or correct priority_class.",
        )
    if named and wanted.get("preemptionPolicy") == "Never":
        return named
    name = f"gpufleet-probe-{wanted['value']}".replace("--", "-minus-")
    if api.get(PRIORITY_CLASS, name) is None:
        metadata = {"name": name, "labels": {MANAGED_BY: MANAGER}}
        api.apply(
            PRIORITY_CLASS,
            PRIORITY_CLASS.manifest(metadata, value=wanted["value"], preemptionPolicy="Never"),
        )
    return name


def probes_that_fit(api: Api, targets: list[Target], options: Json) -> int:
    """How many probes may run at once, given their queue."""
    if not options["queue"] or not targets:
        return int(options["max_parallel"])
    queue = api.get(QUEUE, options["queue"])
    if queue is None:
        raise FleetError(
            "queue_missing",
            f"There is no queue {options['queue']}.",
            "Create it, or leave queue out.",
        )
    size = min(len(targets), 2) if options["isolate"] else len(targets)
    needs = {
        GPU: max(each.gpus for each in targets),
        options["rdma_resource"]: max(each.rdma for each in targets),
    }
    return min(
        options["max_parallel"],
        room_in(queue, {name: size * number for name, number in needs.items() if number}),
    )


def room_in(queue: Json, needs: dict[str, int]) -> int:
    name, status = queue["metadata"]["name"], queue.get("status", {})
    if status.get("state", "Open") != "Open":
        raise FleetError(
            "queue_closed", f"The queue {name} is {status['state']}.", "Open it, or name another."
        )
    room = 1 << 30
    for resource, limit in queue.get("spec", {}).get("capability", {}).items():
        if resource in needs:
            free = int(amount(limit) - amount(status.get("allocated", {}).get(resource, 0)))
            if free < needs[resource]:
                message = f"One probe needs {needs[resource]} {resource}, and the queue {name} has {free} of {limit} free."
                raise FleetError(
                    "queue_too_small",
                    message,
                    "Raise its capability, lower rdma_per_node, or name another.",
                )
            room = min(room, free // needs[resource])
    return room
