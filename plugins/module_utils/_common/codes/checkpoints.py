"""Checkpoints, code and a run's hosts."""

from __future__ import annotations

from typing import Literal

Code = Literal[
    # TODO
    # Fix: Create it, or correct chdir.
    "chdir_missing",
    # TODO
    # Fix: Check the hosts' disks.
    "checkpoint_damaged",
    # TODO
    # Fix: End that, or choose another checkpoint_dir. / Stop that run, or choose another
    # checkpoint_dir.
    "checkpoint_dir_busy",
    # TODO
    # Fix: Free some space there. Training goes on, with fewer snapshots. / Free some space. / Free
    # some; see …/aside.
    "checkpoint_disk_full",
    # TODO
    # Fix: To train anew, choose another checkpoint_dir.
    "checkpoint_inherited",
    # TODO
    # Fix: Delete that folder when you no longer need it.
    "checkpoint_moved_aside",
    # TODO
    # Fix: If the fault was in the code, mend it and restart: that tries the newest save again.
    "checkpoint_rejected",
    # TODO
    # Fix: To train anew, restart the run with another checkpoint_dir.
    "checkpoint_restored",
    # TODO
    # Fix: Bring that host back. To start over, restart the run with another checkpoint_dir. / Let
    # the hosts reach each other by TCP on any port, or set gpu_address.
    "checkpoint_unreachable",
    # TODO
    # Fix: Add a spare, unless the folder is on shared storage. / See ….
    "checkpoint_unsafe",
    # TODO
    # Fix: If that is no checkpoint, write it to another folder.
    "checkpoint_unsettled",
    # TODO
    # Fix: Try again.
    "interrupted",
    # TODO
    # Fix: Check the node's disk and permissions.
    "launch_failed",
    # TODO
    # Fix: Ask for another host's.
    "log_missing",
    # TODO
    # Fix: Reboot the node.
    "rank_unkillable",
    # TODO
    # Fix: Install it there, or give its full path. For PyTorch in a container, set wrapper.
    "torchrun_missing",
]
