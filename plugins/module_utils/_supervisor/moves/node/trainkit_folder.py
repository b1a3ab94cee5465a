"""Reads a folder in which trainkit saves. trainkit/checkpoint/_disk.py defines the layout."""

from __future__ import annotations

import json
import os
import re
from collections.abc import Iterable
from contextlib import suppress
from pathlib import Path

from ...checkpoints.node.listing import descriptors_of
from ..protocol import Shard

RUN_MARK = "trainkit.run-"  # and the name of a run that has saved there
SUFFIXES = ("json", "pt", "patch")

# What a move adds. Both lie within the folder, so that files can be renamed, and trainkit does not
# look there.
INCOMING = ".incoming.gpufleet"
ASIDE = "set-aside"  # only a teardown of the checkpoints deletes it

_STEP_FOLDER = re.compile(r"step-(\d+)(?:-branch-(\d+))?")


def leases_held(pids: Iterable[int], run: str) -> list[Path]:
    """One rank on each disk keeps a lease open in the folder, for as long as it trains."""
    lease_name = re.compile(rf"trainkit\.live-\d+-{re.escape(run)}")
    leases = set()
    for pid in pids:
        for descriptor in descriptors_of(pid):
            with suppress(OSError):  # closed meanwhile
                path = Path(os.readlink(descriptor))
                # In a container, the path may mean another place than it does here.
                if lease_name.fullmatch(path.name) and path.samefile(descriptor):
                    leases.add(path)
    return sorted(leases)


def shards_of(run: str, folder: Path) -> list[Shard]:
    """Those that have a record. Their other files may be missing."""
    shards = []
    for record in sorted(folder.glob("step-*/rank-*.json")):
        step_folder = record.parent.name
        if not _STEP_FOLDER.fullmatch(step_folder) or writer_of(record) != run:
            continue
        sizes = {}
        for suffix in SUFFIXES:
            path = f"{step_folder}/{record.stem}.{suffix}"
            with suppress(FileNotFoundError):
                sizes[path] = (folder / path).stat().st_size
        with suppress(FileNotFoundError):  # a live run prunes
            content = record.read_text()
            shard = Shard(step_folder=step_folder, name=record.stem, record=content, sizes=sizes)
            shards.append(shard)
    return shards


def writer_of(record: Path) -> str | None:
    """The name of the run. None if the record is missing or damaged, or is of trainkit 0.1."""
    try:
        name: str | None = json.loads(record.read_bytes())["run"]
    except (FileNotFoundError, ValueError, KeyError, TypeError):
        return None
    return name


def branch_and_step(shard: Shard) -> tuple[int, int]:
    """trainkit resumes from the greatest that is whole."""
    found = _STEP_FOLDER.fullmatch(shard["step_folder"])
    assert found
    return int(found[2] or 0), int(found[1])
