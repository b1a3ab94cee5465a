"""Tries ports in rounds until each is cleared or named.

The NCCL check's isolation chooses the pairs, for each rail on its own and for all in one round.
"""

from __future__ import annotations

import statistics
from collections import Counter, defaultdict
from collections.abc import Callable

from ...module_utils._common.findings import Finding
from .._nccl.bandwidth_floor import typical_bandwidth
from .._nccl.check_folder import CheckFolder
from .._nccl.isolation import Diagnosis, PairResult
from .._nccl.partner_pool import PartnerPool
from .endpoints import Endpoint
from .options import RdmaOptions
from .trials import SLOW_FIX, JudgedTrial, Replies, Trial, judge, last_complaint
from .waves import Backlog, Wave, WaveOutcome

_Rail = tuple[int, int]  # the fabric's number, and the rail's in it


class Investigation:
    def __init__(
        self,
        endpoints: list[Endpoint],
        options: RdmaOptions,
        run_wave: Callable[[Wave], WaveOutcome],
        folder: CheckFolder,
    ) -> None:
        self.rounds = 0
        self.judged: list[JudgedTrial] = []  # oldest first
        self.dropped: dict[str, Finding] = {}  # by host, why; it takes no further part
        self.refused_gpu: dict[Endpoint, str] = {}  # perftest's last words on its GPU memory
        self.good: set[Endpoint] = set()
        self.bad: set[Endpoint] = set()
        self.bad_links: list[Trial] = []
        self._endpoints = {str(endpoint): endpoint for endpoint in endpoints}
        self._options = options
        self._run_wave = run_wave
        self._folder = folder

    def run(self) -> None:
        while True:
            diagnoses = self._diagnose()
            trials = []
            for diagnosis in diagnoses:
                for one, other in diagnosis.next_round():
                    trials.append(Trial(self._endpoints[one], self._endpoints[other]))
            if not trials:
                trials = self._trials_across_rails(diagnoses)
            if not trials:
                return
            self._run_round(trials)

    def _diagnose(self) -> list[Diagnosis]:
        """Also brings `good`, `bad` and `bad_links` up to date."""
        racks: dict[_Rail, dict[str, str | None]] = defaultdict(dict)
        for name, endpoint in self._endpoints.items():
            if endpoint.host.name not in self.dropped:
                racks[_rail_of(endpoint)][name] = endpoint.host.rack
        results: dict[_Rail, list[PairResult]] = defaultdict(list)
        for judged in self.judged:
            trial = judged.trial
            # The rails may not be joined at all, so a failure between two says nothing.
            if judged.passed or not trial.crosses_rails:
                pair = (str(trial.first), str(trial.second))
                results[_rail_of(trial.first)].append(PairResult(pair, judged.passed))

        diagnoses = [Diagnosis(racks[rail], results[rail]) for rail in racks]
        self.good = set()
        self.bad = set()
        self.bad_links = []
        for diagnosis in diagnoses:
            self.good.update(self._endpoints[name] for name in diagnosis.good)
            self.bad.update(self._endpoints[name] for name in diagnosis.bad)
            for one, other in diagnosis.bad_links:
                self.bad_links.append(Trial(self._endpoints[one], self._endpoints[other]))
        return diagnoses

    def _trials_across_rails(self, diagnoses: list[Diagnosis]) -> list[Trial]:
        """A rail without a good port borrows one. So even two hosts can show whose port is bad."""
        tried = {judged.trial.first for judged in self.judged if judged.trial.crosses_rails}
        partners = _GoodPartners([each for each in self._endpoints.values() if each in self.good])
        trials = []
        for diagnosis in diagnoses:
            if diagnosis.good:
                continue
            for name in diagnosis.suspects:
                suspect = self._endpoints[name]
                if suspect not in tried and (partner := partners.take_for(suspect)):
                    trials.append(Trial(suspect, partner))
        return trials

    def _run_round(self, trials: list[Trial]) -> None:
        self.rounds += 1
        backlog = Backlog(trials)
        while wave := backlog.next_wave(2 * self._options["max_parallel"], self.dropped):
            outcome = self._run_wave(wave)
            self.dropped.update(outcome.dropped)
            backlog.add(self._take_in(outcome))
        _mark_outliers(self.judged, self._options["outlier_ratio"])

    def _take_in(self, outcome: WaveOutcome) -> list[Trial]:
        """Judges the trials. Returns those that must be run again, with other memory."""
        again = []
        refused: dict[Endpoint, str] = {}
        for trial, replies in outcome.replies.items():
            refusals = _refusals_of_gpu_memory(replies)
            if refusals:
                refused.update(refusals)
                again.append(trial)
                continue
            log = self._folder.keep_log(self.rounds, _log_name(trial), outcome.logs[trial])
            self.judged.append(judge(trial, replies, self.rounds, log, self._options["seconds"]))
        for endpoint in refused:
            del endpoint.memories[0]
        self.refused_gpu.update(refused)
        return again


