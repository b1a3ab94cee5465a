"""The history's files. Each is read at most once, and written only if it has changed."""

from __future__ import annotations

import hashlib
import json
import os
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path

from .._common import state
from .._common.findings import Finding, FleetError
from .._common.shapes import Shape
from .records import FORMAT, HostRecord, MachineRecord, new_host, new_machine

MOST_HOSTS = 10_000  # twice the largest cluster
MOST_MACHINES_AWAY = 1000  # that no host has now; they are kept in case they return


def history_folder() -> Path:
    return state.state_home() / "history"


class Folder:
    """A damaged file counts as empty, and is kept beside the one that takes its place.

    One of a later release raises FleetError, and is never written.
    """

    def __init__(self) -> None:
        self.findings: list[Finding] = []
        self._root = history_folder()
        self._hosts: dict[Path, HostRecord] = {}
        self._machines: dict[Path, MachineRecord] = {}
        self._as_read: dict[Path, str] = {}
        self._damaged: set[Path] = set()
        self._has_read_all = False

    @contextmanager
    def editing(self, now: float) -> Iterator[None]:
        """Keeps other writers out, and stores what has changed."""
        for name in ("hosts", "machines"):
            (self._root / name).mkdir(mode=0o700, parents=True, exist_ok=True)
        with state.locked(self._root / "lock"):
            yield
            # Machines first, so that no host names one that is not there.
            for path, machine in self._machines.items():
                if self._has_changed(path, machine):
                    machine["changed"] = now
                    self._save(path, machine)
            for path, host in self._hosts.items():
                if self._has_changed(path, host):
                    self._save(path, host)
            if self._has_read_all:
                self._prune()

    def host(self, identity: str, name: str | None = None) -> HostRecord:
        path = self._host_path(identity)
        if path not in self._hosts:
            self._hosts[path] = self._load(path, HostRecord, name) or new_host(identity)
        return self._hosts[path]

    def machine(self, key: str, host: str) -> MachineRecord:
        path = self._machine_path(key)
        if path not in self._machines:
            self._machines[path] = self._load(path, MachineRecord, host) or new_machine(key, host)
        return self._machines[path]

    def all_machines(self) -> list[MachineRecord]:
        """It reads every file, so it is for hardware that is new to its host."""
        if not self._has_read_all:
            self._has_read_all = True
            for path in sorted(self._root.glob("machines/*.json")):
                if path not in self._machines:
                    stored = self._load_if_understood(path, MachineRecord)
                    if stored:
                        self._machines[path] = stored
        return list(self._machines.values())

    def forget(self, identities: list[str]) -> None:
        """Removes these hosts and their machines, under any name that those have had."""
        keys = set()
        for identity in identities:
            keys.add(self.host(identity)["machine"])
            _remove(self._host_path(identity))
        self._hosts.clear()
        for path, host in self._stored_hosts().items():
            if host["machine"] in keys:
                _remove(path)
        for key in keys:
            _remove(self._machine_path(key))

    def has_host(self, identity: str) -> bool:
        return self._host_path(identity).exists()

    def _prune(self) -> None:
        """In a cloud, hosts come and go for ever."""
        oldest_first = sorted(self._root.glob("hosts/*.json"), key=os.path.getmtime)
        for path in oldest_first[:-MOST_HOSTS]:
            _remove(path)

        if len(self._machines) <= MOST_MACHINES_AWAY:
            return
        in_use = {host["machine"] for host in self._stored_hosts().values()}
        away = [each for each in self._machines.values() if each["key"] not in in_use]
        away.sort(key=lambda machine: machine["changed"])
        for machine in away[:-MOST_MACHINES_AWAY]:
            _remove(self._machine_path(machine["key"]))

    def _stored_hosts(self) -> dict[Path, HostRecord]:
        hosts = {}
        for path in self._root.glob("hosts/*.json"):
            host = self._load_if_understood(path, HostRecord)
            if host:
                hosts[path] = host
        return hosts

    def _host_path(self, identity: str) -> Path:
        name = hashlib.sha256(identity.encode(errors="replace")).hexdigest()[:24]
        return self._root / "hosts" / f"{name}.json"

    def _machine_path(self, key: str) -> Path:
        return self._root / "machines" / f"{Path(key).name}.json"

    def _load(self, path: Path, shape: type[Shape], host: str | None) -> Shape | None:
        try:
            stored = state.load(path, FORMAT, shape)
        except FleetError as error:
            if error.finding.code != "state_unreadable":
                raise
            self._damaged.add(path)
            message = f"{error.finding.message} That part of the nodes' history starts afresh."
            fix = f"None. The next record keeps the file as {_kept_as(path).name}."
            self.findings.append(Finding("state_unreadable", message, fix, "warning", host))
            return None
        self._as_read[path] = json.dumps(stored)
        return stored

    def _load_if_understood(self, path: Path, shape: type[Shape]) -> Shape | None:
        """For a file of some other host, whose own visit will say what is wrong with it."""
        try:
            stored = state.load(path, FORMAT, shape)
        except FleetError:
            return None
        self._as_read[path] = json.dumps(stored)
        return stored

    def _has_changed(self, path: Path, record: Mapping[str, object]) -> bool:
        return json.dumps(record) != self._as_read.get(path)

    def _save(self, path: Path, record: Mapping[str, object]) -> None:
        if path in self._damaged:
            path.replace(_kept_as(path))
        state.save(path, FORMAT, record)


def _kept_as(path: Path) -> Path:
    return path.with_suffix(".damaged")


def _remove(path: Path) -> None:
    path.unlink(missing_ok=True)
    _kept_as(path).unlink(missing_ok=True)
