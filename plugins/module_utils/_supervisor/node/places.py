"""Where a run's code and checkpoints lie on a node."""

from __future__ import annotations

import os
from pathlib import Path

from ..._common import state
from ..._common.findings import FleetError


def code_folder(run: str) -> Path:
    """The same for every version, so that what the script writes there outlives a restart."""
    return state.state_home() / "code" / run


def working_folder(run: str, chdir: str | None, *, has_code: bool) -> str | None:
    """None is the folder in which an SSH command starts."""
    if not has_code:
        return chdir
    return os.path.normpath(code_folder(run) / (chdir or ""))


def checkpoint_folder(checkpoint_dir: str, chdir: str | None) -> Path:
    """Its full path. It must hold only the run's output, as a restore moves all else aside."""
    folder = Path(chdir or "", os.path.expanduser(checkpoint_dir)).resolve()
    precious = [Path.home(), state.state_home(), Path(chdir or "")]
    if any(path.resolve().is_relative_to(folder) for path in precious):
        message = f"checkpoint_dir is {folder}, which holds the home folder or the working folder."
        raise FleetError("bad_option", message, "Give a folder that holds only the run's output.")
    if folder.exists() and not folder.is_dir():
        message = f"checkpoint_dir is {folder}, which is a file."
        raise FleetError("bad_option", message, "Give the folder that the script saves to.")
    return folder
