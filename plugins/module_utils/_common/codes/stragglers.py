"""Slow ranks of a supervised run."""

from __future__ import annotations

from typing import Literal

Code = Literal[
    # A rank is steadily late to its collectives, and the others wait for it. The run goes on.
    # Fix: Mend what its host shows. If that is nothing, compare the rank's data and work.
    "rank_slow",
]
