"""Removes from a host what the collection left there."""

from __future__ import annotations

import os
import re
import shutil
from contextlib import suppress
from pathlib import Path

from .._common import state
from .._common.findings import FleetError, Json
from .._common.text import some
from .._dataset import node
from .._dataset.rclone import SHIPPED
from .._supervisor.journal import RunFolder

_ON_NODES = ("bundles", "holds", "ranks", "staging")
_STEP = re.compile(r"step-\d+(-branch-\d+)?")
_PART = re.compile(r"rank-\d+\.(pt|json|patch)(\.partial)?")


def clear(datasets: list[str], outputs: list[str], *, check_mode: bool) -> Json:
    """`outputs` are folders in which trainkit's checkpoints are to go."""
    home = state.state_home()
    if running := [lock.parent.name for lock in home.glob("ranks/*/lock") if state.is_locked(lock)]:
        if not check_mode:
            message = f"The run {some(running)} is still training here, so the host was left as it is."
            raise FleetError("host_in_use", message, "Stop it, or tear down all of its hosts together.")
        datasets = []
    removed, findings = [], []
    for dest in datasets:
        result = node.remove(dest, check_mode=check_mode)
        if result.get("busy"):
            raise FleetError("host_in_use", f"{dest} is being staged.", "Run again when that has ended.")
        removed += [dest] * result["changed"]
        findings += result["findings"]
    removed += [folder for folder in outputs if _remove_checkpoints(Path(folder), check_mode)]
    rclone = Path(os.path.expanduser(SHIPPED))
    for folder in (*(home / name for name in _ON_NODES), rclone.parent):
        if folder.is_dir():
            removed.append(str(folder))
            if not check_mode:
                shutil.rmtree(folder)
                _remove_if_empty(folder.parent)
    return {"changed": bool(removed), "removed": removed, "findings": findings}


def forget_runs(names: list[str], *, check_mode: bool) -> Json:
    """On the orchestrator."""
    folders = [folder for folder in map(RunFolder, names) if folder.path.is_dir()]
    for folder in [] if check_mode else folders:
        if folder.is_supervised():
            raise FleetError("host_in_use", f"The run {folder.name} was started again meanwhile.", "Run again.")
        shutil.rmtree(folder.path)
    return {"changed": bool(folders), "removed": [f"the run {folder.name}" for folder in folders], "findings": []}


def _remove_checkpoints(folder: Path, check_mode: bool) -> bool:
    """Only trainkit's own files, so a final model stays."""
    marker = folder / "trainkit.id"
    if not os.path.isfile(marker):
        return False
    for step in [] if check_mode else [each for each in folder.iterdir() if _STEP.fullmatch(each.name)]:
        for part in [each for each in step.iterdir() if _PART.fullmatch(each.name)]:
            part.unlink(missing_ok=True)  # on a shared folder, another host may be faster
        _remove_if_empty(step)
    if not check_mode:
        marker.unlink(missing_ok=True)
        _remove_if_empty(folder)
    return True


def _remove_if_empty(folder: Path) -> None:
    with suppress(OSError):
        folder.rmdir()
