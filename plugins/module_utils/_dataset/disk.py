"""The disk that a dataset goes to: is it the right one, is there room, are our writes on it."""

from __future__ import annotations

import ctypes
import errno
import os
from collections.abc import Callable, Collection, Iterable, Mapping
from pathlib import Path

from .._common.findings import FleetError
from .._common.text import size

# Raises FleetError unless new files of these sizes fit.
RequireRoom = Callable[[list[int]], None]

_KUBELET_FOLDERS = ("/var/lib/kubelet", "/var/lib/containerd", "/var/lib/containers")
# By default the kubelet evicts pods below these shares of its disks.
_EVICTION_PERCENT = 15
_EVICTION_INODE_PERCENT = 5

_SYNC_FILE_RANGE_WRITE = 2
_libc = ctypes.CDLL(None, use_errno=True)


def nearest_existing(path: Path) -> Path:
    while not path.exists():
        path = path.parent
    return path


def require_own_mount(dest: Path) -> None:
    if nearest_existing(dest.parent).stat().st_dev == os.stat("/").st_dev:
        raise FleetError(
            "not_mounted",
            f"{dest.parent} is on the root disk, and this dataset requires a mount of its own.",
            "Mount the NVMe volume; see `findmnt` and /etc/fstab.",
        )


def is_full(error: BaseException) -> bool:
    """Whether this is what a write to a full disk raises."""
    return isinstance(error, OSError) and error.errno in (errno.ENOSPC, errno.EDQUOT)


def with_folders(files: Mapping[str, int], moved: Iterable[str] = ()) -> list[int]:
    """The files' sizes, and a byte for each folder, which takes a block and an inode too.

    The `moved` files are on the disk already, and need only their folders.
    """
    folders: set[str] = set()
    for path in (*files, *moved):
        folder = path.rpartition("/")[0]
        while folder and folder not in folders:
            folders.add(folder)
            folder = folder.rpartition("/")[0]
    return list(files.values()) + [1] * len(folders)


def require_room(
    folder: Path, sizes: Collection[int], min_free_percent: float | None, *, inodes_to_keep: int = 0
) -> None:
    """Raises unless new files of these sizes fit beside whatever is there."""
    if not sizes:
        return
    folder = nearest_existing(folder)
    stat = os.statvfs(folder)
    percent = _percent_to_keep_free(folder, min_free_percent)

    block = stat.f_frsize
    needed = block * sum((each + block - 1) // block for each in sizes)
    free = block * stat.f_bavail
    reserve = block * stat.f_blocks * percent / 100
    if needed > free - reserve:
        message = f"The dataset needs {size(needed)} more, and {folder} has {size(free)}"
        if reserve:
            message += f", of which {size(reserve)} must stay free"
        if reserve and min_free_percent is None:
            message += ", or the kubelet evicts pods"
        fix = "Free some, lower keep_versions or min_free_percent, or choose another dest."
        raise FleetError("no_space", f"{message}.", fix)

    spare_inodes = stat.f_favail - stat.f_files * min(percent, _EVICTION_INODE_PERCENT) / 100
    spare_inodes -= inodes_to_keep
    if stat.f_files and len(sizes) > spare_inodes:  # some file systems have no fixed number
        raise FleetError(
            "no_inodes",
            f"The dataset needs {len(sizes):,} more inodes, "
            f"and {folder} can spare {max(spare_inodes, 0):,.0f}.",
            "Remove small files, or pack the dataset into shards.",
        )


def _percent_to_keep_free(folder: Path, min_free_percent: float | None) -> float:
    if min_free_percent is not None:
        return min_free_percent
    device = folder.stat().st_dev
    for kubelet_folder in _KUBELET_FOLDERS:
        if os.path.isdir(kubelet_folder) and os.stat(kubelet_folder).st_dev == device:
            return _EVICTION_PERCENT
    return 0


def start_writeback(descriptor: int, offset: int, count: int) -> None:
    """It only leaves less for `flush` to wait for. That one reports what fails."""
    _libc.sync_file_range(
        descriptor, ctypes.c_int64(offset), ctypes.c_int64(count), _SYNC_FILE_RANGE_WRITE
    )


def flush(folder: Path) -> None:
    """Writes out this file system alone; another may be an NFS mount that hangs."""
    descriptor = os.open(folder, os.O_RDONLY)
    try:
        if _libc.syncfs(descriptor) != 0:
            number = ctypes.get_errno()
            raise OSError(number, os.strerror(number), str(folder))
    finally:
        os.close(descriptor)
