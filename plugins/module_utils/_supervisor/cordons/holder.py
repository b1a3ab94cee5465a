"""Frees the GPUs of a closed Node that has no rank of the run, and holds them again when it opens.

A host's hold is a file there, so freeing needs no access to the cluster. A new pod does.
"""

from __future__ import annotations

import logging
from dataclasses import replace

from ..._common.findings import Finding
from ..journal import Journal
from ..nodes import Nodes
from ..notifier import Notifier
from ..protocol import AgentCalls, call_to
from . import cluster
from .lookout import Lookout, off_loop

log = logging.getLogger("supervisor")


class Holder:
    """Its coroutines raise FleetError if the host or the cluster fails. They can be repeated."""

    def __init__(
        self, nodes: Nodes, journal: Journal, lookout: Lookout, notifier: Notifier
    ) -> None:
        self.unchecked: set[str] = set()  # unheld, and nobody has yet tried to hold them again
        self.gpu_pods: dict[str, list[str]] = {}  # by unheld host, those that have taken its GPUs
        self._nodes = nodes
        self._journal = journal
        self._lookout = lookout
        self._notifier = notifier
        self._unheld: set[str] = set()
        self._lacking_a_pod: set[str] = set()  # their files are there

    def note(self, host: str, *, is_held: bool) -> None:
        if is_held:
            self._unheld.discard(host)
            self.unchecked.discard(host)
            self.gpu_pods.pop(host, None)
        elif host not in self._unheld:
            self._unheld.add(host)
            self.unchecked.add(host)

    def wants_hold(self, host: str) -> bool:
        return host in self._unheld or host in self._lacking_a_pod

    async def let_go(self, host: str) -> None:
        hold = await self._nodes.ask_if_there(host, call_to(AgentCalls.let_go))
        self.note(host, is_held=hold["is_held"])
        if not hold["is_held"]:
            self._lacking_a_pod.discard(host)
            self._withdraw_warning(host)
            log.info("%s is closed and has no rank, so its placeholder was let go", host)

    async def renew(self, host: str) -> str:
        """The host forgets its placeholder's signal. Returns the placeholder's folder."""
        return await self._nodes.ask_if_there(host, call_to(AgentCalls.hold, across_restart=False))

    async def hold(self, host: str, *, has_ranks: bool, is_own: bool) -> None:
        """`is_own` is false for a spare."""
        view = self._lookout.view
        api = self._lookout.api
        options = view["placeholder"] if view else None
        if view is None or options is None:
            return
        if api is None:
            if has_ranks and self._lookout.is_blind:
                self._notifier.finding(_not_held(host))
            return

        node = view["nodes"][host]
        try:
            pods = await off_loop(lambda: cluster.gpu_pods(api, node))
        finally:
            self.unchecked.discard(host)  # an account that may not see pods must block no launch
        may_share = is_own and "gpus_busy" in self._nodes.settings["ignore_preflight"]
        if pods and not has_ranks and not may_share:
            self.gpu_pods[host] = pods
            return
        self.gpu_pods.pop(host, None)
        folder = await self.renew(host)
        self.note(host, is_held=True)
        self._lacking_a_pod.add(host)
        run = self._journal.name
        findings = await off_loop(lambda: cluster.hold(api, run, node, folder, options))
        self._lacking_a_pod.discard(host)
        self._withdraw_warning(host)
        for finding in findings:
            self._notifier.finding(replace(finding, host=host))
        log.info("%s is open, so it is held again", host)

    def withdraw_if_held_by_playbook(self, host: str) -> None:
        if _not_held(host) in self._journal.findings and not self.wants_hold(host):
            self._withdraw_warning(host)

    def _withdraw_warning(self, host: str) -> None:
        kept = []
        for finding in self._journal.findings:
            if finding.code != "gpus_not_held" or finding.host != host:
                kept.append(finding)
        self._journal.findings = kept


def _not_held(host: str) -> Finding:
    message = (
        f"Kubernetes may give away the GPUs of {host}. Its placeholder pod went while it was "
        "closed, and the supervisor cannot reach the cluster to make another."
    )
    return Finding("gpus_not_held", message, "Run the train playbook again.", "warning", host)