class _GoodPartners:
    """The good ports that one round lends to other rails."""

    def __init__(self, good: list[Endpoint]) -> None:
        self._trials_of: Counter[Endpoint] = Counter()
        self._of_host: dict[str, set[Endpoint]] = defaultdict(set)
        by_fabric = defaultdict(list)
        by_rack = defaultdict(list)
        for endpoint in good:
            self._of_host[endpoint.host.name].add(endpoint)
            by_fabric[endpoint.fabric].append(endpoint)
            by_rack[endpoint.fabric, endpoint.host.rack].append(endpoint)
        self._in_fabric = {key: PartnerPool(by_fabric[key], self._trials_of) for key in by_fabric}
        self._in_rack = {key: PartnerPool(by_rack[key], self._trials_of) for key in by_rack}

    def take_for(self, suspect: Endpoint) -> Endpoint | None:
        """One of its own rack if there is any, so that no uplink is in the way."""
        in_rack = self._in_rack.get((suspect.fabric, suspect.host.rack))
        in_fabric = self._in_fabric.get(suspect.fabric)
        for pool in (in_rack, in_fabric):
            if pool and (partner := pool.least_used(self._of_host[suspect.host.name])):
                self._trials_of[partner] += 1
                return partner
        return None


def _rail_of(endpoint: Endpoint) -> _Rail:
    return endpoint.fabric, endpoint.rail


def _refusals_of_gpu_memory(replies: Replies) -> dict[Endpoint, str]:
    """The ends that could not have their memory and have another to try, each with the reason."""
    refusals = {}
    for endpoint, reply in replies.items():
        if len(endpoint.memories) > 1 and reply["runs"][-1]["exit_code"] != 0:
            symptom, line = last_complaint(reply)
            if symptom.code == "rdma_memory_refused":
                refusals[endpoint] = line
    return refusals


def _log_name(trial: Trial) -> str:
    """As node1-mlx5_0-1-with-node2-mlx5_0-1."""
    ends = [f"{each.host.name}-{each.nic['name']}-{each.nic['port']}" for each in trial]
    return "-with-".join(ends)


def _mark_outliers(trials: list[JudgedTrial], ratio: float) -> None:
    """Each round changes what is typical, so earlier trials are judged anew."""
    comparable: dict[object, list[JudgedTrial]] = defaultdict(list)
    for judged in trials:
        if judged.own_fault is None:
            first, second = judged.trial
            comparable[first.fabric, first.uses_gpu + second.uses_gpu].append(judged)

    for alike in comparable.values():
        typical = _typical_gbit(alike)
        for judged in alike:
            judged.outlier = None
            if judged.slower_gbit < typical * ratio:
                message = f"{judged.slower_direction()}, where like ports reach {typical:.3g}."
                judged.outlier = Finding("rdma_outlier", message, SLOW_FIX)


def _typical_gbit(trials: list[JudgedTrial]) -> float:
    """Each host counts once, as a slow one slows all the ports of its partner too."""
    best_of_port: dict[Endpoint, float] = defaultdict(float)
    for judged in trials:
        for endpoint in judged.trial:
            best_of_port[endpoint] = max(best_of_port[endpoint], judged.slower_gbit)
    by_host: dict[str, list[float]] = defaultdict(list)
    for endpoint, gbit in best_of_port.items():
        by_host[endpoint.host.name].append(gbit)
    return typical_bandwidth([statistics.median_high(rates) for rates in by_host.values()])
