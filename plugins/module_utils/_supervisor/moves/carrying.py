"""Brings trainkit's last save from a host that a run leaves to the host that takes its rank.

Only a live rank shows where trainkit saves. So a move's plan finds that, and the journal keeps it.
"""

from __future__ import annotations

import asyncio
import logging
import secrets
from collections.abc import Callable
from typing import NamedTuple, cast

from ..._common.findings import Finding, FleetError
from ..checkpoints.recovery import Unready
from ..host_lists import without
from ..journal import Journal
from ..nodes import Nodes
from ..protocol import AgentCalls, Call, Reply, call_to
from .protocol import CarryCalls, Shard

_SLOW_DISK = 30  # seconds beyond node_timeout for which a request may show no progress
_GREET_EVERY = 60  # seconds; an agent that is asked nothing for long ends

log = logging.getLogger("supervisor")


class LiveSave(NamedTuple):
    host: str
    folder: str
    lease: str
    size: int  # bytes that a spare would be brought


async def find_saves(nodes: Nodes, journal: Journal, leaving: list[str]) -> list[LiveSave]:
    """Of the hosts that answer. Of those that share a folder, only one has its lease."""
    if journal.checkpoints or not journal.open_attempt:
        return []
    whole_step = journal.open_attempt.trainkit_saved_step
    in_need = _in_need_of_copy(journal, leaving)

    async def find_on(host: str) -> list[LiveSave]:
        saves = []
        leases = await _ask(nodes, host, call_to(CarryCalls.leases))
        for folder, lease in leases.items():
            size = 0
            if host in in_need:
                call = call_to(CarryCalls.shards, folder=folder, whole_step=whole_step)
                for shard in await _ask(nodes, host, call):
                    size += sum(shard["sizes"].values())
            saves.append(LiveSave(host, folder, lease, size))
        return saves

    by_host, _silent = await nodes.each(leaving, find_on)
    return [save for saves in by_host.values() for save in saves]


async def folders_lacked(nodes: Nodes, spare: str, saves: list[LiveSave]) -> list[str]:
    """Those that the spare does not share. Raises FleetError if it has no room for one."""
    folders = []
    for save in saves:
        call = call_to(CarryCalls.needs_copy, folder=save.folder, lease=save.lease, size=save.size)
        if await _ask(nodes, spare, call):
            folders.append(save.folder)
    return folders


async def bring_saves(
    nodes: Nodes, journal: Journal, hosts: list[str], tell: Callable[[Finding], None]
) -> None:
    """Before a launch on `hosts`. In a move, it raises Unready until they have the save.

    A later change of hosts, by a restart or a fault, may return to one with a stale save, so it is
    brought the last one too. That only warns if it fails, as the host may be gone for good.
    """
    if not journal.trainkit_folders or not journal.attempts:
        return
    last = journal.attempts[-1]
    is_move = bool(journal.counted) and journal.move_ending(last) is not None
    gone = without(last.hosts, hosts)
    newcomers = dict(zip(gone, without(hosts, last.hosts)))
    sources = [host for host in _in_need_of_copy(journal, gone) if host in newcomers]

    async def bring_from(host: str) -> None:
        spare = newcomers[host]
        try:
            await _bring(nodes, journal, host, spare, is_move=is_move)
        except FleetError as error:
            message = f"The last save is on {host}, and could not be brought to {spare}."
            fix = f"Keep the disk of {host}. {error.finding.fix}"
            raise FleetError(
                "save_not_brought", f"{message} {error.finding.message}", fix
            ) from error

    _done, problems = await nodes.each(sources, bring_from)
    if problems and is_move:
        raise Unready(problems)
    for problem in problems:
        tell(problem.as_warning())


def leaving_with_the_next(hosts: list[str], leaving: list[str]) -> list[str]:
    """trainkit fills a spare from the host of the next node rank, if that one stays."""
    found = []
    for host, following in zip(hosts, [*hosts[1:], hosts[0]]):
        if host in leaving and following in leaving:
            found.append(host)
    return found


def _in_need_of_copy(journal: Journal, leaving: list[str]) -> list[str]:
    """All but those whose spare trainkit is known to fill by itself, which is faster."""
    last = journal.attempts[-1]
    if journal.needs_own_disks or last.trainkit_saved_at is None:
        return leaving
    return leaving_with_the_next(last.hosts, leaving)


async def _bring(nodes: Nodes, journal: Journal, host: str, spare: str, *, is_move: bool) -> None:
    whole_step = journal.attempts[-1].trainkit_saved_step
    has_found_any = False
    for folder in journal.trainkit_folders:
        call = call_to(CarryCalls.shards, folder=folder, whole_step=whole_step)
        shards = await _ask(nodes, host, call)
        if not shards:
            continue
        has_found_any = True
        lacking = await _ask(
            nodes, spare, call_to(CarryCalls.lacking, folder=folder, shards=shards)
        )
        if lacking:
            await _copy(nodes, host, spare, folder, lacking)
            log.info("brought %s/%s from %s to %s", folder, shards[-1]["step_folder"], host, spare)
        if is_move:  # a restart may be meant to get back to a later save
            await _ask(
                nodes, spare, call_to(CarryCalls.discard_stale, folder=folder, shards=shards)
            )
    if is_move and whole_step is not None and not has_found_any:
        message = f"Step {whole_step} is no longer in {journal.trainkit_folders[0]} there."
        raise FleetError("save_not_brought", message, "See whether that disk is still mounted.")


async def _copy(nodes: Nodes, host: str, spare: str, folder: str, shards: list[Shard]) -> None:
    secret = secrets.token_hex(16)
    address = nodes.settings["routes"][host]["address"]
    offer = await _ask(
        nodes,
        host,
        call_to(CarryCalls.offer, folder=folder, shards=shards, address=address, secret=secret),
    )
    receive = call_to(CarryCalls.receive, folder=folder, shards=shards, offer=offer, secret=secret)
    receiving = asyncio.ensure_future(_ask(nodes, spare, receive))
    try:
        while not receiving.done():
            await nodes.each([host], nodes.greet)
            await asyncio.wait([receiving], timeout=_GREET_EVERY)
        receiving.result()
    finally:
        receiving.cancel()


async def _ask(nodes: Nodes, host: str, call: Call[CarryCalls, Reply]) -> Reply:
    through_agent = call_to(
        AgentCalls.carry, job=nodes.job, request=call.name, arguments=call.arguments
    )
    return cast(Reply, await nodes.ask_if_there(host, through_agent, extra_time=_SLOW_DISK))
