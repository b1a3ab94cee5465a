"""The page's part on the nodes' history."""

from __future__ import annotations

from dataclasses import dataclass

from ...module_utils._history.protocol import Event
from .node_map import natural_order
from .results import Report

_MOST_AT_ONCE = 12  # nodes; the rest are one click away


@dataclass(frozen=True)
class NodeRow:
    host: str
    incidents: int
    is_offender: bool
    events: list[Event]  # the latest first; never empty


@dataclass(frozen=True)
class NodeHistories:
    first: list[NodeRow]
    rest: list[NodeRow]
    uneventful: int  # how many nodes have no event


def node_histories(report: Report) -> NodeHistories | None:
    """The most incidents first, then the latest news. None for a report without histories."""
    histories = report.get("history")
    if not histories:
        return None
    rows = []
    for host, history in histories.items():
        if history["events"]:
            is_offender = history["repeat_offender"] is not None
            rows.append(NodeRow(host, history["incidents"], is_offender, history["events"][::-1]))
    rows.sort(key=lambda row: natural_order(row.host))
    rows.sort(key=lambda row: (row.incidents, row.events[0]["time"]), reverse=True)
    return NodeHistories(rows[:_MOST_AT_ONCE], rows[_MOST_AT_ONCE:], len(histories) - len(rows))
