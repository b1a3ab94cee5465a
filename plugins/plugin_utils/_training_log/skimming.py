"""Finds the cause and the last step of a whole log, and parses only the lines that decide them."""

from __future__ import annotations

from ...module_utils._common.log_lines import decoded, text_shape
from ...module_utils._training_log.crash_log import Cause, CrashLog
from .._common.log_blocks import Block, ShapeCache, read_in_blocks
from .shapes import IRREGULAR, Kind, meaning_of
from .shortcuts import StepsWithShortcuts
from .stretch import Stretch

_FEW_LINES = 4
_LONGEST_LINE = 1 << 20  # with its colours; CrashLog reads far less of a clean line


def skim(log: str | list[str]) -> tuple[Cause, str, int | None]:
    """The cause, the evidence and the step that CrashLog gives after reading every line."""
    skimmer = _Skimmer()
    read_in_blocks(log, skimmer.read_block, skimmer.read, _LONGEST_LINE)
    return *skimmer.cause(), skimmer.step


class _Skimmer(CrashLog):
    _steps: StepsWithShortcuts

    def __init__(self) -> None:
        super().__init__()
        self._steps = StepsWithShortcuts()
        self._shapes = ShapeCache(meaning_of, at_first_sight=IRREGULAR)

    def read_block(self, text: str) -> None:
        block = Block(text)
        shapes = self._shapes.of(block)
        whole = Stretch(block, shapes, range(len(shapes)))
        if IRREGULAR not in whole.distinct:
            self._skim(whole)
            return
        start = 0
        for index, shape in enumerate(shapes):
            if shape is IRREGULAR:
                self._skim(whole.part(start, index))
                self._read_bytes(block.line(index))
                start = index + 1
        self._skim(whole.part(start, len(shapes)))

    def _skim(self, stretch: Stretch) -> None:
        """Halves a stretch until it has a shortcut, as around the start of an epoch."""
        length = len(stretch.indexes)
        to_read = self._lines_that_matter(stretch)
        if to_read is None and length > _FEW_LINES:
            self._skim(stretch.part(0, length // 2))
            self._skim(stretch.part(length // 2, length))
            return
        for index in stretch.indexes if to_read is None else to_read:
            self._read_bytes(stretch.block.line(index))

    def _lines_that_matter(self, stretch: Stretch) -> list[int] | None:
        for rank_tag in self._faults.ranks_in_frames():  # any line of theirs may end the traceback
            tag_shape = text_shape(rank_tag)
            if any(tag_shape in shape.rank_tags for shape in stretch.distinct):
                return None
        may_advance = stretch.styles or Kind.TRAINERS_LOSS in stretch.losses
        if may_advance and self._advances_at_last_fault is not None:
            return None  # each step counts towards forgetting the fault
        return self._steps.lines_that_matter(stretch)

    def _read_bytes(self, line: bytes) -> None:
        for logged in decoded(line).splitlines():
            self.read(logged)
