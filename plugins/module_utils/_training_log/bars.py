"""Reads the progress bars of tqdm, Rich and Keras, and tells training's bar from the others."""

from __future__ import annotations

import re
from dataclasses import dataclass
from enum import Enum

from .counters import Epoch, epoch_in, is_evaluation, loss_in

_TIMES_AND_DETAILS = r" \[(?P<times>[^,\]]*)(?P<details>(?:[^\[\]]|\[[^\]]*\])*)\]?"
_DRAWN = r"(?:\d{1,3}%)?\|[^|]*\| *(?P<done>[\d.]+\w?)/(?P<total>[\d.]+\w?|\?)"
_TQDM = re.compile(_DRAWN + _TIMES_AND_DETAILS)
# Without a total, tqdm draws no bar: "Epoch 0: 120it [00:30, 4.0it/s]".
_TQDM_COUNT = re.compile(r"(?<!\S)(?P<done>\d+)it" + _TIMES_AND_DETAILS)
_RICH = re.compile(r" [━╸╺]{3,} +(?P<done>\d+)/(?P<total>\d+|--) (?P<times>[\d:]+)(?P<details>.*)")
_KERAS = re.compile(
    r" *(?P<done>\d{1,15})/(?P<total>\d{1,15}|Unknown) "
    r"(?:\[[=>.]+\]|[━ ]*\d+m?s|━|- )"  # Keras 2, Keras 3, or no bar at all
)
_RATE = re.compile(r", *(?P<rate>[\d.]+|\?) ?(?:s/(?P<slow_unit>\w+)|(?P<unit>\w+)/s)")
_STEP_UNITS = ("it", "step", "steps", "batch", "batches", "iter", "update", "updates")
_FASTEST_TRAINING = 1000  # steps a second; a loop over samples or files is faster

_TRAINING_LABEL = re.compile(
    r"(?<![a-z])(?:(?:pre)?train(?:ing)?|steps?|iter(?:ation)?s?|fine-?tun\w+)"
    r"(?![\w.-])"  # train-00000.parquet is a download
)
_CHORE_LABEL = re.compile(
    r"load|fetch|\bmap\b|filter|generat|tokeni[sz]|pack|extract|scan|cach|process|convert|sampl"
    r"|writ|sav|dataset|split|shard|skip|finding|compil|captur|warm"
)
_ULTRALYTICS_EPOCH = re.compile(r"(\d{1,9})/(\d{1,9}) +[\d.]+g ")


class Purpose(Enum):
    TRAINING = "its label or its loss says so"
    UNKNOWN = "it has no label, like both of a Hugging Face Trainer's bars"
    OTHER = "an evaluation, a download, a loop over epochs"


@dataclass
class Bar:
    text: str  # other output follows on the same line, as a bar ends with no newline
    purpose: Purpose
    done: int = 0
    total: int | None = None
    epoch: Epoch | None = None
    has_moved: bool = True  # one that begins at a resumed step has no rate yet
    is_in_first_second: bool = False
    is_keras: bool = False

    @property
    def is_full(self) -> bool:
        return self.done == self.total


def bar_in(line: str) -> Bar | None:
    """The bar that a clean line begins with."""
    if "/" not in line:
        return None
    keras = _KERAS.match(line)
    if keras and ("loss" in line or "/step" in line or "ETA" in line):
        return _keras_bar(line, keras)
    if "| " in line and " [" in line and (found := _TQDM.search(line)):
        return _labelled_bar(line, found)
    if "it [" in line and (found := _TQDM_COUNT.search(line)):
        return _labelled_bar(line, found)
    if "━" in line and (found := _RICH.search(line)):
        return _labelled_bar(line, found)
    return None


def _keras_bar(line: str, found: re.Match[str]) -> Bar:
    has_loss = loss_in(line.lower()) is not None  # predict() shows none
    purpose = Purpose.TRAINING if has_loss else Purpose.OTHER
    return Bar(line, purpose, int(found["done"]), _count(found["total"]), is_keras=True)


def _labelled_bar(line: str, found: re.Match[str]) -> Bar:
    text = line[: found.end()]
    done = _count(found["done"])
    if done is None:  # such as 1.2G
        return Bar(text, Purpose.OTHER)

    label = line[: found.start()].strip(" :").lower()
    details = found["details"].lower()
    epoch = _epoch_of(label, details)
    bar = Bar(text, _purpose(label, details, epoch), done, epoch=epoch)
    bar.total = _count(found.groupdict().get("total") or "")
    bar.has_moved = not details.startswith(", ?")
    bar.is_in_first_second = found["times"].startswith("00:00")
    return bar


