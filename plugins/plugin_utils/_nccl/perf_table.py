"""Reads the table that nccl-tests' programs print, a line at a time."""

from __future__ import annotations

import re
from typing import NamedTuple, TypedDict

from ...module_utils._common.log_lines import is_plain, redrawn_lines, split_prefix
from .._common.log_blocks import read_in_blocks

# NCCL logs into the middle of rows, so its host name can be glued to the last number.
_PROCESS = re.compile(r":\d+:\d+ \[\d+\]")
_LEVEL = re.compile(r"NCCL (?:INFO|WARN|TRACE)")
_LONGEST_HEAD = 400  # a time and a host's name; the bound keeps the search for them linear
_DEBUG_HEAD = re.compile(
    r"(?:\[\d{4}-[^\]]*\] )?"
    r"(?:(?<!N/)[A-Za-z][\w.-]*)?"  # the name starts with a letter, but not that of N/A
    rf"{_PROCESS.pattern}"
)
_ROW_START = re.compile(r"\s*\d+\s+\d+\s+(?:u?int\d*|b?float\w*|half|double|char|f8\w+|fp8\w*)\b")
_NUMBER = re.compile(r"-?\d+(?:\.\d*)?(?:e[+-]?\d+)?|N/A|-?nan|inf")
_TIMESTAMP = re.compile(r"\d{4}-\d\d-\d\d \d\d:\d\d:\d\d\s*$")  # newer versions can end a row so
_RANK = re.compile(r"#\s*Rank\s+(\d+)\s")
_UNSIGNED = r"\d+(?:\.\d*)?(?:e[+-]?\d+)?"
_SUMMARY = re.compile(rf"#\s*(Avg bus bandwidth|Out of bounds values)\s*:\s*({_UNSIGNED})")
_WORD = re.compile(r"\S+")
_MOST_ROWS = 10_000
_MOST_COLUMNS = 1000  # so that a huge line takes little memory
# Each half of a row begins with time, algbw, busbw and #wrong.
_COLUMNS = 4
_COLUMNS_WITH_ITERATIONS = 8  # newer versions can add i_min, i_max, i_p99 and i_cv%


class Timing(TypedDict):
    """A figure is None where the program printed N/A or nan."""

    time_us: float | None
    algbw_gbs: float | None
    busbw_gbs: float | None


class TableRow(Timing):
    """One message size. Its own timing is that of the out-of-place operation."""

    bytes: int
    count: int  # of the elements
    type: str  # of the elements, as float
    in_place: Timing
    wrong: int  # how many values were wrong, in place or not


class Table(TypedDict):
    """What the filter nccl_tests_table returns. None is what the output does not give."""

    ranks: int | None
    rows: list[TableRow]  # the first 10,000
    peak_busbw_gbs: float | None  # in place or not
    avg_busbw_gbs: float | None  # as the program printed it
    wrong: int


