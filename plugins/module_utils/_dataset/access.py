"""The owner and the mode of a dataset's files."""

from __future__ import annotations

import grp
import os
import pwd
import stat
from pathlib import Path
from typing import NamedTuple

from .._common.findings import FleetError
from .spec import Spec

UNCHANGED = -1  # as for chown(2)

_READ_BITS = 0o444


class Access(NamedTuple):
    uid: int
    gid: int
    mode: int  # of the files; that of the folders follows from it


def access_of(spec: Spec) -> Access:
    """What the spec asks for, with this node's ids."""
    try:
        return Access(_uid(spec["owner"]), _gid(spec["group"]), spec["mode"])
    except KeyError as error:
        message = f"The owner or group is unknown here: {error}."
        raise FleetError("bad_option", message, "Create it, or give its id.") from error


def set_access(root: Path, access: Access) -> None:
    """Whoever may read the files may enter the folders. No link is followed."""
    execute_bits = (access.mode & _READ_BITS) >> 2
    folder_mode = access.mode | execute_bits | stat.S_IWUSR  # writable, so that it can be pruned
    changes_owner = access.uid != UNCHANGED or access.gid != UNCHANGED
    for _folder, _subfolders, files, descriptor in os.fwalk(root):
        for name in (".", *files):
            if changes_owner:
                os.chown(name, access.uid, access.gid, dir_fd=descriptor, follow_symlinks=False)
            if name == ".":
                os.chmod(name, folder_mode, dir_fd=descriptor)
                continue
            # Most have their mode already, and a chmod would be one more write for each.
            mode = os.lstat(name, dir_fd=descriptor).st_mode
            if not stat.S_ISLNK(mode) and stat.S_IMODE(mode) != access.mode:
                os.chmod(name, access.mode, dir_fd=descriptor)


def _uid(owner: str | None) -> int:
    if not owner:
        return UNCHANGED
    if owner.isdigit():
        return int(owner)
    return pwd.getpwnam(owner).pw_uid


def _gid(group: str | None) -> int:
    if not group:
        return UNCHANGED
    if group.isdigit():
        return int(group)
    return grp.getgrnam(group).gr_gid
