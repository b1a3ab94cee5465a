"""Follows how far training is, from the lines and the bars of a log."""

from __future__ import annotations

import math
import re
from enum import Enum

from .bars import Bar, MainBar, Purpose
from .counters import Counter, Epoch, Scope, counter_in, is_housekeeping, loss_in
from .epochs import Epochs
from .resumes import resume_in
from .signs import Signs

_KERAS_EPOCH = re.compile(r"epoch (\d{1,9})/(\d{1,9})\s*$")
_TRAINER_SAVES = re.compile(r"saving model checkpoint to .*checkpoint-(\d{1,15})\s*$")
_LIGHTNING_STARTS = "gpu available: "
# Every landmark has one of these in it, and every bar that may be at its start.
LANDMARK_HINTS = Signs(
    _LIGHTNING_STARTS,
    "saving model checkpoint to ",
    ", ?",
    " 0/",
    "|0/",
    "0it [",
    patterns=(r"epoch \d+/\d+ *[^\S ]",),
)


class Source(Enum):
    WORDS = "a counter in a line of text"
    BAR = "a bar that is known to be training's"
    GUESS = "a bar without a label that nothing has confirmed yet"


def is_trainers_loss(line: str) -> bool:
    """Takes a line in lower case that has a loss and no step."""
    return "loss':" in line and "'epoch':" in line


def is_landmark(line: str) -> bool:
    """Whether Steps heeds a line in lower case that has neither a loss nor a counter."""
    if line.startswith(_LIGHTNING_STARTS):
        return True
    return bool(_KERAS_EPOCH.match(line) or _TRAINER_SAVES.search(line))


