"""A supervised run's dealings with Kubernetes, which cannot see the run's own processes."""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import contextmanager

from ...module_utils._common.findings import Finding, FleetError
from ...module_utils._common.text import some
from ...module_utils._kube import dra, holds
from ...module_utils._kube.api import Api, ApiError
from ...module_utils._kube.busy import GpuHolders
from ...module_utils._kube.kinds import NODE
from ...module_utils._supervisor import placeholder
from ...module_utils._supervisor.cordons.protocol import Closed, ClusterView, Rules
from ...module_utils._supervisor.cordons.rules import closed_to_run
from .._common.fleet import Fleet
from .._history import recording
from .options import SupervisedRunOptions


class RunInCluster:
    """Does nothing where there is no cluster, or once a request to it has failed.

    An API server that is down must not keep a run from being started, reattached or stopped.
    """

    def __init__(self, options: SupervisedRunOptions, fleet: Fleet) -> None:
        self.changed = False
        self.findings: list[Finding] = []  # warnings
        self._run = options["name"]
        self._options = options["placeholder"]
        self._run_options = options
        self._fleet = fleet
        self._api: Api | None = None  # for the placeholders
        self._is_down = False
        if self._options["enabled"]:
            self._api = fleet.optional_cluster(options)

    def view(self, hosts: list[str]) -> ClusterView | None:
        """Which of the hosts are closed, and how the supervisor can see that for itself."""
        options = self._run_options
        try:
            api = self._api or self._fleet.optional_cluster(options)
        except FleetError as error:
            self.findings.append(_cordons_unseen(self._run, error.finding))
            return None
        if api is None:
            return None
        view = ClusterView(
            access=api.whereabouts(),
            rules=Rules(
                ignore_cordons=options["ignore_cordons"],
                ignore_nccl_check=options["ignore_nccl_check"],
                ignore_burn_check=options["ignore_burn_check"],
            ),
            nodes={host: self._fleet.node_name(host) for host in hosts},
            placeholder=self._options if self._options["enabled"] else None,
            closed=None,
        )
        if not self._is_down:  # which has been reported
            try:
                view["closed"] = _closed_hosts(api, view)
            except FleetError as error:
                self.findings.append(_cordons_unseen(self._run, error.finding))
        return view

    def gpu_pods(self, hosts: list[str]) -> dict[str, list[str]]:
        """By host, the pods and claims that hold its GPUs, if any do. Placeholders are none."""
        if self._api is None:
            return {}
        by_host = {}
        with self._warning_on_failure():
            holders = GpuHolders(self._api, ignoring=holds.LABEL)
            for host in hosts:
                node = self._fleet.node_name(host)
                if holders.on(node):
                    by_host[host] = holders.on(node)
                doubt = holders.doubt_about(node)
                if doubt:
                    self.findings.append(doubt.on(host))
        return by_host

    def hold(self, folders: dict[str, str]) -> None:
        """`folders` has, by host, the one that keeps its placeholder pod alive."""
        if self._api is None:
            return
        with self._warning_on_failure():
            by_node = {self._fleet.node_name(host): folder for host, folder in folders.items()}
            changed, findings = placeholder.hold(self._api, self._run, by_node, self._options)
            self.changed |= changed
            self.findings += findings
            by_dra = dra.nodes_with_gpus(self._api).intersection(by_node)
            if by_dra:
                self.findings.append(_not_held_from_dra(sorted(by_dra)))

    def release(self, *, check_mode: bool) -> None:
        if self._api is None:
            return
        # Nothing is left to hold.
        self.findings = [each for each in self.findings if each.code == "dra_unreadable"]
        with self._warning_on_failure():
            self.changed |= placeholder.release(
                self._api, self._run, self._options, check_mode=check_mode
            )

    def publish_events(self, hosts: list[str]) -> None:
        """The supervisor has only stored what happened on these hosts."""
        if self._api:
            self.findings += recording.record(self._fleet, {host: [] for host in hosts}, self._api)

    @contextmanager
    def _warning_on_failure(self) -> Iterator[None]:
        try:
            yield
        except FleetError as error:
            self._api = None
            self._is_down = not isinstance(error, ApiError)
            cause = error.finding
            message = f"The placeholder pods of {self._run} were left as they are. {cause.message}"
            self.findings.append(Finding("gpus_not_held", message, cause.fix, "warning"))


def _closed_hosts(api: Api, view: ClusterView) -> dict[str, Closed]:
    nodes = {node["metadata"]["name"]: node for node in api.each(NODE)}
    closed_hosts = {}
    for host, name in view["nodes"].items():
        closed = closed_to_run(nodes.get(name, {}), view["rules"])
        if closed:
            closed_hosts[host] = closed
    return closed_hosts


def _cordons_unseen(run: str, cause: Finding) -> Finding:
    message = f"The Nodes of {run} could not be read, and may be cordoned. {cause.message}"
    return Finding("cordons_unseen", message, cause.fix, "warning")


def _not_held_from_dra(nodes: list[str]) -> Finding:
    message = f"DRA may give away the GPUs of {some(nodes)}, as a placeholder holds no claim."
    fix = "Taint those Nodes for as long as the run lasts, or cordon them and set ignore_cordons."
    return Finding("gpus_not_held", message, fix, "warning")
