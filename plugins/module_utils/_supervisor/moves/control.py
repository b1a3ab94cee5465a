"""Plans, asks for and awaits moves, on the orchestrator. The module _run_control serves these.

Each takes hosts by their identity.
"""

from __future__ import annotations

import asyncio
import time
from typing import TypedDict

from ..._common import state
from ..._common.findings import Finding, FindingDict, FleetError, as_dicts
from ..._kube.cordon import out_phrase
from .. import masking, out_list, process, spares
from ..assembly import Preparer
from ..journal import Journal
from ..nodes import Nodes
from ..out_list import MoveRequest, identities_of
from ..run_folder import RunFolder, running_journals
from ..settings import Settings
from . import closures, planning
from .progress import MovedRun, progress_of
from .takeover import Release, of_release, supervise_with

_POLL = 0.2  # seconds


class RunsOnHosts(TypedDict):
    training: dict[str, list[str]]  # by identity, the runs that have a rank there, or are about to
    spare: dict[str, list[str]]  # and those that may take it as a spare
    findings: list[Finding]


class PlannedMove(TypedDict):
    run: str
    hosts: list[str]  # that it would leave: those that were asked about, and any that are closed
    spares: dict[str, str]  # by the host that each replaces; empty if the run would stop
    saves_on_stop: bool  # it is known to; any other script may lose the steps since its last save
    last_step: int | None
    obstacle: FindingDict | None  # an error, which only force overrides


class Plans(TypedDict):
    plans: list[PlannedMove]
    findings: list[Finding]


class Asked(TypedDict):
    asked_at: float
    leaving: dict[str, list[str]]  # by run, the names of the hosts that it has yet to be rid of
    changed: bool  # a supervisor was started or replaced
    findings: list[Finding]


class RunNews(TypedDict):
    waits_for: str | None  # a sentence; None once there is nothing to wait for
    moved: list[MovedRun]
    findings: list[FindingDict]


class News(TypedDict):
    runs: dict[str, RunNews]
    findings: list[Finding]


def runs_on(identities: list[str]) -> RunsOnHosts:
    journals, unreadable = running_journals()
    found = RunsOnHosts(training={}, spare={}, findings=unreadable)
    for journal in journals:
        settings = process.usable_settings(RunFolder(journal.name))
        in_use = {*journal.hosts_now(settings), *journal.claimed}
        for host, identity in _among(identities, settings, journal).items():
            by_identity = found["training"] if host in in_use else found["spare"]
            by_identity.setdefault(identity, []).append(journal.name)
    return found


def plan_moves(
    identities: list[str], closed: dict[str, str], release: Release, *, wait_for_save: bool
) -> Plans:
    """As if the hosts were out. It writes nothing, here or on a host."""
    closed = dict(closed)
    for identity, record in out_list.read().items():
        closed[identity] = out_phrase(record["reason"])
    closed.update(dict.fromkeys(identities, "to be taken out"))
    closures.await_reopening(identities, closed)

    journals, unreadable = running_journals()
    plans = []
    promised: dict[str, str] = {}  # the spares of the plans so far
    for journal in journals:
        folder = RunFolder(journal.name)
        stored = process.usable_settings(folder)
        if _among(identities, stored, journal).keys().isdisjoint(journal.hosts_now(stored)):
            continue
        settings = of_release(folder.settings(), release)
        journal.closed = closures.seen_by_supervisor(journal) | closures.heeded_by(journal, closed)
        claims = {**spares.claims_of_others(journal.name), **promised}
        planned = asyncio.run(_plan(settings, journal, claims, wait_for_save))
        plans.append(planned)
        for spare in planned["spares"].values():
            promised[identities_of(settings, journal)[spare]] = journal.name
    return Plans(plans=plans, findings=unreadable)


def ask_for_moves(
    identities: list[str],
    closed: dict[str, str],
    release: Release,
    *,
    force: bool,
    wait_for_save: bool,
    seconds: float,
) -> Asked:
    """For hosts that are out. Every run that knows them gets a supervisor that heeds that."""
    now = time.time()
    request = MoveRequest(
        asked_at=now, until=now + seconds, force=force, wait_for_save=wait_for_save, closed={}
    )
    # Supervisors read the list themselves, and so see at once if a host is put back.
    out = out_list.read()
    closed = {identity: phrase for identity, phrase in closed.items() if identity not in out}
    journals, unreadable = running_journals()
    asked = Asked(asked_at=now, leaving={}, changed=False, findings=unreadable)
    for journal in journals:
        folder = RunFolder(journal.name)
        settings = process.usable_settings(folder)
        hosts = list(_among(identities, settings, journal))
        if not hosts:
            continue
        if _has_yet_to_leave(journal, settings, hosts):
            asked["leaving"][journal.name] = hosts
            request["closed"][journal.name] = closures.heeded_by(journal, closed)
        try:
            asked["changed"] |= supervise_with(release, folder)
        except FleetError as error:
            asked["findings"].append(error.finding.as_warning())  # await_moves finds it too
    if asked["leaving"]:
        _set_request(identities, request)
    return asked


