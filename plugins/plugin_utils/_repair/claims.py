"""Gives each host to one repair at a time, and stores how far that repair has come with it."""

from __future__ import annotations

import time
from collections.abc import Callable, Mapping

from ...module_utils._common.findings import Finding
from ...module_utils._common.text import duration
from ...module_utils._repair.progress import Entry
from .cases import Case
from .owners import LEASE_HOURS, Owners
from .selection import UNFINISHED, Standing, has_come_back, is_current, is_operators
from .store import Entries, Store


class Claims:
    def __init__(self, store: Store, owners: Owners) -> None:
        self.store = store
        self._owners = owners

    def of_others(self, entries: Entries) -> dict[str, Finding]:
        """The hosts that another repair is at work on, each with a finding that says so."""
        findings = {}
        for host, entry in entries.items():
            owner = entry["owner"]
            if owner is None or entry["stage"] not in UNFINISHED or self._owners.is_me(owner):
                continue
            if not self._owners.is_at_work(owner):
                continue
            silence = duration(max(0, time.time() - owner["seen_at"]))
            message = f"A repair from {owner['name']} has {host}. It began a step {silence} ago."
            fix = "Let it end. If that controller is gone, add -e repair_take_over=true."
            findings[host] = Finding("repair_under_way", message, fix, host=host)
        return findings

    def came_back_before_interruption(self, entry: Entry | None, standing: Standing) -> bool:
        """An old entry does not count: by then the host is named for a new reason."""
        if entry is None or entry["owner"] is None or not has_come_back(entry, standing):
            return False
        is_recent = time.time() - entry["owner"]["seen_at"] < LEASE_HOURS * 3600
        return is_recent and not self._owners.is_at_work(entry["owner"])

    def entry_for(self, case: Case, earlier: Entry | None, standing: Standing) -> Entry:
        """Ours. It keeps what an interrupted repair has done that must not be done twice."""
        entry = Entry(
            owner=self._owners.me(),
            stage="out" if standing.is_out else "taking_out",
            out_reason=f"repair: {case.why}",
            evidence=None,
            boot_id=None,
            failure=None,
        )
        if earlier and is_current(earlier, standing):
            entry["out_reason"] = earlier["out_reason"]
            entry["evidence"] = earlier["evidence"]
            entry["boot_id"] = earlier["boot_id"]
        if is_operators(earlier, standing):
            entry["out_reason"] = None
        return entry

    def save(self, entries: Mapping[str, Entry | None]) -> list[str]:
        """None removes an entry. Returns the hosts that are no longer ours, and leaves those."""

        def edit(stored: Entries) -> list[str]:
            lost = []
            for host, entry in entries.items():
                if host not in stored or not self._owners.is_me(stored[host]["owner"]):
                    lost.append(host)
                elif entry is None:
                    del stored[host]
                else:
                    stored[host] = {**entry, "owner": self._owners.me()}
            return lost

        return self.store.change(edit)

    def release(self, is_obsolete: Callable[[str, Entry], bool]) -> None:
        """At the playbook's end. The next repair of a host that has failed starts afresh."""

        def edit(stored: Entries) -> None:
            for host, entry in list(stored.items()):
                if not self._owners.is_me(entry["owner"]):
                    if is_obsolete(host, entry) and not self._owners.is_at_work(entry["owner"]):
                        del stored[host]
                    continue
                entry["owner"] = None
                if entry["stage"] == "back":
                    del stored[host]
                elif entry["stage"] == "failed":
                    entry["evidence"] = None
                    entry["boot_id"] = None

        self.store.change(edit)
