"""What the cluster must allow before any probe pod is made."""

from __future__ import annotations

import sys
from collections.abc import Iterable
from dataclasses import dataclass, field
from typing import NamedTuple

from ...module_utils._common.findings import Finding, FleetError, errors
from ...module_utils._common.foreign import KubeObject
from ...module_utils._kube.api import MANAGED_BY, MANAGER, Api
from ...module_utils._kube.kinds import NETWORK_ATTACHMENT, PRIORITY_CLASS, QUEUE, SECRET
from ...module_utils._kube.networks import attachments_in, read_definitions
from ...module_utils._kube.nodes import node_not_found
from ...module_utils._kube.placement import allocatable_of, is_passing, untolerated
from ...module_utils._kube.quantity import in_milli, shown
from ...module_utils._kube.requests import Amounts, requests_of
from ...module_utils._scheduling.checks.references import Reference, missing, references
from ...module_utils._scheduling.cluster import Cluster
from ...module_utils._scheduling.metadata import by_name
from . import quota
from .options import LaunchOptions
from .outcome import Target
from .pod_dry_run import Terms, terms_of
from .probe_pod import probe_template

_MOST_PATIENCE_SECONDS = 90  # in which a kubelet tries a pull four times


@dataclass
class Admission:
    """Each host has a template or an obstacle, never both."""

    max_parallel: int
    templates: dict[str, KubeObject] = field(default_factory=dict)  # by host, of its pods
    obstacles: dict[str, Finding] = field(default_factory=dict)  # by host, why it can have none


class Footprint(NamedTuple):
    """What one probe makes, at most."""

    pods: int
    services: int


def admit(
    api: Api,
    targets: list[Target],
    options: LaunchOptions,
    footprint: Footprint,
    *,
    check_mode: bool,
) -> Admission:
    """Changes nothing. What the account may not ask is left for the pods to find out.

    Raises FleetError if the namespace does not exist, or the queue has no room.
    """
    admission = Admission(options["max_parallel"])
    if not targets:
        return admission
    namespace = options["namespace"]
    cluster = Cluster(api)
    nodes = by_name(cluster.nodes)
    attachments = attachments_in(options["network_attachment"] or "")
    definitions = read_definitions(api, attachments, namespace)

    def template_of(target: Target, *, with_limits: bool) -> KubeObject:
        node = nodes.get(target.node, {})
        return probe_template(target, node, options, definitions, with_limits=with_limits)

    largest = max(targets, key=lambda target: target.ranks)
    plain = template_of(largest, with_limits=False)
    terms = Terms(with_limits=False, refusal=_missing_object(plain, namespace, cluster))
    if terms.refusal is None:
        terms = terms_of(api, namespace, plain, template_of(largest, with_limits=True))

    for target in targets:
        template = template_of(target, with_limits=terms.with_limits)
        obstacle = terms.refusal or _misfit(template["spec"], target.node, nodes)
        if obstacle:
            admission.obstacles[target.host] = obstacle.on(target.host)
        else:
            admission.templates[target.host] = template
    if admission.templates:
        _limit_to_room(api, admission, options, footprint, check_mode=check_mode)
    return admission


def patience(options: LaunchOptions) -> float:
    """For how many seconds to bear with what may pass, such as a full quota or a failed pull."""
    return min(_MOST_PATIENCE_SECONDS, options["timeout"] / 2)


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


def room_in(queue: KubeObject, needs: Amounts) -> int:
    """How many probes with these needs the queue has room for. Raises FleetError for none."""
    name = queue["metadata"]["name"]
    status = queue.get("status", {})
    if status.get("state", "Open") != "Open":
        message = f"The queue {name} is {status['state']}."
        raise FleetError("queue_closed", message, "Open it, or name another.")

    capability = in_milli(queue.get("spec", {}).get("capability"))
    allocated = in_milli(status.get("allocated"))
    room = sys.maxsize
    for resource, limit in capability.items():
        if resource not in needs:
            continue
        free = max(limit - allocated.get(resource, 0), 0)
        if free < needs[resource]:
            message = (
                f"One probe needs {shown(needs[resource])} {resource}, "
                f"and the queue {name} has {shown(free)} of {shown(limit)} free."
            )
            fix = "Raise its capability, lower rdma_per_node, cpu or memory, or name another."
            raise FleetError("queue_too_small", message, fix)
        room = min(room, free // needs[resource])
    return room


def _missing_object(template: KubeObject, namespace: str, cluster: Cluster) -> Finding | None:
    """A pod starts without its pull Secret, and without its attachments where Multus is not."""
    needed = []
    for reference in references(template, namespace):
        if reference.kind == SECRET:
            continue
        if reference.kind == NETWORK_ATTACHMENT and not _is_served(cluster.api, reference):
            continue
        needed.append(reference)
    return next(iter(errors(missing(needed, cluster))), None)


def _is_served(api: Api, reference: Reference) -> bool:
    try:
        api.get(*reference)
    except FleetError as error:
        return error.finding.code != "crd_missing"
    return True


def _misfit(spec: KubeObject, name: str, nodes: dict[str, KubeObject]) -> Finding | None:
    """Why the scheduler would not put the pod on its Node, even an empty one."""
    if name not in nodes:
        return node_not_found(name, nodes)
    cannot = f"The probe cannot be scheduled on {name}"
    for taint in untolerated(spec, nodes[name]):
        if not is_passing(taint):
            message = f"{cannot}: it does not tolerate the taint {taint['key']}."
            return Finding("unschedulable", message, "Add it to tolerations.")

    allocatable = allocatable_of(nodes[name])
    for resource, needed in requests_of(spec).items():
        offered = allocatable.get(resource, 0)
        if needed > offered:
            message = (
                f"{cannot}: it needs {shown(needed)} {resource}, "
                f"and the Node offers {shown(offered)}."
            )
            return Finding("unschedulable", message, "Ask for less, or check its device plugin.")
    return None


def _limit_to_room(
    api: Api,
    admission: Admission,
    options: LaunchOptions,
    footprint: Footprint,
    *,
    check_mode: bool,
) -> None:
    """More probes than fit would each get some of their pods, and wait for each other."""
    pods = min(len(admission.templates), footprint.pods)
    specs = [template["spec"] for template in admission.templates.values()]

    if options["queue"]:
        queue = api.get(QUEUE, options["queue"])
        if queue is None:
            message = f"There is no queue {options['queue']}."
            raise FleetError("queue_missing", message, "Create it, or leave queue out.")
        of_one = _most_of_each(map(requests_of, specs))
        needs = {resource: amount * pods for resource, amount in of_one.items()}
        admission.max_parallel = min(admission.max_parallel, room_in(queue, needs))

    charge = _most_of_each(quota.charge_of(spec, pods, footprint.services) for spec in specs)
    seconds = 0 if check_mode else patience(options)
    room = quota.await_room(api, options["namespace"], charge, seconds)
    if room.shortage:
        for host in admission.templates:
            admission.obstacles[host] = room.shortage.on(host)
        admission.templates.clear()
    else:
        admission.max_parallel = min(admission.max_parallel, room.probes)


def _most_of_each(parts: Iterable[Amounts]) -> Amounts:
    most: Amounts = {}
    for part in parts:
        for resource, amount in part.items():
            most[resource] = max(most.get(resource, 0), amount)
    return most
