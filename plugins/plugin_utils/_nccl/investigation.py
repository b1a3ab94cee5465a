"""Probes hosts in rounds until each is cleared or named.

isolation.py chooses the pairs, the launcher runs them, and verdict.py judges each trial.
A round is the trials that were chosen together. It runs in waves, as a host takes part in one
trial at a time and `max_parallel` limits how many run at once.
"""

from __future__ import annotations

from collections import defaultdict, deque
from collections.abc import Callable, Iterable
from dataclasses import replace
from itertools import chain, cycle, zip_longest

from ...module_utils._common.findings import Finding
from .bandwidth_floor import outlier_ratio, typical_bandwidth
from .isolation import Diagnosis, Pair, PairResult, all_pairs
from .like_hosts import like_hosts
from .options import NcclOptions, command_spans_hosts
from .outcome import Launcher, Outcome, Target, Trial
from .verdict import SLOW_FIX, JudgedTrial, measure

# Takes a round's number, a trial and its outcomes. Stores the logs, and gives their paths by host.
KeepLogs = Callable[[int, Trial, dict[str, Outcome]], dict[str, str]]


class Investigation:
    """After `run`, each target is in `not_started` or has taken part in a trial of `judged`."""

    def __init__(
        self, targets: list[Target], options: NcclOptions, launch: Launcher, keep_logs: KeepLogs
    ) -> None:
        self.rounds = 0
        self.judged: list[JudgedTrial] = []  # oldest first
        self.by_adapter: dict[str, list[JudgedTrial]] = {}  # by bad host, with per_nic
        self.not_started: dict[str, Finding] = {}  # by host, why; it takes no further part
        self._targets = {target.host: target for target in targets}
        self._groups = like_hosts(targets)
        self._options = options
        self._launch = launch
        self._keep_logs = keep_logs

    def run(self) -> None:
        if self._options["isolate"] and not self._hosts_run_alone():
            if self._options["all_pairs"]:
                self._probe_all_pairs()
            self._isolate_bad_hosts()
        self._probe_the_rest()
        if self._options["per_nic"]:
            self._probe_adapters_of_bad_hosts()

    def diagnoses(self) -> list[Diagnosis]:
        """What the pairs so far prove, for each group of like hosts."""
        return [self._diagnosis(group) for group in self._groups]

    def _diagnosis(self, group: list[str]) -> Diagnosis:
        racks = {}
        for host in group:
            if host not in self.not_started:
                racks[host] = self._targets[host].rack
        results = []
        for judged in self._trials_of(group):
            if judged.trial.is_pair:
                one, other = judged.trial.hosts
                results.append(PairResult((one, other), judged.passed))
        return Diagnosis(racks, results)

    def _hosts_run_alone(self) -> bool:
        return bool(self._options["command"]) and not command_spans_hosts(self._options)

    # Choosing the trials.

    def _probe_all_pairs(self) -> None:
        schedules = [all_pairs(group) for group in self._groups]
        no_pairs: list[Pair] = []
        for pairs_by_group in zip_longest(*schedules, fillvalue=no_pairs):
            self._run_round(chain.from_iterable(pairs_by_group))

    def _isolate_bad_hosts(self) -> None:
        while True:
            pairs = []
            for diagnosis in self.diagnoses():
                pairs += diagnosis.next_round()
            if not pairs:
                return
            self._run_round(pairs)

    def _probe_the_rest(self) -> None:
        """Without isolation that is every host. With it, it is those that have no peer.

        A job that could not start on one of its hosts runs again without that one.
        """
        while True:
            jobs: list[list[str]] = []
            for group in self._groups:
                hosts = self._not_yet_probed(group)
                if self._hosts_run_alone():
                    jobs += [[host] for host in hosts]
                elif hosts:
                    jobs.append(hosts)
            if not jobs:
                return
            self._run_round(jobs)

    def _probe_adapters_of_bad_hosts(self) -> None:
        """These trials name no host, so they count as no round and stay out of `judged`."""
        trials = []
        for diagnosis in self.diagnoses():
            for bad_host, good_host in zip(diagnosis.bad, cycle(diagnosis.good)):
                trials += self._trials_by_adapter(bad_host, good_host)
        for judged in self._run_in_waves(trials, self.rounds + 1):
            _good_host, bad_host = judged.trial.hosts
            self.by_adapter.setdefault(bad_host, []).append(judged)

    def _trials_by_adapter(self, bad_host: str, good_host: str) -> list[Trial]:
        bad = replace(self._targets[bad_host], ranks=1)
        good = replace(self._targets[good_host], ranks=1)
        adapters = self._options["hcas"]
        if not adapters:
            adapters = [port["name"] for port in bad.ports]
        # Both ports of a dual-port adapter have its name.
        return [Trial((good, bad), adapter) for adapter in dict.fromkeys(adapters)]

    def _not_yet_probed(self, group: list[str]) -> list[str]:
        settled = set(self.not_started)
        for judged in self._trials_of(group):
            settled.update(judged.trial.hosts)
        return [host for host in group if host not in settled]

    def _trials_of(self, group: list[str]) -> list[JudgedTrial]:
        members = set(group)
        return [judged for judged in self.judged if judged.trial.targets[0].host in members]

    # Running them.

    def _run_round(self, hosts_of_each_trial: Iterable[Iterable[str]]) -> None:
        trials = []
        for hosts in hosts_of_each_trial:
            trials.append(Trial(tuple(self._targets[host] for host in hosts)))
        self.rounds += 1
        self.judged += self._run_in_waves(trials, self.rounds)
        for group in self._groups:
            self._mark_outliers_of(group)

    def _mark_outliers_of(self, group: list[str]) -> None:
        """Pairs within an NVLink rack are several times faster, and no measure for the others."""
        trials_of_group = self._trials_of(group)
        over_nvlink = [judged for judged in trials_of_group if judged.over_nvlink]
        over_network = [judged for judged in trials_of_group if not judged.over_nvlink]
        _mark_outliers(over_nvlink, outlier_ratio(self._options))
        _mark_outliers(over_network, outlier_ratio(self._options))

    def _run_in_waves(self, trials: list[Trial], round_number: int) -> list[JudgedTrial]:
        """The trials that started on all of their hosts. The others say nothing of any path."""
        judged = []
        waiting = deque(trials)
        while wave := self._take_wave(waiting):
            for trial, outcomes in zip(wave, self._launch(wave)):
                logs = self._keep_logs(round_number, trial, outcomes)
                faults = _faults_in(outcomes)
                if faults:
                    self.not_started.update(faults)
                else:
                    measurements = measure(trial, outcomes, self._options)
                    judged.append(JudgedTrial(trial, round_number, measurements, logs))
        return judged

    def _take_wave(self, waiting: deque[Trial]) -> list[Trial]:
        """Takes out the trials that can run together now, and forgets those that cannot start."""
        wave: list[Trial] = []
        later = []
        busy_hosts: set[str] = set()
        while waiting and len(wave) < self._options["max_parallel"]:
            trial = waiting.popleft()
            if any(host in self.not_started for host in trial.hosts):
                continue
            if busy_hosts.isdisjoint(trial.hosts):
                wave.append(trial)
                busy_hosts.update(trial.hosts)
            else:
                later.append(trial)
        waiting.extendleft(reversed(later))
        return wave


def _faults_in(outcomes: dict[str, Outcome]) -> dict[str, Finding]:
    faults = {}
    for host, outcome in outcomes.items():
        if outcome.fault:
            faults[host] = outcome.fault.on(host)
    return faults


def _mark_outliers(trials: list[JudgedTrial], ratio: float) -> None:
    """Fails the trials of one group that are much slower than its hosts typically are.

    Each round changes what is typical, so earlier trials are judged anew.
    """
    comparable = [judged for judged in trials if judged.passed_on_its_own]
    best_of_host: dict[str, float] = defaultdict(float)
    for judged in comparable:
        for host in judged.trial.hosts:
            best_of_host[host] = max(best_of_host[host], judged.busbw_or_zero)
    typical = typical_bandwidth(best_of_host.values())

    for judged in comparable:
        seen = judged.busbw_or_zero
        if seen < typical * ratio:
            message = (
                f"Bus bandwidth reached {seen:.3g} GB/s, where like hosts reach {typical:.3g}."
            )
            judged.outlier = Finding("nccl_outlier", message, SLOW_FIX)
        else:
            judged.outlier = None
