"""The rclone that the controller hands to nodes."""

from __future__ import annotations

import gzip
import shutil
from pathlib import Path

from ansible_collections.gpufleet.ops.plugins.module_utils._common import state


def packed_rclone() -> Path | None:
    """The controller's rclone, compressed once; ssh would otherwise take ten seconds over it for every node."""
    program = shutil.which("rclone")
    if not program:
        return None
    stat = Path(program).stat()
    packed = state.state_home() / "rclone" / f"{stat.st_size}-{stat.st_mtime_ns}" / "rclone.gz"
    packed.parent.mkdir(parents=True, exist_ok=True)
    with state.locked(packed.with_name("lock")):
        if not packed.exists():
            state.write_atomically(packed, gzip.compress(Path(program).read_bytes(), compresslevel=1, mtime=0))
    return packed
