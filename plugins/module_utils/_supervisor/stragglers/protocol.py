"""What a host tells of when its ranks arrive at their collectives."""

from __future__ import annotations

from typing import TypedDict

from ..observer.gpufleet_observer.arrivals import Sample


class RankSample(TypedDict):
    rank: int  # among those of all nodes
    sample: Sample


class Arrivals(TypedDict):
    """Part of a Report. Its times are on the host's wall clock, and tell how far off that is."""

    asked_at: float  # when the agent began on the report
    answered_at: float  # when it had finished
    samples: list[RankSample]  # those that it has not sent before; in most reports none
