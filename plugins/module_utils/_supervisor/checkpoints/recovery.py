"""Gives every host of the next attempt the same newest whole save."""

from __future__ import annotations

import logging
from collections.abc import Sequence
from dataclasses import replace
from functools import partial

from ..._common.findings import Finding, FleetError
from ..._common.text import some
from ..journal import Attempt
from . import copies
from .catalog import holders_of, is_empty
from .folders import Folders
from .protocol import EMPTY_PART, Edits, Endpoint, Restored, Save
from .snapshots import Report, Snapshots

_FAN_OUT = 4  # hosts that one host serves at a time

log = logging.getLogger("supervisor")


class Unready(Exception):
    """The launch must wait."""

    def __init__(self, problems: list[Finding]) -> None:
        super().__init__()
        self.problems = problems


class Recovery:
    def __init__(self, folders: Folders, snapshots: Snapshots, report: Report) -> None:
        self._folders = folders
        self._snapshots = snapshots
        self._catalog = folders.catalog
        self._journal = folders.journal
        self._report = report

    async def before_launch(self, hosts: list[str]) -> Save:
        """Returns the save that all of `hosts` now have. Raises Unready."""
        self._folders.opened.clear()
        if problems := await self._folders.open(hosts):
            raise Unready(problems)
        await self.recall_saves(self._folders.nodes.settings["routes"])
        await self._conclude_last_attempt(hosts)
        save = await self._newest_within_reach()
        self._catalog.concluded = (
            self._journal.next_number - 1
        )  # from here on, its files may be moved
        if save is None:
            save = await self._take_as_found(hosts)
            self._note_inheritance(hosts, save)
        else:
            save = await self._with_edits(hosts, save)
        await self._restore(hosts, save)
        self._note_holders(save)
        return save

    async def recall_saves(self, hosts: Sequence[str]) -> None:
        """For a journal that is new, or was made anew."""
        if not self._catalog.saves:
            await self._open_others(hosts)
            self._catalog.learn(
                save for each in self._folders.opened.values() for save in each["saves"]
            )

    def after_failure(self, attempt: Attempt) -> None:
        """Falls back to an earlier save if the script could not load the one that it was given."""
        save = self._catalog.numbered(attempt.snapshot)
        if save is None or not self._could_not_load(attempt, save):
            return
        earlier = [
            each for each in self._catalog.candidates if each["generation"] < save["generation"]
        ]
        # Only a save that may well be torn is given up for nothing at all.
        if not earlier or (is_empty(earlier[0]) and save["confirmed"]):
            return
        later = {each["generation"] for each in self._catalog.candidates if each not in earlier}
        self._catalog.rejected += sorted(later)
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
        by_part = {part: list(endpoints.values()) for part in save["parts"]}
        try:
            place = await self._folders.call(
                attempt.hosts[0], "copy_aside", save=save, endpoints=by_part
            )
        except FleetError as error:
            log.warning("%s", error)
            return None
        return f"{place} on {attempt.hosts[0]}"

    def _could_not_load(self, attempt: Attempt, save: Save) -> bool:
        has_trained = attempt.last_progress is not None
        if has_trained or is_empty(save):
            return False
        names_the_folder = self._catalog.folder.rstrip("/") + "/" in (attempt.evidence or "")
        # After a restart, an error of any other kind is likelier to come from what the user changed.
        is_by_this_code = save["number"] > (self._journal.counted[0].snapshot or 0)
        is_suspect = names_the_folder or (is_by_this_code and not save["confirmed"])
        return attempt.cause == "bad_checkpoint" or (attempt.cause == "user_error" and is_suspect)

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
            unjudged = [
                each["unjudged"] for each in self._folders.opened.values() if each["unjudged"]
            ]
            if not unjudged:
                return
            last = max(unjudged, key=lambda each: each["started"])
            attempt, attempt_id = Attempt(0, last["hosts"], last["started"]), last["attempt_id"]
        present = [host for host in attempt.hosts if journal.suspects.get(host) != "node_lost"]
        await self._snapshots.conclude(attempt, attempt_id, present, logged_step_at=None)
        await self._folders.open(list(self._folders.opened))  # for the parts that they have now
        if silent := [host for host in hosts if host not in self._folders.opened]:
            raise Unready([self._folders.last_problems[host] for host in silent])

    async def _open_others(self, hosts: Sequence[str]) -> None:
        routes = self._folders.nodes.settings["routes"]
        await self._folders.open(
            host for host in hosts if host in routes and host not in self._folders.opened
        )

    async def _newest_within_reach(self) -> Save | None:
        """None if there is no save to give, and no host to wait for."""
        candidates = self._catalog.candidates
        if not candidates:
            return None
        newest = candidates[0]
        if not self._is_within_reach(newest):
            holders = [host for save in candidates for host in holders_of(save)]
            await self._open_others(
                [*dict.fromkeys(holders), *self._folders.nodes.settings["spares"]]
            )
        chosen = next(filter(self._is_within_reach, candidates), None)
        if chosen and chosen["generation"] == newest["generation"]:
            for minor in candidates[: candidates.index(chosen)]:
                self._catalog.saves.remove(minor)
            return chosen
        absent = [host for host in holders_of(newest) if host not in self._folders.opened]
        if absent and _would_start_over(candidates, chosen):
            message = (
                f"Only {some(absent)} can give {_name_of(newest)}, and the run will not start over."
            )
            fix = (
                "Bring that host back. To start over, restart the run with another checkpoint_dir."
            )
            raise Unready([Finding("checkpoint_unreachable", message, fix)])
        skipped = candidates[: candidates.index(chosen)] if chosen else candidates
        self._catalog.rejected += sorted({save["generation"] for save in skipped})
        self._report(_fell_back(newest, chosen, absent))
        return chosen

    def _is_within_reach(self, save: Save) -> bool:
        return all(part == EMPTY_PART or self._sources_of(part) for part in save["parts"])

    def _sources_of(self, part_id: str) -> list[str]:
        return [host for host, opened in self._folders.opened.items() if part_id in opened["parts"]]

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
        others = {run for host in hosts for run in self._folders.opened[host]["other_runs"]}
        if others and not is_empty(save):
            message = (
                f"{self._catalog.folder} holds what the run {some(sorted(others))} saved, "
                "and the script may resume from that."
            )
            fix = "To train anew, choose another checkpoint_dir."
            self._report(Finding("checkpoint_inherited", message, fix, "warning"))

    async def _with_edits(self, hosts: list[str], save: Save) -> Save:
        """What somebody changed in a folder while the run was stopped is meant, and goes to all hosts."""
        last_hosts = self._journal.attempts[-1].hosts if self._journal.attempts else hosts
        editors = [host for host in self._folders.one_for_each_disk(hosts) if host in last_hosts]
        edits: dict[str, Edits]
        edits, problems = await self._folders.call_each(editors, "edits")
        if problems:
            raise Unready(problems)
        if emptied := [host for host, each in edits.items() if each["emptied"]]:
            message = f"{self._catalog.folder} was emptied on {some(emptied)}, and gets {_name_of(save)} back."
            fix = "To train anew, restart the run with another checkpoint_dir."
            self._report(Finding("checkpoint_restored", message, fix, "warning", emptied[0]))
        edited = [path for each in edits.values() for path in (*each["removed"], *each["written"])]
        # Between two attempts of a live run, a change is likelier to be a late write of the script's.
        if not edited or self._journal.counted:
            return save
        log.info("taking in what was changed by hand: %s", some(edited))
        await self._restore(hosts, save, edits)
        return await self._take_as_found(hosts)

    async def _restore(
        self, hosts: list[str], save: Save, edits: dict[str, Edits] | None = None
    ) -> None:
        """In waves, as each host that has the save can serve it to more."""
        waiting = self._folders.one_for_each_disk(hosts)
        served: list[str] = []
        while waiting:
            wave_size = _FAN_OUT * (len(served) + 1)
            wave, waiting = waiting[:wave_size], waiting[wave_size:]
            helpers = {
                host: served[position % len(served)] for position, host in enumerate(wave) if served
            }
            restore = partial(self._restore_host, hosts, save, edits or {}, helpers)
            restored, problems = await self._folders.nodes.each(wave, restore)
            for host, each in restored.items():
                self._note_moved(host, each)
            if any(problem.code == "checkpoint_damaged" for problem in problems):
                self._give_up_on(save)
            if problems:
                raise Unready(problems)
            served += wave

    async def _restore_host(
        self,
        hosts: list[str],
        save: Save,
        edits: dict[str, Edits],
        helpers: dict[str, str],
        host: str,
    ) -> Restored:
        disk = self._folders.disk_of(host)
        own_parts = []
        endpoints: dict[str, list[Endpoint]] = {}
        for position, part_id in enumerate(save["parts"]):
            # With fewer hosts than the save had, the first ones take over the parts that are left.
            if self._folders.disk_of(hosts[position % len(hosts)]) == disk:
                own_parts.append(position)
            sources = [helpers[host]] if host in helpers else []
            sources += self._sources_of(part_id)
            endpoints[part_id] = [
                self._folders.opened[each]["endpoint"] for each in sources if each != host
            ]
        restored: Restored = await self._folders.call(
            host,
            "restore",
            save=save,
            own_parts=own_parts,
            endpoints=endpoints,
            leave_out=[
                path for each in edits.values() for path in (*each["removed"], *each["written"])
            ],
            leave_alone=edits[host]["written"] if host in edits else [],
        )
        return restored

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
        for position, part_id in enumerate(save["parts"]):
            holders = [host for host in opened if part_id in opened[host]["stored"]]
            for host in save["holders"][position]:
                if host not in opened and self._journal.suspects.get(host) != "node_lost":
                    holders.append(host)
            holders = holders or self._sources_of(part_id)[:1]
            save["holders"][position] = self._folders.one_for_each_disk(holders)
        copies.note_safety(self._folders, save)


def _would_start_over(candidates: list[Save], chosen: Save | None) -> bool:
    """To lose a run's very first save, just made, is no worse than to lose any other."""
    if chosen is None:
        return True
    is_as_first_found = chosen["generation"] == 1 or is_empty(chosen)
    later = {save["generation"] for save in candidates} - {chosen["generation"]}
    return is_as_first_found and (len(later) > 1 or candidates[0]["safe"])


def _fell_back(lost: Save, chosen: Save | None, absent: list[str]) -> Finding:
    why = f"was only on {some(absent)}" if absent else "is missing or damaged on every host"
    instead = _name_of(chosen) if chosen else "what is in the folder"
    message = f"The run goes on from {instead}, as {_name_of(lost)} {why}."
    fix = "If that save can be had, stop the run, put its files into checkpoint_dir, and restart."
    return Finding("progress_lost", message, fix, "warning", next(iter(absent), None))


def _name_of(save: Save) -> str:
    if is_empty(save):
        return "an empty folder"
    if save["step"] is None:
        return f"the save in snapshot {save['number']}"
    return f"the save of step {save['step']}"
