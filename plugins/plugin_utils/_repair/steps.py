"""All that a repair asks of the hosts and the cluster, or does to them. It decides nothing."""

from __future__ import annotations

import time
from collections.abc import Mapping, Sequence
from pathlib import Path

from ...module_utils._common import state
from ...module_utils._common.findings import Finding
from ...module_utils._common.text import some
from ...module_utils._gpu.health.protocol import HealthResult
from ...module_utils._history.protocol import NewEvent
from ...module_utils._kube import cordon
from ...module_utils._kube.api import Api
from ...module_utils._kube.nodes import is_ready
from .._common.fleet import Fleet
from .._dataset.stager import Display
from .._gpu import link_counters
from .._history import recording
from .._history.reading import histories
from .._maintenance.maintenance import Maintenance
from .._maintenance.results import Outcome
from .._nccl.survey import nodes_named
from .._supervisor.out_hosts import out_hosts
from . import checks, evidence, peers, readiness, reboot, restaging
from .health import PoolHealth
from .idle import pools_of
from .options import RepairOptions
from .restaging import Findings
from .selection import Standing
from .standing_failures import failures_among

_POLL_SECONDS = 2


class Steps:
    """A fault of one host is a finding. One of the orchestrator or the cluster is a FleetError."""

    def __init__(
        self, options: RepairOptions, fleet: Fleet, display: Display, *, check_mode: bool
    ) -> None:
        self._pools = pools_of(fleet, fleet.batch)
        self.whole_fleet = list(self._pools)
        self._options = options
        self._fleet = fleet
        self._display = display
        self._check_mode = check_mode
        # Never optional: without it, a Node would be rebooted with its pods, and with no cordon.
        self._api = Api.of(options) if fleet.has_kubernetes() else None
        self._health = PoolHealth(fleet, self._pools)
        self._peer_finder = peers.PeerFinder(fleet, self._api, self._pools)
        self._maintenance = Maintenance(fleet, self._api, display.display, check_mode=check_mode)

    def standings(self, hosts: list[str]) -> dict[str, Standing]:
        out = out_hosts(self._fleet, hosts)
        names = [self._fleet.node_name(host) for host in hosts]
        nodes = nodes_named(self._api, names) if self._api else {}
        failed_checks = failures_among(self._fleet, nodes, hosts)
        standings = {}
        for host in hosts:
            node = nodes.get(self._fleet.node_name(host), {})
            reason = cordon.out_reason(node)
            if host in out:
                reason = out[host]["reason"]
            standings[host] = Standing(
                self._pools[host],
                reason,
                cordoned=cordon.why_closed(node) is not None,
                failed_checks=sorted(failed_checks[host]),
                is_node_ready=is_ready(node),
            )
        return standings

    def survey(self, hosts: list[str]) -> Findings:
        return self.read_health(self._health.with_pool_mates(hosts))

    def read_health(self, hosts: list[str]) -> Findings:
        findings = self._health.check(hosts)
        if not self._check_mode:
            self._warn(recording.record_health(self._fleet, self._health_of(hosts), self._api))
        return findings

    def check_health(self, hosts: list[str]) -> Findings:
        """Also brings the label gpu.health up to date."""
        findings = self.read_health(hosts)
        if self._api:
            labelled = restaging.label_health(self._fleet, self._api, self._health_of(hosts))
            for host, about_labels in labelled.items():
                findings[host] += about_labels
        return findings

    def unreachable(self, hosts: list[str]) -> Findings:
        findings = {}
        for host, answer in self.boot_ids(hosts).items():
            if isinstance(answer, Finding):
                findings[host] = [answer]
        return findings

    def await_contact(self, hosts: list[str]) -> None:
        deadline = time.monotonic() + self._options["reboot_timeout"]
        silent = list(self.unreachable(hosts))
        if silent:
            self.say("Waiting for the reboot of", silent)
        while silent and time.monotonic() < deadline:
            self._fleet.drop_connections(silent)
            time.sleep(_POLL_SECONDS)
            silent = list(self.unreachable(silent))

    def take_out(
        self, reasons: Mapping[str, str | None], waves: Sequence[list[str]] = ()
    ) -> dict[str, Outcome]:
        return self._maintenance.take_out(
            reasons,
            force=self._options["force"],
            wait_for_save=self._options["wait_for_save"],
            timeout=self._options["out_timeout"],
            waves=waves,
        )

    def collect_evidence(self, findings: Findings) -> dict[str, evidence.Evidence]:
        self.say("Keeping the evidence of", list(findings))
        folder = Path(self._options["output_dir"] or state.state_home() / "evidence")
        return evidence.collect_evidence(self._fleet, list(findings), findings, folder)

    def reboot_obstacles(self, hosts: list[str]) -> Findings:
        refusals = reboot.why_not_reboot(self._fleet, hosts)
        return {host: [refusal] for host, refusal in refusals.items()}

    def boot_ids(self, hosts: list[str]) -> dict[str, str | Finding]:
        return reboot.boot_ids(self._fleet, hosts)

    def reboot(self, boot_ids: Mapping[str, str]) -> dict[str, reboot.Rebooted]:
        return reboot.reboot(self._fleet, boot_ids, self._options["reboot_timeout"])

    def await_ready(self, hosts: list[str]) -> Findings:
        self.say("Waiting for the GPUs of", hosts)
        return readiness.await_ready(self._fleet, self._api, hosts, self._options["ready_timeout"])

    def count_link_errors(self, hosts: list[str]) -> None:
        """From now on. The work on the hosts explains those until now."""
        self._warn(link_counters.end_maintenance(self._fleet, hosts))

    def excuse_link_errors(self, hosts: list[str]) -> None:
        """From now on, as someone will pull their cables."""
        self._warn(link_counters.begin_maintenance(self._fleet, hosts))

    def checks_for(self, hosts: list[str]) -> dict[str, list[checks.ActiveCheck]]:
        return checks.checks_for(self._fleet, self._api, hosts)

    def ruled_out_by_mig(self, host: str) -> list[checks.ActiveCheck]:
        if host not in self._health.results:
            return []
        return checks.ruled_out_by_mig(self._health.results[host]["hardware"])

    def peers(
        self, hosts: list[str], exclude: list[str], waves: list[set[str]]
    ) -> dict[str, peers.PeerChoice]:
        return self._peer_finder.choose(hosts, exclude=exclude, waves=waves)

    def run_active_checks(
        self, due: Mapping[str, list[checks.ActiveCheck]], peer_of: Mapping[str, str | None]
    ) -> dict[str, checks.Proof]:
        self.say("Checking", list(due))
        say = self._display.display
        return checks.run_active_checks(self._fleet, self._api, due, peer_of, say)

    def restage(self, hosts: list[str]) -> Findings:
        self.say("Restaging", hosts)
        cluster = {"kubeconfig": self._options["kubeconfig"], "context": self._options["context"]}
        findings = restaging.restage_datasets(self._fleet, hosts, cluster, self._display)
        if self._api:
            of_mig = restaging.apply_mig_layouts(self._fleet, self._api, self._health_of(hosts))
            for host, about_mig in of_mig.items():
                findings[host] += about_mig
        return findings

    def label(self, hosts: list[str]) -> Findings:
        if not self._api:
            return {}
        return restaging.label_hardware(self._fleet, self._api, self._health_of(hosts))

    def repeat_offenders(self, hosts: list[str]) -> dict[str, Finding]:
        offenders = {}
        for host, history in histories(self._fleet, hosts).items():
            if history["repeat_offender"]:
                offenders[host] = Finding.from_dict(history["repeat_offender"])
        return offenders

    def put_back(self, hosts: list[str]) -> dict[str, Outcome]:
        self.say("Putting back", hosts)
        return self._maintenance.put_back(hosts, "it has passed its repair")

    def record(self, events: Mapping[str, NewEvent]) -> None:
        by_host = {host: [event] for host, event in events.items()}
        self._warn(recording.record(self._fleet, by_host, self._api))

    def say(self, doing: str, hosts: list[str]) -> None:
        if hosts:
            self._display.display(f"{doing} {some(hosts)}")

    def _health_of(self, hosts: list[str]) -> dict[str, HealthResult]:
        results = self._health.results
        return {host: results[host] for host in hosts if host in results}

    def _warn(self, warnings: list[Finding]) -> None:
        for warning in warnings:
            self._display.warning(str(warning))
