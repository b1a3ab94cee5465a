"""The repairs that are under way, were interrupted or have failed. It runs on the orchestrator.

A host has an entry from before it is taken out until it is back and the playbook has ended.
No entry holds a pass: whoever carries on the repair of a host that is out runs every check again.
"""

from __future__ import annotations

from pathlib import Path
from typing import Literal, TypedDict

from .._common import state
from .._common.findings import Finding

FORMAT = 1

Stage = Literal[
    "taking_out",  # the host may still be in service
    "out",
    "putting_in",  # it has passed, and may be in service again
    "back",
    "failed",  # it stays out
]


class Owner(TypedDict):
    """One run of the playbook."""

    controller: str  # the id in the lock file that shows whether it lives
    lock_offset: int
    name: str  # of the controller, for messages
    seen_at: float  # when it last stored a step


class Entry(TypedDict):
    owner: Owner | None  # None once that playbook has ended
    stage: Stage
    out_reason: str | None  # what repair gave as its reason; None if an operator took it out
    evidence: str | None  # this repair's archive, on the controller that made it
    boot_id: str | None  # the one that the host had when it was asked to reboot
    failure: str | None  # why the last repair failed


class Progress(TypedDict):
    revision: int
    hosts: dict[str, Entry]  # by Fleet.identity


class ProgressReply(TypedDict):
    progress: Progress  # as it is now
    changed: bool
    findings: list[Finding]


def read_progress() -> ProgressReply:
    return ProgressReply(progress=_load(), changed=False, findings=[])


def replace_progress(revision: int, hosts: dict[str, Entry]) -> ProgressReply:
    """Changes nothing if another repair has written since `revision` was read."""
    path = _path()
    path.parent.mkdir(parents=True, exist_ok=True)
    with state.locked(path.with_suffix(".lock")):
        stored = _load()
        if stored["revision"] != revision:
            return ProgressReply(progress=stored, changed=False, findings=[])
        progress = Progress(revision=revision + 1, hosts=hosts)
        state.save(path, FORMAT, progress)
    return ProgressReply(progress=progress, changed=True, findings=[])


def _load() -> Progress:
    return state.load(_path(), FORMAT, Progress) or Progress(revision=0, hosts={})


def _path() -> Path:
    return state.state_home() / "repair/progress.json"
