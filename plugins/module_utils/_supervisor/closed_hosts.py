"""The one place that says which of a run's hosts and spares are closed, and which it is to leave.

No attempt is launched on a closed host. One that is training there goes on until a move is asked.
"""

from __future__ import annotations

import math
import time
from collections.abc import Collection, Mapping

from .._common.findings import Finding, FleetError
from .._kube.cordon import out_phrase
from . import out_list
from .journal import Journal
from .out_list import MoveRequest, OutRecord
from .run_folder import FileVersion, version_of
from .settings import Settings


class ClosedHosts:
    """Keeps `journal.closed` current, from the list of hosts that are out and from Kubernetes."""

    def __init__(self, settings: Settings, journal: Journal) -> None:
        self.out: dict[str, OutRecord] = {}  # by host
        self._settings = settings
        self._journal = journal
        self._read_for: tuple[FileVersion | None, dict[str, str]] | None = None
        self._drained_since: dict[str, float] = {}

    def refresh(self, in_cluster: Mapping[str, str], drained: Collection[str]) -> None:
        """Cheap enough to be called several times a second."""
        journal = self._journal
        self._read_list()
        closed = dict(in_cluster)
        for request in self._requests_for(self.out):
            closed.update(request["closed"].get(journal.name, {}))
        for host, record in self.out.items():
            closed[host] = out_phrase(record["reason"])
        journal.closed = closed
        for host in closed:
            journal.claimed.pop(host, None)

        since = self._drained_since
        self._drained_since = {host: since.get(host, time.time()) for host in drained}

    def request_for(self, hosts: Collection[str]) -> MoveRequest | None:
        """All that asks a run to leave any of `hosts`, as one request; None if nothing does."""
        requests = self._requests_for(hosts)
        if requests:
            return MoveRequest(
                asked_at=max(request["asked_at"] for request in requests),
                until=min(request["until"] for request in requests),
                force=all(request["force"] for request in requests),
                wait_for_save=any(request["wait_for_save"] for request in requests),
                closed={},
            )
        drains = [since for host, since in self._drained_since.items() if host in hosts]
        if drains:
            # Whoever drains has not agreed to the loss of any steps.
            return MoveRequest(
                asked_at=min(drains), until=math.inf, force=False, wait_for_save=True, closed={}
            )
        return None

    def _requests_for(self, hosts: Collection[str]) -> list[MoveRequest]:
        requests = []
        for host, record in self.out.items():
            request = record["move"]
            if host in hosts and request and time.time() < request["until"]:
                requests.append(request)
        return requests

    def _read_list(self) -> None:
        try:
            identities = out_list.identities_of(self._settings, self._journal)
            wanted = (version_of(out_list.path()), identities)
            if wanted != self._read_for:
                self.out = out_list.out_among(self._settings, self._journal)
                self._read_for = wanted
        except (FleetError, OSError) as error:
            self._journal.warn(f"It cannot tell which hosts are out now. {error}")


def closed_host(host: str, phrase: str) -> Finding:
    fix = "Put it back with node_maintenance or `kubectl uncordon`, or add a spare."
    return Finding("host_closed", f"{host} is {phrase}.", fix, host=host)
