"""Finds a ready host for each node rank."""

from __future__ import annotations

from typing import NamedTuple

from .._common.findings import Finding, FleetError
from .._common.processes import GRACE
from . import placement, spares
from .closed_hosts import closed_host
from .host_lists import without
from .journal import Journal
from .nodes import Nodes
from .protocol import AgentCalls, Ready, call_to
from .settings import Settings, needs_cuda
from .shipping import Shipper

_KILL_PATIENCE = 10  # seconds; the next round tries again


class Assembly(NamedTuple):
    hosts: dict[str, Ready]  # in the order of their node ranks; empty unless each rank has one
    problems: list[Finding]  # of the hosts and spares that are not ready
    stranded: list[str]  # the closed hosts whose ranks have found no spare
    has_finished: bool = False  # the last attempt came to its end while its hosts were out of reach


async def assemble(nodes: Nodes, journal: Journal) -> Assembly:
    """Tries once. The last attempt's hosts keep their ranks, unless a spare is better.

    A host that is not ready becomes a suspect, and one that is chosen no longer is. One that is
    closed is neither chosen nor suspected.
    """
    settings = nodes.settings
    preparer = Preparer(nodes, journal)
    before = journal.hosts_now(settings)
    hosts = before
    closed = {host: journal.closed[host] for host in hosts if host in journal.closed}
    # Only a closed host may be able to tell that the last attempt has finished.
    asked = [host for host in hosts if host not in closed or _may_have_finished(journal)]
    ready, problems = await nodes.each(asked, preparer.prepare_host)
    if not problems and _has_finished(journal, settings, ready):
        return Assembly({}, [], [], has_finished=True)

    for host, phrase in closed.items():
        ready.pop(host, None)
        problems.append(closed_host(host, phrase))
    unusable = [host for host in hosts if host not in ready]
    for host in unusable:
        if host not in closed:
            journal.suspects.setdefault(host, "node_lost")
    wanted = len(placement.wanting_a_spare(hosts, unusable, journal.suspects))
    if wanted:
        claims = spares.claims_of_others(journal.name)
        fit, unfit = await spares.find(
            nodes, journal, hosts, wanted, preparer.prepare_spare, claims
        )
        # A host with a dead GPU can take minutes to examine, so one that is replaced anyway is not.
        if not placement.has_spares_for_all(hosts, unusable, list(fit), journal.suspects):
            doubtful = [host for host in ready if placement.is_doubtful(host, journal.suspects)]
            _fit, failures = await nodes.each(doubtful, preparer.examine_host)
            for failure in failures:
                del ready[str(failure.host)]
            unusable = [host for host in hosts if host not in ready]
            problems += failures
        hosts = placement.with_spares(hosts, unusable, list(fit), journal.suspects)
        ready.update(fit)
        problems += unfit

    if any(host not in ready for host in hosts):
        return Assembly({}, problems, [host for host in hosts if host in closed])
    newcomers = without(hosts, before)
    if not spares.claim(settings, journal, hosts, newcomers):
        return Assembly({}, [*problems, spares.lost_to_another_run(newcomers)], [])
    for host in hosts:
        journal.suspects.pop(host, None)
    return Assembly({host: ready[host] for host in hosts}, problems, [])


def _may_have_finished(journal: Journal) -> bool:
    return bool(journal.counted) and journal.counted[-1].cause == "node_lost"


def _has_finished(journal: Journal, settings: Settings, ready: dict[str, Ready]) -> bool:
    if not _may_have_finished(journal):
        return False
    if settings["done_file"]:
        return any(each["done_file"] for each in ready.values())
    last = journal.attempt_id(journal.counted[-1])
    return all(each["succeeded"] == last for each in ready.values())


class Preparer:
    """Clears a host and gives it the code. Raises FleetError if the host cannot train."""

    def __init__(self, nodes: Nodes, journal: Journal) -> None:
        self._nodes = nodes
        self._journal = journal
        self._shipper = Shipper(nodes, journal)

    async def prepare_host(self, host: str) -> Ready:
        is_suspect = host in self._journal.suspects
        ready = await self._prepare(host, may_be_down=is_suspect)
        if is_suspect and not placement.is_doubtful(host, self._journal.suspects):
            await self.examine_host(host)
        return ready

    async def examine_host(self, host: str) -> None:
        await self._require_fit(host, is_spare=False)

    async def examine_spare(self, host: str) -> None:
        await self._require_fit(host, is_spare=True)

    async def prepare_spare(self, host: str) -> Ready:
        ready = await self._prepare(host, may_be_down=True)
        await self.examine_spare(host)
        return ready

    async def _prepare(self, host: str, *, may_be_down: bool) -> Ready:
        nodes = self._nodes
        patience = min(nodes.settings["node_timeout"], _KILL_PATIENCE)
        call = call_to(
            AgentCalls.prepare, job=nodes.job, datasets=self._journal.datasets, patience=patience
        )
        ask = nodes.ask_if_there if may_be_down else nodes.ask
        ready = await ask(host, call, extra_time=patience + GRACE)
        if ready["has_code"]:
            return ready
        await self._shipper.ship(host)
        return await ask(host, call, extra_time=patience)

    async def _require_fit(self, host: str, *, is_spare: bool) -> None:
        probe_cuda = needs_cuda(self._nodes.settings)
        survey = await self._nodes.survey(host, self._journal.inputs, probe_cuda=probe_cuda)
        if not is_spare and self._journal.suspects.get(host) == "port_down":
            survey = placement.without_port_faults(survey)
        reason = placement.unfitness(survey, self._journal, is_spare=is_spare)
        if reason:
            message = f"{host} cannot train. {reason}"
            raise FleetError("host_unfit", message, "Mend it, or add a spare.")
