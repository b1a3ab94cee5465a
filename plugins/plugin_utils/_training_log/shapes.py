"""What the lines of one shape may tell a CrashLog, whatever their digits are."""

from __future__ import annotations

import re
from collections.abc import Iterator
from enum import Enum

from ...module_utils._common.log_lines import as_shown, decoded, may_have_syslog_colours
from ...module_utils._training_log.bars import Bar, Purpose
from ...module_utils._training_log.counters import counter_in, loss_in
from ...module_utils._training_log.crash_log import parts_of, shown_lines
from ...module_utils._training_log.faults import may_tell_of_a_fault
from ...module_utils._training_log.resumes import resume_in
from ...module_utils._training_log.steps import is_landmark, is_trainers_loss

# Every bar, counter, loss and resumed step has one of these beside it.
_MAY_SHOW_PROGRESS = re.compile(
    r"step|iter|batch|update|loss|eta|ckpt|checkpoint|-ba|model_|it \[|\| |━"
)
_ANY_DIGIT = 9  # in a shape, so it may be a 0


class Progress(Enum):
    NONE = "it says nothing of training"
    LOSS = "a loss without a step, which can only confirm a bar"
    BAR = "a bar that may be training's"
    TRAINERS_LOSS = "it confirms a Trainer's bar, or stands for it"
    WORDS = "a counter in a line of text"


STEPS = (Progress.BAR, Progress.TRAINERS_LOSS, Progress.WORDS)  # these may move training on


def must_be_read(shape: bytes) -> bool:
    """Whether it may tell of a fault, or change what the later steps mean."""
    if may_have_syslog_colours(shape):
        return True
    for text, bar in _parts(shape):
        if may_tell_of_a_fault(text) or is_landmark(text.lower()):
            return True
        if bar and _may_begin_an_epoch(bar):
            return True
    return False


def _may_begin_an_epoch(bar: Bar) -> bool:
    """Nothing else counts the epochs of a bar that does not name them."""
    if bar.epoch or bar.is_keras or bar.purpose is Purpose.OTHER:
        return False
    return not bar.has_moved or bar.done == _ANY_DIGIT


def progress_in(shape: bytes) -> Progress:
    progress = Progress.NONE
    if not _MAY_SHOW_PROGRESS.search(as_shown(decoded(shape)).lower()):
        return progress
    # The parsers take the most with zeros: 5.0 is a step, and no bar is too fast for training.
    for text, bar in _parts(shape.replace(b"9", b"0")):
        if bar:
            if bar.purpose is not Purpose.OTHER:
                return Progress.BAR
            continue
        line = text.lower()
        has_loss = loss_in(line) is not None
        if counter_in(line, has_loss=has_loss) or resume_in(line):
            return Progress.WORDS
        if is_trainers_loss(line):
            return Progress.TRAINERS_LOSS
        if has_loss:
            progress = Progress.LOSS
    return progress


def _parts(shape: bytes) -> Iterator[tuple[str, Bar | None]]:
    for logged in decoded(shape).splitlines():
        for _shown, prefix, text in shown_lines(logged):
            for _rank_tag, part, bar in parts_of(prefix, text):
                yield part, bar
