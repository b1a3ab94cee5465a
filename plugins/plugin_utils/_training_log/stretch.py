"""Consecutive lines of a block, and the numbers of their counters."""

from __future__ import annotations

from collections.abc import Iterator

from .._common.log_blocks import NOWHERE, Block, column
from .shapes import Shape, Style, numbers_in


class Stretch:
    """A position counts from its first line, and an index from the block's."""

    def __init__(self, block: Block, shapes: list[Shape], indexes: range) -> None:
        self.block = block
        self.indexes = indexes
        self.shapes = shapes
        self.distinct = set(self.shapes)
        self.styles = {shape.counts for shape in self.distinct if shape.counts}
        self.losses = {shape.loss for shape in self.distinct if shape.loss}

    def part(self, start: int, stop: int) -> Stretch:
        return Stretch(self.block, self.shapes[start:stop], self.indexes[start:stop])

    def last_counter(self, style: Style) -> tuple[int, int]:
        """The index and the value of the last line of a style that the stretch has."""
        position = -1
        while self.shapes[position].counts != style:
            position -= 1
        index = self.indexes[position]
        line = self.block.line(index)
        if place := self.shapes[position].places.get("value"):
            return index, int(line[place])
        return index, numbers_in(line)["value"] or 0


class Counters:
    """The lines of one style in a stretch. All of their shapes must have `places`.

    Values stay digits of one width, which sort as numbers do, as converting each would be slow.
    """

    def __init__(self, stretch: Stretch, style: Style) -> None:
        self._stretch = stretch
        self._shapes = [shape for shape in stretch.distinct if shape.counts == style]
        self._lines = stretch.block.lines[stretch.indexes.start : stretch.indexes.stop]
        self._values = list(self._column("value"))  # empty for a line of another style
        places = [shape.places["value"] for shape in self._shapes]
        widths = {place.stop - place.start for place in places}
        self._width = max(widths)
        if len(widths) > 1:
            self._values = [value and value.zfill(self._width) for value in self._values]

        in_log_order = list(filter(None, self._values))
        in_order = sorted(in_log_order)
        self.never_fall = in_log_order == in_order
        self.first = int(in_log_order[0])
        self.last = int(in_log_order[-1])
        self.lowest = int(in_order[0])
        self.highest = int(in_order[-1])

    def first_with(self, value: int) -> int:
        """The index of the first line with this value."""
        return self._stretch.indexes[self._values.index(self._digits(value))]

    def last_with(self, value: int) -> int:
        return self._stretch.indexes[-1 - self._values[::-1].index(self._digits(value))]

    def distinct(self, name: str) -> set[int]:
        """Of another number than the value. Empty if the style has no such number."""
        if name not in self._shapes[0].places:
            return set()
        return {int(digits) for digits in set(self._column(name)) if digits}

    def _digits(self, value: int) -> bytes:
        return b"%0*d" % (self._width, value)

    def _column(self, name: str) -> Iterator[bytes]:
        places = dict.fromkeys(self._stretch.distinct, NOWHERE)
        for shape in self._shapes:
            places[shape] = shape.places[name]
        return column(self._lines, self._stretch.shapes, places)
