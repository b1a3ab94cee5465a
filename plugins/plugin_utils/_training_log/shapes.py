"""What the lines of one shape can do to a CrashLog, whatever their digits are."""

from __future__ import annotations

import re
from dataclasses import dataclass, field
from enum import Enum
from typing import NamedTuple

from ...module_utils._common.log_lines import decoded, may_have_syslog_colours
from ...module_utils._training_log.bars import Bar, Purpose
from ...module_utils._training_log.counters import (
    Counter,
    Scope,
    counter_in,
    depends_on_a_decimal,
    is_housekeeping,
    loss_in,
)
from ...module_utils._training_log.crash_log import parts_of, shown_lines
from ...module_utils._training_log.faults import may_tell_of_a_fault
from ...module_utils._training_log.resumes import resume_in
from ...module_utils._training_log.steps import is_landmark, is_trainers_loss

_DIGITS = re.compile(rb"9+")
_MOST_NUMBERS = 9 * 9  # that two digits from 1 to 9 tell apart


class Kind(Enum):
    IRREGULAR = "it has to be read"
    LOSS = "a loss without a step"
    TRAINERS_LOSS = "a Hugging Face Trainer's loss"
    WORDS = "a step of the run, in words"
    WORDS_IN_EPOCH = "a counter and its epoch, in words"
    BAR = "a bar that MainBar follows"
    BAR_WITH_STEP = "a bar that names the step of the run"
    BAR_IN_EPOCH = "a bar that names its epoch, or one of Keras"


class Style(NamedTuple):
    """Lines of one style differ, for Steps, only in their numbers."""

    kind: Kind
    variant: tuple[object, ...] = ()


IRREGULAR_STYLE = Style(Kind.IRREGULAR)
_Numbers = dict[str, int | None]  # by name: value, total, epoch, epochs, done
_Effect = tuple[Style, _Numbers]


@dataclass(eq=False)
class Shape:
    counts: Style | None = None  # None if it shows no step
    loss: Kind | None = None  # of a loss that stands apart from any step
    rank_tags: frozenset[str] = frozenset()
    places: dict[str, slice] = field(default_factory=dict)  # of the numbers, in the line's bytes


IRREGULAR = Shape(IRREGULAR_STYLE)


def meaning_of(shape: bytes) -> Shape:
    """Tries the parsers on the shape with the highest digits, and with the lowest."""
    if may_have_syslog_colours(shape):
        return IRREGULAR
    parts = _parts(shape)
    for _tag, text, _bar in parts:
        if may_tell_of_a_fault(text) or depends_on_a_decimal(text.lower()):
            return IRREGULAR
    effects = _effects(parts)
    styles = [style for style, _numbers in effects]
    if IRREGULAR_STYLE in styles:
        return IRREGULAR
    if any(bar for _tag, _text, bar in parts):  # its rate can decide what a bar is for
        with_zeros = _effects(_parts(shape.replace(b"9", b"0")))
        if styles != [style for style, _numbers in with_zeros]:
            return IRREGULAR

    meaning = Shape(rank_tags=frozenset(tag for tag, _text, _bar in parts))
    for style, numbers in effects:
        if not numbers and meaning.loss is None:
            meaning.loss = style.kind
        elif numbers and meaning.counts is None:
            meaning.counts = style
            meaning.places = _places(shape)
        else:
            return IRREGULAR
    if meaning.counts and meaning.counts.kind is not Kind.WORDS and not meaning.places:
        return IRREGULAR
    return meaning


def numbers_in(line: bytes) -> _Numbers:
    """Those of a line's counter."""
    for _style, numbers in _effects(_parts(line)):
        if numbers:
            return numbers
    return {}


