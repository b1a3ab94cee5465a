"""Checkpoints, code and a run's hosts."""

from __future__ import annotations

from typing import Literal

Code = Literal[
    # The run's working folder does not exist on a host.
    # Fix: Create it, or correct chdir.
    "chdir_missing",
    # No host has an undamaged copy of a piece of a save.
    # Fix: Check the hosts' disks. The run goes back to an earlier save by itself.
    "checkpoint_damaged",
    # Another run, or some other process, is writing to the run's checkpoint_dir.
    # Fix: End that, or choose another checkpoint_dir.
    "checkpoint_dir_busy",
    # A host has no room for a snapshot, for a copy of one, or to restore one.
    # Fix: Free some space on the disk of checkpoint_dir. Old files may lie in the aside folder of
    # the store beside it.
    "checkpoint_disk_full",
    # checkpoint_dir holds what another run saved, and the script may resume from that.
    # Fix: To train anew, choose another checkpoint_dir.
    "checkpoint_inherited",
    # Files in checkpoint_dir belonged to no whole save, and were moved out of it before a launch.
    # Fix: Delete the folder that the message names when you no longer need it.
    "checkpoint_moved_aside",
    # The script could not load the newest save, so the run went back to the one before.
    # Fix: If the fault was in the code, mend it and restart: that tries the newest save again.
    "checkpoint_rejected",
    # Somebody emptied checkpoint_dir, and the newest save was put back into it.
    # Fix: To train anew, restart the run with another checkpoint_dir.
    "checkpoint_restored",
    # The hosts that have the newest save are down, or the other hosts cannot connect to them.
    # Fix: Bring them back, and let the hosts reach each other by TCP on any port or set
    # gpu_address.
    "checkpoint_unreachable",
    # The newest save has no snapshot or no second copy, so the loss of one host could take it.
    # Fix: Mend what the message names. A run on one host needs a spare or shared storage.
    "checkpoint_unsafe",
    # checkpoint_dir has not been at rest for ten minutes, so it has no new snapshot.
    # Fix: If the file that the message names is no checkpoint, write it to another folder.
    "checkpoint_unsettled",
    # A host dropped a long request, as the supervisor had sent it another.
    # Fix: Try again.
    "interrupted",
    # A host could not start an attempt, usually as it could not write the attempt's files.
    # Fix: Check the node's disk and permissions.
    "launch_failed",
    # The attempt's log is no longer on the host that was asked for it.
    # Fix: Ask for another host's log.
    "log_missing",
    # Processes of the run outlived SIGKILL, and still hold their GPUs.
    # Fix: Reboot the node.
    "rank_unkillable",
    # torchrun, or the wrapper's program, is not on the PATH of an SSH command on a host.
    # Fix: Install it there, or give its full path. For PyTorch in a container, set wrapper.
    "torchrun_missing",
]
