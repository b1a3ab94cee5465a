"""The keeper that an agent holds ready for the next attempt, with its standby torchrun."""

from __future__ import annotations

import os

from ..._common import processes
from ..protocol import Job
from ..standby.gpufleet_standby.protocol import RankCommand
from . import free_memory
from .keeper import Keeper, keeper_of
from .standby import Standby

_MEMORY_OF_A_RANK = 1 << 30  # bytes; generous for one that has only imported its libraries


class NextKeeper:
    def __init__(self, bundle: str) -> None:
        self._bundle = bundle
        self._keeper: Keeper | None = None
        self._has_ranks = False
        self._last_had_ranks = False  # the keeper that was taken last

    def is_wanted(self) -> bool:
        """Whether to call `start`. Standby ranks go here as soon as memory gets short."""
        if self._has_ranks and free_memory.beyond_reserve() < 0:
            self.dismiss()
        return self._keeper is None

    def start(self, running_id: str, job: Job) -> None:
        run_id, _dash, number = running_id.rpartition("-")
        next_id = f"{run_id}-{int(number) + 1}"
        ranks = _next_ranks(running_id, next_id)
        if free_memory.beyond_reserve() < (len(ranks) + 1) * _MEMORY_OF_A_RANK:
            ranks = []
        self._keeper = Keeper(self._bundle, next_id, Standby(job=job, ranks=ranks))
        self._has_ranks = bool(ranks)

    def take(self, attempt_id: str, *, has_stepped: bool) -> Keeper:
        """A new one, unless the one that stands by will do. `has_stepped`: the last attempt."""
        # If standing by is what kept those ranks from training, it must not use up every restart.
        if self._last_had_ranks and not has_stepped:
            self.dismiss()
        self._last_had_ranks = False

        keeper = self._keeper
        if keeper and keeper.attempt_id == attempt_id and keeper.is_alive():
            self._last_had_ranks = self._has_ranks
            self._keeper = None
            self._has_ranks = False
            return keeper
        self.dismiss()
        return Keeper(self._bundle, attempt_id)

    def dismiss(self) -> None:
        if self._keeper:
            self._keeper.dismiss()
        self._keeper = None
        self._has_ranks = False


def _next_ranks(running_id: str, next_id: str) -> list[RankCommand]:
    """They are expected to start as those that run now did. The launch checks that."""
    keeper = keeper_of(running_id)
    inherited = processes.environment_of(keeper) if keeper else {}
    by_local_rank: dict[str, RankCommand] = {}
    for pid in processes.ranks_of(running_id):
        env = processes.environment_of(pid)
        if "LOCAL_RANK" not in env:  # it has just ended
            continue
        # What came from the login, such as SSH_CONNECTION, is different after a reconnection.
        added = {name: value for name, value in env.items() if inherited.get(name) != value}
        env = {**os.environ, **added}
        env[processes.MARK] = next_id
        env["TORCHELASTIC_RUN_ID"] = next_id
        rank = RankCommand(args=processes.command_of(pid), env=env)
        by_local_rank.setdefault(env["LOCAL_RANK"], rank)
    return list(by_local_rank.values())
