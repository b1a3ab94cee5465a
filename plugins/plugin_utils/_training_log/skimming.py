"""Finds the cause and the last step of a whole log, and parses few of its lines.

Every line that may tell of a fault is read, and every landmark, such as the start of a bar.
The steps are read at the start of the log and around those lines. In between, where training
only goes on, they are read at the end of each block, and where a bar or a counter stops.
"""

from __future__ import annotations

from collections import deque
from collections.abc import Container
from itertools import islice
from typing import NamedTuple

from ...module_utils._common.log_lines import decoded, may_need_cleaning
from ...module_utils._training_log.crash_log import Cause, CrashLog, parts_of, shown_lines
from .._common.log_blocks import BLOCK_SIZE, Block, ShapeCache, read_in_blocks
from .screening import suspects
from .shapes import STEPS, Progress, must_be_read, progress_in

# These count only the lines that may show a step.
_FIRST_BYTES = 2 * BLOCK_SIZE  # to learn how epochs count that are shorter than a block
_NEXT_LINES = 20  # after a fault or a landmark
_LAST_LINES = 200  # before a fault, a landmark, or the end of the log
_LAST_LINES_OF_A_BLOCK = 3

_MOST_POSTPONED = 2  # stretches; the newest may be only a line or two
_MOST_REMEMBERED = 16 << 20  # bytes of shapes
_MOST_NEW_SHAPES = 100  # to remember of a block; where there are more, few come again


def skim(log: str | list[str]) -> tuple[Cause, str, int | None]:
    """The cause, the evidence and the last step."""
    skimmer = _Skimmer()
    read_in_blocks(log, skimmer.read_block, skimmer.read_in_turn, only_line_starts=True)
    skimmer.catch_up()
    return *skimmer.cause(), skimmer.step


class _Stretch(NamedTuple):
    """Consecutive lines, none of which must be read."""

    block: Block
    indexes: range


