"""Gives every host of the next attempt the same newest whole save."""

from __future__ import annotations

import logging
from collections.abc import Awaitable, Iterable
from dataclasses import replace
from itertools import cycle

from ..._common.findings import Finding, FleetError
from ..._common.text import some
from ..journal import Attempt
from ..protocol import call_to
from . import copies
from .catalog import holders_of, is_empty
from .folders import Folders
from .judging import without_none
from .protocol import EMPTY_PART, CheckpointCalls, Edits, Pointer, Restored, Save, Unjudged
from .restore_plan import RestorePlan, paths_in
from .snapshots import ReportFinding, Snapshots
from .sources import sources_of

_FAN_OUT = 4  # hosts that one host serves at a time
_MOST_HOLDERS = 16  # of one part. If all hosts' parts are the same, each host has every one.
_PUT_IT_BACK = (
    "If that save can be had, stop the run, put its files into checkpoint_dir, and restart."
)

log = logging.getLogger("supervisor")


class Unready(Exception):
    """The launch must wait."""

    def __init__(self, problems: list[Finding]) -> None:
        super().__init__()
        self.problems = problems


class Recovery:
    def __init__(self, folders: Folders, snapshots: Snapshots, report: ReportFinding) -> None:
        self._folders = folders
        self._snapshots = snapshots
        self._catalog = folders.catalog
        self._journal = folders.journal
        self._report = report

    async def before_launch(self, hosts: list[str]) -> Save:
        """Returns the save that all of `hosts` now have. Raises Unready."""
        self._folders.forget_all()
        problems = await self._folders.open(hosts)
        if problems:
            raise Unready(problems)
        if not self._catalog.saves:
            await self._open_others(self._folders.nodes.settings["routes"])
            self._require_newest_record()
            self._learn_saves()
        await self._conclude_last_attempt(hosts)
        save = await self._newest_within_reach()
        # From here on, the last attempt's files may be moved.
        self._catalog.concluded = self._journal.next_number - 1
        if save is None:
            save = await self._take_as_found(hosts)
            self._note_inheritance(hosts, save)
        else:
            save = await self._with_edits(hosts, save)
        await self._restore(hosts, save, edits={})
        self._note_holders(save)
        return save

    async def recall_saves(self, attempt: Attempt, hosts: Iterable[str]) -> bool:
        """For a journal that is new, or was made anew. It asks `hosts` first.

        Returns False, and learns nothing, if a silent host of the attempt may have a newer list.
        """
        if self._catalog.saves:
            return True
        await self._open_others(hosts)
        if self._unlisted_save():
            await self._open_others(self._folders.nodes.settings["routes"])
        if self._unlisted_save() and self._folders.not_opened(attempt.hosts):
            return False
        self._learn_saves()
        return True

    def after_failure(self, attempt: Attempt) -> None:
        """Falls back to an earlier save if the script could not load the one that it was given."""
        save = self._catalog.numbered(attempt.snapshot)
        if save is None or not self._could_not_load(attempt, save):
            return
        earlier = []
        given_up = set()
        for candidate in self._catalog.candidates:
            if candidate["generation"] < save["generation"]:
                earlier.append(candidate)
            else:
                given_up.add(candidate["generation"])
        # Only a save that may well be torn is given up for nothing at all.
        if not earlier or (is_empty(earlier[0]) and save["confirmed"]):
            return
        self._catalog.rejected += sorted(given_up)
        message = (
            f"The script could not load {_name_of(save)}, so the run goes back to "
            f"{_name_of(earlier[0])}. It said: {attempt.evidence}"
        )
        fix = "If the fault was in the code, mend it and restart: that tries the newest save again."
        self._report(Finding("checkpoint_rejected", message, fix, "warning", attempt.host))

    async def copy_aside(self, attempt: Attempt) -> str | None:
        """Where the save that the attempt was given now lies as plain files, safe from pruning."""
        save = self._catalog.numbered(attempt.snapshot)
        if save is None or is_empty(save):
            return None
        endpoints = await self._folders.endpoints([*attempt.hosts[:1], *holders_of(save)])
        some_others = list(endpoints)[:_MOST_HOLDERS]  # the restore gave them every part
        by_part = {}
        for part_id, holders in zip(save["parts"], save["holders"]):
            if part_id != EMPTY_PART:
                sources = dict.fromkeys([*holders, *some_others])
                by_part[part_id] = [endpoints[host] for host in sources if host in endpoints]
        call = call_to(CheckpointCalls.copy_aside, save=save, endpoints=by_part)
        try:
            place = await self._folders.ask(attempt.hosts[0], call)
        except FleetError as error:
            log.warning("%s", error)
            return None
        return f"{place} on {attempt.hosts[0]}"

    def _remembered_saves(self) -> list[Save]:
        remembered = []
        for opened in self._folders.opened.values():
            remembered += opened["record"]["saves"]
        return remembered

    def _unlisted_save(self) -> Pointer | None:
        """A few hosts of a large run may know of a save, and not what it consists of."""
        pointers = [opened["record"].get("pointer") for opened in self._folders.opened.values()]
        pointer = max(without_none(pointers), key=lambda each: each["number"], default=None)
        last_number = max((save["number"] for save in self._remembered_saves()), default=0)
        if pointer is None or pointer["number"] <= last_number:
            return None
        return pointer

    def _require_newest_record(self) -> None:
        pointer = self._unlisted_save()
        if pointer is None:
            return
        absent = self._folders.not_opened(pointer["hosts"])
        if absent:
            raise Unready([_only_on_absent_hosts(_name_by_number(pointer["number"]), absent)])

    def _learn_saves(self) -> None:
        self._catalog.learn(self._remembered_saves())
        pointer = self._unlisted_save()
        if pointer:
            self._report(_record_lost(_name_by_number(pointer["number"]), pointer["hosts"]))
            # Else a host that comes back with an old list would seem to know of newer saves.
            self._catalog.last_number = pointer["number"]

    def _could_not_load(self, attempt: Attempt, save: Save) -> bool:
        has_trained = attempt.last_progress is not None
        if has_trained or is_empty(save):
            return False
        if attempt.cause == "bad_checkpoint":
            return True
        if attempt.cause != "user_error":
            return False
        folder = self._catalog.folder.rstrip("/") + "/"
        if folder in (attempt.evidence or ""):
            return True
        # After a restart, any other error is likelier to come from what the user changed.
        is_by_this_code = save["number"] > (self._journal.counted[0].snapshot or 0)
        return is_by_this_code and not save["confirmed"]

    async def _conclude_last_attempt(self, hosts: list[str]) -> None:
        """It may have gone on saving while its hosts were out of reach, or had no supervisor."""
        journal = self._journal
        if not self._catalog.saves:
            return
        if journal.attempts:
            # Even if it finished, not all that is there by now need be its work.
            attempt = replace(journal.attempts[-1], cause=None)
            attempt_id = journal.attempt_id(attempt)
            if self._catalog.concluded >= attempt.number:
                return
        else:
            last = self._last_unjudged()
            if last is None:
                return
            attempt = Attempt(0, last["hosts"], last["started"])
            attempt_id = last["attempt_id"]
        present = [host for host in attempt.hosts if not self._is_lost(host)]
        await self._snapshots.conclude(attempt, attempt_id, present, logged_step_at=None)
        await self._folders.open(list(self._folders.opened))  # for the parts that they have now
        silent = self._folders.not_opened(hosts)
        if silent:
            raise Unready([self._folders.last_problems[host] for host in silent])

    def _last_unjudged(self) -> Unjudged | None:
        attempts = []
        for opened in self._folders.opened.values():
            if opened["unjudged"]:
                attempts.append(opened["unjudged"])
        return max(attempts, key=lambda attempt: attempt["started"], default=None)

    def _is_lost(self, host: str) -> bool:
        return self._journal.suspects.get(host) == "node_lost"

    async def _open_others(self, hosts: Iterable[str]) -> None:
        routes = self._folders.nodes.settings["routes"]
        with_a_route = [host for host in hosts if host in routes]
        await self._folders.open(self._folders.not_opened(with_a_route))

    async def _newest_within_reach(self) -> Save | None:
        """None if there is no save to give, and no host to wait for."""
        candidates = self._catalog.candidates
        if not candidates:
            return None
        newest = candidates[0]
        if not self._is_within_reach(newest):
            holders = []
            for save in candidates:
                holders += holders_of(save)
            await self._open_others([*holders, *self._folders.nodes.settings["spares"]])

        chosen = None
        skipped = []
        for save in candidates:
            if self._is_within_reach(save):
                chosen = save
                break
            skipped.append(save)
        if chosen and chosen["generation"] == newest["generation"]:
            for minor in skipped:
                self._catalog.saves.remove(minor)
            return chosen

        absent = self._folders.not_opened(holders_of(newest))
        if absent and _would_start_over(candidates, chosen):
            raise Unready([_only_on_absent_hosts(_name_of(newest), absent)])
        self._catalog.rejected += sorted({save["generation"] for save in skipped})
        self._report(_fell_back(newest, chosen, absent))
        return chosen

    def _is_within_reach(self, save: Save) -> bool:
        sources = sources_of(save, self._folders.opened)
        return all(of_part.whole for of_part in sources.values())

    async def _take_as_found(self, hosts: list[str]) -> Save:
        outcome = await self._snapshots.take_as_found(hosts)
        if isinstance(outcome, list):
            raise Unready(outcome)
        for host, part_id in zip(hosts, outcome["parts"]):
            if host in self._folders.opened:
                self._folders.opened[host]["parts"].append(part_id)
                self._folders.opened[host]["stored"].append(part_id)
        return outcome

    def _note_inheritance(self, hosts: list[str], save: Save) -> None:
        others: set[str] = set()
        for host in hosts:
            others.update(self._folders.opened[host]["other_runs"])
        if others and not is_empty(save):
            message = (
                f"{self._catalog.folder} holds what the run {some(sorted(others))} saved, "
                "and the script may resume from that."
            )
            fix = "To train anew, choose another checkpoint_dir."
            self._report(Finding("checkpoint_inherited", message, fix, "warning"))

    async def _with_edits(self, hosts: list[str], save: Save) -> Save:
        """What somebody changed while the run was stopped is meant, and goes to all hosts."""
        last_hosts = set(self._journal.last_hosts or hosts)
        editors = [host for host in self._folders.one_for_each_disk(hosts) if host in last_hosts]
        edits, problems = await self._folders.ask_each(editors, call_to(CheckpointCalls.edits))
        if problems:
            raise Unready(problems)
        emptied = [host for host in edits if edits[host]["emptied"]]
        if emptied:
            self._report(_filled_again(self._catalog.folder, save, emptied))
        edited = paths_in(edits)
        # Between two attempts of a live run, a change is likelier to be the script's late write.
        if not edited or self._journal.counted:
            return save
        log.info("taking in what was changed by hand: %s", some(edited))
        await self._restore(hosts, save, edits)
        return await self._take_as_found(hosts)

    async def _restore(self, hosts: list[str], save: Save, edits: dict[str, Edits]) -> None:
        """In waves, as each host that has the save can serve it to more."""
        plan = RestorePlan(self._folders, hosts, save, edits)
        waiting = self._folders.one_for_each_disk(hosts)
        served: list[str] = []
        helpers: dict[str, str] = {}

        def restore(host: str) -> Awaitable[Restored]:
            return self._folders.ask(host, plan.call_for(host, helpers.get(host)))

        while waiting:
            wave_size = _FAN_OUT * (len(served) + 1)
            wave = waiting[:wave_size]
            waiting = waiting[wave_size:]
            helpers.update(zip(wave, cycle(served)))
            restored, problems = await self._folders.nodes.each(wave, restore)
            for host in restored:
                self._note_moved(host, restored[host])
            if any(problem.code == "checkpoint_damaged" for problem in problems):
                self._give_up_on(save)
            if problems:
                raise Unready(problems)
            served += wave

    def _give_up_on(self, save: Save) -> None:
        self._catalog.rejected.append(save["generation"])
        self._report(_fell_back(save, self._catalog.newest, absent=[]))

    def _note_moved(self, host: str, restored: Restored) -> None:
        if restored["aside"]:
            message = (
                f"On {host}, {some(restored['moved'], 4)} belonged to no whole save, "
                f"and was moved to {restored['aside']}."
            )
            fix = "Delete that folder when you no longer need it."
            self._report(Finding("checkpoint_moved_aside", message, fix, "info", host))

    def _note_holders(self, save: Save) -> None:
        """A host that was lost keeps nothing safe, so its share is to be copied again."""
        opened = self._folders.opened
        sources = sources_of(save, opened)
        for position, part_id in enumerate(save["parts"]):
            if part_id == EMPTY_PART:
                save["holders"][position] = []
                continue
            holders = sources[part_id].stored[:_MOST_HOLDERS]
            for host in save["holders"][position]:
                if host not in opened and not self._is_lost(host):
                    holders.append(host)
            if not holders:
                holders = sources[part_id].whole[:1]
            save["holders"][position] = self._folders.one_for_each_disk(holders)
        copies.note_safety(self._folders, save)


