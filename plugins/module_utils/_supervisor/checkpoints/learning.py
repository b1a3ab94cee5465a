"""Learns what a whole save of this script looks like. It only fills in the catalog."""

from __future__ import annotations

import time
from collections.abc import Sequence
from typing import NamedTuple

from . import judging
from .catalog import Catalog
from .judging import Verdict
from .protocol import Look, Shape


class Sighting(NamedTuple):
    """A save, or a piece of one, as all hosts showed it at one moment."""

    versions: list[str]  # by node rank
    shape: Shape
    written_at: float  # on the monotonic clock


class Learner:
    """Each method takes the looks of all of an attempt's hosts, by node rank."""

    def __init__(self, catalog: Catalog) -> None:
        self._catalog = catalog
        self._last_partial: Sighting | None = None
        self._last_confirmed: Sighting | None = None
        self._last_lesser: Sighting | None = None

    def verdict_while_running(self, looks: Sequence[Look]) -> Verdict:
        self.note_steps(looks)
        is_blind = not self._catalog.has_seen_steps
        verdict = judging.while_running(looks, self._catalog.shapes)
        if verdict is Verdict.PARTIAL and (is_blind or judging.has_stepped_since(looks)):
            earlier = self._last_partial
            self._last_partial = _sighting_of(looks)
            if earlier and _is_written_anew(earlier, self._last_partial):
                return Verdict.CONFIRMED  # these few files are all that a save has now
        elif verdict in (Verdict.LIKELY, Verdict.CONFIRMED):
            self._last_partial = None
        if verdict is Verdict.LIKELY and is_blind:
            return Verdict.CONFIRMED  # no better sign will come
        return verdict

    def note_steps(self, looks: Sequence[Look]) -> None:
        has_steps = any(look["stepped_ago"] is not None for look in looks)
        if has_steps and not self._catalog.has_seen_steps:
            self._catalog.has_seen_steps = True
            self._catalog.shapes = []  # what came before the first step was no checkpoint

    def note_confirmed(self, looks: Sequence[Look]) -> None:
        catalog = self._catalog
        sighting = _sighting_of(looks)
        self._last_partial = None
        if not sighting.shape or steps_at_save(looks) == 0:
            return  # what is written before the first step is no checkpoint
        writers = {node_rank for node_rank, look in enumerate(looks) if look["shape"]}
        catalog.writers = sorted(writers.union(catalog.writers))
        earlier = self._last_confirmed
        self._last_confirmed = sighting

        shape = sighting.shape
        if judging.is_partial(shape, catalog.shapes):
            if not self._is_a_kind_of_its_own(sighting):
                return
        elif earlier and catalog.shapes[-1:] == [earlier.shape] and _is_rest_of(earlier, sighting):
            shape = judging.combined([catalog.shapes.pop(), shape])
        catalog.shapes = judging.with_shape(catalog.shapes, shape)

    def _is_a_kind_of_its_own(self, lesser: Sighting) -> bool:
        """Less than a known save may be half of a slow one, until it comes again by itself."""
        earlier = self._last_lesser
        self._last_lesser = lesser
        if earlier is None:
            return False
        if _is_written_anew(earlier, lesser):
            return True
        together = judging.combined([earlier.shape, lesser.shape])
        if judging.has_a_known_shape(together, self._catalog.shapes):
            self._last_lesser = None
        return False


def steps_at_save(looks: Sequence[Look]) -> int | None:
    counts = [look["steps_at_save"] for look in looks if look["shape"]]
    return min(judging.without_none(counts), default=None)


def _sighting_of(looks: Sequence[Look]) -> Sighting:
    versions = [look["version"] for look in looks]
    written_at = time.monotonic() - judging.last_write_ago(looks)
    return Sighting(versions, judging.shape_of(looks), written_at)


def _is_written_anew(earlier: Sighting, later: Sighting) -> bool:
    has_same_files = judging.file_counts(earlier.shape) == judging.file_counts(later.shape)
    return bool(later.shape) and has_same_files and earlier.versions != later.versions


def _is_rest_of(earlier: Sighting, later: Sighting) -> bool:
    """Other large files, at once: a step came between two halves of a save."""
    smaller = min(judging.bytes_in(earlier.shape), judging.bytes_in(later.shape))
    if judging.is_minor(smaller, [earlier.shape, later.shape]):
        return False
    is_at_once = later.written_at - earlier.written_at < judging.QUIET_SECONDS
    return is_at_once and earlier.shape.keys().isdisjoint(later.shape)
