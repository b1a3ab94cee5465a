"""Probes hosts in rounds until each is cleared or named. The launcher does all the doing."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Callable, Iterator
from dataclasses import replace
from itertools import zip_longest

from ...module_utils._common.findings import Finding, Json
from .bandwidth_floor import outlier_ratio, usual
from .isolation import Diagnosis, Pair, all_pairs
from .outcome import Launcher, Outcome, Target, Trial
from .verdict import SLOW_FIX, Judged, measure

# Keeps a trial's logs, and returns their paths by host.
Keeper = Callable[[int, Trial, dict[str, Outcome]], dict[str, str]]


class Investigation:
    def __init__(
        self, targets: list[Target], options: Json, launch: Launcher, keep: Keeper
    ) -> None:
        self.targets = {target.host: target for target in targets}
        self.families = like_hosts(targets)
        self.judged: list[Judged] = []
        self.by_adapter: dict[str, list[Judged]] = {}
        self.not_started: dict[str, Finding] = {}
        self.rounds = 0
        self._options, self._launch, self._keep = options, launch, keep

    def run(self) -> None:
        options = self._options
        alone = bool(options["command"]) and not any(
            "{hosts}" in word for word in options["command"]
        )
        if options["isolate"] and not alone:
            self._isolate()
        # Whoever is left: everyone without isolation, else the hosts that have no peer.
        while groups := [hosts for hosts in map(self._unprobed, self.families) if hosts]:
            groups = [[host] for hosts in groups for host in hosts] if alone else groups
            self._round([self._trial(*hosts) for hosts in groups])
        if options["per_nic"]:
            self._try_each_adapter()

    def diagnosis(self, family: list[str]) -> Diagnosis:
        racks = {host: self.targets[host].rack for host in family if host not in self.not_started}
        pairs = [each for each in self._of(family) if len(each.trial.hosts) == 2]
        return Diagnosis(
            racks, [((each.trial.hosts[0], each.trial.hosts[1]), each.passed) for each in pairs]
        )

    def _isolate(self) -> None:
        if self._options["all_pairs"]:
            for rounds in zip_longest(*map(all_pairs, self.families), fillvalue=list[Pair]()):
                self._round([self._trial(*pair) for pairs in rounds for pair in pairs])
        while pairs := [
            pair for family in self.families for pair in self.diagnosis(family).next_round()
        ]:
            self._round([self._trial(*pair) for pair in pairs])

    def _try_each_adapter(self) -> None:
        trials = []
        for diagnosis in map(self.diagnosis, self.families):
            for host, partner in zip(diagnosis.bad, list(diagnosis.good) * len(diagnosis.bad)):
                pair = (
                    replace(self.targets[partner], ranks=1),
                    replace(self.targets[host], ranks=1),
                )
                names = self._options["hcas"] or [port["name"] for port in self.targets[host].ports]
                trials += [Trial(pair, name) for name in dict.fromkeys(names)]
        for judged in self._probe(trials, self.rounds + 1):
            self.by_adapter.setdefault(judged.trial.hosts[1], []).append(judged)

    def _round(self, trials: list[Trial]) -> None:
        self.rounds += 1
        self.judged += self._probe(trials, self.rounds)
        for family in self.families:
            self._mark_outliers(self._of(family))

    def _probe(self, trials: list[Trial], number: int) -> Iterator[Judged]:
        while trials := [
            trial for trial in trials if self.not_started.keys().isdisjoint(trial.hosts)
        ]:
            wave, trials = _wave(trials, self._options["max_parallel"])
            for trial, outcomes in zip(wave, self._launch(wave)):
                faults = {
                    host: outcome.fault.on(host)
                    for host, outcome in outcomes.items()
                    if outcome.fault
                }
                self.not_started.update(faults)
                logs = self._keep(number, trial, outcomes)
                if not faults:  # else the peers only waited, which says nothing about them
                    yield Judged(trial, number, measure(trial, outcomes, self._options), logs)

    def _mark_outliers(self, trials: list[Judged]) -> None:
        best: dict[str, float] = defaultdict(float)
        for judged in (each for each in trials if each.sound):
            for host in judged.trial.hosts:
                best[host] = max(best[host], judged.busbw_gbs or 0)
        typical = usual(best.values())
        for judged in trials:
            judged.outlier = None
            if judged.sound and (seen := judged.busbw_gbs or 0) < typical * outlier_ratio(
                self._options
            ):
                message = (
                    f"Bus bandwidth reached {seen:.3g} GB/s, where like hosts reach {typical:.3g}."
                )
                judged.outlier = Finding("nccl_outlier", message, SLOW_FIX)  # type: ignore[arg-type]

    def _trial(self, *hosts: str) -> Trial:
        return Trial(tuple(self.targets[host] for host in hosts))

    def _of(self, family: list[str]) -> list[Judged]:
        members = set(family)
        return [judged for judged in self.judged if judged.trial.hosts[0] in members]

    def _unprobed(self, family: list[str]) -> list[str]:
        settled = {
            *self.not_started,
            *(host for judged in self._of(family) for host in judged.trial.hosts),
        }
        return [host for host in family if host not in settled]


def like_hosts(targets: list[Target]) -> list[list[str]]:
    """Hosts by GPU model and fabric. Others may be on another network, and are no measure for each other."""
    by_model: dict[str, dict[object, list[str]]] = defaultdict(lambda: defaultdict(list))
    for target in targets:
        design = (target.ports and target.ports[0]["link_layer"], len(target.ports), target.gpus)
        by_model[target.model][design].append(target.host)
    families = []
    for by_fabric in by_model.values():
        largest, *others = sorted(by_fabric.values(), key=len, reverse=True)
        # One host of a design of its own has more likely lost a part.
        families += [largest + [hosts[0] for hosts in others if len(hosts) == 1]]
        families += [hosts for hosts in others if len(hosts) > 1]
    return families


def _wave(trials: list[Trial], most: int) -> tuple[list[Trial], list[Trial]]:
    """Those that can run together, and the rest."""
    wave: list[Trial] = []
    rest, taken = [], set[str]()
    for trial in trials:
        if len(wave) < most and taken.isdisjoint(trial.hosts):
            wave.append(trial)
            taken.update(trial.hosts)
        else:
            rest.append(trial)
    return wave, rest
