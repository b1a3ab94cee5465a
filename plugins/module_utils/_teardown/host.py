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
from .._common.findings import FleetError, Json
from .._common.text import some
from .._dataset import job, node
from .._dataset.rclone import SHIPPED
from .._dataset.store import Store
from .._supervisor.checkpoints.node import store
from .._supervisor.node import code, places
from .._supervisor.node.files import NodeFiles

_ON_NODES = ("bundles", "holds", "ranks", "staging")
_WRITER = "trainkit.run-"  # and the name of a run that has saved in this folder
_LEASE = "trainkit.live-"  # a run that was killed leaves it behind
_STEP = re.compile(r"step-\d+(-branch-\d+)?")
_PART = re.compile(r"rank-\d+\.(pt|json|patch)(\.partial)?")


class Snapshots(TypedDict):
    """Where to find those of one run's checkpoint_dir."""

    run: str
    folder: str
    chdir: str | None
    has_code: bool


def clear(
    datasets: list[str],
    outputs: dict[str, list[str]],
    stopped: list[str],
    *,
    check_mode: bool,
    snapshots: Sequence[Snapshots] = (),
) -> Json:
    """`outputs` has the folders in which each run's checkpoints are to go. In check mode, `stopped` runs go on."""
    home = state.state_home()
    runs = [NodeFiles(folder.name) for folder in sorted(home.glob("ranks/*/"))]
    training = {each.run for each in runs if each.is_kept()}
    others = {*training, *(each.run for each in runs if each.is_claimed())} - set(stopped)
    if running := sorted(others if check_mode else others | training):
        message = f"The run {some(running)} is still training here, so the host was left as it is."
        raise FleetError("host_in_use", message, "Stop it, or tear down all of its hosts together.")
    if job.is_any_under_way():
        raise FleetError(
            "host_in_use", "A dataset is being staged here.", "Run again when that has ended."
        )
    removed, findings = [], []
    for dest in datasets:
        if training and Store(dest).current():  # its reader would have ended by now
            removed.append(dest)
            continue
        result = node.remove(dest, check_mode=check_mode)
        if result.get("busy"):
            raise FleetError(
                "host_in_use", f"{dest} is being staged.", "Run again when that has ended."
            )
        removed += [dest] * result["changed"]
        findings += result["findings"]
    for folder in dict.fromkeys(Path(each) for named in outputs.values() for each in named):
        writers = {mark.name[len(_WRITER) :] for mark in folder.glob(f"{_WRITER}*")}
        if writers and writers <= outputs.keys():
            removed.append(str(folder))
            if not check_mode:
                _remove_checkpoints(folder)
    for each in snapshots:
        chdir = places.working_folder(each["run"], each["chdir"], has_code=each["has_code"])
        kept = store.Store(places.checkpoint_folder(each["folder"], chdir), each["run"])
        if kept.home.is_dir():
            removed.append(str(kept.home))
            if not check_mode:
                kept.remove()
    for run in code.runs_with_code():
        removed.append(f"the code of the run {run}")
        if not check_mode:
            code.uninstall(run)
    rclone = Path(os.path.expanduser(SHIPPED))
    for folder in (*(home / name for name in _ON_NODES), rclone.parent):
        if folder.is_dir():
            removed.append(str(folder))
            if not check_mode:
                shutil.rmtree(folder)
                _remove_if_empty(folder.parent)
    return {"changed": bool(removed), "removed": removed, "findings": findings}


def _remove_checkpoints(folder: Path) -> None:
    """Only trainkit's own files, so a final model stays. On a shared folder, another host may be faster."""
    for step in [each for each in folder.glob("step-*") if _STEP.fullmatch(each.name)]:
        for part in [each for each in step.glob("rank-*") if _PART.fullmatch(each.name)]:
            part.unlink(missing_ok=True)
        _remove_if_empty(step)
    marks = [folder / "trainkit.id", folder / "trainkit.saved"]
    marks += [*folder.glob(f"{_WRITER}*"), *folder.glob(f"{_LEASE}*")]
    for mark in marks:
        mark.unlink(missing_ok=True)
    _remove_if_empty(folder)


def _remove_if_empty(folder: Path) -> None:
    with suppress(OSError):
        folder.rmdir()
