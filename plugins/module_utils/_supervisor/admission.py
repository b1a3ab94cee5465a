"""The visits to a run's hosts before it is handed to a supervisor."""

from __future__ import annotations

import asyncio
import os
from collections.abc import Iterable
from typing import NamedTuple

from .._common.findings import Finding, Json
from . import preflight
from .assembly import needs_cuda
from .journal import Journal
from .nodes import Nodes
from .request import StartRequest
from .shipping import Shipper


class Examination(NamedTuple):
    surveys: dict[str, Json]  # empty if a host gave none
    findings: list[Finding]
    is_there_already: bool  # a run of this name is on a host or a spare, and is not this journal's


async def examine(settings: Json, journal: Journal, request: StartRequest) -> Examination:
    """The hosts' surveys and the preflight's findings. Puts what a stand-in must have into the journal."""
    inputs, pods = preflight.possible_inputs(settings), request["pods"]
    probe_cuda = needs_cuda(settings) or settings["require_cuda"] is None
    async with Nodes(settings, journal) as nodes:
        (surveys, problems), (spares, absent) = await asyncio.gather(
            nodes.each(
                settings["hosts"], lambda host: nodes.survey(host, inputs, probe_cuda=probe_cuda)
            ),
            nodes.each(
                settings["spares"],
                lambda host: nodes.survey(host, inputs, probe_cuda=needs_cuda(settings)),
            ),
        )
    is_there_already = any(problem.code == "run_doubled" for problem in (*problems, *absent))
    if problems:
        return Examination({}, list(map(preflight.explained, problems)), is_there_already)
    preflight.record_baseline(journal, settings, list(surveys.values()))
    findings = list(preflight.on_orchestrator(waits=request["waits"], environment=os.environ))
    for host, survey in surveys.items():
        findings += preflight.on_host(host, survey, pods.get(host, []), settings, journal)
    for host, survey in spares.items():
        findings += preflight.on_spare(host, survey, pods.get(host, []), journal)
    findings += [
        preflight.spare_unfit(str(each.host), preflight.explained(each).message) for each in absent
    ]
    findings = [finding for finding in findings if finding.code not in settings["ignore_preflight"]]
    return Examination(surveys, findings, is_there_already)


async def hold_across_restart(settings: Json, journal: Journal, hosts: Iterable[str]) -> None:
    """The stop lets go of the hosts, and their placeholder pods would end before the new launch."""
    async with Nodes(settings, journal) as nodes:
        await nodes.each_if_there(hosts, "hold", {"across_restart": True})


async def settle_in(
    settings: Json, journal: Journal, pods: dict[str, list[str]], held: dict[str, str]
) -> Json:
    """Holds the hosts and spares, and gives the spares the code. Pods rule out a spare.

    Returns the settings, with the folder on each host that keeps its placeholder pod alive.
    """
    spares = usable_spares(settings, pods)
    newcomers = [host for host in (*settings["hosts"], *spares) if host not in held]
    async with Nodes(settings, journal) as nodes:
        holds, _problems = await nodes.each_if_there(newcomers, "hold", {"across_restart": False})
        if settings["code"]:  # the hosts get it from the supervisor, which also retries a spare
            await nodes.each(
                [host for host in spares if host in holds], Shipper(nodes, journal).ship_if_lacking
            )
    return {**settings, "usable_spares": spares, "holds": {**held, **holds}}


def usable_spares(settings: Json, pods: dict[str, list[str]]) -> list[str]:
    return [host for host in settings["usable_spares"] if host not in pods]
