"""Prometheus' text format, as node_exporter's textfile collector reads it."""

from __future__ import annotations

from pathlib import Path
from typing import Literal, NamedTuple

from . import state

_READABLE_BY_ALL = 0o644  # node_exporter has a user of its own
_ESCAPES = str.maketrans({"\\": r"\\", '"': r"\"", "\n": r"\n"})


class Metric(NamedTuple):
    name: str
    labels: tuple[str, ...]
    help: str
    type: Literal["gauge", "counter"] = "gauge"


class Samples:
    """The content of one file. No sample has a timestamp, as the collector refuses those."""

    def __init__(self) -> None:
        self._values: dict[Metric, dict[str, float]] = {}  # by the text of their labels

    def add(self, metric: Metric, value: float | None, *labels: str | None) -> None:
        """`labels` are the values of the metric's, in order. A series keeps its first value.

        A value of None is unknown, and gives no sample.
        """
        if value is None:
            return
        pairs = []
        for name, text in zip(metric.labels, labels):
            if text:  # to Prometheus, an empty label is none
                pairs.append(f'{name}="{_escaped(text)}"')
        series = "{" + ",".join(pairs) + "}" if pairs else ""
        self._values.setdefault(metric, {}).setdefault(series, value)

    def text(self) -> str:
        lines = []
        for metric, values in self._values.items():
            lines.append(f"# HELP {metric.name} {metric.help}\n")
            lines.append(f"# TYPE {metric.name} {metric.type}\n")
            for series, value in values.items():
                lines.append(f"{metric.name}{series} {value:.15g}\n")
        return "".join(lines)


def write(path: Path, text: str) -> None:
    """The temporary file does not end in .prom, so the collector never reads half of one."""
    state.write_atomically(path, text.encode(), mode=_READABLE_BY_ALL)


def _escaped(text: str) -> str:
    """One byte that is not UTF-8 would make the collector drop the whole file."""
    return text.encode(errors="replace").decode().translate(_ESCAPES)
