"""Finds and forgets supervised runs, on the orchestrator."""

from __future__ import annotations

import shutil

from .._common.findings import FleetError, Json
from .._supervisor import status
from .._supervisor.journal import Journal, RunFolder


def runs_on(addresses: dict[str, str]) -> Json:
    """The status of each run that lies wholly on these hosts."""
    found = status.all_runs()
    journals = filter(None, (RunFolder(run["name"]).journal() for run in found["runs"]))
    return {
        **found,
        "runs": {each.name: each.status for each in journals if _lies_on(each, addresses)},
    }


def forget(names: list[str], *, check_mode: bool) -> Json:
    folders = [folder for folder in map(RunFolder, names) if folder.path.is_dir()]
    for folder in [] if check_mode else folders:
        if folder.is_supervised():
            raise FleetError(
                "host_in_use", f"The run {folder.name} was started again meanwhile.", "Run again."
            )
        shutil.rmtree(folder.path)
    return {
        "changed": bool(folders),
        "removed": [f"the run {folder.name}" for folder in folders],
        "findings": [],
    }


def _lies_on(journal: Journal, addresses: dict[str, str]) -> bool:
    """Hosts of these names that all have other addresses are another cluster's."""
    hosts = journal.attempts[-1].hosts if journal.attempts else journal.addresses
    return set(hosts) <= addresses.keys() and bool(journal.addresses.items() & addresses.items())
