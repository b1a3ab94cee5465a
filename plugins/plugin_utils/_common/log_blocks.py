"""Cuts a log into blocks, and finds the lines of a block that differ only in their digits.

A log of millions of lines has a few thousand shapes. So a parser looks at each shape once, and
what is done for every line is left to Python's built-in functions.
"""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator
from functools import cached_property
from io import BytesIO
from typing import TypeVar

from ...module_utils._common.log_lines import as_shown, encoded, shape_of

Meaning = TypeVar("Meaning")

BLOCK_SIZE = 1 << 18  # characters; a block and its copies fit a core's cache
_LINES_IN_A_BLOCK = 2000
_LINE_ENDS = "\n\r\v\f\x1c\x1d\x1e\x85\u2028\u2029"  # those of str.splitlines()
_OVERLAP = 4096  # characters; more than any message that is looked for in a line
_LONGEST_ESCAPE = 256
_FEW_LINES = 64
_MOST_CACHED = 16 << 20  # bytes
_ENTRY_SIZE = 400  # bytes that an entry of the cache takes beside its shape

# glibc keeps freed memory in proportion to the largest piece that it has freed so far. Without
# this one, each block's copies go back to the kernel, and their page faults take up to a third of
# the time.
bytes(16 * BLOCK_SIZE)


def read_in_blocks(
    log: str | list[str],
    read_block: Callable[[str], None],
    read_line: Callable[[str], None],
    *,
    only_line_starts: bool = False,
) -> None:
    """Hands on all of the log, in order. `read_line` gets the lines that fit no block.

    A line longer than a block is never copied whole. It comes in pieces, or only its first does.
    """
    if isinstance(log, str):
        for start, end in _blocks(log):
            if end - start <= BLOCK_SIZE:
                read_block(log[start:end])
                continue
            for piece in _pieces_of_line(log, start, end):
                read_line(piece)
                if only_line_starts:
                    break
        return
    for start in range(0, len(log), _LINES_IN_A_BLOCK):
        lines = log[start : start + _LINES_IN_A_BLOCK]
        text = _joined(lines)
        for part in [text] if text else lines:
            if text or len(part) > BLOCK_SIZE:
                read_in_blocks(part, read_block, read_line, only_line_starts=only_line_starts)
            else:
                read_line(part)


def _pieces_of_line(text: str, start: int, end: int) -> Iterator[str]:
    """They are without colour, and they overlap, so that each message is whole in one of them."""
    piece = ""
    while start < end:
        if len(piece) >= BLOCK_SIZE + _OVERLAP:
            yield f"{piece} ..."  # a channel that is cut before its /GDRDMA must not end a line
            piece = piece[-_OVERLAP:]
        stop = _cut_outside_escapes(text, start + BLOCK_SIZE + _LONGEST_ESCAPE, end)
        piece += as_shown(text[start:stop])
        start = stop
    yield piece


def _cut_outside_escapes(text: str, cut: int, end: int) -> int:
    if cut >= end:
        return end
    earliest = cut - _LONGEST_ESCAPE
    escape = max(text.rfind("\x1b[", earliest, cut + 1), text.rfind("#033[", earliest, cut + 4))
    return escape if escape >= 0 else cut


def _joined(lines: list[str]) -> str | None:
    """None if the lines are huge, or have line ends in them."""
    if sum(map(len, lines)) > 8 * BLOCK_SIZE:
        return None
    glued = "".join(lines)
    if any(line_end in glued for line_end in _LINE_ENDS):
        return None
    return "\n".join(lines)


def _blocks(text: str) -> Iterator[tuple[int, int]]:
    """The bounds of whole lines of up to BLOCK_SIZE together, or of one longer line."""
    start = 0
    while start < len(text):
        end = _last_line_end(text, start) + 1
        if end == 0:
            end = _first_line_end(text, start)
        yield start, end
        start = end


def _last_line_end(text: str, start: int) -> int:
    for line_end in _LINE_ENDS:
        found = text.rfind(line_end, start, start + BLOCK_SIZE)
        if found >= 0:
            return found
    return -1


def _first_line_end(text: str, start: int) -> int:
    for window in range(start, len(text), BLOCK_SIZE):
        places = [text.find(line_end, window, window + BLOCK_SIZE) for line_end in _LINE_ENDS]
        if max(places) >= 0:
            return min(place for place in places if place >= 0)
    return len(text)


def lines_with(literals: Iterable[str], text: str) -> str:
    """The lines that hold any of the literals, in order."""
    ends: dict[int, int] = {}
    for literal in literals:
        # Looking for a single character is many times quicker than for a word.
        if not all(character in text for character in literal):
            continue
        found = text.find(literal)
        while found >= 0:
            start = text.rfind("\n", 0, found) + 1
            end = text.find("\n", found) + 1 or len(text)
            ends[start] = end
            found = text.find(literal, end)
    return "".join([text[start : ends[start]] for start in sorted(ends)])


class Block:
    """Lines in UTF-8, which is quicker to translate and to split than text.

    Only \\n and \\r end a line here, so one may still hold several of str.splitlines().
    """

    def __init__(self, text: str) -> None:
        self.text = text
        self._data = encoded(text).replace(b"\r", b"\n")

    def each_line(self) -> BytesIO:
        return BytesIO(self._data)  # it gives lines twice as quickly as split()

    def each_shape(self) -> BytesIO:
        data = bytearray(self._data)  # it is quicker to translate than bytes
        return BytesIO(shape_of(data))  # type: ignore[arg-type]

    @cached_property
    def shapes(self) -> list[bytes]:
        return self.each_shape().readlines()

    @cached_property
    def lines(self) -> list[bytes]:
        return self.each_line().readlines()

    def line(self, index: int) -> bytes:
        """Often only one of the last lines is wanted, so the others are not split off for it."""
        if len(self.shapes) - index > _FEW_LINES:
            return self.lines[index]
        start = len(self._data) - sum(map(len, self.shapes[index:]))
        return self._data[start : start + len(self.shapes[index])]


class ShapeCache(dict[bytes, Meaning]):
    """What each shape means, in bounded memory."""

    def __init__(self, meaning_of: Callable[[bytes], Meaning]) -> None:
        self._meaning_of = meaning_of
        self._size = 0

    def __missing__(self, shape: bytes) -> Meaning:
        self._size += len(shape) + _ENTRY_SIZE
        if self._size > _MOST_CACHED:
            self.clear()
            self._size = 0
        meaning = self[shape] = self._meaning_of(shape)
        return meaning
