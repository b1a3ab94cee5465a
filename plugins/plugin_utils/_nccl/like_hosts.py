"""Which hosts are alike, so that they can be probed together and measured against each other."""

from __future__ import annotations

from collections import defaultdict
from typing import NamedTuple

from .outcome import Target


class _Design(NamedTuple):
    link_layer: str | None  # None without a fabric port
    ports: int
    gpus: int


def like_hosts(targets: list[Target]) -> list[list[str]]:
    """Groups of hosts with the same GPU model and design. Each host is in exactly one.

    Hosts of another design may be on another network, and are no measure for each other.
    """
    by_model: dict[str, list[Target]] = defaultdict(list)
    for target in targets:
        by_model[target.model].append(target)
    groups = []
    for same_model in by_model.values():
        groups += _by_design(same_model)
    return groups


def _by_design(targets: list[Target]) -> list[list[str]]:
    by_design: dict[_Design, list[str]] = defaultdict(list)
    for target in targets:
        by_design[_design_of(target)].append(target.host)
    largest, *others = sorted(by_design.values(), key=len, reverse=True)
    groups = [largest]
    for hosts in others:
        if len(hosts) == 1:
            largest.extend(hosts)  # one host of a design of its own has more likely lost a part
        else:
            groups.append(hosts)
    return groups


def _design_of(target: Target) -> _Design:
    if not target.ports:
        return _Design(None, 0, target.gpus)
    return _Design(target.ports[0]["link_layer"], len(target.ports), target.gpus)