def _would_start_over(candidates: list[Save], chosen: Save | None) -> bool:
    """To lose a run's very first save, just made, is no worse than to lose any other."""
    if chosen is None:
        return True
    is_as_first_found = chosen["generation"] == 1 or is_empty(chosen)
    later = {save["generation"] for save in candidates} - {chosen["generation"]}
    return is_as_first_found and (len(later) > 1 or candidates[0]["safe"])


def _only_on_absent_hosts(name: str, absent: list[str]) -> Finding:
    message = f"Only {some(absent)} can give {name}, and the run will not start over."
    fix = "Bring that host back. To start over, restart the run with another checkpoint_dir."
    return Finding("checkpoint_unreachable", message, fix)


def _record_lost(name: str, hosts: list[str]) -> Finding:
    message = f"The run goes on without {name}, as its record is gone from {some(hosts)}."
    return Finding("progress_lost", message, _PUT_IT_BACK, "warning", hosts[0])


def _filled_again(folder: str, save: Save, hosts: list[str]) -> Finding:
    message = f"{folder} was emptied on {some(hosts)}, and gets {_name_of(save)} back."
    fix = "To train anew, restart the run with another checkpoint_dir."
    return Finding("checkpoint_restored", message, fix, "warning", hosts[0])


def _fell_back(lost: Save, chosen: Save | None, absent: list[str]) -> Finding:
    why = "is missing or damaged on every host"
    if absent:
        why = f"was only on {some(absent)}"
    instead = "what is in the folder"
    if chosen:
        instead = _name_of(chosen)
    message = f"The run goes on from {instead}, as {_name_of(lost)} {why}."
    return Finding("progress_lost", message, _PUT_IT_BACK, "warning", next(iter(absent), None))


def _name_of(save: Save) -> str:
    if is_empty(save):
        return "an empty folder"
    if save["step"] is None:
        return _name_by_number(save["number"])
    return f"the save of step {save['step']}"


def _name_by_number(number: int) -> str:
    return f"the save in snapshot {number}"
