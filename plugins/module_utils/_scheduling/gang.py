"""Pods that run together or not at all, and whether a set of nodes can take them."""

from __future__ import annotations

import json
from collections import defaultdict
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from functools import cached_property

from .._common.foreign import KubeObject
from .._kube.placement import is_passing, room_for, selects, untolerated
from .._kube.quantity import in_milli, shown
from .._kube.requests import Amounts, is_gpu, requests_of, total
from .metadata import name_of

# The annotations by which Volcano finds a pod's queue and its PodGroup.
QUEUE_NAME = "scheduling.volcano.sh/queue-name"
GROUP_NAME = "scheduling.k8s.io/group-name"

DEFAULT_QUEUE = "default"

_PLACEMENT_FIELDS = ("nodeSelector", "affinity", "tolerations")


@dataclass(frozen=True)
class Role:
    """Pods that are alike."""

    count: int
    template: KubeObject  # a pod template, or one of the pods

    @property
    def spec(self) -> KubeObject:
        spec: KubeObject = self.template["spec"]
        return spec

    @cached_property
    def request(self) -> Amounts:
        """Of one pod."""
        return requests_of(self.spec)

    def may_use(self, node: KubeObject) -> bool:
        """By labels and taints, whatever its size. A taint that lifts by itself is no bar."""
        if not selects(self.spec, node):
            return False
        return all(map(is_passing, untolerated(self.spec, node)))


@dataclass(frozen=True)
class Gang:
    name: str
    namespace: str
    roles: list[Role]
    queue: str | None = None  # None where Volcano has no part in it
    topology: KubeObject | None = None  # Volcano's networkTopology

    @classmethod
    def of_pods(
        cls, name: str, namespace: str, pods: Iterable[KubeObject], group: KubeObject | None
    ) -> Gang:
        """Without pods, the total that the PodGroup asks for is taken to be spread evenly."""
        roles = _roles_of_pods(pods)
        if not group:
            return cls(name, namespace, roles)
        spec = group.get("spec", {})
        if not roles and spec.get("minMember"):
            roles = [_average_role(spec)]
        queue = spec.get("queue", DEFAULT_QUEUE)
        return cls(name, namespace, roles, queue, spec.get("networkTopology"))

    @property
    def size(self) -> int:
        """The number of pods."""
        return sum(role.count for role in self.roles)

    @property
    def request(self) -> Amounts:
        """Of all pods together."""
        by_role = []
        for role in self.roles:
            by_role.append({name: amount * role.count for name, amount in role.request.items()})
        return total(by_role)

    @property
    def hard_tier(self) -> int | None:
        """The highest tier of HyperNode that the gang may span; None if it is bound to none."""
        if not self.topology or self.topology.get("mode", "hard") != "hard":
            return None
        return int(self.topology.get("highestTierAllowed", 1))

    def may_use(self, node: KubeObject) -> bool:
        """Whether any of its pods may."""
        return any(role.may_use(node) for role in self.roles)

    def places(self, nodes: list[KubeObject], room: Mapping[str, Amounts]) -> int:
        """How many of the pods fit at most, in the `room` that each node has.

        It is exact for pods that are alike. For others it is never too low, so that a gang that
        would fit is never refused.
        """
        # One bound: each role has the nodes to itself.
        fitting_alone = 0
        usable_nodes: set[str] = set()
        for role in self.roles:
            slots = _slots(role, nodes, room)
            fitting_alone += min(sum(slots.values()), role.count)
            usable_nodes.update(slots)

        # Another: the roles share the nodes, and no pod is larger than the smallest.
        smallest = self._smallest_request()
        fitting_together = sum(room_for(smallest, room[name]) for name in usable_nodes)
        return min(fitting_alone, fitting_together)

    def _smallest_request(self) -> Amounts:
        """What every one of the pods asks for at least."""
        smallest = {}
        for resource in self.request:
            amount = min(role.request.get(resource, 0) for role in self.roles)
            if amount:
                smallest[resource] = amount
        return smallest


def has_completed(pod_group: KubeObject) -> bool:
    phase: str | None = pod_group.get("status", {}).get("phase")
    return phase == "Completed"


def gpus_first(resources: Iterable[str]) -> list[str]:
    """The order in which to look for a shortage, so that a message names GPUs if it can."""
    return sorted(resources, key=lambda resource: not is_gpu(resource))


def _slots(role: Role, nodes: list[KubeObject], room: Mapping[str, Amounts]) -> dict[str, int]:
    """How many of the role's pods fit on each node that can take any."""
    slots = {}
    for node in nodes:
        name = name_of(node)
        if name not in room or not role.may_use(node):
            continue
        fitting = room_for(role.request, room[name])
        if fitting:
            slots[name] = fitting
    return slots


def _roles_of_pods(pods: Iterable[KubeObject]) -> list[Role]:
    """Pods are alike if they ask for the same, and may go to the same nodes."""
    alike = defaultdict(list)
    for pod in pods:
        spec = pod["spec"]
        placement = [spec.get(field) for field in _PLACEMENT_FIELDS]
        key = json.dumps([requests_of(spec), placement], sort_keys=True)
        alike[key].append(pod)
    return [Role(len(members), members[-1]) for members in alike.values()]


def _average_role(group_spec: KubeObject) -> Role:
    members = group_spec["minMember"]
    requests = {}
    for resource, amount in in_milli(group_spec.get("minResources")).items():
        requests[resource] = shown(amount // members)
    spec = {
        "containers": [{"resources": {"requests": requests}}],
        "tolerations": [{"operator": "Exists"}],  # theirs are not known, so no taint is blamed
    }
    return Role(members, {"spec": spec})