def await_moves(
    leaving: dict[str, list[str]],
    asked_at: float,
    known: dict[str, str | None],
    *,
    force: bool,
    seconds: float,
) -> News:
    """Returns when a run waits for something other than is `known`, or after `seconds`."""
    deadline = time.monotonic() + seconds
    while True:
        runs = {run: _news_of(run, hosts, asked_at, force) for run, hosts in leaving.items()}
        has_news = any(news["waits_for"] != known.get(run, "") for run, news in runs.items())
        if has_news or time.monotonic() >= deadline:
            return News(runs=runs, findings=[])
        time.sleep(_POLL)


def withdraw_request(identities: list[str], asked_at: float) -> out_list.OutReply:
    """No move begins after this, unless somebody has asked again. One that has begun goes on."""
    with out_list.editing() as records:
        for identity, record in records.items():
            request = record["move"]
            if identity in identities and request and request["asked_at"] == asked_at:
                record["move"] = None
    return out_list.list_out()


def _among(identities: list[str], settings: Settings | None, journal: Journal) -> dict[str, str]:
    """The identities of those that are the run's hosts or spares, by their names in the run."""
    of_run = identities_of(settings, journal, known=identities)
    return {host: identity for host, identity in of_run.items() if identity in identities}


async def _plan(
    settings: Settings, journal: Journal, claims: dict[str, str], wait_for_save: bool
) -> PlannedMove:
    async with Nodes(settings, journal, check_mode=True) as nodes:
        examine = Preparer(nodes, journal).examine_spare
        plan = await planning.plan_move(
            nodes, journal, examine, claims, wait_for_save=wait_for_save
        )
    obstacle = None
    if plan.obstacle:
        obstacle = plan.obstacle.as_dict()
        secrets = masking.secrets_in(settings["env"])
        obstacle["message"] = masking.masked(obstacle["message"], secrets)
    return PlannedMove(
        run=journal.name,
        hosts=plan.leaving,
        spares=plan.spares,
        saves_on_stop=planning.saves_on_stop(journal, settings),
        last_step=journal.attempts[-1].last_step if journal.attempts else None,
        obstacle=obstacle,
    )


def _has_yet_to_leave(journal: Journal, settings: Settings | None, hosts: list[str]) -> bool:
    """Also true of a run that has left them, and has not trained since."""
    if not set(hosts).isdisjoint(journal.hosts_now(settings)):
        return True
    now = time.time()
    return progress_of(journal, hosts, now, now, force=True).waits_for is not None


def _set_request(identities: list[str], request: MoveRequest) -> None:
    with out_list.editing() as records:
        for identity in identities:
            if identity not in records:
                raise _not_out(identity)
            records[identity]["move"] = request


def _require_still_out(hosts: list[str]) -> None:
    out = {record["host"] for record in out_list.read().values()}
    for host in hosts:
        if host not in out:
            raise _not_out(host)


def _not_out(host: str) -> FleetError:
    message = f"{host} has been put back meanwhile, so no run leaves it."
    return FleetError("move_unfinished", message, "Take it out again.")


def _news_of(run: str, hosts: list[str], asked_at: float, force: bool) -> RunNews:
    """A supervisor that has died is replaced."""
    folder = RunFolder(run)
    try:
        if not folder.is_supervised():
            with state.locked(folder.control_lock):
                if folder.existing_journal().status == "running":
                    process.spawn_unless_supervised(folder)
        journal = folder.existing_journal()
        _require_still_out(hosts)
    except FleetError as error:
        return RunNews(waits_for=None, moved=[], findings=[error.finding.as_dict()])
    progress = progress_of(journal, hosts, asked_at, time.time(), force=force)
    return RunNews(
        waits_for=progress.waits_for, moved=progress.moved, findings=as_dicts(progress.findings)
    )


# What the controller may call.
SERVED = (runs_on, plan_moves, ask_for_moves, await_moves, withdraw_request)
