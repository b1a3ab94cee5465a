"""The visits to a run's hosts before it is handed to a supervisor."""

from __future__ import annotations

import asyncio
import os

from .._common.findings import Finding, Json
from . import preflight
from .assembly import needs_cuda
from .journal import Journal
from .nodes import Answers, Nodes


async def examine(settings: Json, journal: Journal, request: Json) -> Answers:
    """The hosts' surveys and the preflight's findings. Puts what a stand-in must have into the journal."""
    nodes, inputs, pods = Nodes(settings, journal.id), preflight.possible_inputs(settings), request["pods"]
    probe_cuda = needs_cuda(settings) or settings["require_cuda"] is None
    try:
        (surveys, problems), (spares, absent) = await asyncio.gather(
            nodes.each(settings["hosts"], lambda host: nodes.survey(host, inputs, probe_cuda=probe_cuda)),
            nodes.each(settings["spares"], lambda host: nodes.survey(host, inputs, probe_cuda=needs_cuda(settings))),
        )
    finally:
        await nodes.close()
    if problems:
        return {}, [preflight.explained(problem) for problem in problems]
    preflight.record_baseline(journal, settings, list(surveys.values()))
    findings: list[Finding] = list(preflight.on_orchestrator(waits=request["waits"], environment=os.environ))
    for host, survey in surveys.items():
        findings += preflight.on_host(host, survey, pods.get(host, []), settings, journal)
    for host, survey in spares.items():
        findings += preflight.on_spare(host, survey, pods.get(host, []), journal)
    findings += [preflight.spare_unfit(str(each.host), preflight.explained(each).message) for each in absent]
    return surveys, [finding for finding in findings if finding.code not in settings["ignore_preflight"]]


async def with_holds(settings: Json, journal: Journal, pods: Json, held: dict[str, str]) -> Json:
    """The settings, with the folder on each host that keeps its placeholder pod alive. Pods rule out a spare."""
    spares = [host for host in settings["usable_spares"] if host not in pods]
    nodes = Nodes(settings, journal.id)
    wanted = [host for host in (*settings["hosts"], *spares) if host not in held]
    try:
        answers, _problems = await nodes.each(wanted, lambda host: nodes.call_if_there(host, "hold"))
    finally:
        await nodes.close()
    holds = {**held, **{host: answer["folder"] for host, answer in answers.items()}}
    return {**settings, "usable_spares": spares, "holds": holds}
