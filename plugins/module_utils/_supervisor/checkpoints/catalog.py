"""A run's snapshots as its journal knows them: which to keep, where, and which to resume from."""

from __future__ import annotations

from collections.abc import Iterable
from dataclasses import dataclass, field
from typing import TypedDict

from .protocol import EMPTY_PART, Save, Shape

_GENERATIONS_KEPT = 2


class SafeCopy(TypedDict):
    """What users are told of the newest save that would outlive any one host."""

    saved_at: float  # the time of day
    age: float  # seconds
    step: int | None  # None if it is not known
    hosts: list[str]  # that hold a piece of it
    shared: bool  # the folder is on shared storage
    folder: str


@dataclass
class Catalog:
    folder: str
    saves: list[Save] = field(default_factory=list)  # the oldest first
    shapes: list[Shape] = field(default_factory=list)  # of the confirmed saves
    writers: list[int] = field(default_factory=list)  # the node ranks that had a share in them
    rejected: list[int] = field(default_factory=list)  # generations that the script could not load
    last_number: int = 0  # of a save
    shared: bool = False  # all hosts see one folder
    has_seen_steps: bool = False  # so steps can tell when a save is whole
    concluded: int = 0  # the last attempt whose files have been judged

    @property
    def candidates(self) -> list[Save]:
        """Those to resume from, the newest first."""
        return [save for save in reversed(self.saves) if save["generation"] not in self.rejected]

    @property
    def newest(self) -> Save | None:
        return next(iter(self.candidates), None)

    def numbered(self, number: int | None) -> Save | None:
        for save in self.saves:
            if save["number"] == number:
                return save
        return None

    def add(self, save: Save) -> None:
        self.saves.append(save)
        self.last_number = save["number"]

    def learn(self, saves: Iterable[Save]) -> None:
        """Takes in what the hosts remember, for a journal that is new or was lost."""
        by_number = {save["number"]: save for save in saves}
        self.saves = [by_number[number] for number in sorted(by_number)]
        self.last_number = max(by_number, default=0)

    def prune(self, *, tight: bool = False) -> None:
        """Keeps the newest save, the newest safe one and, unless `tight`, two confirmed ones."""
        candidates = self.candidates
        safe = [save for save in candidates if save["safe"]]
        wanted = [*candidates[:1], *safe[:1]]
        if not tight:
            wanted += _newest_confirmed_of_each_generation(candidates)[:_GENERATIONS_KEPT]
        numbers = {save["number"] for save in wanted}
        newest_number = max(numbers, default=0)
        kept = []
        for save in self.saves:
            # A rejected save stays until a later one is made: the fault may have been in the code.
            if save["number"] in numbers or save["number"] > newest_number:
                kept.append(save)
        self.saves = kept

    def safe_copy(self, now: float) -> SafeCopy | None:
        for save in self.candidates:
            if save["safe"] and not is_empty(save):
                return SafeCopy(
                    saved_at=save["saved_at"],
                    age=round(max(now - save["saved_at"], 0), 1),
                    step=save["step"],
                    hosts=holders_of(save),
                    shared=self.shared,
                    folder=self.folder,
                )
        return None


def is_empty(save: Save) -> bool:
    return all(part == EMPTY_PART for part in save["parts"])


def holders_of(save: Save) -> list[str]:
    return sorted(set().union(*save["holders"]))


def holders_of_first_part(save: Save) -> list[str]:
    """Of the first that is not empty."""
    for part_id, holders in zip(save["parts"], save["holders"]):
        if part_id != EMPTY_PART:
            return holders
    return []


def parts_in(saves: Iterable[Save]) -> set[str]:
    """The ids of those that are not empty."""
    part_ids: set[str] = set()
    for save in saves:
        part_ids.update(save["parts"])
    return part_ids - {EMPTY_PART}


def _newest_confirmed_of_each_generation(newest_first: list[Save]) -> list[Save]:
    by_generation: dict[int, Save] = {}
    for save in newest_first:
        if save["confirmed"]:
            by_generation.setdefault(save["generation"], save)
    return list(by_generation.values())