def _places(shape: bytes) -> dict[str, slice]:
    """Where the counter's numbers are; empty if one is no plain run of digits, such as 1,000.

    The parsers see a line without its colours and prefixes. So each run of digits is filled with
    its own ordinal, a digit at a time, and the numbers that the parsers then read name their runs.
    """
    runs = [slice(*found.span()) for found in _DIGITS.finditer(shape)]
    if len(runs) > _MOST_NUMBERS:
        return {}
    high = bytearray(shape)
    low = bytearray(shape)
    run_by_fillings = {}
    for ordinal, run in enumerate(runs):
        width = run.stop - run.start
        high[run] = b"%d" % (ordinal // 9 + 1) * width
        low[run] = b"%d" % (ordinal % 9 + 1) * width
        run_by_fillings[high[run].decode(), low[run].decode()] = run

    low_numbers = numbers_in(bytes(low))
    places = {}
    for name, number in numbers_in(bytes(high)).items():
        if number is None:
            continue
        place = run_by_fillings.get((str(number), str(low_numbers.get(name))))
        if place is None:
            return {}
        places[name] = place
    return places


def _parts(line: bytes) -> list[tuple[str, str, Bar | None]]:
    parts: list[tuple[str, str, Bar | None]] = []
    for logged in decoded(line).splitlines():
        for _shown, prefix, text in shown_lines(logged):
            parts += parts_of(prefix, text)
    return parts


def _effects(parts: list[tuple[str, str, Bar | None]]) -> list[_Effect]:
    effects = []
    for _tag, text, bar in parts:
        if bar:
            effect = _effect_of_bar(bar)
        else:
            effect = _effect_of_words(text)
        if effect:
            effects.append(effect)
    return effects


def _effect_of_words(text: str) -> _Effect | None:
    """Follows Steps.read_words()."""
    if "WARNING trainkit" in text:
        return None
    line = text.lower()
    if resume := resume_in(line):
        return None if resume.step is None else (IRREGULAR_STYLE, {})
    has_loss = loss_in(line) is not None
    counter = counter_in(line, has_loss=has_loss)
    if counter is None and has_loss:
        return Style(Kind.TRAINERS_LOSS if is_trainers_loss(line) else Kind.LOSS), {}
    if counter is None:
        return (IRREGULAR_STYLE, {}) if is_landmark(line) else None
    if not has_loss and is_housekeeping(line):
        return IRREGULAR_STYLE, {}
    if counter.epoch is None:
        return Style(Kind.WORDS), {"value": counter.value}
    return _effect_in_epoch(Kind.WORDS_IN_EPOCH, counter)


def _effect_of_bar(bar: Bar) -> _Effect | None:
    """Follows Steps.read_bar()."""
    if bar.purpose is Purpose.OTHER:
        return None
    if not bar.has_moved:
        return IRREGULAR_STYLE, {}
    text = bar.text.lower()
    has_loss = loss_in(text) is not None
    if has_loss or "global" in text:
        counter = counter_in(text, has_loss=has_loss)
        if counter and counter.scope is Scope.RUN:
            if bar.is_keras or bar.purpose is not Purpose.TRAINING:
                return IRREGULAR_STYLE, {}
            return Style(Kind.BAR_WITH_STEP), {"value": counter.value, "done": bar.done}
    if bar.is_keras or bar.epoch:
        scope = Scope.EPOCH if bar.is_keras else Scope.LIKELY_EPOCH
        return _effect_in_epoch(Kind.BAR_IN_EPOCH, Counter(bar.done, scope, bar.total, bar.epoch))
    style = Style(Kind.BAR, (bar.purpose, bar.total is None))
    return style, {"value": bar.done, "total": bar.total}


def _effect_in_epoch(kind: Kind, counter: Counter) -> _Effect:
    numbers = {"value": counter.value, "total": counter.total}
    counts_from_zero = False
    if counter.epoch:
        numbers["epoch"] = counter.epoch.number
        numbers["epochs"] = counter.epoch.total
        counts_from_zero = counter.epoch.counts_from_zero
    given = tuple(name for name, number in numbers.items() if number is not None)
    return Style(kind, (counter.scope, counts_from_zero, given)), numbers
