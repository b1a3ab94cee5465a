"""What `state: started` does on the orchestrator: it launches, keeps, adopts or leaves a run."""

from __future__ import annotations

import asyncio
import base64
import secrets
from collections.abc import Mapping

from .._common import state
from .._common.findings import Finding, Severity, errors
from .._common.text import some
from . import admission, orphans, preflight, process
from .admission import Examination
from .checkpoints.catalog import Catalog
from .cordons import at_launch, rules, views
from .cordons.protocol import Closed
from .journal import Journal, identity_of
from .request import ControlReply, Diff, Needs, StartRequest, StatusOrAbsent
from .run_folder import RunFolder
from .settings import Settings
from .status import describe, in_words
from .systemd import Unit

# These follow from the inventory and the cluster. They are kept fresh, and are no change to a run.
_DERIVED = (
    "bundle",
    "routes",
    "identities",
    "racks",
    "health",
    "holds",
    "usable_spares",
    "ignore_preflight",
)


class Starter:
    """One request to start a run. The caller holds the run's control lock."""

    def __init__(
        self, folder: RunFolder, settings: Settings, request: StartRequest, *, check_mode: bool
    ) -> None:
        self._folder = folder
        self._settings = settings
        self._request = request
        self._check_mode = check_mode

    def start(self, journal: Journal | None) -> ControlReply:
        """`journal` is None if the orchestrator knows nothing of the run."""
        if journal is None or self._is_restart_due(journal):
            return self._launch_if_allowed(journal)

        differing = journal.differences_from(self._settings)
        if journal.status != "running" or set(differing) - {"code"}:
            return self._leave_alone(journal, differing)
        needs = self._needs(journal)
        if needs and not differing and not process.can_supervise(self._folder):
            return ControlReply(changed=False, findings=[], needs=needs)
        return self._keep_running(journal, code_differs="code" in differing)

    def _is_restart_due(self, journal: Journal) -> bool:
        if self._request["restart"] == "if_changed":
            return journal.status != "running" or bool(journal.differences_from(self._settings))
        return self._request["restart"] == "always"

    def _needs(self, journal: Journal | None) -> Needs | None:
        """What the controller has yet to send; None if nothing, or if it has had its turn."""
        if self._request["is_complete"] or self._check_mode:
            return None
        needs = Needs(code=False, hosts=[])
        digest = self._settings["code"]
        if digest:
            needs["code"] = not self._folder.code_archive(digest).exists()
        if journal:
            # A host that is no longer declared may still have ranks, or the newest save.
            routes = self._settings["routes"]
            needs["hosts"] = [host for host in journal.hosts_used() if host not in routes]
        if needs["code"] or needs["hosts"]:
            return needs
        return None

    def _leave_alone(self, journal: Journal, differing: list[str]) -> ControlReply:
        reply = self._described(journal, "error")
        if differing:
            reply["findings"].append(_declared_otherwise(journal, differing))
        return reply

    def _keep_running(self, journal: Journal, *, code_differs: bool) -> ControlReply:
        """The ranks are not disturbed. The supervisor takes the new settings, or is replaced."""
        settings = self._settings.copy()
        stored = process.usable_settings(self._folder)
        findings = []
        if code_differs:
            findings.append(_code_changed(journal))
            settings["code"] = _code_in_use(journal, stored)
        changed = _has_other_options(settings, stored) or not self._folder.is_supervised()
        if not self._check_mode:
            settings = self._hand_over(journal, settings, stored)

        journal = self._folder.existing_journal()
        reply = self._described(journal, "warning")
        reply["changed"] = changed
        closed = self._closed_hosts(journal)
        findings += at_launch.untold_closures(journal, closed, told=reply["findings"])
        reply["findings"] = [*findings, *reply["findings"]]
        reply["holds"] = at_launch.holds_to_keep(settings, journal, self._request["cluster"])
        return reply

    def _hand_over(self, journal: Journal, settings: Settings, stored: Settings | None) -> Settings:
        """Has a supervisor of this release watch the run. Returns the settings that it has."""
        folder = self._folder
        self._store_code(settings)
        held = stored["holds"] if stored else {}
        settings = self._hold(settings, journal, held)
        if stored:  # for spares that are in use, and no longer declared
            settings["routes"] = {**stored["routes"], **settings["routes"]}
            settings["health"] = {**stored["health"], **settings["health"]}
            settings["identities"] = {**stored["identities"], **settings["identities"]}

        our_program = folder.program_of(base64.b64decode(settings["bundle"]))
        process.dismiss(folder, unless_it_runs=our_program)
        if folder.existing_journal().status == "running":
            self._store_settings(settings)
            process.spawn_unless_supervised(folder)
        return settings

    def _launch_if_allowed(self, earlier: Journal | None) -> ControlReply:
        status: StatusOrAbsent = earlier.status if earlier else "absent"
        withheld = self._request["withheld"]
        if withheld:
            findings = [Finding.from_dict(withheld)]
            return ControlReply(changed=False, findings=findings, status=status)

        name = self._folder.name
        closed = self._closed_hosts(self._new_journal(earlier))
        refusals = rules.refusals(name, self._settings["hosts"], closed)
        if refusals:
            return self._refuse(earlier, refusals, status)

        diff = Diff(before={name: status}, after={name: "running"})
        needs = self._needs(earlier)
        if needs:
            return ControlReply(changed=False, findings=[], needs=needs)

        if self._check_mode:
            reply = self._foretell(earlier, status, closed)
        else:
            reply = self._examine_and_launch(earlier, closed)
        reply["diff"] = diff if reply["changed"] else Diff()
        return reply

    def _refuse(
        self, earlier: Journal | None, refusals: list[Finding], status: StatusOrAbsent
    ) -> ControlReply:
        """A run whose journal is lost may be training all the same, perhaps on a spare."""
        if earlier is None and not self._check_mode:
            reply = self._start_adopted()
            if reply:
                return reply
        return ControlReply(changed=False, findings=refusals, status=status)

    def _closed_hosts(self, journal: Journal) -> dict[str, Closed]:
        return at_launch.closed_hosts(self._settings, journal, self._request["cluster"])

    def _hold(self, settings: Settings, journal: Journal, held: dict[str, str]) -> Settings:
        """The view comes first, or a supervisor might let go again of a host that has opened."""
        view = self._request["cluster"]
        pods = self._request["pods"]
        if view and view["closed"] is not None:
            view = at_launch.with_busy_spares(view, settings, journal, pods)
            pods = {}  # so that those spares are not dropped for good
        if view:
            at_launch.hand_over(self._folder, settings, journal, view)
        closed = at_launch.closed_hosts(settings, journal, view)
        return asyncio.run(admission.hold_hosts(settings, journal, pods, held, closed))

    def _foretell(
        self, earlier: Journal | None, status: StatusOrAbsent, closed: dict[str, Closed]
    ) -> ControlReply:
        """What _examine_and_launch would do. It writes nothing, here or on a host."""
        journal = self._new_journal(earlier)
        examining = admission.examine(
            self._settings, journal, self._request, closed, check_mode=True
        )
        examination = asyncio.run(examining)
        findings = [preflight.in_check_mode(finding) for finding in examination.findings]

        if earlier is None and examination.is_there_already:  # it may be one that we would adopt
            findings = [finding.as_warning() for finding in findings]
        is_first_start = earlier is None and self._request["restart"] == "never"
        if is_first_start and self._has_finished_unseen(examination):
            return ControlReply(changed=False, findings=[], status="done")
        done_on = _with_done_file(examination)
        if done_on:
            findings = [self._done_file_exists(done_on)]
            return ControlReply(changed=False, findings=findings, status="done")
        return ControlReply(changed=not errors(findings), findings=findings, status=status)

    def _examine_and_launch(
        self, earlier: Journal | None, closed: dict[str, Closed]
    ) -> ControlReply:
        """An earlier run goes on training unless its successor passes the preflight."""
        journal = self._new_journal(earlier)
        examination = asyncio.run(admission.examine(self._settings, journal, self._request, closed))

        if earlier is None and examination.is_there_already:
            of_adopted = self._start_adopted()
            if of_adopted:
                return of_adopted

        is_first_start = earlier is None and self._request["restart"] == "never"
        if is_first_start and self._has_finished_unseen(examination):
            journal.end("done", "The nodes show that it had finished before.")
            self._folder.write(journal)
            return self._described(journal, "error")

        done_on = _with_done_file(examination)
        if done_on:  # this is not recorded, as the file may be another run's
            findings = [self._done_file_exists(done_on)]
            return ControlReply(changed=False, findings=findings, status="done")
        if errors(examination.findings):
            return ControlReply(changed=False, findings=examination.findings)

        if earlier:
            self._end_for_restart(earlier)
            _carry_over(self._folder.existing_journal(), journal, self._settings)
        reply = self._launch(journal)
        reply["findings"] = [*examination.findings, *reply["findings"]]
        return reply

    def _launch(self, journal: Journal) -> ControlReply:
        """Returns once the first attempt runs, has ended, or waits for a host."""
        folder = self._folder
        settings = self._settings
        if settings["checkpoint_dir"] and not journal.checkpoints:
            last_number = journal.next_number - 1
            journal.checkpoints = Catalog(settings["checkpoint_dir"], concluded=last_number)
        self._store_code(settings)
        folder.keep_only_code(settings["code"])
        views.remove(folder)  # an earlier launch's
        settings = self._hold(settings, journal, {})
        self._store_settings(settings)
        folder.write(journal)
        process.spawn(folder, until=lambda: _has_begun(folder.existing_journal()))

        reply = self._described(folder.existing_journal(), "error")
        reply["changed"] = True
        reply["holds"] = settings["holds"]
        return reply

    def _new_journal(self, earlier: Journal | None) -> Journal:
        run_id = earlier.id if earlier else secrets.token_hex(4)
        journal = Journal(self._folder.name, run_id, identity_of(run_id, self._settings))
        journal.addresses = self._request["addresses"]
        if earlier:
            journal.owner = earlier.owner
        return journal

    def _start_adopted(self) -> ControlReply | None:
        """Writes a journal for the attempt that is running on the hosts. None if none is."""
        journal, _silent = asyncio.run(orphans.journal_from_hosts(self._settings))
        if journal is None:
            return None
        journal.addresses = self._request["addresses"]
        asyncio.run(orphans.learn_baseline(self._settings, journal))
        self._folder.write(journal)
        reply = self.start(journal)
        reply["changed"] = True
        return reply

    def _has_finished_unseen(self, examination: Examination) -> bool:
        """It may have done so while no supervisor was there to say so."""
        surveys = examination.surveys.values()
        if any(survey["finished"] for survey in surveys):
            return True
        if not surveys or self._settings["done_file"]:
            return False
        return all(survey["succeeded"] for survey in surveys)

    def _done_file_exists(self, hosts: list[str]) -> Finding:
        message = (
            f"{self._settings['done_file']} exists on {some(hosts)}, "
            f"so the run {self._folder.name} was not launched."
        )
        fix = (
            "To train further, remove that file; "
            "to train anew, choose another output folder and done_file."
        )
        severity: Severity = "warning" if self._request["restart"] == "never" else "error"
        return Finding("run_finished", message, fix, severity)

    def _end_for_restart(self, earlier: Journal) -> None:
        settings = self._settings
        if earlier.status == "running":
            spares = admission.usable_spares(settings, self._request["pods"])
            closed = self._closed_hosts(earlier)
            staying = [host for host in (*settings["hosts"], *spares) if host not in closed]
            asyncio.run(admission.hold_across_restart(settings, earlier, staying))
            if process.can_supervise(self._folder):
                process.stop_by_supervisor(self._folder)
                return
            hosts = earlier.hosts_used()
        else:
            hosts = earlier.hosts_with_ranks_left()
        if hosts:
            asyncio.run(orphans.stop_on_hosts(settings, earlier, hosts))
            self._folder.write(earlier)

    def _store_code(self, settings: Settings) -> None:
        archive = self._request["code_archive"]
        if archive and archive["digest"] == settings["code"]:
            path = self._folder.code_archive(archive["digest"])
            state.write_atomically(path, base64.b64decode(archive["content"]))

    def _store_settings(self, settings: Settings) -> None:
        """With all else that a supervisor needs in order to start."""
        folder = self._folder
        bundle = base64.b64decode(settings["bundle"])
        is_installed = folder.program_of(bundle).exists() and bool(folder.command())
        if not is_installed or settings != process.usable_settings(folder):
            folder.write_settings(settings)
            folder.install(bundle)
        if settings["systemd"]:
            Unit(folder).install()
        else:
            Unit(folder).remove()

    def _described(self, journal: Journal, severity: Severity) -> ControlReply:
        described = describe(self._folder, journal, severity)
        return ControlReply(changed=False, findings=described["findings"], run=described["run"])


