"""Which run this is, and which stored files are its own."""

from __future__ import annotations

import os
from dataclasses import dataclass, field

from trainkit.checkpoint._records import Record, branch_and_step

UNNAMED = ""  # all processes without GPUFLEET_RUN count as one run


@dataclass
class Run:
    name: str
    launch: str | None
    # A survey of all hosts fills these, before anything is saved.
    attempts: set[int] = field(default_factory=set)  # its own, for records that name no run
    branches_of_others: set[int] = field(default_factory=set)

    @classmethod
    def from_environment(cls) -> Run:
        return cls(os.environ.get("GPUFLEET_RUN", UNNAMED), os.environ.get("GPUFLEET_LAUNCH"))

    def wrote(self, record: Record) -> bool:
        if record.run is None:
            return record.key.attempt in self.attempts
        return record.run == self.name

    def wrote_in_memory(self, record: Record, legacy_writers: list[str]) -> bool:
        """Needs no survey, as a copy in memory is seldom another run's."""
        if record.run is not None:
            return record.run == self.name
        if self.launch and journal_of(record.launch) == journal_of(self.launch):
            return True
        return not legacy_writers or self.name in legacy_writers

    def may_remove(self, folder: str, record: Record | None) -> bool:
        """Files without a record were cut short, so only their branch tells whose they are."""
        if record is not None:
            return self.wrote(record)
        branch, _step = branch_and_step(folder)
        return branch not in self.branches_of_others


def journal_of(launch: str | None) -> str | None:
    """A launch is JOURNAL-NUMBER, and a supervised run keeps its journal across restarts."""
    if launch is None:
        return None
    return launch.rsplit("-", 1)[0]


def described(name: str | None) -> str:
    if name is None:
        return "another run"
    if name == UNNAMED:
        return "a run without a name"
    return f"the run {name}"
