"""The stored progress, as the controller reads and changes it."""

from __future__ import annotations

import copy
from collections.abc import Callable
from typing import TypeVar

from ...module_utils._common.module import Request, request
from ...module_utils._repair.progress import (
    Entry,
    Progress,
    ProgressReply,
    read_progress,
    replace_progress,
)
from .._common.fleet import Fleet
from .._common.orchestrator import reply_to

MODULE = "gpufleet.ops._repair_progress"

Entries = dict[str, Entry]  # by the inventory's name for the host
Decision = TypeVar("Decision")


class Store:
    """Raises FleetError if the orchestrator does not answer. Check mode stores nothing."""

    def __init__(self, fleet: Fleet, hosts: list[str], *, check_mode: bool) -> None:
        self._fleet = fleet
        self._identities = {host: fleet.identity(host) for host in hosts}
        self._check_mode = check_mode
        self._progress = self._ask(request(read_progress))["progress"]

    def refresh(self) -> None:
        self._progress = self._ask(request(read_progress))["progress"]

    def entries(self) -> Entries:
        """A copy, as of the last contact with the orchestrator."""
        entries = {}
        for host, identity in self._identities.items():
            if identity in self._progress["hosts"]:
                entries[host] = copy.deepcopy(self._progress["hosts"][identity])
        return entries

    def change(self, edit: Callable[[Entries], Decision]) -> Decision:
        """Stores what `edit` makes of the entries. If another repair was quicker, it runs again."""
        while True:
            entries = self.entries()
            decision = edit(entries)
            if entries == self.entries() or self._replace(entries):
                return decision

    def _replace(self, entries: Entries) -> bool:
        revision = self._progress["revision"]
        hosts = dict(self._progress["hosts"])  # with those of other inventories
        for host, identity in self._identities.items():
            if host in entries:
                hosts[identity] = entries[host]
            else:
                hosts.pop(identity, None)
        if self._check_mode:
            self._progress = Progress(revision=revision, hosts=hosts)
            return True
        reply = self._ask(request(replace_progress, revision=revision, hosts=hosts))
        self._progress = reply["progress"]
        return reply["changed"]

    def _ask(self, question: Request[ProgressReply]) -> ProgressReply:
        return reply_to(self._fleet, question, MODULE)


def forget_repairs(fleet: Fleet, hosts: list[str], *, check_mode: bool) -> list[str]:
    """For teardown. Returns the hosts that had an entry. Their archives stay, as reports do."""

    def remove(entries: Entries) -> list[str]:
        had_one = list(entries)
        entries.clear()
        return had_one

    return Store(fleet, hosts, check_mode=check_mode).change(remove)
