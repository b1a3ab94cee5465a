"""What a playbook knows of closed hosts, from the cluster and from the orchestrator's own list."""

from __future__ import annotations

from ..._common.findings import Finding
from ..._kube.cordon import out_phrase
from .. import out_list
from ..journal import Journal
from ..run_folder import RunFolder
from ..settings import Settings
from . import views
from .protocol import Closed, ClusterView
from .rules import PUT_BACK, closed_under_ranks, in_use

_OF_CLOSED_HOSTS = ("node_closed", "node_drained", "run_on_closed_host")


def closed_hosts(
    settings: Settings, journal: Journal, view: ClusterView | None
) -> dict[str, Closed]:
    closed = {}
    if view and view["closed"]:
        closed.update(view["closed"])
    for host, record in out_list.out_among(settings, journal).items():
        closed[host] = Closed(phrase=out_phrase(record["reason"]), fix=PUT_BACK)
    return closed


def untold_closures(
    journal: Journal, closed: dict[str, Closed], told: list[Finding]
) -> list[Finding]:
    """Of the hosts that have ranks. A supervisor that has only just started has told of none."""
    if journal.open_attempt is None:
        return []
    known = {each.host for each in told if each.code in _OF_CLOSED_HOSTS}
    findings = []
    for host in journal.open_attempt.hosts:
        if host in closed and host not in known:
            findings.append(closed_under_ranks(journal.name, host, closed[host]))
    return findings


def holds_to_keep(settings: Settings, journal: Journal, view: ClusterView | None) -> dict[str, str]:
    """A closed host gets a placeholder only while it has ranks."""
    freed = set(closed_hosts(settings, journal, view))
    if journal.open_attempt:
        freed -= set(journal.open_attempt.hosts)
    return {host: folder for host, folder in settings["holds"].items() if host not in freed}


def with_busy_spares(
    view: ClusterView, settings: Settings, journal: Journal, pods: dict[str, list[str]]
) -> ClusterView:
    """A spare whose GPUs pods have is closed, until the supervisor sees that they have gone."""
    training = journal.open_attempt.hosts if journal.open_attempt else []
    closed = dict(view["closed"] or {})
    for host in settings["spares"]:
        if host in pods and host not in training:
            closed.setdefault(host, in_use(pods[host]))
    return {**view, "closed": closed}


def hand_over(folder: RunFolder, settings: Settings, journal: Journal, view: ClusterView) -> None:
    """Gives the supervisor the playbook's view."""
    view = view.copy()
    earlier = views.load(folder)
    if earlier:  # for spares that are in use, and no longer declared
        view["nodes"] = {**earlier["nodes"], **view["nodes"]}
    if view["closed"]:
        # The supervisor reads the list itself. So it sees their return, also without the cluster.
        out = out_list.out_among(settings, journal)
        view["closed"] = {host: why for host, why in view["closed"].items() if host not in out}
    views.store(folder, view)