class Steps:
    def __init__(self) -> None:
        self.step: int | None = None
        self.first_step: int | None = None
        self.resumed_step: int | None = None
        self.loss: float | None = None
        self.progress: str | None = None
        self.advances = 0
        self._source: Source | None = None  # of `step`
        self._last_shown: dict[Source, int] = {}
        self._main_bar = MainBar()
        self._guessed_total: int | None = None  # tells the guessed bar from a later one
        self._epochs_in_words = Epochs()
        self._epochs_in_bars = Epochs()
        self._keras_epoch: Epoch | None = None
        self._keras_total: int | None = None

    @property
    def is_guess(self) -> bool:
        """Whether the step is that of a bar that may not be training's."""
        return self._source is Source.GUESS

    @property
    def is_evaluating(self) -> bool:
        """Whether a bar inside the main one has begun, and is not full yet."""
        return self._main_bar.inner_is_under_way

    def read_words(self, line: str) -> None:
        """Takes a clean line in lower case."""
        if self.read_resume(line):
            return
        has_loss = self.read_loss(line)
        if counter := counter_in(line, has_loss=has_loss):
            self._read_counter(counter, line, has_loss)
        elif has_loss:
            self._read_loss_without_step(line)
        elif header := _KERAS_EPOCH.match(line):
            self._keras_epoch = Epoch(int(header[1]), int(header[2]))
            self._keras_total = None
        elif self._main_bar.step is None and (saved := _TRAINER_SAVES.search(line)):
            self._advance(int(saved[1]), Source.WORDS)
        elif line.startswith(_LIGHTNING_STARTS):
            self._epochs_in_bars.count_from_zero = True

    def read_bar(self, bar: Bar) -> None:
        if bar.purpose is Purpose.OTHER:
            return
        if bar.is_keras and not self._place_in_keras_epoch(bar):
            return
        text = bar.text.lower()
        has_loss = self.read_loss(text)
        step = self._step_of_bar(bar, text, has_loss)
        if step is None or bar.done == 0:
            return
        if not bar.has_moved:
            self._note_resume(step)
        elif bar.purpose is Purpose.TRAINING or self._main_bar.is_confirmed:
            self._advance(step, Source.BAR)
        elif self._source in (None, Source.GUESS):
            self._guessed_total = bar.total
            self._advance(step, Source.GUESS)

    def read_resume(self, line: str) -> bool:
        """Says whether the line tells of a resume, which is never progress."""
        resume = resume_in(line)
        if resume is None:
            return False
        if resume.step is not None:
            self._note_resume(resume.step)
        return True

    def read_loss(self, line: str) -> bool:
        loss = loss_in(line)
        if loss is None:
            return False
        # A Trainer's last line gives the mean of the whole run.
        if math.isfinite(loss) and "train_runtime" not in line:
            self.loss = loss
        return True

    def read_users_counter(self, counter: str | None) -> None:
        """Takes the first group of a line that the user's own pattern matched."""
        if counter and counter.isdecimal():
            self._advance(int(counter), Source.WORDS)
        else:
            self.step = None
            self._last_shown.clear()
            self._advance_without_step()

    def _read_counter(self, counter: Counter, line: str, has_loss: bool) -> None:
        step = self._epochs_in_words.step_of(counter)
        if not has_loss:
            if step == 0:  # counters are printed when they are set up
                return
            if is_housekeeping(line) and not self._is_news(step, line):
                return
        self._main_bar.note_step(step)
        self._advance(step, Source.WORDS)

    def _is_news(self, step: int, line: str) -> bool:
        """A save can be the only sign of a step. Any other remark needs training under way."""
        if self.first_step is None and "sav" not in line:
            return False
        return self.step is None or step > self.step

    def _read_loss_without_step(self, line: str) -> None:
        is_trainers = is_trainers_loss(line)
        if is_trainers:
            self._main_bar.note_trainers_loss()
        elif self._source is Source.GUESS:
            self._main_bar.note_loss()
        else:
            return
        if self._main_bar.is_confirmed and self._main_bar.step:
            self._advance(self._main_bar.step, Source.BAR)
        elif is_trainers and "train_runtime" not in line:  # a Trainer without its bar
            self._advance_without_step()

    def _place_in_keras_epoch(self, bar: Bar) -> bool:
        """evaluate() draws the same bar as fit(), but with no "Epoch 2/10" above it."""
        if self._keras_total is None:
            self._keras_total = bar.total
        bar.epoch = self._keras_epoch
        return bar.total == self._keras_total

    def _step_of_bar(self, bar: Bar, text: str, has_loss: bool) -> int | None:
        if has_loss or "global" in text:
            counter = counter_in(text, has_loss=has_loss)
            if counter and counter.scope is Scope.RUN:
                return counter.value
        if bar.is_keras:
            counter = Counter(bar.done, Scope.EPOCH, bar.total, bar.epoch)
            return self._epochs_in_bars.step_of(counter)
        if bar.epoch:
            counter = Counter(bar.done, Scope.LIKELY_EPOCH, bar.total, bar.epoch)
            return self._epochs_in_bars.step_of(counter)
        if not self._main_bar.follow(bar):
            return None
        if self._source is Source.GUESS and not self._guess_still_stands():
            self._drop_guess()
        return self._main_bar.step

    def _guess_still_stands(self) -> bool:
        return self._guessed_total == self._main_bar.total

    def _note_resume(self, step: int) -> None:
        self.resumed_step = step
        if self._source is Source.GUESS and self._main_bar.is_full:
            self._drop_guess()
        if self.first_step is None:
            self.step = step

    def _drop_guess(self) -> None:
        """The bar that was taken for training's was some preparation."""
        self.step = self.resumed_step
        self.first_step = None
        self._source = None
        self._last_shown.pop(Source.GUESS, None)

    def _advance(self, step: int, source: Source) -> None:
        if self._last_shown.get(source) == step:
            return
        self._last_shown[source] = step
        if self._source is Source.GUESS and source is not Source.GUESS:
            if self._main_bar.is_confirmed and self._guess_still_stands():
                self._source = Source.BAR
            else:
                self._drop_guess()
        if self.first_step is None:
            self.first_step = step
        elif step == self.step:
            return
        # A log may have both words and a bar. Either shows life, and the one ahead gives the step.
        if self._source in (None, source) or step > (self.step or 0):
            self.step = step
            self._source = source
        self.advances += 1
        self.progress = f"step {step}"

    def _advance_without_step(self) -> None:
        self.advances += 1
        self.progress = f"line {self.advances}"
