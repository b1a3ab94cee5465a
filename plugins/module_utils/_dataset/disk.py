"""The disk that a dataset goes to: is it the right one, is there room, and is what we wrote on it."""

from __future__ import annotations

import ctypes
import grp
import os
import pwd
from collections.abc import Collection, Mapping
from pathlib import Path

from .._common.findings import FleetError, Json
from .._common.text import size

_KUBELET_FOLDERS = ("/var/lib/kubelet", "/var/lib/containerd", "/var/lib/containers")
# By default the kubelet evicts pods below these shares of its disks.
_EVICTION_PERCENT = 15
_EVICTION_INODE_PERCENT = 5


def nearest_existing(path: Path) -> Path:
    return next(each for each in (path, *path.parents) if each.exists())


def require_own_mount(dest: Path) -> None:
    if nearest_existing(dest.parent).stat().st_dev == os.stat("/").st_dev:
        message = (
            f"{dest.parent} is on the root disk, and this dataset requires a mount of its own."
        )
        raise FleetError(
            "not_mounted", message, "Mount the NVMe volume; see `findmnt` and /etc/fstab."
        )


def with_folders(files: Mapping[str, int]) -> list[int]:
    """The files' sizes, and a byte for each of their folders, which takes a block and an inode too."""
    folders: set[str] = set()
    for path in files:
        while (path := path.rpartition("/")[0]) and path not in folders:
            folders.add(path)
    return [*files.values(), *[1] * len(folders)]


def require_room(folder: Path, sizes: Collection[int], min_free_percent: float | None) -> None:
    """For new files of these sizes, beside whatever is there."""
    if not sizes:
        return
    folder = nearest_existing(folder)
    stat = os.statvfs(folder)
    shared = any(
        os.path.isdir(each) and os.stat(each).st_dev == folder.stat().st_dev
        for each in _KUBELET_FOLDERS
    )
    percent = (
        min_free_percent if min_free_percent is not None else _EVICTION_PERCENT if shared else 0
    )
    needed = sum(-(-each // stat.f_frsize) for each in sizes) * stat.f_frsize
    free, reserve = stat.f_bavail * stat.f_frsize, stat.f_blocks * stat.f_frsize * percent / 100
    fix = "Free some, lower keep_versions or min_free_percent, or choose another dest."
    if needed > free - reserve:
        why = ", or the kubelet evicts pods" if min_free_percent is None else ""
        kept = f", of which {size(reserve)} must stay free{why}" if reserve else ""
        raise FleetError(
            "no_space",
            f"The dataset needs {size(needed)} more, and {folder} has {size(free)}{kept}.",
            fix,
        )
    spare_inodes = stat.f_favail - stat.f_files * min(percent, _EVICTION_INODE_PERCENT) / 100
    if stat.f_files and len(sizes) > spare_inodes:  # some file systems have no fixed number
        message = f"The dataset needs {len(sizes):,} more inodes, and {folder} can spare {max(spare_inodes, 0):,.0f}."
        raise FleetError(
            "no_inodes", message, "Remove small files, or pack the dataset into shards."
        )


def flush(folder: Path) -> None:
    """Write out this file system alone; another may be an NFS mount that hangs."""
    descriptor = os.open(folder, os.O_RDONLY)
    try:
        if ctypes.CDLL(None, use_errno=True).syncfs(descriptor):
            raise OSError(ctypes.get_errno(), os.strerror(ctypes.get_errno()), str(folder))
    finally:
        os.close(descriptor)


def access_of(spec: Json) -> list[int]:
    """The user, group and mode that the files should have; -1 leaves one as it comes."""
    owner, group = spec["owner"], spec["group"]
    try:
        uid = -1 if not owner else int(owner) if owner.isdigit() else pwd.getpwnam(owner).pw_uid
        gid = -1 if not group else int(group) if group.isdigit() else grp.getgrnam(group).gr_gid
    except KeyError as error:
        raise FleetError(
            "bad_option",
            f"The owner or group is unknown here: {error}.",
            "Create it, or give its id.",
        ) from error
    return [uid, gid, spec["mode"]]


def set_access(root: Path, access: list[int]) -> None:
    uid, gid, mode = access
    folder_mode = (
        mode | (mode & 0o444) >> 2 | 0o200
    )  # entered by whoever may read; writable, so that it can be pruned
    for folder, _subfolders, files, descriptor in os.fwalk(root):
        for name in (".", *files):
            if (uid, gid) != (-1, -1):
                os.chown(name, uid, gid, dir_fd=descriptor, follow_symlinks=False)
            if not os.path.islink(os.path.join(folder, name)):
                os.chmod(name, folder_mode if name == "." else mode, dir_fd=descriptor)
