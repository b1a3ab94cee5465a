"""Keeps the last playbook's view of the cluster in the run's folder."""

from __future__ import annotations

from pathlib import Path

from ..._common import state
from ..._common.findings import FleetError
from ..run_folder import RunFolder
from .protocol import ClusterView

_FORMAT = 1


def path_of(folder: RunFolder) -> Path:
    return folder.path / "cluster.json"


def load(folder: RunFolder) -> ClusterView | None:
    """None also for one that is damaged. The next playbook writes it again."""
    try:
        return state.load(path_of(folder), _FORMAT, ClusterView)
    except (FleetError, OSError):
        return None


def store(folder: RunFolder, view: ClusterView) -> None:
    state.save(path_of(folder), _FORMAT, view)


def remove(folder: RunFolder) -> None:
    path_of(folder).unlink(missing_ok=True)
