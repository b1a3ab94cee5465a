"""Removes from a host what the collection left there."""

from __future__ import annotations

import os
import re
import shutil
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path
from typing import TypedDict

from .._common import state
from .._common.findings import Finding, FleetError
from .._common.text import some
from .._dataset import job, node
from .._dataset.rclone import SHIPPED
from .._dataset.store import Store
from .._gpu.health import link_memory
from .._supervisor.checkpoints.node import store
from .._supervisor.moves.node.trainkit_folder import ASIDE, INCOMING, RUN_MARK
from .._supervisor.node import code, places
from .._supervisor.node.files import NodeFiles
from . import bytecode

_STATE_FOLDERS = ("bundles", "holds", "ranks", "staging")  # those that are made on nodes

# trainkit's files in a folder of checkpoints.
_MARKS = ("trainkit.id", "trainkit.saved", f"{RUN_MARK}*", "trainkit.live-*")
_STEP = re.compile(r"step-\d+(-branch-\d+)?")
_PART = re.compile(r"rank-\d+\.(pt|json|patch)(\.partial)?")


class Snapshots(TypedDict):
    """Where to find those of one run's checkpoint_dir."""

    run: str
    folder: str  # checkpoint_dir, which may be relative to the run's working folder
    chdir: str | None
    has_code: bool  # the run has the option `code`


class Removal(TypedDict):
    removed: list[str]  # paths or descriptions, for the user
    findings: list[Finding]


def clear(
    datasets: list[str],
    outputs: dict[str, list[str]],
    stopped: list[str],
    *,
    check_mode: bool,
    snapshots: Sequence[Snapshots] = (),
) -> Removal:
    """Removes nothing, and raises FleetError, if a run or a transfer is at work here.

    `datasets` has the `dest` of each that is to go. `outputs` has, for each run whose checkpoints
    are to go, the paths that it names. `stopped` has the runs that this teardown has stopped,
    which in check mode are still training.
    """
    training = _require_idle(stopped, check_mode=check_mode)
    host = _HostTeardown(check_mode=check_mode)
    # The first release could stage one dataset inside another.
    inner_first = sorted(datasets, key=lambda dest: dest.count("/"), reverse=True)
    for dest in inner_first:
        if training and Store(dest).current():
            host.removed.append(dest)  # check mode: its reader would have ended by now
        else:
            host.remove_dataset(dest)
    host.remove_checkpoints(outputs)
    for of_one_run in snapshots:
        host.remove_snapshots(of_one_run)
    host.remove_code()
    host.remove_own_folders()
    if not check_mode:
        bytecode.remove()
    return Removal(removed=host.removed, findings=host.findings)


def _require_idle(stopped: list[str], *, check_mode: bool) -> set[str]:
    """Returns the runs that are training all the same, which only check mode allows."""
    training = set()
    claiming = set()  # a run also holds its claim between two attempts
    for folder in state.state_home().glob("ranks/*/"):
        files = NodeFiles(folder.name)
        if files.is_kept():
            training.add(files.run)
        if files.is_claimed():
            claiming.add(files.run)

    in_the_way = (training | claiming) - set(stopped)
    if not check_mode:
        in_the_way |= training
    if in_the_way:
        runs = some(sorted(in_the_way))
        message = f"The run {runs} is still training here, so the host was left as it is."
        raise FleetError("host_in_use", message, "Stop it, or tear down all of its hosts together.")
    if job.is_any_under_way():
        message = "A dataset is being staged here."
        raise FleetError("host_in_use", message, "Run again when that has ended.")
    return training


class _HostTeardown:
    """Each method adds to `removed`, and in check mode does no more than that."""

    def __init__(self, *, check_mode: bool) -> None:
        self._check_mode = check_mode
        self.removed: list[str] = []
        self.findings: list[Finding] = []

    def remove_dataset(self, dest: str) -> None:
        reply = node.remove(dest, check_mode=self._check_mode)
        if reply.get("busy"):
            message = f"{dest} is being staged."
            raise FleetError("host_in_use", message, "Run again when that has ended.")
        if reply["changed"]:
            self.removed.append(dest)
        self.findings += reply["findings"]

    def remove_checkpoints(self, outputs: dict[str, list[str]]) -> None:
        """From the folders in which these runs have saved, and no other run has."""
        folders: list[Path] = []
        for paths in outputs.values():
            folders += map(Path, paths)
        for folder in dict.fromkeys(folders):
            writers = _runs_that_saved_in(folder)
            if writers and writers <= outputs.keys():
                self.removed.append(str(folder))
                if not self._check_mode:
                    _remove_trainkit_files(folder)

    def remove_snapshots(self, snapshots: Snapshots) -> None:
        run = snapshots["run"]
        chdir = places.working_folder(run, snapshots["chdir"], has_code=snapshots["has_code"])
        kept = store.Store(places.checkpoint_folder(snapshots["folder"], chdir), run)
        if kept.home.is_dir():
            self.removed.append(str(kept.home))
            if not self._check_mode:
                kept.remove()

    def remove_code(self) -> None:
        for run in code.runs_with_code():
            self.removed.append(f"the code of the run {run}")
            if not self._check_mode:
                code.uninstall(run)

    def remove_own_folders(self) -> None:
        folders = [state.state_home() / name for name in _STATE_FOLDERS]
        folders += link_memory.state_folders()
        folders.append(Path(os.path.expanduser(SHIPPED)).parent)
        for folder in folders:
            if folder.is_dir():
                self.removed.append(str(folder))
                if not self._check_mode:
                    shutil.rmtree(folder)
                    _remove_if_empty(folder.parent)


def _runs_that_saved_in(folder: Path) -> set[str]:
    return {mark.name.removeprefix(RUN_MARK) for mark in folder.glob(f"{RUN_MARK}*")}


def _remove_trainkit_files(folder: Path) -> None:
    """All others stay, such as a final model. On a shared folder, another host may be faster."""
    steps = [step for step in folder.glob("step-*") if _STEP.fullmatch(step.name)]
    steps += folder.glob(f"{ASIDE}/step-*")
    for step in steps:
        for part in list(step.glob("rank-*")):
            if _PART.fullmatch(part.name):
                part.unlink(missing_ok=True)
        _remove_if_empty(step)
    _remove_if_empty(folder / ASIDE)
    shutil.rmtree(folder / INCOMING, ignore_errors=True)
    for pattern in _MARKS:
        for mark in list(folder.glob(pattern)):
            mark.unlink(missing_ok=True)
    _remove_if_empty(folder)


def _remove_if_empty(folder: Path) -> None:
    with suppress(OSError):
        folder.rmdir()
