"""The system calls that Python 3.11 does not wrap."""

import ctypes
import os
import signal
from collections.abc import Callable
from pathlib import Path

CLONE_NEWNS = 0x00020000
CLONE_NEWCGROUP = 0x02000000
CLONE_NEWUTS = 0x04000000
CLONE_NEWIPC = 0x08000000
CLONE_NEWUSER = 0x10000000
CLONE_NEWPID = 0x20000000
CLONE_NEWNET = 0x40000000

MS_RDONLY = 0x1
MS_REMOUNT = 0x20
MS_BIND = 0x1000
MS_REC = 0x4000
MS_PRIVATE = 0x40000
MS_SHARED = 0x100000

_MNT_DETACH = 2
_PR_SET_PDEATHSIG = 1

_libc = ctypes.CDLL(None, use_errno=True)


def _check(result: int, action: str) -> None:
    if result != 0:
        number = ctypes.get_errno()
        raise OSError(number, f"cannot {action}: {os.strerror(number)}")


def unshare(flags: int) -> None:
    _check(_libc.unshare(flags), "create namespaces")


def become_root() -> None:
    """In a new user namespace."""
    user, group = os.geteuid(), os.getegid()
    unshare(CLONE_NEWUSER)
    for name, text in (
        ("setgroups", "deny"),
        ("uid_map", f"0 {user} 1"),
        ("gid_map", f"0 {group} 1"),
    ):
        Path("/proc/self", name).write_text(text)


def setns(descriptor: int) -> None:
    _check(_libc.setns(descriptor, 0), "enter a namespace")


def die_with_parent() -> None:
    _check(
        _libc.prctl(_PR_SET_PDEATHSIG, ctypes.c_ulong(signal.SIGKILL)), "follow the parent process"
    )


def _mount(
    source: str | Path, target: Path, kind: str = "", flags: int = 0, options: str = ""
) -> None:
    result = _libc.mount(
        os.fsencode(source),
        os.fsencode(target),
        kind.encode(),
        ctypes.c_ulong(flags),
        options.encode() or None,
    )
    _check(result, f"mount {source} on {target}")


def mount(kind: str, target: Path, options: str = "") -> None:
    target.mkdir(parents=True, exist_ok=True)
    _mount(kind, target, kind, options=options)


def bind(source: Path, target: Path, *, read_only: bool = False) -> None:
    if not target.exists():
        if source.is_dir():
            target.mkdir(parents=True)
        else:
            target.touch()
    _mount(source, target, flags=MS_BIND | MS_REC)
    if read_only:
        make_read_only(target)


def make_read_only(target: Path) -> None:
    locked = os.statvfs(target).f_flag & (
        os.ST_NOSUID | os.ST_NODEV | os.ST_NOEXEC
    )  # a user namespace must keep these
    _mount("none", target, flags=MS_BIND | MS_REMOUNT | MS_RDONLY | locked)


def set_propagation(flag: int) -> None:
    _mount("none", Path("/"), flags=MS_REC | flag)


def hold(folder: Path) -> Path:
    """A path that leads to the folder even after a mount covers it, until this process execs."""
    return Path(f"/proc/self/fd/{os.open(folder, os.O_PATH)}")


def shadow(folder: Path, keep: Callable[[str], bool]) -> None:
    """Cover a folder with a tmpfs that shows the entries to keep.

    Others can then be added without touching the folder.
    """
    covered = hold(folder)
    mount("tmpfs", folder, "mode=755")
    for entry in covered.iterdir():
        if not keep(entry.name):
            continue
        if entry.is_symlink():
            (folder / entry.name).symlink_to(entry.readlink())
        else:
            bind(entry, folder / entry.name)


def pivot_root(root: Path) -> None:
    os.chdir(root)
    _check(_libc.pivot_root(b".", b"."), "change the root")
    _check(_libc.umount2(b".", _MNT_DETACH), "detach the old root")
    os.chdir("/")
