"""Moving a supervised run off a host."""

from __future__ import annotations

from typing import Literal

Code = Literal[
    # A run cannot use a host or a spare, as that is out, cordoned or in quarantine.
    # Fix: Put it back, or add a spare.
    "host_closed",
    # A run left a host, and ended before it had trained again.
    # Fix: Keep the host's disk. Put the host back, and restart the run.
    "move_failed",
    # A run writes to the disk of a host that is to leave, and nothing brings that to the spare.
    # Fix: Restart the run with checkpoint_dir. If its saves are elsewhere, set force.
    "move_loses_progress",
    # A run has not left the host in time, or does not train again yet.
    # Fix: Do not work on the host. Take it out again, with a longer timeout.
    "move_unfinished",
    # A run on the host has no spare to move to.
    # Fix: Add a spare, or set force to stop the run.
    "no_spare",
    # A run has moved. This says at which step it left, and from which it went on.
    # Fix: If it repeats steps, let the script save on SIGTERM, or set wait_for_save.
    "run_moved",
    # A run that was to move has ended instead, as a forced one without a spare does.
    # Fix: Restart it when it has its hosts again.
    "run_not_moved",
    # A host is out, but a run still trains on it.
    # Fix: Do not work on it. Take it out again to move the run, or put it back.
    "run_on_closed_host",
    # trainkit's save could not be brought from a host that the run has left to its next host.
    # Fix: Keep the first host's disk. Mend what the message names, or put that host back.
    "save_not_brought",
    # A move is to wait for a save, but the run has no checkpoint_dir that would tell of one.
    # Fix: Take the host out without wait_for_save, just after a save.
    "saves_unseen",
]
