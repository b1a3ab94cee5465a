"""Tells a repair that is at work from one that was killed."""

from __future__ import annotations

import fcntl
import secrets
import socket
import time
from collections.abc import Iterator
from contextlib import contextmanager
from typing import BinaryIO

from ...module_utils._common import state
from ...module_utils._repair.progress import Owner

# We cannot see the processes of another controller. Its repair counts as dead after such a silence.
LEASE_HOURS = 6


class Owners:
    """Each repair of this controller locks one byte of a file, until its process ends.

    Unlike a flock, that is not handed on to the workers that it forks.
    """

    def __init__(self, file: BinaryIO | None, *, take_over: bool) -> None:
        self._file = file
        self._take_over = take_over
        self._offset = secrets.randbits(48)
        self._controller = ""
        if file:
            self._controller = file.read().decode()

    def hold(self) -> None:
        assert self._file
        fcntl.lockf(self._file, fcntl.LOCK_EX, 1, self._offset)

    def me(self) -> Owner:
        return Owner(
            controller=self._controller,
            lock_offset=self._offset,
            name=socket.gethostname(),
            seen_at=time.time(),
        )

    def is_me(self, owner: Owner | None) -> bool:
        if owner is None:
            return False
        return (owner["controller"], owner["lock_offset"]) == (self._controller, self._offset)

    def is_at_work(self, owner: Owner | None) -> bool:
        if owner is None:
            return False
        if self.is_me(owner):
            return True
        if self._file and owner["controller"] == self._controller:
            return _is_locked(self._file, owner["lock_offset"])
        if self._take_over:
            return False
        return time.time() - owner["seen_at"] < LEASE_HOURS * 3600


@contextmanager
def owners_here(*, take_over: bool, check_mode: bool) -> Iterator[Owners]:
    """Other repairs see this one at work until the block ends. Check mode only looks."""
    path = state.state_home() / "repair/controller"
    if not check_mode:
        path.parent.mkdir(parents=True, exist_ok=True)
        with state.locked(path.with_suffix(".lock")):
            if not path.exists():
                state.write_atomically(path, secrets.token_hex(8).encode())
    if not path.exists():
        yield Owners(None, take_over=take_over)
        return
    with open(path, "r+b") as file:
        owners = Owners(file, take_over=take_over)
        if not check_mode:
            owners.hold()
        yield owners


def _is_locked(file: BinaryIO, offset: int) -> bool:
    try:
        # Shared, so that two who only ask do not see each other.
        fcntl.lockf(file, fcntl.LOCK_SH | fcntl.LOCK_NB, 1, offset)
    except (BlockingIOError, PermissionError):
        return True
    fcntl.lockf(file, fcntl.LOCK_UN, 1, offset)
    return False
