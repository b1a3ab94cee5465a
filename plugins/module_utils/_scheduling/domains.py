"""Topology domains: the sets of nodes that Volcano's HyperNodes describe."""

from __future__ import annotations

import re

from .._common.foreign import KubeObject
from .._kube.placement import labels_of, selector_holds
from .metadata import by_name, name_of

ByName = dict[str, KubeObject]


def domains(
    hypernodes: list[KubeObject], nodes: list[KubeObject], highest_tier: int
) -> list[list[KubeObject]]:
    """The nodes of each domain within which a gang may lie."""
    top_tier = max(map(_tier_of, hypernodes), default=0)
    if highest_tier > top_tier:
        return [nodes]  # Volcano puts the whole cluster one tier above the top
    allowed = [hypernode for hypernode in hypernodes if _tier_of(hypernode) <= highest_tier]
    named_hypernodes = by_name(hypernodes)
    named_nodes = by_name(nodes)
    return [_nodes_under(hypernode, named_hypernodes, named_nodes) for hypernode in allowed]


def own_nodes(hypernode: KubeObject, nodes: ByName) -> list[KubeObject]:
    """Without those of the HyperNodes below it."""
    return _members(hypernode, "Node", nodes)


def _nodes_under(hypernode: KubeObject, hypernodes: ByName, nodes: ByName) -> list[KubeObject]:
    """Its own nodes and those of the HyperNodes below it, each once."""
    found = own_nodes(hypernode, nodes)
    for child in _members(hypernode, "HyperNode", hypernodes):
        if _tier_of(child) < _tier_of(hypernode):
            found += _nodes_under(child, hypernodes, nodes)
    return list(by_name(found).values())


def _tier_of(hypernode: KubeObject) -> int:
    tier: int = hypernode["spec"]["tier"]
    return tier


def _members(hypernode: KubeObject, kind: str, candidates: ByName) -> list[KubeObject]:
    """The candidates that one of the HyperNode's selectors for their kind picks."""
    names = set()
    patterns = []
    label_selectors = []
    for member in hypernode["spec"].get("members") or []:
        if member["type"] != kind:
            continue
        selector = member.get("selector", {})
        if "exactMatch" in selector:
            names.add(selector["exactMatch"]["name"])
        if "regexMatch" in selector:
            patterns.append(selector["regexMatch"]["pattern"])
        if "labelMatch" in selector:
            label_selectors.append(selector["labelMatch"])

    if not patterns and not label_selectors:  # the usual rack, which needs no search of the fleet
        return [candidates[name] for name in sorted(names) if name in candidates]

    def is_member(candidate: KubeObject) -> bool:
        name = name_of(candidate)
        if name in names:
            return True
        if any(re.search(pattern, name) for pattern in patterns):
            return True
        return any(selector_holds(selector, labels_of(candidate)) for selector in label_selectors)

    return list(filter(is_member, candidates.values()))
