"""Nodes that are closed to runs."""

from __future__ import annotations

from typing import Literal

Code = Literal[
    # A Node is cordoned, quarantined or out.
    # Fix: Put it back, or use another host.
    "node_closed",
]
