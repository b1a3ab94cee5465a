"""Starting the lab and ending it, from outside its namespaces."""

import secrets
import shutil
import time
from pathlib import Path

from tests.lab import cgroups, crds, hub, init, setup
from tests.lab.errors import LabError, say
from tests.lab.paths import CHECKOUT, OPT, RUN, locked
from tests.lab.processes import wait_until
from tests.lab.shape import Shape

# The lab empties its state folder, so it uses only one that was empty and has this mark.
_MARK = ".lab-state"


def up(state: Path, shape: Shape) -> int:
    setup.require()
    for folder in (CHECKOUT, state):
        if folder.is_relative_to(OPT) or folder.is_relative_to(RUN):
            raise LabError(f"the lab covers {OPT} and {RUN} with its own mounts; move {folder} elsewhere")
    with locked(state):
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
        with locked(state):
            _clear(state)


def _find_running(state: Path, shape: Shape) -> int:
    if (running := Shape.load(state)) != shape:
        raise LabError(f"the running lab has {running}, not {shape}; end it first with 'bin/lab down'")
    code = hub.call(state, hub.check_servers)
    if not code:
        say(f"already up ({shape})")
    return code


def _start(state: Path, shape: Shape) -> int:
    from tests.lab import cluster, operators  # slow to import, and needed by no other command

    controllers = operators.Operators.named_by_environment() if shape.kubernetes else None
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
        cluster.start(shape, manifests, controllers)
        hub.mark_up(state)

    return hub.call(state, fill_hub)


def _clear(state: Path, *, keep_logs: bool = False) -> None:
    # The hub's init is in the cgroup, and its end takes every process, mount and link of the lab with it.
    cgroups.Cgroup.load(state).destroy()
    wait_until(lambda: not hub.pid_file(state).living(), "the lab still ends; is a 'bin/lab exec' suspended?")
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
