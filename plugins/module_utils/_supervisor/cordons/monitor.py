"""Tells of ranks that train on a closed Node. It ends nothing: a drain is met by a planned move."""

from __future__ import annotations

from ..._common.findings import Finding
from ..monitor import Delivery, Monitor, Scene
from .rules import closed_under_ranks


class CordonMonitor(Monitor):
    def __init__(self, scene: Scene) -> None:
        super().__init__(scene)
        self._drains: set[str] = set()  # the hosts of the drains that have been told
        self._has_told_why = False

    def note(self, delivery: Delivery) -> None:
        hold = delivery.report.get("hold")
        if hold and self.scene.cordons:
            self.scene.cordons.note_hold(delivery.host, hold, delivery.received_at)

    def findings(self, now: float) -> list[Finding]:
        guard = self.scene.cordons
        if guard is None:
            return []
        run = self.scene.journal.name
        closures = guard.lookout.closures
        closed = closures.closed()
        drained = closures.drained()
        unexplained = closures.unexplained() if guard.lookout.is_blind else set()

        findings = []
        for host in self.scene.attempt.hosts:
            if host in drained:
                findings.append(_drained(run, host, guard.why_no_move))
            elif host in closed:
                findings.append(closed_under_ranks(run, host, closed[host]))
            elif host in unexplained:
                findings.append(_maybe_drained(run, host))
        self._tell_why_it_stays(findings, guard.why_no_move)
        return findings

    def _tell_why_it_stays(self, findings: list[Finding], why: str | None) -> None:
        """A finding is told when it first appears, and that may be before this is known."""
        drains = [finding for finding in findings if finding.code == "node_drained"]
        hosts = {str(finding.host) for finding in drains}
        was_told = bool(hosts) and hosts <= self._drains
        if why and was_told and not self._has_told_why:
            self.scene.tell(drains[0])
        self._has_told_why = bool(why and hosts)
        self._drains = hosts


def _drained(run: str, host: str, why_no_move: str | None) -> Finding:
    message = f"{host} is being drained, and {run} still has ranks on its GPUs."
    if why_no_move:
        message += f" The move is held up: {why_no_move}"
    fix = (
        "Do not reboot it before the run has left. If it stays, add a spare, "
        "take the host out with node_maintenance, or uncordon it."
    )
    return Finding("node_drained", message, fix, "warning", host)


def _maybe_drained(run: str, host: str) -> Finding:
    message = (
        f"The placeholder pod of {host} was evicted or deleted, and {run} trains on there. "
        "The supervisor cannot reach the cluster to see whether that is a drain."
    )
    fix = "Run the train playbook again. If the Node is cordoned, the run then moves to a spare."
    return Finding("placeholder_evicted", message, fix, "warning", host)
