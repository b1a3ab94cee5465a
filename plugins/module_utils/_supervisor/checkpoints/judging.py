"""Whether what the hosts show is a whole save. Nothing here does anything."""

from __future__ import annotations

import re
from collections.abc import Iterable, Sequence
from enum import Enum

from .protocol import Amount, Look, Shape

QUIET_SECONDS = 2  # without a write, after which a save is taken to be over even with no step
CLOCK_TICK = 0.02  # at most by this much a file's time is earlier than its last write

_AT_REST = 0.05  # a second write within one tick of the file system's clock would not show
_SHAPES_KEPT = 8
_NUMBER = re.compile(r"[0-9a-f]{8,}|\d+(?:\.\d+)?")
_LEAST_SHARE = 0.9  # of an earlier save's bytes
_SLACK_BYTES = 32  # a tiny file's length depends on the numbers in it


class Verdict(Enum):
    WRITING = "the script may be in the middle of a save"
    PARTIAL = "it is quiet, but has only some of what its saves have"
    LIKELY = "it is quiet, and nothing seems to be missing"
    CONFIRMED = "every rank has taken a step since the last write"


def pattern_of(path: str) -> str:
    return _NUMBER.sub("#", path)


def combined(shapes: Iterable[Shape]) -> Shape:
    total: Shape = {}
    for shape in shapes:
        for pattern, amount in shape.items():
            sum_so_far = total.setdefault(pattern, Amount(files=0, bytes=0))
            sum_so_far["files"] += amount["files"]
            sum_so_far["bytes"] += amount["bytes"]
    return total


def shape_of(looks: Iterable[Look]) -> Shape:
    return combined(look["shape"] for look in looks)


def bytes_in(shape: Shape) -> int:
    return sum(amount["bytes"] for amount in shape.values())


def while_running(looks: Sequence[Look], known: Sequence[Shape]) -> Verdict:
    """`known` has the shapes of the run's confirmed saves."""
    if any(look["unfinished"] for look in looks):
        return Verdict.WRITING
    quiet_for = last_write_ago(looks)
    if quiet_for < _AT_REST:
        return Verdict.WRITING
    if _has_stepped_since(looks, quiet_for):
        return Verdict.CONFIRMED
    if quiet_for < QUIET_SECONDS:
        return Verdict.WRITING
    return _by_shape(looks, known)


def after_the_end(looks: Sequence[Look], known: Sequence[Shape]) -> Verdict:
    """The same once the ranks are gone, when quiet proves nothing."""
    if any(look["unfinished"] for look in looks):
        return Verdict.WRITING
    by_shape = _by_shape(looks, known)
    if by_shape is Verdict.PARTIAL:
        return by_shape
    if _has_stepped_since(looks, last_write_ago(looks)):
        return Verdict.CONFIRMED
    if all(look["left_in_peace"] for look in looks if look["changed"]):
        return by_shape
    return Verdict.WRITING


def last_write_ago(looks: Sequence[Look]) -> float:
    ages = [look["written_ago"] for look in looks if look["written_ago"] is not None]
    return min(ages, default=float("inf"))


def is_partial(shape: Shape, known: Sequence[Shape]) -> bool:
    """Whether it begins like one of the known saves, and has all the files of none."""
    if not shape:
        return True  # a folder was made, or an old save removed, and nothing written yet
    resembled = [each for each in known if each.keys() & shape.keys()]
    return bool(resembled) and not any(_covers(shape, each) for each in resembled)


def with_shape(known: Sequence[Shape], shape: Shape) -> list[Shape]:
    """The known shapes, the newest last."""
    if not shape:
        return list(known)
    others = [each for each in known if _file_counts(each) != _file_counts(shape)]
    return [*others, shape][-_SHAPES_KEPT:]


def is_minor(changed_bytes: int, known: Sequence[Shape]) -> bool:
    """Whether a change is too small to be a new checkpoint: a metrics file, say, or a sample."""
    largest = max(map(bytes_in, known), default=0)
    return changed_bytes < largest / 4


def _has_stepped_since(looks: Sequence[Look], written_ago: float) -> bool:
    ages = [look["stepped_ago"] for look in looks if look["stepped_ago"] is not None]
    return bool(ages) and max(ages) + CLOCK_TICK < written_ago


def _by_shape(looks: Sequence[Look], known: Sequence[Shape]) -> Verdict:
    return Verdict.PARTIAL if is_partial(shape_of(looks), known) else Verdict.LIKELY


def _covers(shape: Shape, earlier: Shape) -> bool:
    for pattern, wanted in earlier.items():
        found = shape.get(pattern)
        if found is None or found["files"] < wanted["files"]:
            return False
        if found["bytes"] < _LEAST_SHARE * wanted["bytes"] - _SLACK_BYTES:
            return False
        if wanted["bytes"] and not found["bytes"]:
            return False
    return True


def _file_counts(shape: Shape) -> dict[str, int]:
    return {pattern: amount["files"] for pattern, amount in shape.items()}
