"""Finds a ready host for each node rank."""

from __future__ import annotations

from typing import NamedTuple

from .._common.findings import Finding, FleetError, Json
from .._common.processes import GRACE
from . import placement
from .journal import Journal
from .nodes import Nodes
from .protocol import Ready
from .shipping import Shipper

_KILL_PATIENCE = 10  # the next round tries again


class Assembly(NamedTuple):
    hosts: dict[str, Ready]  # in the order of their ranks; empty if one lacks
    problems: list[Finding]
    has_finished: bool = False  # the last attempt came to its end while its hosts were out of reach


async def assemble(nodes: Nodes, journal: Journal) -> Assembly:
    settings, shipper = nodes.settings, Shipper(nodes, journal)
    hosts = journal.counted[-1].hosts if journal.counted else settings["hosts"]
    ready, problems = await nodes.each(
        hosts, lambda host: _make_ready(nodes, journal, shipper, host, is_spare=False)
    )
    if not problems and _has_finished(journal, settings, ready):
        return Assembly({}, [], has_finished=True)
    unusable = [host for host in hosts if host not in ready]
    for host in unusable:
        journal.suspects.setdefault(host, "node_lost")
    if placement.wanting_a_spare(hosts, unusable, journal.suspects):
        pool = [*settings["usable_spares"], *settings["hosts"]]
        candidates = [host for host in dict.fromkeys(pool) if host not in hosts]
        spares, unfit = await nodes.each(
            candidates, lambda host: _make_ready(nodes, journal, shipper, host, is_spare=True)
        )
        hosts = placement.with_spares(hosts, unusable, list(spares), journal.suspects)
        ready, problems = {**ready, **spares}, [*problems, *unfit]
    if any(host not in ready for host in hosts):
        return Assembly({}, problems)
    for host in hosts:
        journal.suspects.pop(host, None)
    return Assembly({host: ready[host] for host in hosts}, problems)


def needs_cuda(settings: Json) -> bool:
    return bool(settings["nproc_per_node"] == "gpu" or settings["require_cuda"])


def _has_finished(journal: Journal, settings: Json, ready: dict[str, Ready]) -> bool:
    if not journal.counted or journal.counted[-1].cause != "node_lost":
        return False
    if settings["done_file"]:
        return any(each["done_file"] for each in ready.values())
    last = journal.attempt_id(journal.counted[-1])
    return all(each["succeeded"] == last for each in ready.values())


async def _make_ready(
    nodes: Nodes, journal: Journal, shipper: Shipper, host: str, *, is_spare: bool
) -> Ready:
    patience = min(nodes.settings["node_timeout"], _KILL_PATIENCE)
    is_doubtful = is_spare or host in journal.suspects
    call = nodes.call_if_there if is_doubtful else nodes.call
    arguments = {"job": nodes.job, "datasets": journal.datasets, "patience": patience}
    ready: Ready = await call(host, "prepare", arguments, extra_time=patience + GRACE)
    if not ready["has_code"]:
        await shipper.ship(host)
        ready = await call(host, "prepare", arguments, extra_time=patience)
    if is_doubtful:
        survey = await nodes.survey(host, journal.inputs, probe_cuda=needs_cuda(nodes.settings))
        if reason := placement.unfitness(survey, journal, is_spare=is_spare):
            raise FleetError(
                "host_unfit", f"{host} cannot train. {reason}", "Mend it, or add a spare."
            )
    return ready
