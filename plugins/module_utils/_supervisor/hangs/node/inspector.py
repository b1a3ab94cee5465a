"""Inspects an attempt's ranks on this host, in a thread, for as long as the supervisor asks."""

from __future__ import annotations

import time
from collections.abc import Sequence
from contextlib import ExitStack
from typing import NamedTuple

from ...._common import processes
from ...._common.blocking import Background
from ...masking import masked
from ...node import observed
from ...observer.gpufleet_observer import mailbox, pytorch
from ..protocol import (
    INSPECT_EVERY,
    Answer,
    Child,
    Inside,
    Inspection,
    RankInspection,
    Stack,
    Wait,
)
from . import asking, procfs, ras, waits, work
from .asking import Asker
from .traffic import Traffic
from .work import Process

_ANSWER_PATIENCE = 2  # seconds; an observer looks twice a second, and may take as long to answer
_POLL = 0.05  # seconds
_NCCL_EVERY = 30  # seconds; each time, all of the job's ranks are asked
_MOST_CHILDREN = 6


class _Dump(NamedTuple):
    """What a signal brought. It holds until the observer runs again, as no Python has run."""

    alive_at: float
    stacks: list[Stack]


class Inspector:
    def __init__(self, attempt_id: str, secrets: Sequence[str]) -> None:
        self._attempt_id = attempt_id
        self._secrets = secrets
        self._inspection = Background(self.inspect)
        self._nccl_view = Background(self._ask_nccl)
        self._inspected_at = float("-inf")
        self._asked_nccl_at = float("-inf")
        self._asked_since: float | None = None
        self._sent: Inspection | None = None
        self._dumps: dict[int, _Dump] = {}  # by process id
        self._cuda_users: set[int] = set()
        self._traffic = Traffic()

    def news(self, *, inspect: bool, ask_nccl: bool) -> Inspection | None:
        """An inspection that it has not given before. It never waits."""
        now = time.monotonic()
        if not inspect:
            self._asked_since = None
            return None
        if self._asked_since is None:
            self._asked_since = now
        if now - self._inspected_at >= INSPECT_EVERY and self._inspection.start():
            self._inspected_at = now
        if ask_nccl and now - self._asked_nccl_at >= _NCCL_EVERY and self._nccl_view.start():
            if now - self._asked_nccl_at > 2 * _NCCL_EVERY:
                self._nccl_view.latest = None  # that was of an earlier pause
            self._asked_nccl_at = now

        latest = self._inspection.latest
        if latest is None or latest is self._sent or latest["at"] < self._asked_since:
            return None
        self._sent = latest
        if ask_nccl:
            return {**latest, "nccl_view": self._nccl_view.latest}
        return latest

    def inspect(self) -> Inspection:
        """Takes a second or two."""
        parents = processes.members(self._attempt_id)
        with ExitStack() as closing:
            askers = {}
            for pid in parents:
                asker = asking.mailbox_of(pid, closing)
                if asker:
                    askers[pid] = asker
            _ask_all(list(askers.values()))
            return self._inspection_of(parents, askers)

    def _inspection_of(self, parents: dict[int, int], askers: dict[int, Asker]) -> Inspection:
        living = _living(list(parents))
        self._traffic.update(living)
        at = time.monotonic()
        alive_at = {rank.rank: rank.alive_at for rank in observed.ranks_of(self._attempt_id)}
        ranks = []
        for rank, pid in sorted(self._pids_by_rank(askers, list(alive_at)).items()):
            if pid in living and rank in alive_at:
                children = [living[each] for each in _descendants(pid, parents) if each in living]
                ranks.append(self._of_rank(rank, alive_at[rank], living[pid], children, askers))
        return Inspection(at=at, ranks=ranks, nccl_view=None)

    def _pids_by_rank(self, askers: dict[int, Asker], counting: list[int]) -> dict[int, int]:
        pids = {asker.rank: pid for pid, asker in askers.items() if asker.rank != mailbox.LOADER}
        if not pids.keys() >= set(counting):  # a released observer has no mailbox
            for pid in processes.ranks_of(self._attempt_id):
                rank = processes.variable_of(pid, "RANK") or ""
                if rank.isdecimal():
                    pids.setdefault(int(rank), pid)
        return pids

    def _of_rank(
        self,
        rank: int,
        alive_at: float,
        process: Process,
        children: list[Process],
        askers: dict[int, Asker],
    ) -> RankInspection:
        pid = process.whole.id
        loaders = [child for child in children if _is_loader(child, askers)]
        others = [child for child in children if not _is_loader(child, askers)]
        answer, inside = self._look_inside(process, askers.get(pid))
        if inside["uses_cuda"]:
            self._cuda_users.add(pid)
        listed = [self._of_child(child, askers) for child in children]
        return RankInspection(
            rank=rank,
            pid=pid,
            answer=answer,
            observer_silent_for=round(max(time.time() - alive_at, 0), 1),
            stacks=inside["stacks"],
            groups=inside["groups"],
            uses_cuda=pid in self._cuda_users,
            in_empty_loop=inside["in_empty_loop"],
            spots=inside["spots"],
            wait=self._wait_of(process),
            work=work.work_of(process, loaders, others, self._traffic.moved),
            children=sorted(listed, key=_least_telling_last)[:_MOST_CHILDREN],
        )

    def _of_child(self, process: Process, askers: dict[int, Asker]) -> Child:
        pid = process.whole.id
        is_loader = _is_loader(process, askers)
        child = Child(
            pid=pid,
            name=process.whole.name,
            is_loader=is_loader,
            is_idle=False,
            is_trapped=False,
            wait=self._wait_of(process),
            stack=None,
        )
        if is_loader:
            answer, inside = self._look_inside(process, askers.get(pid))
            child["is_trapped"] = answer == "signal" or inside["in_empty_loop"]
            for main in inside["stacks"][:1]:
                frames = pytorch.frames_of_loader(main["frames"])
                child["is_idle"] = pytorch.is_idle_loader(frames)
                if not child["is_idle"]:
                    child["stack"] = Stack(thread=main["thread"], frames=frames)
        return child

    def _look_inside(self, process: Process, asker: Asker | None) -> tuple[Answer, Inside]:
        nothing = Inside(stacks=[], groups=[], uses_cuda=False, in_empty_loop=False, spots=0)
        if asker is None:
            return "old", nothing
        inside = asker.answer()
        if inside:
            return "thread", inside
        alive_at = asker.alive_at
        dump = self._dumps.get(asker.pid)
        if dump is None or dump.alive_at != alive_at:
            stacks = asker.stacks_by_signal(process.threads)
            if stacks is None:
                return "silent", nothing
            dump = self._dumps[asker.pid] = _Dump(alive_at, stacks)
        if not dump.stacks:
            return "silent", nothing
        return "signal", {**nothing, "stacks": dump.stacks}

    def _wait_of(self, process: Process) -> Wait:
        wait = waits.wait_of(process.threads)
        if wait["path"]:
            wait["path"] = masked(wait["path"], self._secrets)
        return wait

    def _ask_nccl(self) -> str | None:
        ranks = processes.ranks_of(self._attempt_id)
        if not ranks:
            return None
        address = processes.variable_of(ranks[0], ras.ADDRESS_VARIABLE)
        status = ras.status(processes.members(self._attempt_id), address)
        return status and masked(status, self._secrets)


def _ask_all(askers: list[Asker]) -> None:
    for asker in askers:
        asker.ask()
    deadline = time.monotonic() + _ANSWER_PATIENCE
    while not all(asker.has_answered() for asker in askers) and time.monotonic() < deadline:
        time.sleep(_POLL)


def _living(pids: list[int]) -> dict[int, Process]:
    living = {}
    for pid in pids:
        whole = procfs.process(pid)
        threads = procfs.threads_of(pid)
        if whole and threads:
            living[pid] = Process(whole, threads)
    return living


def _descendants(ancestor: int, parents: dict[int, int]) -> list[int]:
    family = [ancestor]
    for member in family:  # which grows meanwhile
        family += sorted(pid for pid, parent in parents.items() if parent == member)
    return family[1:]


def _is_loader(process: Process, askers: dict[int, Asker]) -> bool:
    return process.whole.id in askers or process.whole.name == pytorch.LOADER_NAME


def _least_telling_last(child: Child) -> tuple[bool, bool, bool]:
    is_held = child["wait"]["state"] in "DTt" or child["wait"]["mount"] is not None
    return not is_held, child["stack"] is None, child["is_idle"]
