"""A queue's limits as shares of a pool, such as 50%."""

from __future__ import annotations

import json
import re
from decimal import Decimal

from .._common.findings import FleetError, Json
from .._common.text import some
from .._kube.api import Api
from .._kube.kinds import NODE
from .._kube.nodes import is_ready
from .._kube.placement import allocatable_of, labels_of
from .._kube.quantity import shown
from .._kube.requests import Amounts, is_gpu, total

_POOL_SIZE = "gpufleet.ops/pool-size"
LIMITS = ("guarantee", "deserved", "capability")  # each is at most the next


def with_shares_resolved(api: Api, options: Json, live: Json | None) -> tuple[Json, Json]:
    """The options with quantities for shares, and the annotations that the queue is to have."""
    names = sorted(
        {name for limit in LIMITS for name, value in options[limit].items() if _is_share(value)}
    )
    if not names:
        return options, {}
    pool, nodes = options["pool"], list(api.each(NODE))
    members = [node for node in nodes if pool is None or labels_of(node).get("gpu.pool") == pool]
    if not members:
        pools = sorted(
            {labels_of(node)["gpu.pool"] for node in nodes if "gpu.pool" in labels_of(node)}
        )
        fix = "Correct pool, or run the label playbook first."
        raise FleetError(
            "pool_empty",
            f"No Node has gpu.pool={pool}; the pools are {some(pools) or 'none'}.",
            fix,
        )
    known = json.loads(
        ((live or {}).get("metadata", {}).get("annotations") or {}).get(_POOL_SIZE, "{}")
    )
    size = pool_size(members, names, known.get("size", {}) if known.get("pool") == pool else {})
    resolved = {
        limit: {
            name: share_of(name, value, size) if _is_share(value) else value
            for name, value in options[limit].items()
        }
        for limit in LIMITS
    }
    return {**options, **resolved}, {_POOL_SIZE: json.dumps({"pool": pool, "size": size})}


def pool_size(nodes: list[Json], names: list[str], before: Amounts) -> Amounts:
    """A node that is down, or whose device plugin is, does not shrink the pool."""
    now = total(map(allocatable_of, nodes))
    size = {}
    for name in names:
        ailing = any(not is_ready(node) or _has_lost(node, name) for node in nodes)
        size[name] = max(now.get(name, 0), before.get(name, 0) if ailing else 0)
    return size


def share_of(name: str, share: str, size: Amounts) -> str:
    found = re.fullmatch(r"(\d+(?:\.\d+)?) ?%", share.strip())
    if not found or Decimal(found[1]) > 100:
        raise FleetError(
            "bad_option", f"The share of {name} is {share}.", "Give one from 0% to 100%."
        )
    if not size[name]:
        raise FleetError(
            "bad_option",
            f"The pool has no {name} to take {share} of.",
            "Correct the resource or the pool.",
        )
    unit = {"cpu": 1, "memory": 1000 << 20}.get(name, 1000)
    return shown(int(size[name] * Decimal(found[1]) / 100) // unit * unit)


def _has_lost(node: Json, name: str) -> bool:
    """A 0 is left by a plugin that died, and by a change of MIG layout; only the latter leaves other GPUs."""
    allocatable = allocatable_of(node)
    others = is_gpu(name) and any(number for each, number in allocatable.items() if is_gpu(each))
    return allocatable.get(name) == 0 and not others


def _is_share(value: object) -> bool:
    return str(value).strip().endswith("%")