def _epoch_of(label: str, details: str) -> Epoch | None:
    if ultralytics := _ULTRALYTICS_EPOCH.match(label):
        return Epoch(int(ultralytics[1]), int(ultralytics[2]))
    epoch = epoch_in(label)
    if epoch and "v_num" in details:  # Lightning
        epoch.counts_from_zero = True
    return epoch


def _purpose(label: str, details: str, epoch: Epoch | None) -> Purpose:
    if is_evaluation(label) or label in ("epoch", "epochs"):
        return Purpose.OTHER
    if loss_in(f"{label} {details}") is not None:
        return Purpose.TRAINING
    rate = _RATE.match(details)
    if rate and (rate["unit"] or rate["slow_unit"]) not in _STEP_UNITS:
        return Purpose.OTHER
    if _CHORE_LABEL.search(label):
        return Purpose.OTHER
    if epoch or _TRAINING_LABEL.search(label):
        return Purpose.TRAINING
    if label:
        return Purpose.OTHER
    if rate and rate["unit"]:
        per_second = _count(rate["rate"].partition(".")[0]) or 0
        if per_second > _FASTEST_TRAINING:
            return Purpose.OTHER
    return Purpose.UNKNOWN


def _count(text: str) -> int | None:
    if text.isdecimal() and len(text) < 16:
        return int(text)
    return None


class MainBar:
    """Follows the bar that counts training steps, where bars do not say what they count.

    The first bar is taken for it, and one that runs inside it for an evaluation. That is a guess
    until the log confirms it, and a guess gives way to the next bar once it is full.
    """

    def __init__(self) -> None:
        self.is_confirmed = False
        self._main: Bar | None = None
        self._inner: Bar | None = None  # set while another bar is the last one drawn
        self._earlier_passes = 0  # the steps of the epochs for which it was drawn before

    @property
    def step(self) -> int | None:
        if self._main is None:
            return None
        return self._earlier_passes + self._main.done

    @property
    def total(self) -> int | None:
        return self._main.total if self._main else None

    @property
    def is_full(self) -> bool:
        return self._main is not None and self._main.is_full

    @property
    def inner_is_under_way(self) -> bool:
        return self._inner is not None and self._inner.done > 0 and not self._inner.is_full

    def follow(self, bar: Bar) -> bool:
        """Says whether this is the main bar."""
        main = self._main
        if main and bar.total == main.total:
            return self._move(main, bar)
        has_ended = main is None or main.is_full
        is_labelled = bar.purpose is Purpose.TRAINING
        main_is_labelled = main is not None and main.purpose is Purpose.TRAINING
        if (has_ended and not self.is_confirmed) or (is_labelled and not main_is_labelled):
            self._adopt(bar)
        elif is_labelled and bar.total is not None:  # another phase of training
            steps_so_far = self.step if has_ended else 0
            self._adopt(bar)
            self._earlier_passes = steps_so_far or 0
        else:
            self._inner = bar
        return self._main is bar

    def note_loss(self) -> None:
        """A loss in the middle of a bar confirms it. One after it may follow an evaluation."""
        if self.step and self._inner is None and not self.is_full:
            self.is_confirmed = True

    def note_trainers_loss(self) -> None:
        """A Trainer logs its loss only after its evaluation's bar is full."""
        if self._inner and self.inner_is_under_way:
            self._adopt(self._inner)  # the earlier bar was left open, or was an earlier Trainer's
        if self.step:
            self.is_confirmed = True

    def note_step(self, step: int) -> None:
        """A step in words that agrees with the bar confirms it."""
        if self._main and not self._main.is_full and self.step and abs(self.step - step) <= 1:
            self.is_confirmed = True

    def _adopt(self, bar: Bar) -> None:
        self._main = bar
        self._inner = None
        self._earlier_passes = 0
        self.is_confirmed = bar.purpose is Purpose.TRAINING

    def _move(self, main: Bar, bar: Bar) -> bool:
        length = main.total or main.done
        if bar.done == 0 and main.done > length / 2:  # the next epoch; the end may not be drawn
            self._earlier_passes += length
        elif bar.done == 0 and bar.purpose is Purpose.TRAINING:  # the last one was cut short
            self._earlier_passes += main.done
        elif bar.done < main.done and self.is_confirmed and not main.is_full:
            return False  # a slower rank's, or an evaluation of the same length
        elif self._earlier_passes and main.done == 0 and bar.is_full and not bar.is_in_first_second:
            return False  # a slower rank ends the epoch before
        self._main = bar
        self._inner = None
        self.is_confirmed = self.is_confirmed or bar.purpose is Purpose.TRAINING
        return True
