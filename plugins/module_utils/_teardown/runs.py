"""Finds and forgets supervised runs, on the orchestrator."""

from __future__ import annotations

import shutil
from typing import TypedDict

from .._common.findings import FleetError
from .._supervisor import metrics_file, status
from .._supervisor.journal import Journal, Status
from .._supervisor.run_folder import RunFolder
from . import bytecode


class FoundRuns(TypedDict):
    runs: dict[str, Status]  # by name


class Forgotten(TypedDict):
    removed: list[str]  # descriptions, for the user


def runs_on(addresses: dict[str, str]) -> FoundRuns:
    """The runs that lie wholly on these hosts. `addresses` has each host's Fleet.identity."""
    runs = {}
    for run in status.all_runs()["runs"]:
        journal = RunFolder(run["name"]).journal()
        if journal and _lies_on(journal, addresses):
            runs[journal.name] = journal.status
    return FoundRuns(runs=runs)


def forget(names: list[str], *, check_mode: bool) -> Forgotten:
    """Removes the journals, logs and metrics of these runs, which must have ended."""
    removed = []
    for name in names:
        folder = RunFolder(name)
        if not folder.path.is_dir():
            continue
        removed.append(f"the run {name}")
        metrics = metrics_file.path_of(folder)
        if metrics:
            removed.append(str(metrics))
        if check_mode:
            continue
        if folder.is_supervised():
            message = f"The run {name} was started again meanwhile."
            raise FleetError("host_in_use", message, "Run again.")
        metrics_file.remove(folder)
        shutil.rmtree(folder.path)
    if not check_mode:
        bytecode.remove()
    return Forgotten(removed=removed)


def _lies_on(journal: Journal, addresses: dict[str, str]) -> bool:
    hosts = set(journal.addresses)
    if journal.attempts:
        hosts = set(journal.attempts[-1].hosts)
    # Hosts of these names that all have other addresses are another cluster's.
    is_this_cluster = bool(journal.addresses.items() & addresses.items())
    return is_this_cluster and hosts <= addresses.keys()
