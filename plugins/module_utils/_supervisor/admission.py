"""The visits to a run's hosts before it is handed to a supervisor."""

from __future__ import annotations

import asyncio
import os
from collections.abc import Collection, Iterable, Mapping
from typing import NamedTuple

from .._common.findings import Finding
from . import preflight
from .cordons import rules
from .cordons.protocol import Closed
from .journal import Journal
from .nodes import Nodes
from .protocol import AgentCalls, Survey, call_to
from .request import StartRequest
from .settings import Settings, needs_cuda
from .shipping import Shipper


class Examination(NamedTuple):
    surveys: dict[str, Survey]  # of the run's hosts; empty if one of them gave none
    findings: list[Finding]
    is_there_already: bool  # a run of this name is on a host or a spare, and is not this journal's


async def examine(
    settings: Settings,
    journal: Journal,
    request: StartRequest,
    closed: Mapping[str, Closed],
    *,
    check_mode: bool = False,
) -> Examination:
    """Surveys the hosts and spares, and judges them. Notes in the journal what a spare needs.

    A spare that is `closed` is left alone. It may well be off.
    """
    spares = [host for host in settings["spares"] if host not in closed]
    inputs = preflight.possible_inputs(settings)
    spares_need_cuda = needs_cuda(settings)
    probe_hosts = spares_need_cuda or settings["require_cuda"] is None
    async with Nodes(settings, journal, check_mode=check_mode) as nodes:
        of_hosts, of_spares = await asyncio.gather(
            survey_each(nodes, settings["hosts"], inputs, probe_cuda=probe_hosts),
            survey_each(nodes, spares, inputs, probe_cuda=spares_need_cuda),
        )
    surveys, host_problems = of_hosts
    spare_surveys, spare_problems = of_spares
    problems = [*host_problems, *spare_problems]
    is_there_already = any(problem.code == "run_doubled" for problem in problems)
    if host_problems:
        return Examination({}, list(map(preflight.explained, host_problems)), is_there_already)

    preflight.record_baseline(journal, settings, list(surveys.values()))
    pods = request["pods"]
    findings = list(preflight.on_orchestrator(waits=request["waits"], environment=os.environ))
    for host, survey in surveys.items():
        findings += preflight.on_host(host, survey, pods.get(host, []), settings, journal)
    for host, survey in spare_surveys.items():
        findings += preflight.on_spare(host, survey, pods.get(host, []), journal)
    for problem in spare_problems:
        reason = preflight.explained(problem).message
        findings.append(preflight.spare_unfit(str(problem.host), reason))
    findings += rules.closed_spares(settings["spares"], closed)
    heeded = [finding for finding in findings if finding.code not in settings["ignore_preflight"]]
    return Examination(surveys, heeded, is_there_already)


async def survey_each(
    nodes: Nodes, hosts: list[str], inputs: list[str], *, probe_cuda: bool
) -> tuple[dict[str, Survey], list[Finding]]:
    return await nodes.each(hosts, lambda host: nodes.survey(host, inputs, probe_cuda=probe_cuda))


async def hold_across_restart(settings: Settings, journal: Journal, hosts: Iterable[str]) -> None:
    """The stop lets go of the hosts, and their placeholder pods would end before the new launch."""
    async with Nodes(settings, journal) as nodes:
        await nodes.ask_each_if_there(hosts, call_to(AgentCalls.hold, across_restart=True))


async def hold_hosts(
    settings: Settings,
    journal: Journal,
    pods: dict[str, list[str]],
    held: dict[str, str],
    closed: Collection[str],
) -> Settings:
    """Holds the hosts and spares that are not `closed`, and gives those spares the code.

    Those that were `held` and have trained ever since are not visited.

    Returns the settings with their `holds`, and without the spares that have `pods`.
    """
    spares = usable_spares(settings, pods)
    passed_over = {*closed, *_still_held(journal, held)}
    newcomers = [host for host in (*settings["hosts"], *spares) if host not in passed_over]
    async with Nodes(settings, journal) as nodes:
        call = call_to(AgentCalls.hold, across_restart=False)
        holds, _problems = await nodes.ask_each_if_there(newcomers, call)
        if settings["code"]:  # the hosts get it from the supervisor, which also retries a spare
            new_spares = [host for host in spares if host in holds]
            await nodes.each(new_spares, Shipper(nodes, journal).ship_if_lacking)
    return {**settings, "usable_spares": spares, "holds": {**held, **holds}}


def _still_held(journal: Journal, held: dict[str, str]) -> set[str]:
    """The supervisor lets go of a host without ranks while that is closed."""
    attempt = journal.open_attempt
    if attempt is None:
        return set()
    unheld = [finding.host for finding in journal.findings if finding.code == "gpus_not_held"]
    return {host for host in attempt.hosts if host in held and host not in unheld}


def usable_spares(settings: Settings, pods: dict[str, list[str]]) -> list[str]:
    return [host for host in settings["usable_spares"] if host not in pods]
