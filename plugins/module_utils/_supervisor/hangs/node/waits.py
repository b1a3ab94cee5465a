"""What a process waits for in the kernel: the system call, its file, and that file's mount.

The file itself is never touched, as its mount may be dead.
"""

from __future__ import annotations

import ctypes
import os
import re
from contextlib import suppress
from pathlib import PurePosixPath
from typing import NamedTuple

from ...._common.blocking import read_each
from ..protocol import Wait
from . import procfs
from .procfs import Task

_AT_FDCWD = -100
_LONGEST_PATH = 400  # bytes
# File systems whose server can go away, by the start of their type.
_REMOTE = (
    *("nfs", "fuse", "lustre", "gpfs", "beegfs", "wekafs", "ceph"),
    *("cifs", "smb", "panfs", "virtiofs", "9p", "autofs"),
)


class _Syscall(NamedTuple):
    name: str
    x86_64: int
    aarch64: int | None
    descriptor: int | None = None  # which argument is the open file, or the folder of the path
    path: int | None = None  # which is the path


_SYSCALLS = (
    _Syscall("read", 0, 63, descriptor=0),
    _Syscall("write", 1, 64, descriptor=0),
    _Syscall("open", 2, None, path=0),
    _Syscall("close", 3, 57),
    _Syscall("stat", 4, None, path=0),
    _Syscall("fstat", 5, 80, descriptor=0),
    _Syscall("lstat", 6, None, path=0),
    _Syscall("poll", 7, None),
    _Syscall("lseek", 8, 62, descriptor=0),
    _Syscall("mmap", 9, 222, descriptor=4),
    _Syscall("ioctl", 16, 29, descriptor=0),
    _Syscall("pread", 17, 67, descriptor=0),
    _Syscall("pwrite", 18, 68, descriptor=0),
    _Syscall("readv", 19, 65, descriptor=0),
    _Syscall("writev", 20, 66, descriptor=0),
    _Syscall("access", 21, None, path=0),
    _Syscall("select", 23, None),
    _Syscall("nanosleep", 35, 101),
    _Syscall("connect", 42, 203),
    _Syscall("sendto", 44, 206),
    _Syscall("recvfrom", 45, 207),
    _Syscall("execve", 59, 221, path=0),
    _Syscall("wait4", 61, 260),
    _Syscall("fcntl", 72, 25, descriptor=0),
    _Syscall("flock", 73, 32, descriptor=0),
    _Syscall("fsync", 74, 82, descriptor=0),
    _Syscall("fdatasync", 75, 83, descriptor=0),
    _Syscall("rename", 82, None, path=0),
    _Syscall("mkdir", 83, None, path=0),
    _Syscall("unlink", 87, None, path=0),
    _Syscall("readlink", 89, None, path=0),
    _Syscall("statfs", 137, 43, path=0),
    _Syscall("futex", 202, 98),
    _Syscall("getdents", 217, 61, descriptor=0),
    _Syscall("clock_nanosleep", 230, 115),
    _Syscall("epoll_wait", 232, None),
    _Syscall("openat", 257, 56, descriptor=0, path=1),
    _Syscall("mkdirat", 258, 34, descriptor=0, path=1),
    _Syscall("fstatat", 262, 79, descriptor=0, path=1),
    _Syscall("unlinkat", 263, 35, descriptor=0, path=1),
    _Syscall("renameat", 264, 38, descriptor=0, path=1),
    _Syscall("readlinkat", 267, 78, descriptor=0, path=1),
    _Syscall("faccessat", 269, 48, descriptor=0, path=1),
    _Syscall("pselect", 270, 72),
    _Syscall("ppoll", 271, 73),
    _Syscall("epoll_pwait", 281, 22),
    _Syscall("statx", 332, 291, descriptor=0, path=1),
)
_BY_NUMBER = {getattr(call, os.uname().machine, None): call for call in _SYSCALLS}


def wait_of(threads: list[Task]) -> Wait:
    """The main thread's, unless that only sleeps while another is held up by a file or driver."""
    main = _wait_of(threads[0])
    if main["state"] != "S" or main["mount"]:
        return main
    for thread in threads[1:]:
        wait = _wait_of(thread)
        if wait["state"] == "D" or wait["mount"]:
            return wait
    return main


def mount_of(path: str, mountinfo: str) -> str | None:
    """None for a local one, as a link in the path may lead anywhere from there."""
    kinds = {}
    for line in mountinfo.splitlines():
        mount, _dash, source = line.partition(" - ")
        folder = re.sub(r"\\([0-7]{3})", lambda octal: chr(int(octal[1], 8)), mount.split(" ")[4])
        kinds[folder] = source.split(" ")[0]
    for folder in map(str, [path, *PurePosixPath(path).parents]):
        if folder in kinds:
            return f"{folder} ({kinds[folder]})" if kinds[folder].startswith(_REMOTE) else None
    return None


def _wait_of(thread: Task) -> Wait:
    wchan = procfs.text(f"{thread.folder}/wchan")
    if wchan == "0":
        wchan = ""
    wait = Wait(state=thread.state, wchan=wchan, syscall="", path=None, mount=None)
    # The call's number and its arguments. Else "running", or -1 in a page fault.
    words = procfs.text(f"{thread.folder}/syscall").split()
    if not words or not words[0].isdecimal():
        return wait
    call = _BY_NUMBER.get(int(words[0]))
    if call is None:
        return {**wait, "syscall": words[0]}
    wait["syscall"] = call.name
    path = _file_of(thread, call, arguments=[int(word, 16) for word in words[1:]])
    if path.startswith("/"):  # not a pipe or a socket
        wait["path"] = os.path.normpath(path)
        wait["mount"] = mount_of(os.path.normpath(path), procfs.text(f"{thread.folder}/mountinfo"))
    return wait


def _file_of(thread: Task, call: _Syscall, arguments: list[int]) -> str:
    if call.descriptor is None and call.path is None:
        return ""
    descriptor = _AT_FDCWD
    if call.descriptor is not None:
        descriptor = ctypes.c_int(arguments[call.descriptor]).value
    link = "cwd" if descriptor == _AT_FDCWD else f"fd/{descriptor}"
    opened = procfs.target_of(f"{thread.folder}/{link}")
    if call.path is None:
        return opened
    place = (thread.folder, arguments[call.path])
    path = read_each(_string_at, [place]).get(place)
    if path is None:
        return ""
    return os.path.join(opened, path)


def _string_at(place: tuple[str, int]) -> str | None:
    """None where only a debugger may read a process's memory."""
    folder, address = place
    with suppress(OSError, OverflowError), open(f"{folder}/mem", "rb", buffering=0) as memory:
        content = os.pread(memory.fileno(), _LONGEST_PATH, address)
        return content.partition(b"\0")[0].decode(errors="replace")
    return None
