"""A queue's limits as shares of a pool, such as 50%."""

from __future__ import annotations

import json
import re
from decimal import Decimal
from typing import Literal, TypedDict

from .._common.findings import FleetError
from .._common.foreign import KubeObject
from .._common.shapes import checked
from .._common.text import some
from .._kube.api import Api
from .._kube.kinds import NODE
from .._kube.nodes import is_ready
from .._kube.placement import allocatable_of, labels_of
from .._kube.quantity import shown
from .._kube.requests import Amounts, is_gpu, total
from .metadata import annotations_of
from .options import Limit, QueueOptions

LimitName = Literal["guarantee", "deserved", "capability"]
LIMITS: tuple[LimitName, ...] = ("guarantee", "deserved", "capability")  # each at most the next

_POOL_LABEL = "gpu.pool"
_POOL_SIZE = "gpufleet.ops/pool-size"
_SHARE = re.compile(r"(\d+(?:\.\d+)?) ?%")

# A share is rounded down to a multiple of these, in thousandths: 1m, 1Mi, or a whole device.
_STEPS = {"cpu": 1, "memory": 1000 * 1024 * 1024}
_WHOLE = 1000


class PoolSize(TypedDict):
    """What the shares were last taken of. A queue stores it as JSON in an annotation."""

    pool: str | None  # None: all nodes
    size: Amounts


def with_shares_resolved(
    api: Api, options: QueueOptions, live: KubeObject | None
) -> tuple[QueueOptions, dict[str, str]]:
    """The options with quantities for shares, and the annotations that the queue is to have."""
    resources = _shared_resources(options)
    if not resources:
        return options, {}

    pool = options["pool"]
    size = _pool_size(_nodes_of_pool(api, pool), resources, _stored_size(live, pool))
    resolved = options.copy()
    for name in LIMITS:
        resolved[name] = _resolve(options[name], size)
    return resolved, {_POOL_SIZE: json.dumps(PoolSize(pool=pool, size=size))}


def _is_share(value: object) -> bool:
    return str(value).strip().endswith("%")


def _shared_resources(options: QueueOptions) -> list[str]:
    resources = set()
    for name in LIMITS:
        for resource, value in options[name].items():
            if _is_share(value):
                resources.add(resource)
    return sorted(resources)


def _nodes_of_pool(api: Api, pool: str | None) -> list[KubeObject]:
    """At least one."""
    members = []
    pools = set()
    for node in api.each(NODE):
        own_pool = labels_of(node).get(_POOL_LABEL)
        if pool in (None, own_pool):
            members.append(node)
        if own_pool is not None:
            pools.add(own_pool)
    if not members:
        known = some(sorted(pools)) or "none"
        message = f"No Node has {_POOL_LABEL}={pool}; the pools are {known}."
        raise FleetError("pool_empty", message, "Correct pool, or run the label playbook first.")
    return members


def _stored_size(live: KubeObject | None, pool: str | None) -> Amounts:
    """Empty if the queue has none for this pool. A damaged one is as none, and gets replaced."""
    if live is None:
        return {}
    try:
        stored = checked(json.loads(annotations_of(live)[_POOL_SIZE]), PoolSize)
    except (KeyError, ValueError):
        return {}
    if stored["pool"] != pool:
        return {}
    return stored["size"]


def _pool_size(nodes: list[KubeObject], resources: list[str], before: Amounts) -> Amounts:
    """A node that is down, or whose device plugin is, does not shrink the pool."""
    now = total(map(allocatable_of, nodes))
    size = {}
    for resource in resources:
        size[resource] = now.get(resource, 0)
        if any(_is_degraded(node, resource) for node in nodes):
            size[resource] = max(size[resource], before.get(resource, 0))
    return size


def _is_degraded(node: KubeObject, resource: str) -> bool:
    if not is_ready(node):
        return True
    allocatable = allocatable_of(node)
    if allocatable.get(resource) != 0:
        return False
    # A device plugin that died leaves a 0. So does a new MIG layout, but with other GPUs beside it.
    has_other_gpus = any(amount for name, amount in allocatable.items() if is_gpu(name))
    return not (is_gpu(resource) and has_other_gpus)


def _resolve(limit: Limit, size: Amounts) -> Limit:
    resolved = dict(limit)
    for resource, value in limit.items():
        if _is_share(value):
            resolved[resource] = _share_of(resource, str(value), size[resource])
    return resolved


def _share_of(resource: str, share: str, whole: int) -> str:
    """A quantity. `whole` is in thousandths."""
    found = _SHARE.fullmatch(share.strip())
    if not found or Decimal(found[1]) > 100:
        message = f"The share of {resource} is {share}."
        raise FleetError("bad_option", message, "Give one from 0% to 100%.")
    if not whole:
        message = f"The pool has no {resource} to take {share} of."
        raise FleetError("bad_option", message, "Correct the resource or the pool.")
    exact = int(whole * Decimal(found[1]) / 100)
    step = _STEPS.get(resource, _WHOLE)
    return shown(exact // step * step)
