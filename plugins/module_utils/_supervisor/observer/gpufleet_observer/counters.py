"""The file in which a rank counts, and from which the agent reads.

It is an array of 64-bit cells in shared memory. Counting a step takes no system call, and the count
is exact even when the rank is killed.
"""

from __future__ import annotations

import fcntl
import mmap
import os

PREFIX_VARIABLE = "GPUFLEET_COUNTERS"  # the file's path, less the rank

# The cells. Times are nanoseconds on the host's clock.
STEPS = 0
COLLECTIVES = 1
FIRST_STEP_AT = 2
ALIVE_AT = 3
START = 4  # one of the three values below
START_STEP = 5  # how many steps the optimizer's loaded state had counted, or 0
EXITED = 6  # 1 once Python has begun to exit in good order
USES_TRAINKIT = 7
SAVED_STEP = 8  # of the last save that trainkit made whole on every disk
SAVED_AT = 9  # 0 before the first
NEEDS_OWN_DISK = 10  # 1 if trainkit keeps no copy of a host's save elsewhere
RECENT_STEPS = 16  # from here on: when each of the last steps was taken

START_UNKNOWN = 0
START_FRESH = 1
START_RESUMED = 2

RECENT_STEPS_KEPT = 4080
SIZE = 8 * (RECENT_STEPS + RECENT_STEPS_KEPT)


def cell_of_step(step: int) -> int:
    return RECENT_STEPS + step % RECENT_STEPS_KEPT


def claim(path: str) -> memoryview:
    """The cells, for as long as this process lives.

    Raises OSError if another process has them, which keeps the rank's own subprocesses out.
    """
    os.makedirs(os.path.dirname(path), mode=0o700, exist_ok=True)
    descriptor = os.open(path, os.O_RDWR | os.O_CREAT | os.O_NOFOLLOW, 0o600)
    try:
        fcntl.flock(descriptor, fcntl.LOCK_EX | fcntl.LOCK_NB)
        # On a full /dev/shm this raises, where a write to the mapping would kill the rank.
        os.posix_fallocate(descriptor, 0, SIZE)
        return memoryview(mmap.mmap(descriptor, SIZE)).cast("q")
    finally:
        os.close(descriptor)  # the mapping has a copy, which keeps the lock
