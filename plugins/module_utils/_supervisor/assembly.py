"""Finds a ready host for each node rank."""

from __future__ import annotations

from typing import NamedTuple

from .._common.findings import Finding, FleetError, Json
from . import placement
from .journal import Journal
from .nodes import Nodes

_KILL_PATIENCE = 10  # the next round tries again


class Assembly(NamedTuple):
    hosts: dict[str, Json]  # in the order of their ranks, each with its address and a free port; empty if one lacks
    problems: list[Finding]


async def assemble(nodes: Nodes, journal: Journal) -> Assembly:
    settings = nodes.settings
    hosts = journal.counted[-1].hosts if journal.counted else settings["hosts"]
    ready, problems = await nodes.each(hosts, lambda host: _make_ready(nodes, journal, host, is_spare=False))
    unusable = [host for host in hosts if host not in ready]
    for host in unusable:
        journal.suspects.setdefault(host, "node_lost")
    if placement.wanting_a_spare(hosts, unusable, journal.suspects):
        pool = [*settings["usable_spares"], *settings["hosts"]]
        candidates = [host for host in dict.fromkeys(pool) if host not in hosts]
        spares, unfit = await nodes.each(candidates, lambda host: _make_ready(nodes, journal, host, is_spare=True))
        hosts = placement.with_spares(hosts, unusable, list(spares), journal.suspects)
        ready, problems = {**ready, **spares}, [*problems, *unfit]
    if any(host not in ready for host in hosts):
        return Assembly({}, problems)
    for host in hosts:
        journal.suspects.pop(host, None)
    return Assembly({host: ready[host] for host in hosts}, problems)


async def _make_ready(nodes: Nodes, journal: Journal, host: str, *, is_spare: bool) -> Json:
    patience = min(nodes.settings["node_timeout"], _KILL_PATIENCE)
    arguments = {"job": nodes.job, "datasets": journal.datasets, "patience": patience}
    if not is_spare and host not in journal.suspects:
        return await nodes.call(host, "prepare", extra_time=patience, retry=True, **arguments)
    ready = await nodes.call_if_there(host, "prepare", extra_time=patience, **arguments)
    survey = await nodes.survey(host, journal.inputs, probe_cuda=needs_cuda(nodes.settings))
    if reason := placement.unfitness(survey, journal, is_spare=is_spare):
        raise FleetError("host_unfit", f"{host} cannot train. {reason}", "Mend it, or add a spare.")
    return ready


def needs_cuda(settings: Json) -> bool:
    return bool(settings["nproc_per_node"] == "gpu" or settings["require_cuda"])
