"""Setting the lab up, starting it and ending it, from outside its namespaces."""

import fcntl
import os
import secrets
import shutil
import time
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from tests.lab import cgroups, cifar10, conda, crds, debian, hub, init
from tests.lab.errors import LabError, say
from tests.lab.paths import CIFAR10_ARCHIVE, STORE
from tests.lab.shape import Shape

# The lab empties its state folder, so it uses only one that was empty and has this mark.
_MARK = ".lab-state"


def set_up() -> None:
    with _locked(STORE):
        debian.install()
        conda.install()
        if not CIFAR10_ARCHIVE.exists():
            partial = CIFAR10_ARCHIVE.with_suffix(".partial")
            partial.write_bytes(cifar10.archive())
            partial.replace(CIFAR10_ARCHIVE)
        crds.download_missing(crds.pinned())


def up(state: Path, shape: Shape) -> int:
    if debian.missing_packages() or not conda.is_installed() or not CIFAR10_ARCHIVE.exists():
        raise LabError("the lab is not set up; run 'make setup'")
    with _locked(state):
        if hub.is_up(state):
            return _find_running(state, shape)
        if any(state.iterdir()) and not (state / _MARK).exists():
            raise LabError(f"{state} holds files that are not a lab's; set LAB_DIR to a new or empty folder")
        _clear(state)
        started = time.monotonic()
        code = 1
        try:
            code = _start(state, shape)
        finally:
            if code:
                _clear(state, keep_logs=True)
        if not code:
            say(f"up in {time.monotonic() - started:.0f} s ({shape})")
        return code


def down(state: Path) -> None:
    if hub.is_inside(state):
        raise LabError("'down' would end the command that called it; run it outside 'bin/lab exec'")
    if (state / _MARK).exists():
        with _locked(state):
            _clear(state)


def _find_running(state: Path, shape: Shape) -> int:
    if (running := Shape.load(state)) != shape:
        raise LabError(f"the running lab has {running}, not {shape}; end it first with 'bin/lab down'")
    code = hub.call(state, hub.check_servers)
    if not code:
        say(f"already up ({shape})")
    return code


def _start(state: Path, shape: Shape) -> int:
    from tests.lab import cluster  # slow to import, and needed by no other command

    manifests = crds.manifests(crds.pinned()) if shape.kubernetes else {}
    (state / _MARK).touch()
    shape.save(state)
    cgroup = cgroups.plan(f"gpufleet-lab-{secrets.token_hex(4)}", for_kubelets=shape.kubernetes)
    cgroup.save(state)  # before it exists, so that `down` finds it after a crash at any point
    cgroup.create()
    cgroup.delegate()
    cgroup.child("hub").create()
    init.launch("tests.lab.hub_init", "hub", state / "logs/hub.log")

    def fill_hub() -> None:
        cgroup.child("hub").join()
        cluster.start(shape, manifests)
        hub.mark_up(state)

    return hub.call(state, fill_hub)


def _clear(state: Path, *, keep_logs: bool = False) -> None:
    # The hub's init is in the cgroup, and its end takes every process, mount and link of the lab with it.
    cgroups.Cgroup.load(state).destroy()
    kept = {_MARK, "logs"} if keep_logs else {_MARK}
    for entry in state.iterdir():
        if entry.name in kept:
            continue
        if entry.is_dir() and not entry.is_symlink():
            shutil.rmtree(entry)
        else:
            entry.unlink()
    if not keep_logs:
        (state / _MARK).unlink(missing_ok=True)


@contextmanager
def _locked(folder: Path) -> Iterator[None]:
    folder.mkdir(parents=True, exist_ok=True)
    descriptor = os.open(folder, os.O_RDONLY)
    try:
        fcntl.flock(descriptor, fcntl.LOCK_EX)
        yield
    finally:
        os.close(descriptor)
