"""Lets one worker do a task's job for all hosts, and leaves each of the others its result.

Ansible starts a worker for each host, at most `forks` at a time, so workers cannot wait for each
other. Under `until`, one may even finish all its tries before the next begins. A round is one try:
the first worker to reach it leads it, and every other finds its share on the disk.
"""

from __future__ import annotations

import hashlib
import json
from collections import Counter
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import TypedDict

from ...module_utils._common.findings import Finding, failure, from_dicts
from ...module_utils._common.foreign import AnsibleData
from ...module_utils._common.state import locked, write_atomically

Results = Mapping[str, Mapping[str, object]]  # by host

NOT_TAKING_PART = {
    "skipped": True,
    "changed": False,
    "msg": "This host is not among the task's hosts.",
}

# A worker is a process of its own, for one task on one host, so this counts that host's tries.
_tries: Counter[Path] = Counter()


class Share(TypedDict):
    """What the leader of a round leaves for one host."""

    leader: str
    options_digest: str  # of the options that the job ran with
    result: AnsibleData


class Round:
    """The next try of a task on one host. `folder` is the same for all workers of one lockstep."""

    def __init__(self, folder: Path, host: str, options_digest: str) -> None:
        _tries[folder] += 1
        self._folder = folder / str(_tries[folder])
        self._lock = folder / "lock"
        self._host = host
        self._options_digest = options_digest
        folder.mkdir(exist_ok=True)

    def share(self, job: Callable[[], Results], hosts: list[str]) -> Share:
        """This host's share. `job` runs only if none of `hosts` has led this round.

        If the job raises, times out or is killed, the others get a failure and do not run it again.
        """
        with locked(self._lock):
            if not self._folder.exists():
                self._begin(hosts)
                self._leave(job(), hosts, self._folder)
        path = self._folder / file_name_of(self._host)
        share: Share = json.loads(path.read_bytes())
        path.unlink()
        return share

    def _begin(self, hosts: list[str]) -> None:
        """The round's folder appears in one step, with a failure for each host."""
        draft = self._folder.with_suffix(".draft")
        draft.mkdir(exist_ok=True)
        self._leave(dict.fromkeys(hosts, failure([self._broke_off()])), hosts, draft)
        draft.rename(self._folder)

    def _leave(self, results: Results, hosts: list[str], folder: Path) -> None:
        for host in hosts:
            result = dict(results.get(host, NOT_TAKING_PART))
            share = Share(leader=self._host, options_digest=self._options_digest, result=result)
            write_atomically(folder / file_name_of(host), json.dumps(share).encode(), durable=False)

    def _broke_off(self) -> Finding:
        message = f"The task ran once for all hosts, in the worker of {self._host}, and broke off."
        fix = f"See the error of {self._host}. If it timed out, raise the task's timeout."
        return Finding("task_broke_off", message, fix)


def file_name_of(host: str) -> str:
    return hashlib.sha256(host.encode()).hexdigest()  # a host's name may hold a slash


def as_one_result(results: Results, host: str) -> AnsibleData:
    """For run_once, under which Ansible gives every host the result of `host`.

    It has changed or failed if any host's has, so that no fault is hidden.
    """
    by_host: dict[str, AnsibleData] = {name: dict(result) for name, result in results.items()}
    taking_part = [result for result in by_host.values() if not result.get("skipped")]
    if not taking_part:
        return by_host.get(host, dict(NOT_TAKING_PART))
    own = by_host.get(host)
    one = own if own is not None and own in taking_part else taking_part[0]

    if any(result.get("changed") for result in taking_part):
        one["changed"] = True
    findings = from_dicts(one.get("findings", []))
    others_faults = []
    for result in taking_part:
        if result.get("failed"):
            others_faults += from_dicts(result.get("findings", []))
    if not set(others_faults) <= set(findings):
        one.update(failure(list(dict.fromkeys(findings + others_faults))))
    return one
