"""The sets of nodes that HyperNodes describe."""

from __future__ import annotations

import re

from .._common.findings import Json
from .._kube.placement import labels_of, selector_holds


def domains(hypernodes: list[Json], nodes: list[Json], highest_tier: int) -> dict[str, list[Json]]:
    """Those within which a gang may lie, by name. Volcano puts the whole cluster one tier above the highest."""
    if highest_tier > max((each["spec"]["tier"] for each in hypernodes), default=0):
        return {"the cluster": nodes}
    allowed = [each for each in hypernodes if each["spec"]["tier"] <= highest_tier]
    return {each["metadata"]["name"]: nodes_under(each, hypernodes, nodes) for each in allowed}


def nodes_under(hypernode: Json, hypernodes: list[Json], nodes: list[Json]) -> list[Json]:
    found = _members(hypernode, "Node", nodes)
    lower = [each for each in hypernodes if each["spec"]["tier"] < hypernode["spec"]["tier"]]
    for child in _members(hypernode, "HyperNode", lower):
        found += nodes_under(child, hypernodes, nodes)
    return list({node["metadata"]["name"]: node for node in found}.values())


def _members(hypernode: Json, kind: str, candidates: list[Json]) -> list[Json]:
    selectors = [
        each.get("selector", {})
        for each in hypernode["spec"].get("members") or []
        if each["type"] == kind
    ]
    names = {each["exactMatch"]["name"] for each in selectors if "exactMatch" in each}
    patterns = [each["regexMatch"]["pattern"] for each in selectors if "regexMatch" in each]
    by_label = [each["labelMatch"] for each in selectors if "labelMatch" in each]
    return [
        each
        for each in candidates
        if (name := each["metadata"]["name"]) in names
        or any(re.search(pattern, name) for pattern in patterns)
        or any(selector_holds(selector, labels_of(each)) for selector in by_label)
    ]
