"""Whether what the hosts show is a whole save. Nothing here does anything."""

from __future__ import annotations

import re
from collections.abc import Iterable, Sequence
from enum import Enum
from typing import TypeVar

from .protocol import Amount, Look, Shape

QUIET_SECONDS = 2  # without a write, after which a save is taken to be over even with no step
CLOCK_TICK = 0.02  # at most by this much a file's time is earlier than its last write

_AT_REST = 0.05  # a second write within one tick of the file system's clock would not show
_SHAPES_KEPT = 8
_NUMBER = re.compile(r"[0-9a-f]{8,}|\d+(?:\.\d+)?")
_LEAST_SHARE = 0.9  # of an earlier save's bytes
_SLACK_BYTES = 32  # a tiny file's length depends on the numbers in it
_MINOR_SHARE = 0.25  # of the largest save's bytes

Value = TypeVar("Value")


class Verdict(Enum):
    WRITING = "the script may be in the middle of a save"
    PARTIAL = "it is quiet, but has only some of what its saves have"
    LIKELY = "it is quiet, and nothing seems to be missing"
    CONFIRMED = "every rank has taken a step since the last write"


def without_none(values: Iterable[Value | None]) -> list[Value]:
    return [value for value in values if value is not None]


def pattern_of(path: str) -> str:
    """The same for a file of each save, whatever step or hash is in its name."""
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
    if has_stepped_since(looks):
        return _after_a_step(looks, known)
    if quiet_for < QUIET_SECONDS:
        return Verdict.WRITING
    return _before_a_step(looks, known)


def after_the_end(looks: Sequence[Look], known: Sequence[Shape]) -> Verdict:
    """The same once the ranks are gone, when quiet proves nothing."""
    if any(look["unfinished"] for look in looks):
        return Verdict.WRITING
    if has_stepped_since(looks):
        return _after_a_step(looks, known)
    verdict = _before_a_step(looks, known)
    if verdict is Verdict.PARTIAL:
        return verdict
    for look in looks:
        if look["changed"] and not _outlived_the_writing(look):
            return Verdict.WRITING
    return verdict


def _outlived_the_writing(look: Look) -> bool:
    """Whether the ranks exited in good order, or outlived the last write by a while."""
    if look["alive_ago"] is None or look["written_ago"] is None:
        return True
    return look["written_ago"] - look["alive_ago"] >= QUIET_SECONDS


def has_stepped_since(looks: Sequence[Look]) -> bool:
    return _trained_after_writing(looks) > CLOCK_TICK


def last_write_ago(looks: Sequence[Look]) -> float:
    ages = without_none(look["written_ago"] for look in looks)
    return min(ages, default=float("inf"))


def is_partial(shape: Shape, known: Sequence[Shape]) -> bool:
    """Whether it begins like one of the known saves, and has all the files of none."""
    if not shape:
        return True  # a folder was made, or an old save removed, and nothing written yet
    resembled = [each for each in known if each.keys() & shape.keys()]
    return bool(resembled) and not has_a_known_shape(shape, resembled)


def has_a_known_shape(shape: Shape, known: Sequence[Shape]) -> bool:
    return any(_covers(shape, each) for each in known)


def with_shape(known: Sequence[Shape], shape: Shape) -> list[Shape]:
    """The known shapes, the newest last."""
    if not shape:
        return list(known)
    others = [each for each in known if file_counts(each) != file_counts(shape)]
    return [*others, shape][-_SHAPES_KEPT:]


def file_counts(shape: Shape) -> dict[str, int]:
    return {pattern: amount["files"] for pattern, amount in shape.items()}


def is_minor(changed_bytes: int, known: Sequence[Shape]) -> bool:
    """Whether a change is too small to be a new checkpoint: a metrics file, say, or a sample."""
    largest = max(map(bytes_in, known), default=0)
    return changed_bytes < largest * _MINOR_SHARE


def _trained_after_writing(looks: Sequence[Look]) -> float:
    """Seconds from the last write to the slowest rank's last step."""
    ages = without_none(look["stepped_ago"] for look in looks)
    if not ages:
        return 0
    return last_write_ago(looks) - max(ages)


def _after_a_step(looks: Sequence[Look], known: Sequence[Shape]) -> Verdict:
    """Steps go on during a save in the background, so less than usual must stay so for a while."""
    shape = shape_of(looks)
    if not shape or not is_partial(shape, known) or _is_several_saves(shape, known):
        return Verdict.CONFIRMED
    if _trained_after_writing(looks) >= QUIET_SECONDS:
        return Verdict.CONFIRMED
    return Verdict.PARTIAL


def _before_a_step(looks: Sequence[Look], known: Sequence[Shape]) -> Verdict:
    """What was written before the last step is an earlier save, and cannot make this one whole."""
    late_shape = combined(look["late_shape"] for look in looks)
    if is_partial(shape_of(looks), known):
        return Verdict.PARTIAL
    if late_shape and is_partial(late_shape, known):
        return Verdict.PARTIAL
    return Verdict.LIKELY


def _is_several_saves(shape: Shape, known: Sequence[Shape]) -> bool:
    """Whether it has twice what a known save has of each kind of file that they share."""
    for earlier in known:
        shared = earlier.keys() & shape.keys()
        if shared and all(shape[each]["files"] >= 2 * earlier[each]["files"] for each in shared):
            return True
    return False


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