class PerfTable:
    """What the lines so far say. Those that are no part of a table are passed over."""

    def __init__(self) -> None:
        self.rows: list[TableRow] = []
        self.peak_busbw_gbs: float | None = None
        self._ranks: int | None = None
        self._avg_busbw_gbs: float | None = None
        self._wrong_in_rows = 0
        self._wrong_in_summaries = 0.0
        self._has_root: bool | None = None  # None until a header says
        self._counts_wrong = True  # old tables give the largest rounding error instead
        self._columns_per_half: int | None = None
        self._row: list[str] = []  # the words of a row that is not whole yet

    @classmethod
    def of(cls, output: str | list[str]) -> PerfTable:
        table = cls()
        read_in_blocks(output, table._read_block, table.read)
        return table

    def _read_block(self, text: str) -> None:
        for line in text.splitlines():
            self.read(line)

    def _passes_over(self, line: str) -> bool:
        """A short cut for most lines of a debug log. A row begins with padded columns."""
        if "NCCL INFO" not in line or not is_plain(line):
            return False
        if not self._row and "  " not in line:
            return True
        return _start_of_debug_output(line) == 0

    def read(self, line: str) -> None:
        """Takes a line as it was logged, with any colours, prefixes and carriage returns."""
        if self._passes_over(line):
            return
        for redrawn in redrawn_lines(line):
            self._read_line(split_prefix(redrawn)[1])

    def _read_line(self, line: str) -> None:
        if "NCCL " in line:
            line = self._before_debug_output(line)
        if line.startswith("#"):
            self._read_comment(line)
        elif _ROW_START.match(line):
            self._row = _start_of_row(line)
        elif self._row:
            self._continue_row(line)
        if self._row:
            self._finish_row()

    @property
    def wrong(self) -> int:
        return max(self._wrong_in_rows, int(self._wrong_in_summaries))

    def result(self) -> Table:
        return {
            "ranks": self._ranks,
            "rows": self.rows,
            "peak_busbw_gbs": self.peak_busbw_gbs,
            "avg_busbw_gbs": self._avg_busbw_gbs,
            "wrong": self.wrong,
        }

    def _before_debug_output(self, line: str) -> str:
        if not self._row and not _ROW_START.match(line):
            return ""
        return line[: _start_of_debug_output(line) or 0]

    def _continue_row(self, line: str) -> None:
        words = _WORD.finditer(_TIMESTAMP.sub("", line))
        numbers: list[str] = []
        for word in words:
            if not _NUMBER.fullmatch(word[0]):
                return
            if len(numbers) < _MOST_COLUMNS:
                numbers.append(word[0])
        self._row += numbers

    def _read_comment(self, line: str) -> None:
        rank = _RANK.match(line)
        summary = _SUMMARY.match(line)
        if rank:
            self._ranks = max(self._ranks or 0, int(rank[1]) + 1)
        elif summary and summary[1] == "Avg bus bandwidth":
            self._avg_busbw_gbs = float(summary[2])
        elif summary:
            self._wrong_in_summaries += float(summary[2])
        elif "busbw" in line:
            self._read_header(line.split(maxsplit=_MOST_COLUMNS // 2))

    def _read_header(self, names: list[str]) -> None:
        self._has_root = "root" in names
        self._counts_wrong = "#wrong" in names
        if names.count("busbw") == 2:
            first = names.index("busbw")
            self._columns_per_half = names.index("busbw", first + 1) - first

    def _begins_with_root(self, numbers: list[str]) -> bool:
        if self._has_root is not None:
            return self._has_root
        # Without a header, a root shows as an integer where a time would have decimals.
        return bool(numbers) and numbers[0] in ("-1", "0")

    def _finish_row(self) -> None:
        """Takes the row in if it has all of its columns by now."""
        size, count, kind, *numbers = self._row
        if self._begins_with_root(numbers):
            numbers = numbers[1:]
        half = self._columns_per_half
        if half is None:
            half = _guess_columns_per_half(numbers)
        if len(numbers) < half + _COLUMNS:
            return
        self._row = []
        out_of_place = _Half.of(numbers[:_COLUMNS])
        in_place = _Half.of(numbers[half : half + _COLUMNS])

        wrong = 0
        if self._counts_wrong:
            wrong = int(out_of_place.wrong or 0) + int(in_place.wrong or 0)
        self._wrong_in_rows += wrong
        best_in_row = max(out_of_place.busbw_gbs or 0, in_place.busbw_gbs or 0)
        self.peak_busbw_gbs = max(self.peak_busbw_gbs or 0, best_in_row)
        if len(self.rows) < _MOST_ROWS:
            row: TableRow = {
                "bytes": int(size),
                "count": int(count),
                "type": kind,
                **out_of_place.timing(),
                "in_place": in_place.timing(),
                "wrong": wrong,
            }
            self.rows.append(row)


class _Half(NamedTuple):
    """A row has each figure twice: out of place, and in place."""

    time_us: float | None
    algbw_gbs: float | None
    busbw_gbs: float | None
    wrong: float | None

    @classmethod
    def of(cls, words: list[str]) -> _Half:
        return cls(*map(_figure, words))

    def timing(self) -> Timing:
        return {"time_us": self.time_us, "algbw_gbs": self.algbw_gbs, "busbw_gbs": self.busbw_gbs}


def _start_of_row(line: str) -> list[str]:
    """The size, the count and the type, and then the numbers among the other words."""
    size, count, kind, *rest = line.split(maxsplit=_MOST_COLUMNS)
    return [size, count, kind, *filter(_NUMBER.fullmatch, rest)]


def _start_of_debug_output(line: str) -> int | None:
    process = _PROCESS.search(line)
    if process is None or not _LEVEL.search(line, process.end()):
        return None
    head = _DEBUG_HEAD.search(line, max(process.start() - _LONGEST_HEAD, 0), process.end())
    return head.start() if head else None


def _figure(word: str) -> float | None:
    """None for N/A and nan."""
    if not word[-1].isdigit():
        return None
    return float(word)


def _guess_columns_per_half(numbers: list[str]) -> int:
    """For rows that were pasted without their header."""
    if len(numbers) >= 2 * _COLUMNS_WITH_ITERATIONS:
        return _COLUMNS_WITH_ITERATIONS
    return _COLUMNS