def _with_done_file(examination: Examination) -> list[str]:
    return [host for host, survey in examination.surveys.items() if survey["done_file"]]


def _has_other_options(settings: Mapping[str, object], stored: Mapping[str, object] | None) -> bool:
    if stored is None:
        return False
    return any(settings[name] != stored[name] for name in settings if name not in _DERIVED)


def _code_in_use(journal: Journal, stored: Settings | None) -> str | None:
    if journal.counted:
        return journal.counted[-1].code_digest
    if stored:
        return stored["code"]
    return None


def _carry_over(earlier: Journal, journal: Journal, settings: Settings) -> None:
    """A restart by request keeps the history, and the snapshots if their folder is the same."""
    journal.attempts = earlier.attempts
    journal.first_attempt = earlier.next_number
    journal.needs_own_disks = earlier.needs_own_disks
    journal.trainkit_folders = earlier.trainkit_folders

    differing = set(earlier.differences_from(settings))
    if earlier.checkpoints and differing.isdisjoint({"checkpoint_dir", "chdir"}):
        journal.checkpoints = earlier.checkpoints
        journal.checkpoints.rejected = []

    is_same_script = differing.isdisjoint({"command", "checkpoint_dir"})
    is_same_training = is_same_script and earlier.status != "done"
    if is_same_training or journal.checkpoints:
        journal.comparable_from = earlier.comparable_from
    else:
        journal.comparable_from = journal.first_attempt


def _has_begun(journal: Journal) -> bool:
    if journal.waiting:
        return True
    return any(attempt.logs or attempt.ended for attempt in journal.counted)


def _code_changed(journal: Journal) -> Finding:
    message = (
        f"The code of {journal.name} has changed, "
        "and the run goes on with the version it began with."
    )
    fix = "To take the new one, restart it (-e gpufleet_restart=NAME)."
    return Finding("run_differs", message, fix, "warning")


def _declared_otherwise(journal: Journal, differing: list[str]) -> Finding:
    message = (
        f"The run {in_words(journal.name, journal.status)}, "
        f"and was started with another {some(differing)}."
    )
    fix = (
        "Run it as now declared with restart: true (-e gpufleet_restart=NAME), "
        "or rename it and its output."
    )
    severity: Severity = "error" if journal.status == "running" else "warning"
    return Finding("run_differs", message, fix, severity)
