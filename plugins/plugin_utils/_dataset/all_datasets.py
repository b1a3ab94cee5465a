"""The role's one task: stages each host's datasets, one dataset after another.

Hosts that declare a dataset alike share its transfer. One call inspects all of a host's datasets.
"""

from __future__ import annotations

import time
from collections.abc import Mapping
from dataclasses import dataclass, field, replace

from ...module_utils._common.findings import Finding, FleetError, from_dicts
from ...module_utils._common.module import Request, request
from ...module_utils._common.text import some
from ...module_utils._dataset import node
from ...module_utils._dataset.protocol import Inspection, InspectReply
from .._common.fingerprint import fingerprint
from .._common.fleet import Fleet, controller_fault
from .declared import Dataset, without_origin
from .hosts import inspect_several, mark_failed
from .labels import Labeller
from .options import DatasetStageOptions
from .prior import FRESH, Prior
from .results import DatasetStageResult, HostResult
from .spec import needs_listing, spec_of
from .stager import Display
from .staging import Staging


@dataclass
class _Turn:
    dest: str  # as it was declared
    hosts: list[str]
    options: DatasetStageOptions | FleetError  # or why they are refused
    prior: Prior = field(default_factory=Prior)


class AllDatasets:
    def __init__(self, fleet: Fleet, display: Display, *, check_mode: bool) -> None:
        self._fleet = fleet
        self._display = display
        self._check_mode = check_mode
        self._labeller = Labeller(fleet, check_mode=check_mode)

    def run(
        self,
        datasets: list[Dataset],
        from_visit: Mapping[str, Mapping[str, Inspection]],
        *,
        ignore_errors: bool = False,
    ) -> dict[str, list[DatasetStageResult]]:
        """Each host's results. As with tasks, a host that fails takes no part in what follows.

        `from_visit` has each host's inspections, by the fingerprint of their specs.
        """
        turns = [self._turn_of(dataset) for dataset in datasets]
        self._inspect_all(turns, from_visit)
        inspected_at = time.monotonic()

        results: dict[str, list[DatasetStageResult]] = {}
        failed: set[str] = set()
        for number, turn in enumerate(turns):
            changed = []
            hosts = [host for host in turn.hosts if host not in failed]
            for host, result in self._stage(turn, hosts).items():
                results.setdefault(host, []).append(result)
                if result["changed"]:
                    changed.append(host)
                if result.get("failed") and not ignore_errors:
                    failed.add(host)
            if changed:
                verb = "would change" if self._check_mode else "changed"
                self._display.display(f"{turn.dest}: {verb} on {some(changed)}")

            # One dataset may be the source of the next, or take its place.
            has_written = bool(changed) and not self._check_mode
            if has_written or time.monotonic() - inspected_at > FRESH:
                self._labeller.forget_nodes()
                for later in turns[number + 1 :]:
                    later.prior.outdate()
        return results

    def _turn_of(self, dataset: Dataset) -> _Turn:
        dest = str(dataset.options.get("dest", "a dataset"))
        try:
            options = dataset.validated(self._fleet)
        except FleetError as error:
            return _Turn(dest, dataset.hosts, error)
        hosts = self._fleet.with_hosts(dataset.hosts).taking_part(options["hosts"])
        return _Turn(dest, hosts, options)

    def _inspect_all(
        self, turns: list[_Turn], from_visit: Mapping[str, Mapping[str, Inspection]]
    ) -> None:
        requests: dict[str, list[Request[InspectReply]]] = {}
        asked_for: dict[str, list[_Turn]] = {}
        for turn in turns:
            # Until its turn, nothing may be written where a later dataset is to go.
            read_only = self._check_mode or turn is not turns[0]
            for host, inspect in _inspections_for(turn, from_visit, read_only=read_only).items():
                requests.setdefault(host, []).append(inspect)
                asked_for.setdefault(host, []).append(turn)
        for host, answers in inspect_several(self._fleet, requests).items():
            for turn, answer in zip(asked_for[host], answers):
                turn.prior.answers[host] = answer

    def _stage(self, turn: _Turn, hosts: list[str]) -> dict[str, DatasetStageResult]:
        if not hosts:
            return {}
        if isinstance(turn.options, FleetError):
            return _all_failed(turn, hosts, turn.options)
        try:
            return Staging(
                turn.options,
                self._fleet.with_hosts(hosts),
                self._display,
                check_mode=self._check_mode,
                prior=turn.prior,
                labeller=self._labeller,
            ).run()
        except FleetError as error:
            return _all_failed(turn, hosts, error)
        except OSError as error:
            return _all_failed(turn, hosts, controller_fault(error))


def as_one(results: list[DatasetStageResult]) -> HostResult:
    """One host's result of the task. Each error in it names its dataset."""
    combined = HostResult(changed=False, datasets=[], diff=[], findings=[])
    findings = []
    for result in results:
        if result["changed"]:
            combined["changed"] = True
        if result.get("diff"):
            combined["diff"].append(result["diff"])
        if not result.get("failed"):
            combined["datasets"].append(result)
        for finding in from_dicts(result["findings"]):
            message = finding.message
            if finding.severity == "error" and result["dest"] not in message:
                message = f"{result['dest']}: {message}"
            findings.append(replace(finding, message=message))
    combined["findings"] = [finding.as_dict() for finding in findings]
    if len(combined["datasets"]) < len(results):
        mark_failed(combined, findings)
    return combined


def refusal(finding: Finding) -> HostResult:
    """For a host that came to none of its datasets."""
    result = as_one([])
    mark_failed(result, [finding])
    return result


def _inspections_for(
    turn: _Turn, from_visit: Mapping[str, Mapping[str, Inspection]], *, read_only: bool
) -> dict[str, Request[InspectReply]]:
    """Those that its first pass will want, by host. It notes what the visit has found."""
    options = turn.options
    if isinstance(options, FleetError) or options["state"] != "present" or not turn.hosts:
        return {}
    try:
        spec = spec_of(options)
    except FleetError:  # its turn will say so
        return {}

    name = fingerprint(without_origin(spec))
    for host in turn.hosts:
        if name in from_visit.get(host, {}):
            turn.prior.from_visit[host] = from_visit[host][name]

    requests = {}
    if not turn.prior.visit_found_whole(turn.hosts):
        inspect = request(node.inspect, spec=spec, read_origin=False, check_mode=read_only)
        requests = dict.fromkeys(turn.hosts, inspect)
    if needs_listing(spec):
        reader = turn.hosts[0]
        requests[reader] = request(node.inspect, spec=spec, read_origin=True, check_mode=read_only)
    return requests


def _all_failed(turn: _Turn, hosts: list[str], error: FleetError) -> dict[str, DatasetStageResult]:
    results = {}
    for host in hosts:
        results[host] = DatasetStageResult(dest=turn.dest, changed=False, findings=[])
        mark_failed(results[host], [error.finding.on(host)])
    return results