class _Skimmer(CrashLog):
    def __init__(self) -> None:
        super().__init__()
        self._must_be_read = ShapeCache(must_be_read)
        self._progress = ShapeCache(progress_in)
        self._ordinary: set[bytes] = set()  # the shapes that need not be read
        self._ordinary_size = 0
        self._postponed: deque[_Stretch] = deque()
        self._first_bytes_left = _FIRST_BYTES
        self._next_lines_left = 0
        self._advances_at_last_end = 0
        self._lately_shown: set[Progress] = set()

    def read_block(self, text: str) -> None:
        block = Block(text)
        start = 0
        for index in self._lines_to_read(block):
            self._skim(_Stretch(block, range(start, index)))
            self.read_in_turn(decoded(block.line(index)))
            start = index + 1
        self._skim(_Stretch(block, range(start, len(block.shapes))))

    def read_in_turn(self, line: str) -> None:
        """Reads a line that may matter, and the steps that led up to it."""
        self.catch_up()
        for logged in line.splitlines():
            self.read(logged)
        self._next_lines_left = _NEXT_LINES

    def catch_up(self) -> None:
        while self._postponed:
            stretch = self._postponed.popleft()
            later = sum(len(self._last_steps(other, _LAST_LINES)) for other in self._postponed)
            self._read_end(stretch, max(_LAST_LINES - later, _LAST_LINES_OF_A_BLOCK))

    def _lines_to_read(self, block: Block) -> list[int]:
        if self._ordinary.issuperset(block.shapes):
            return []
        unknown = set(block.shapes) - self._ordinary
        suspected = suspects(list(unknown))
        to_read = set(filter(self._must_be_read.__getitem__, suspected))
        self._remember(suspected - to_read)
        self._remember(set(islice(unknown, _MOST_NEW_SHAPES)) - to_read)
        if not to_read:
            return []
        return [index for index, shape in enumerate(block.shapes) if shape in to_read]

    def _remember(self, ordinary: set[bytes]) -> None:
        if self._ordinary_size > _MOST_REMEMBERED:
            self._ordinary.clear()
            self._ordinary_size = 0
        self._ordinary |= ordinary
        self._ordinary_size += sum(map(bytes.__sizeof__, ordinary))

    def _skim(self, stretch: _Stretch) -> None:
        block, indexes = stretch
        indexes = indexes[self._read_rest_of_tracebacks(stretch) :]
        if not self._is_steady():
            self.catch_up()
        is_steady = self._is_steady()
        for index in indexes:
            if is_steady:
                self._postpone(_Stretch(block, range(index, indexes.stop)))
                return
            progress = self._progress[block.shapes[index]]
            if progress in STEPS:
                self._lately_shown.add(progress)
                self._first_bytes_left -= len(block.shapes[index])
                self._next_lines_left -= 1
            elif progress is Progress.NONE or not self._steps.is_guess:
                continue
            self._read_line_of(block, index)
            is_steady = self._is_steady()

    def _read_rest_of_tracebacks(self, stretch: _Stretch) -> int:
        """After a frame, any line of that rank may be the exception. Says how many it read."""
        block, indexes = stretch
        if not indexes or not self._faults.ranks_in_frames():
            return 0
        # A rank that died in the middle of its traceback has no more lines.
        is_clean = not may_need_cleaning(block.text)
        for count, index in enumerate(indexes):
            tags = self._faults.ranks_in_frames()
            if not tags:
                return count
            if count == 0 and is_clean and not any(tag.strip() in block.text for tag in tags):
                return 0
            self.read_in_turn(decoded(block.line(index)))
        return len(indexes)

    def _is_steady(self) -> bool:
        if self._first_bytes_left > 0 or self._next_lines_left > 0:
            return False
        if self._advances_at_last_fault is not None:  # each step counts towards forgetting it
            return False
        return not (self._steps.is_guess or self._steps.is_evaluating)

    def _postpone(self, stretch: _Stretch) -> None:
        """How many of its steps to read depends on what follows."""
        if not self._last_steps(stretch, 1):
            return
        self._postponed.append(stretch)
        if len(self._postponed) > _MOST_POSTPONED:
            self._read_end(self._postponed.popleft(), _LAST_LINES_OF_A_BLOCK)

    def _read_end(self, stretch: _Stretch, lines: int) -> None:
        advances = self.advances
        indexes = self._last_steps(stretch, lines)
        shown = {self._progress[stretch.block.shapes[index]] for index in indexes}
        if self.first_step is None:  # a Trainer without its bar may only say where it resumed
            self._lately_shown.add(Progress.WORDS)
        # Where a bar gives way to words, or words to a bar, the one that stopped may be ahead.
        if stopped := self._lately_shown - shown:
            indexes = self._last_steps(stretch, lines, stopped) + indexes
        self._lately_shown = shown
        for index in indexes:
            self._read_line_of(stretch.block, index)
        if self.advances == advances > self._advances_at_last_end:
            # Training was going on before this stretch and is not at its end, so it stopped in it.
            for index in self._last_steps(stretch, len(stretch.indexes)):
                self._read_line_of(stretch.block, index)
        self._advances_at_last_end = advances

    def _last_steps(
        self, stretch: _Stretch, lines: int, kinds: Container[Progress] = STEPS
    ) -> list[int]:
        """The indexes of the last lines that may show a step."""
        shapes = stretch.block.shapes
        backwards = reversed(stretch.indexes)
        steps = (index for index in backwards if self._progress[shapes[index]] in kinds)
        return sorted(islice(steps, lines))

    def _read_line_of(self, block: Block, index: int) -> None:
        """Reads only its steps: it is known to tell of no fault."""
        for logged in decoded(block.line(index)).splitlines():
            for _shown, prefix, text in shown_lines(logged):
                for _rank_tag, part, bar in parts_of(prefix, text):
                    self._read_steps(part, bar)
                self._forget_outlived_faults()
