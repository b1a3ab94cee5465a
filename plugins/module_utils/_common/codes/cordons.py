"""Nodes that are closed to runs."""

from __future__ import annotations

from typing import Literal

Code = Literal[
    # A playbook or a supervisor cannot read the Nodes, so a cordon may go unheeded.
    # Fix: Mend what the message names. The account must be allowed to get and list Nodes.
    "cordons_unseen",
    # A run's host or spare is cordoned, in quarantine or out, so nothing is launched there.
    # Fix: Put it back, or use another host. For a cordon that keeps it for the run, set
    # ignore_cordons.
    "node_closed",
    # Someone is draining a Node on which a supervised run still trains.
    # Fix: Do not reboot it before the run has left. If it stays, add a spare, or take the host out
    # with node_maintenance.
    "node_drained",
    # A placeholder pod was told to end, and the supervisor cannot see whether that is a drain.
    # Fix: Run the train playbook again, which moves the run if the Node is cordoned.
    "placeholder_evicted",
]
