"""Pods that run together or not at all, and whether a set of nodes can take them."""

from __future__ import annotations

import json
from collections import Counter
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from functools import cached_property

from .._common.findings import Json
from .._kube.placement import is_passing, room_for, selects, untolerated
from .._kube.quantity import in_milli, shown
from .._kube.requests import Amounts, requests_of, total

QUEUE_NAME = "scheduling.volcano.sh/queue-name"
GROUP_NAME = "scheduling.k8s.io/group-name"

_PLACING = ("nodeSelector", "affinity", "tolerations")


@dataclass(frozen=True)
class Role:
    """Pods that are alike."""

    count: int
    template: Json

    @property
    def spec(self) -> Json:
        spec: Json = self.template["spec"]
        return spec

    @cached_property
    def request(self) -> Amounts:
        return requests_of(self.spec)

    def may_use(self, node: Json) -> bool:
        return selects(self.spec, node) and all(map(is_passing, untolerated(self.spec, node)))


@dataclass(frozen=True)
class Gang:
    name: str
    namespace: str
    roles: list[Role]
    queue: str | None = None  # None where Volcano has no part in it
    topology: Json | None = None

    @classmethod
    def of_pods(cls, name: str, namespace: str, pods: Iterable[Json], group: Json | None) -> Gang:
        """Without pods, the PodGroup's total is taken to be spread evenly."""
        spec, kinds, sizes = (group or {}).get("spec", {}), {}, Counter[str]()
        for pod in pods:
            kind = json.dumps(
                [requests_of(pod["spec"]), *map(pod["spec"].get, _PLACING)], sort_keys=True
            )
            kinds[kind] = pod
            sizes[kind] += 1
        roles = [Role(sizes[kind], pod) for kind, pod in kinds.items()]
        if not roles and (members := spec.get("minMember")):
            each = {
                key: shown(number // members)
                for key, number in in_milli(spec.get("minResources")).items()
            }
            pod = {
                "containers": [{"resources": {"requests": each}}],
                "tolerations": [{"operator": "Exists"}],
            }
            roles = [Role(members, {"spec": pod})]
        return cls(
            name,
            namespace,
            roles,
            spec.get("queue", "default") if group else None,
            spec.get("networkTopology"),
        )

    @property
    def size(self) -> int:
        return sum(role.count for role in self.roles)

    @property
    def request(self) -> Amounts:
        return total(
            {name: n * role.count for name, n in role.request.items()} for role in self.roles
        )

    @property
    def hard_tier(self) -> int | None:
        """The highest tier of HyperNode that the gang may span, if it is bound to one."""
        hard = self.topology and self.topology.get("mode", "hard") == "hard"
        return int(self.topology.get("highestTierAllowed", 1)) if hard and self.topology else None

    def places(self, nodes: Iterable[Json], room: Mapping[str, Amounts]) -> int:
        """How many of the pods fit at most: exact for pods that are alike, and never too few for others."""
        alone, together = 0, set[str]()
        usable = list(nodes)
        for role in self.roles:
            slots = {
                name: room_for(role.request, room[name])
                for node in usable
                if (name := node["metadata"]["name"]) in room and role.may_use(node)
            }
            alone += min(sum(slots.values()), role.count)
            together.update(name for name, number in slots.items() if number)
        least = {
            name: min(role.request.get(name, 0) for role in self.roles) for name in self.request
        }
        least = {name: number for name, number in least.items() if number}
        return min(alone, sum(room_for(least, room[name]) for name in together))
