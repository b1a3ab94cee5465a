"""A real dead mount: FUSE that nobody answers, in a mount namespace of the process's own."""

import os
import subprocess
import sys

import pytest

# The start of a script. It mounts "dead mount" in the working folder.
MOUNT_DEAD = """
import ctypes, os
libc = ctypes.CDLL(None)
os.makedirs("dead mount", exist_ok=True)
assert libc.unshare(0x20000) == 0  # CLONE_NEWNS
assert libc.mount(None, b"/", None, 0x44000, None) == 0  # MS_PRIVATE | MS_REC
options = f"fd={os.open('/dev/fuse', os.O_RDWR)},rootmode=40000,user_id=0,group_id=0"
assert libc.mount(b"dead", b"dead mount", b"fuse", 0, options.encode()) == 0
"""


def _can_mount():
    if os.geteuid() != 0 or not os.access("/dev/fuse", os.W_OK):
        return False
    unshare = "import ctypes; exit(ctypes.CDLL(None).unshare(0x20000))"
    return subprocess.run([sys.executable, "-c", unshare]).returncode == 0


needs_fuse = pytest.mark.skipif(not _can_mount(), reason="a dead mount needs root and /dev/fuse")
