"""One run of the repair playbook: chooses the hosts, and repairs them a wave at a time.

selection.py  who is repaired, and how many at once
claims.py     keeps two repairs apart, and stores their progress
wave.py       takes a few hosts from out to in
steps.py      what is done to the hosts and the cluster
cases.py      the results and the summary
"""

from __future__ import annotations

from ...module_utils._common.findings import Finding, FleetError, errors
from ...module_utils._repair.progress import Entry
from .._common.fleet import Fleet
from .._dataset.stager import Display
from . import selection
from .cases import Case, RepairResult, results_of
from .claims import Claims
from .options import RepairOptions, require_sensible
from .owners import owners_here
from .reasons import left_out
from .selection import Standing
from .steps import Steps
from .store import Entries, Store
from .wave import Wave


def repair(
    options: RepairOptions, fleet: Fleet, display: Display, *, check_mode: bool
) -> dict[str, RepairResult]:
    require_sensible(options)
    steps = Steps(options, fleet, display, check_mode=check_mode)
    store = Store(fleet, steps.whole_fleet, check_mode=check_mode)
    with owners_here(take_over=options["take_over"], check_mode=check_mode) as owners:
        job = Repair(options, steps, Claims(store, owners), check_mode=check_mode)
        return results_of(job.run(fleet.taking_part(None)))


class Repair:
    def __init__(
        self, options: RepairOptions, steps: Steps, claims: Claims, *, check_mode: bool
    ) -> None:
        self._options = options
        self._steps = steps
        self._claims = claims
        self._check_mode = check_mode
        self._named = options["select"] == "all"
        self._cases: dict[str, Case] = {}
        self._health: dict[str, list[Finding]] = {}

    def run(self, hosts: list[str]) -> list[Case]:
        """A case for each host. One that fails does not stop the others."""
        self._cases = {host: Case(host) for host in hosts}
        self._health = self._steps.survey(hosts)
        if not self._named:
            selection.require_some_contact(self._health)
        self._claims.store.refresh()
        entries = self._claims.store.entries()
        standings = self._steps.standings(self._steps.whole_fleet)
        waiting = self._choose(hosts, entries, standings)

        def is_obsolete(host: str, entry: Entry) -> bool:
            is_as_seen = host in self._cases and entry == entries.get(host)
            return is_as_seen and not selection.is_current(entry, standings[host])

        try:
            if self._check_mode:
                self._rehearse(waiting, standings)
            else:
                self._repair_in_waves(waiting)
        except FleetError as error:
            self._break_off(error.finding)
        try:
            self._claims.release(is_obsolete)
        except FleetError as error:  # the next repair will take this one for interrupted
            self._cases[hosts[0]].add([error.finding.as_warning()])
        return list(self._cases.values())

    def _choose(
        self, hosts: list[str], entries: Entries, standings: dict[str, Standing]
    ) -> list[str]:
        """Those to repair, in order. Each of the others gets its verdict."""
        of_others = self._claims.of_others(entries)
        chosen = []
        faulty = set()
        for host in hosts:
            entry = entries.get(host)
            standing = standings[host]
            faults = errors(self._health[host])
            why = selection.why_faulty(entry, standing, faults)
            case = self._cases[host] = Case(host, why, self._health[host])
            if why:
                faulty.add(host)

            if host in of_others:
                self._leave(case, of_others[host])
            elif not why and self._claims.came_back_before_interruption(entry, standing):
                case.verdict = "returned"
                case.notes.append("came back before the last repair was interrupted.")
            elif why and not self._named and selection.is_operators(entry, standing):
                self._leave(case, left_out(host, standing))
            elif not self._named and selection.is_only_unreadable(entry, standing, faults):
                case.verdict = "not_started"
                case.add(faults)
            elif why or self._named:
                case.why = why or "named in --limit"
                case.verdict = "not_started"
                chosen.append(host)
        return selection.in_order(chosen, standings, faulty)

    def _leave(self, case: Case, finding: Finding) -> None:
        """The host is in someone else's hands. That is a failure only if it was asked for."""
        case.verdict = "not_started"
        case.add([finding if self._named else finding.as_warning()])

    def _repair_in_waves(self, waiting: list[str]) -> None:
        while waiting:
            hosts, waiting = self._claim(waiting)
            if not hosts:
                return
            self._wave_of(hosts).run()
            # Meanwhile another repair or an operator may have mended the next ones.
            self._health.update(self._steps.read_health(waiting[: self._options["at_once"]]))

    def _rehearse(self, waiting: list[str], standings: dict[str, Standing]) -> None:
        """Nothing changes between its waves, so one look at the fleet does for all."""
        waves, refusals = selection.all_waves(
            waiting,
            standings,
            self._claims.of_others(self._claims.store.entries()),
            self._options["at_once"],
            self._options["max_out_percent"],
        )
        self._refuse(refusals)
        hosts = [host for host in waiting if host not in refusals]
        if hosts:
            self._claims.store.change(lambda entries: self._enter(hosts, entries, standings))
            self._wave_of(hosts).rehearse(waves)

    def _wave_of(self, hosts: list[str]) -> Wave:
        cases = [self._cases[host] for host in hosts]
        return Wave(self._options, self._steps, self._claims, cases)

    def _claim(self, waiting: list[str]) -> tuple[list[str], list[str]]:
        """The hosts of the next wave, and those that go on waiting."""

        def decide(entries: Entries) -> tuple[list[str], list[str]]:
            # After the entries were read: a host that another repair closes is in one or both.
            # All Nodes, as no selector finds one that only our annotation or taint closes.
            standings = self._steps.standings(self._steps.whole_fleet)
            chosen = self._choose(waiting, entries, standings)
            wave = selection.next_wave(
                chosen,
                standings,
                self._claims.of_others(entries),
                self._options["at_once"],
                self._options["max_out_percent"],
            )
            self._refuse(wave.refusals)
            self._enter(wave.hosts, entries, standings)
            return wave.hosts, [host for host in chosen if host not in wave.hosts]

        self._claims.store.refresh()
        return self._claims.store.change(decide)

    def _refuse(self, refusals: dict[str, Finding]) -> None:
        for host, refusal in refusals.items():
            self._cases[host].add([refusal])

    def _enter(self, hosts: list[str], entries: Entries, standings: dict[str, Standing]) -> None:
        for host in hosts:
            case = self._cases[host]
            entries[host] = self._claims.entry_for(case, entries.get(host), standings[host])
            case.out_reason = entries[host]["out_reason"] or standings[host].out_reason

    def _break_off(self, fault: Finding) -> None:
        """The orchestrator or the cluster has failed. What is done so far is still reported."""
        for case in self._cases.values():
            is_waiting = case.verdict == "not_started" and not case.findings
            if is_waiting or case.verdict == "unfinished":
                case.add([fault])
