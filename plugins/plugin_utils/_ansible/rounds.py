"""Lets one worker do a task's job for all hosts, and leaves each of the others its result.

Ansible starts a worker for each host, at most `forks` at a time, so workers cannot wait for each
other. Under `until`, one may even finish all its tries before the next begins. A round is one try:
the first worker to reach it leads it, and every other finds its share on the disk.
"""

from __future__ import annotations

import hashlib
import json
import shutil
import time
from collections import Counter
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import TypedDict

from ...module_utils._common.findings import Finding, failure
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
    is_expected: bool  # whether the leader knew that the host would come for it
    left_at: float  # time.monotonic(), which all processes share


class Round:
    """The next try of a task on one host. `folder` is the task's own."""

    def __init__(self, folder: Path, host: str, options_digest: str) -> None:
        _tries[folder] += 1
        self._number = _tries[folder]
        self._all_rounds = folder / "rounds"
        self._lock = folder / "lock"
        self._host = host
        self._options_digest = options_digest
        self._arrived_at = time.monotonic()
        folder.mkdir(exist_ok=True)

    def share(self, job: Callable[[], Results], recipients: Callable[[], dict[str, bool]]) -> Share:
        """This host's share. `job` runs only if no other host has led this round.

        `recipients` gives the hosts that may come for a share, each with whether it is expected.
        If the job raises, times out or is killed, the others get a failure and do not run it again.
        """
        with locked(self._lock):
            share = self._take()
            if share is None:
                share = self._lead(job, recipients())
            return share

    def _take(self) -> Share | None:
        path = self._path_of(self._host)
        if not path.exists():
            return None
        share: Share = json.loads(path.read_bytes())
        path.unlink()
        # A handler, or a role that runs twice, may come to a host that skipped it the last time.
        is_from_an_earlier_time = not share["is_expected"] and share["left_at"] < self._arrived_at
        if self._number == 1 and is_from_an_earlier_time:
            return None
        return share

    def _lead(self, job: Callable[[], Results], recipients: dict[str, bool]) -> Share:
        if self._number == 1 and self._all_rounds.exists():
            shutil.rmtree(
                self._all_rounds
            )  # the task has begun anew, as for the next `serial` batch
        self._path_of(self._host).parent.mkdir(parents=True, exist_ok=True)
        others = dict(recipients)
        others.pop(self._host, None)

        self._leave(dict.fromkeys(others, failure([self._broke_off()])), others)
        results = job()
        self._leave(results, others)
        own_share: Share = json.loads(self._encoded(results, self._host, is_expected=True))
        return own_share

    def _leave(self, results: Results, recipients: dict[str, bool]) -> None:
        for host, is_expected in recipients.items():
            content = self._encoded(results, host, is_expected=is_expected)
            write_atomically(self._path_of(host), content, durable=False)

    def _encoded(self, results: Results, host: str, *, is_expected: bool) -> bytes:
        share = Share(
            leader=self._host,
            options_digest=self._options_digest,
            result=dict(results.get(host, NOT_TAKING_PART)),
            is_expected=is_expected,
            left_at=time.monotonic(),
        )
        return json.dumps(share).encode()

    def _broke_off(self) -> Finding:
        message = f"The task ran once for all hosts, in the worker of {self._host}, and broke off."
        fix = f"See the error of {self._host}. If it timed out, raise the task's timeout."
        return Finding("task_broke_off", message, fix)

    def _path_of(self, host: str) -> Path:
        file_name = hashlib.sha256(host.encode()).hexdigest()  # a host's name may hold a slash
        return self._all_rounds / str(self._number) / file_name
