"""Reads a training log a line at a time: how far it got, and why it ended."""

from __future__ import annotations

import re
from collections.abc import Iterable, Iterator

from .._common.log_lines import redrawn_lines, split_prefix
from .bars import Bar, bar_in
from .faults import ECHOES, Faults, precedence
from .signs import Cause
from .steps import Steps

__all__ = ["ECHOES", "Cause", "CrashLog", "precedence"]

LONGEST_LINE = 2000
_STEPS_TO_FORGET = 3
_RANK_TAG = re.compile(r"\[rank\d{1,6}\]:")


class CrashLog:
    """The user's patterns replace ours. They see a line with its prefixes, and without."""

    def __init__(self, nan_pattern: str | None = None, progress_pattern: str | None = None) -> None:
        self._nan_pattern = re.compile(nan_pattern) if nan_pattern else None
        self._progress_pattern = re.compile(progress_pattern) if progress_pattern else None
        self._faults = Faults(looks_for_nan=not nan_pattern)
        self._steps = Steps()
        self._advances_at_last_fault: int | None = None

    @classmethod
    def of(cls, lines: Iterable[str], nan_pattern: str | None = None) -> CrashLog:
        log = cls(nan_pattern)
        for line in lines:
            log.read(line)
        return log

    @property
    def step(self) -> int | None:
        """The last training step shown; until there is one, the step resumed from."""
        return self._steps.step

    @property
    def first_step(self) -> int | None:
        """The first training step shown. It is taken back if its bar was not training's."""
        return self._steps.first_step

    @property
    def resumed_step(self) -> int | None:
        return self._steps.resumed_step

    @property
    def loss(self) -> float | None:
        """The last training loss that was finite."""
        return self._steps.loss

    @property
    def progress(self) -> str | None:
        """Changes whenever training moves on."""
        return self._steps.progress

    @property
    def advances(self) -> int:
        """How often training was seen to move on."""
        return self._steps.advances

    @property
    def reports_nan(self) -> bool:
        """Whether the log says so plainly enough to end a running attempt."""
        return self._faults.reports_nan

    def cause(self) -> tuple[Cause, str]:
        """The first fault, and its line. `killed` is a rank that a signal ended without a word."""
        return self._faults.first()

    def read(self, line: str) -> None:
        """Takes a line as it was logged, with any colours, prefixes and carriage returns."""
        for shown, prefix, text in shown_lines(line):
            self._read_line(shown, prefix, text, line)

    def _read_line(self, line: str, prefix: str, text: str, raw: str) -> None:
        is_users_nan = False
        if self._nan_pattern:
            is_users_nan = _search(self._nan_pattern, line, text, raw) is not None

        if self._read_parts(prefix, text, is_users_nan):
            self._advances_at_last_fault = self.advances
            return
        if self._progress_pattern and (found := _search(self._progress_pattern, line, text, raw)):
            self._read_users_progress(found, text)
        self._forget_outlived_faults()

    def _read_parts(self, prefix: str, text: str, is_users_nan: bool) -> bool:
        """True for a fault."""
        shows_fault = False
        for rank_tag, part, bar in parts_of(prefix, text):
            if self._faults.read(part, rank_tag, is_users_nan=is_users_nan):
                shows_fault = True
            else:
                self._read_steps(part, bar)
        return shows_fault

    def _read_steps(self, text: str, bar: Bar | None) -> None:
        lowered = text.lower()
        if self._progress_pattern:
            if not self._steps.read_resume(lowered):
                self._steps.read_loss(lowered)
        elif bar:
            self._steps.read_bar(bar)
        elif "WARNING trainkit" not in text:
            self._steps.read_words(lowered)

    def _read_users_progress(self, found: re.Match[str], text: str) -> None:
        if "WARNING trainkit" in text:
            return
        if self._steps.read_resume(text.lower()):
            return
        self._steps.read_users_counter(found[1] if found.re.groups else None)

    def _forget_outlived_faults(self) -> None:
        if self._advances_at_last_fault is None:
            return
        if self.advances - self._advances_at_last_fault >= _STEPS_TO_FORGET:
            self._faults.forget()
            self._advances_at_last_fault = None


def shown_lines(line: str) -> Iterator[tuple[str, str, str]]:
    """What a terminal showed of a logged line: each drawing, its prefix, and the rest of it."""
    for redrawn in redrawn_lines(line):
        if redrawn.strip():
            shown = redrawn[:LONGEST_LINE]
            prefix, text = split_prefix(shown)
            yield shown, prefix, text


def parts_of(prefix: str, text: str) -> Iterator[tuple[str, str, Bar | None]]:
    """A bar ends with no newline, so the next output is on its line. Each part has a rank's tag."""
    while text.strip():
        bar = bar_in(text)
        part = bar.text if bar else text
        yield _rank_tag(prefix), part, bar
        if part == text:
            return
        prefix, text = split_prefix(text[len(part) :])


def _search(pattern: re.Pattern[str], line: str, text: str, raw: str) -> re.Match[str] | None:
    """A user's pattern may spell out a prefix or the colours, or count on there being none."""
    found = pattern.search(line) or pattern.search(text)
    if found is None and "\x1b" in raw and "\r" not in raw:
        return pattern.search(raw[:LONGEST_LINE])
    return found


def _rank_tag(prefix: str) -> str:
    """PyTorch's own tag stays in the evidence, as it names the rank."""
    tag = _RANK_TAG.search(prefix)
    return f"{tag[0]} " if tag else ""
