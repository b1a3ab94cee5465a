"""Reads the table that nccl-tests' programs print, a line at a time."""

from __future__ import annotations

import re
from collections.abc import Iterable

from .._common.findings import Json

_MPI_TAG = re.compile(r"^(?:\[\d+,\d+\]<std\w+>:|\[\d+\] |\s*\d+: )")
# NCCL logs into the middle of rows, so its host name can be glued to the last number. It starts with a letter.
_DEBUG = re.compile(r"(?:\[\d{4}-[^\]]*\] )?(?:[A-Za-z][\w.-]*)?:\d+:\d+ \[\d+\].*NCCL (?:INFO|WARN|TRACE)")
_ROW_START = re.compile(r"\s*\d+\s+\d+\s+(?:u?int\d*|b?float\w*|half|double|char|f8\w+|fp8\w*)\b")
_NUMBER = re.compile(r"-?\d+(?:\.\d*)?(?:e[+-]?\d+)?|N/A|-?nan|inf")
_RANK = re.compile(r"#\s*Rank\s+(\d+)\s")
_SUMMARY = re.compile(r"#\s*(Avg bus bandwidth|Out of bounds values)\s*:\s*(\d+(?:\.\d*)?(?:e[+-]?\d+)?)")
_MOST_ROWS = 10_000


class PerfTable:
    def __init__(self) -> None:
        self.rows: list[Json] = []
        self.peak_busbw_gbs: float | None = None
        self._ranks: int | None = None
        self._summary: dict[str, float] = {}
        self._wrong = 0
        self._has_root: bool | None = None
        self._counts_wrong = True  # old tables give the largest error instead, which is seldom exactly 0
        self._row: list[str] = []

    @classmethod
    def of(cls, lines: Iterable[str]) -> PerfTable:
        table = cls()
        for line in lines:
            table.read(line)
        return table

    def read(self, line: str) -> None:
        if "NCCL " in line:
            debug = _DEBUG.search(line) if self._row or line[0] in " [" or line[0].isdigit() else None
            line = line[: debug.start()] if debug else ""
        line = _MPI_TAG.sub("", line)
        if line.startswith("#"):
            self._read_comment(line)
        elif _ROW_START.match(line):
            self._row = line.split()
        elif self._row and all(map(_NUMBER.fullmatch, line.split())):
            self._row += line.split()
        if self._row:
            self._finish_row()

    @property
    def wrong(self) -> int:
        return max(self._wrong, int(self._summary.get("Out of bounds values", 0)))

    def result(self) -> Json:
        return {
            "ranks": self._ranks,
            "rows": self.rows,
            "peak_busbw_gbs": self.peak_busbw_gbs,
            "avg_busbw_gbs": self._summary.get("Avg bus bandwidth"),
            "wrong": self.wrong,
        }

    def _read_comment(self, line: str) -> None:
        if rank := _RANK.match(line):
            self._ranks = max(self._ranks or 0, int(rank[1]) + 1)
        elif summary := _SUMMARY.match(line):
            earlier = self._summary.get(summary[1], 0) if summary[1].startswith("Out") else 0
            self._summary[summary[1]] = earlier + float(summary[2])
        elif "busbw" in line:
            self._has_root, self._counts_wrong = "root" in line, "#wrong" in line

    def _finish_row(self) -> None:
        size, count, kind, *rest = self._row
        numbers = [word for word in rest if _NUMBER.fullmatch(word)]
        # Without a header, a root shows as an integer where a time would have decimals.
        has_root = numbers[:1] in (["-1"], ["0"]) if self._has_root is None else self._has_root
        if len(numbers) < 8 + has_root:
            return
        self._row = []
        values = [float(word) if word[-1].isdigit() else None for word in numbers[has_root : 8 + has_root]]
        time, algbw, busbw, wrong, in_place_time, in_place_algbw, in_place_busbw, in_place_wrong = values
        wrong_in_row = int(wrong or 0) + int(in_place_wrong or 0) if self._counts_wrong else 0
        self._wrong += wrong_in_row
        self.peak_busbw_gbs = max(self.peak_busbw_gbs or 0, busbw or 0, in_place_busbw or 0)
        if len(self.rows) < _MOST_ROWS:
            in_place = {"time_us": in_place_time, "algbw_gbs": in_place_algbw, "busbw_gbs": in_place_busbw}
            measured = {"time_us": time, "algbw_gbs": algbw, "busbw_gbs": busbw, "in_place": in_place}
            self.rows.append({"bytes": int(size), "count": int(count), "type": kind, **measured, "wrong": wrong_in_row})
