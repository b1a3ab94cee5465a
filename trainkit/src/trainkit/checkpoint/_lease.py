"""Keeps two live runs out of one folder or S3 prefix.

A live run renews a file `trainkit.live-ATTEMPT-RUN` there. That works on any storage, and compares
only the storage's own times. Where there are locks, they give the answer without waiting.
"""

from __future__ import annotations

import errno
import fcntl
import os
import threading
import time
import weakref
from contextlib import suppress
from pathlib import Path
from typing import IO, Protocol

from trainkit.checkpoint._records import CheckpointError
from trainkit.checkpoint._run import described
from trainkit.checkpoint._s3 import Bucket

_PREFIX = "trainkit.live-"
_RENEW_SECONDS = 5.0
_EXPIRY_SECONDS = 15.0
_POLL_SECONDS = 0.5


class Storage(Protocol):
    where: str

    def create(self, name: str) -> None:
        """Raises FileExistsError if another rank was first."""

    def renew(self, name: str) -> None: ...

    def remove(self, name: str) -> None: ...

    def renewals(self) -> dict[str, float]:
        """When each lease was last renewed."""

    def is_held(self, name: str) -> bool | None:
        """Whether its process is alive, or None if only waiting can tell."""


class Lease:
    def __init__(self, storage: Storage, run: str, attempt: int) -> None:
        self._storage = storage
        self._run = run
        self._name = f"{_PREFIX}{attempt}-{run}"
        self._ended = threading.Event()
        self._renewing: threading.Thread | None = None
        weakref.finalize(self, self._ended.set)

    def take(self) -> bool:
        """Returns False if another rank of this attempt has taken it, and so shares the storage.

        Raises CheckpointError if another run is alive there.
        """
        try:
            self._storage.create(self._name)
            self._keep_renewed()
            self._require_no_other_run()
        except FileExistsError:
            return False
        except CheckpointError:
            raise
        except Exception:
            # Storage that is read-only, full or away may still be restored from. A save reports it.
            return True
        return True

    def release(self) -> None:
        self._ended.set()
        if self._renewing is None:
            return
        self._renewing.join()
        self._renewing = None
        with suppress(Exception):  # it expires
            self._storage.remove(self._name)

    def _keep_renewed(self) -> None:
        arguments = (self._storage, self._name, self._ended)
        self._renewing = threading.Thread(target=_renew, args=arguments, daemon=True)
        self._renewing.start()

    def _require_no_other_run(self) -> None:
        renewals = self._storage.renewals()
        now = renewals.pop(self._name)
        for name, renewed in renewals.items():
            _attempt, _dash, run = name.removeprefix(_PREFIX).partition("-")
            is_held = self._storage.is_held(name)
            if run != self._run:  # an earlier attempt of this run may still be dying
                if is_held is None:
                    is_held = self._is_renewed(name, renewed, age=now - renewed)
                if is_held:
                    problem = f"{self._storage.where} is in use by {described(run)}"
                    raise CheckpointError(f"{problem}. Stop that run, or save this one elsewhere")
            if not is_held:
                with suppress(OSError):  # it may be another user's
                    self._storage.remove(name)

    def _is_renewed(self, name: str, renewed: float, age: float) -> bool:
        deadline = time.monotonic() + _EXPIRY_SECONDS - max(age, 0)
        while time.monotonic() < deadline:
            time.sleep(_POLL_SECONDS)
            latest = self._storage.renewals().get(name)
            if latest != renewed:
                return latest is not None
        return False


def _renew(storage: Storage, name: str, ended: threading.Event) -> None:
    while not ended.wait(_RENEW_SECONDS):
        with suppress(Exception):  # the next may succeed
            storage.renew(name)


class FolderStorage:
    """Its locks are POSIX locks, which a forked data loader worker does not inherit."""

    def __init__(self, folder: Path) -> None:
        self.where = str(folder)
        self._folder = folder
        self._own: dict[str, IO[bytes]] = {}

    def create(self, name: str) -> None:
        file = open(self._folder / name, "xb", buffering=0)  # noqa: SIM115
        self._own[name] = file
        with suppress(OSError):  # no locks here, or no space
            fcntl.lockf(file, fcntl.LOCK_EX | fcntl.LOCK_NB)
            file.write(_scope_of_lock(file))

    def renew(self, name: str) -> None:
        os.utime(self._folder / name)

    def remove(self, name: str) -> None:
        if name in self._own:
            self._own.pop(name).close()
        (self._folder / name).unlink(missing_ok=True)

    def renewals(self) -> dict[str, float]:
        times = {}
        for path in self._folder.glob(f"{_PREFIX}*"):
            with suppress(FileNotFoundError):
                if path.name not in self._own:  # closing our own would drop its lock
                    with suppress(PermissionError):
                        path.open("rb").close()  # makes NFS ask its server for the time
                times[path.name] = path.stat().st_mtime
        return times

    def is_held(self, name: str) -> bool | None:
        with suppress(OSError), open(self._folder / name, "rb") as file:
            try:
                fcntl.lockf(file, fcntl.LOCK_SH | fcntl.LOCK_NB)
            except OSError as error:
                return True if error.errno in (errno.EAGAIN, errno.EACCES) else None
            if file.read() == _scope_of_lock(file):
                return False
        return None


def _scope_of_lock(file: IO[bytes]) -> bytes:
    """Some shared file systems keep locks to one mount, so only there does a free one mean much."""
    boot = Path("/proc/sys/kernel/random/boot_id").read_text().strip()
    return f"{boot} {os.fstat(file.fileno()).st_dev}\n".encode()


class BucketStorage:
    def __init__(self, bucket: Bucket) -> None:
        self.where = bucket.url
        self._bucket = bucket

    def create(self, name: str) -> None:
        self._bucket.touch(name)

    def renew(self, name: str) -> None:
        self._bucket.touch(name)

    def remove(self, name: str) -> None:
        self._bucket.remove(name)

    def renewals(self) -> dict[str, float]:
        return self._bucket.times_modified(_PREFIX)

    def is_held(self, name: str) -> bool | None:
        return None
