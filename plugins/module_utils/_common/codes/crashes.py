"""Causes of a crash."""

from __future__ import annotations

from typing import Literal

Code = Literal[
    # The checkpoint that the job tried to load is torn, missing or made for another model.
    # Fix: Resume from an earlier checkpoint.
    "bad_checkpoint",
    # A rank ran out of GPU memory.
    # Fix: Lower the batch size.
    "cuda_oom",
    # A write failed because a disk or a quota is full.
    # Fix: Free space, or keep fewer checkpoints.
    "disk_full",
    # A GPU or its driver failed under the job, as with an ECC error or a fall off the bus.
    # Fix: Run the health check on that node.
    "gpu_fault",
    # The host or the container ran out of memory, or of shared memory.
    # Fix: Raise memory or shm_size, or use fewer loader workers.
    "host_oom",
    # The loss or a gradient is no longer a finite number.
    # Fix: Lower the learning rate, or resume from an earlier checkpoint.
    "nan",
    # A collective operation did not finish in time, in a job or in the NCCL check.
    # Fix: Look for a rank that died or fell behind, then check the network between the hosts.
    "nccl_timeout",
    # A connection broke or could not be made, often because another rank had died.
    # Fix: Read the other ranks' logs, then run nccl_check.
    "network",
    # The ranks did not all find each other at the start.
    # Fix: Read the other ranks' logs, then run nccl_check.
    "rendezvous",
    # A file system or an object store failed, and is not merely full.
    # Fix: Check the mount or the object store that the message names.
    "storage",
    # The training code raised an exception, or its command line is wrong.
    # Fix: Read the traceback in the log, and correct the code or the command.
    "user_error",
]
