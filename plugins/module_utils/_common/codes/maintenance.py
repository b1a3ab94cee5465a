"""Taking a node out, and putting it back."""

from __future__ import annotations

from typing import Literal

Code = Literal[
    # A Node stays cordoned, as someone else has cordoned or drained it.
    # Fix: When their work is done, run `kubectl uncordon NODE`.
    "cordon_left",
    # The cluster refused the marker pod, so a drain that begins under our cordon will go unseen.
    # Fix: Let the account create, list and delete pods in the namespace default.
    "drain_unseen",
    # A disruption budget forbids the eviction of a pod.
    # Fix: Give its pods room on other Nodes, or ask its owner to relax it.
    "eviction_blocked",
]
