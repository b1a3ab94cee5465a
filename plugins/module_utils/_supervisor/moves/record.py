"""What a run's journal keeps of a planned move."""

from __future__ import annotations

from typing import TypedDict

from ..._common.findings import FindingDict


class Move(TypedDict):
    """Is on the disk before any rank is signalled, so that the next supervisor carries it out."""

    attempt: int  # the number of the one that it ends
    stops_run: bool  # it was forced, and there is no spare
    reason: str


class Holdup(TypedDict):
    """Why a move that was asked for has not begun."""

    asked_at: float  # of the request
    finding: FindingDict  # an error if it is refused; else it waits
