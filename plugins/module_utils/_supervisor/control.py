"""Starts and stops a run on the orchestrator."""

from __future__ import annotations

import asyncio
import base64
import os
import secrets
import time
from contextlib import AbstractContextManager, nullcontext, suppress
from dataclasses import replace

from .._common import state
from .._common.findings import Finding, FleetError, Json, errors
from .._common.text import some
from . import admission, orphans, process
from .checkpoints.catalog import Catalog
from .journal import Journal, RunFolder, identity_of
from .request import Needs, StartRequest
from .status import describe, unknown
from .systemd import Unit

# These follow from the inventory and the cluster at the moment. They are kept fresh, and are no change to the run.
_DERIVED = ("bundle", "routes", "racks", "health", "holds", "usable_spares", "ignore_preflight")
_POLL = 0.1  # seconds
_REWRITE_PATIENCE = 3  # for a live supervisor to write its lost journal again


def start(settings: Json, request: StartRequest, *, check_mode: bool) -> Json:
    folder = RunFolder(settings["name"])
    if "ssh_key_missing" not in settings["ignore_preflight"]:
        os.environ.pop("SSH_AUTH_SOCK", None)
    with _in_control(folder, check_mode):
        return _start(folder, _journal_if_whole(folder, check_mode), settings, request, check_mode)


def stop(name: str, *, check_mode: bool, settings: Json | None = None) -> Json:
    """`settings` has routes to the hosts. The result `needs` them where no supervisor can do the stopping."""
    folder = RunFolder(name)
    with _in_control(folder, check_mode) if folder.path.exists() else nullcontext():
        journal = _journal_if_whole(folder, check_mode)
        was_running = journal is not None and journal.status == "running"
        if journal and was_running and _can_supervise(folder):
            if not check_mode:
                _stop_by_supervisor(folder)
            return _stopped(folder, folder.existing_journal(), changed=True, check_mode=check_mode)
        if journal and not was_running and not journal.hosts_with_ranks_left():
            return _stopped(folder, journal, changed=False, check_mode=check_mode)
        if settings is None:
            return _needing(Needs(code=False, hosts=journal.hosts_used() if journal else []))
        return _stop_without_supervisor(folder, journal, settings, check_mode)


def await_news(name: str, attempts: int, seconds: float) -> Json:
    """The run, once it has ended or begun another attempt, or after `seconds`. A dead supervisor is replaced."""
    folder, deadline = RunFolder(name), time.monotonic() + seconds
    replaced = False
    while len(folder.existing_journal().attempts) == attempts and time.monotonic() < deadline:
        if not folder.is_supervised():
            with _in_control(folder, check_mode=False):
                if folder.existing_journal().status != "running" or replaced:
                    break
                process.spawn_unless_supervised(folder)
                replaced = True
        time.sleep(_POLL)
    return describe(folder, folder.existing_journal(), "error")


def _start(
    folder: RunFolder,
    journal: Journal | None,
    settings: Json,
    request: StartRequest,
    check_mode: bool,
) -> Json:
    needs = _needs(folder, journal, settings)
    is_lacking = (
        not request["is_complete"] and not check_mode and bool(needs["code"] or needs["hosts"])
    )
    if journal:
        differing = journal.differences_from(settings)
        is_running = journal.status == "running"
        is_due = request["restart"] == "if_changed" and (bool(differing) or not is_running)
        if request["restart"] != "always" and not is_due:
            if not is_running or set(differing) - {"code"}:
                return _leave(folder, journal, differing)
            if is_lacking and not differing and not _can_supervise(folder):
                return _needing(needs)
            return _keep_running(folder, journal, settings, request, check_mode)

    before = journal.status if journal else "absent"
    if request["withheld"]:
        return _without_journal(folder.name, before, Finding(**request["withheld"]))
    diff = {"before": {folder.name: before}, "after": {folder.name: "running"}}
    if check_mode:
        return {**_without_journal(folder.name, before), "changed": True, "diff": diff}
    if is_lacking:
        return _needing(needs)
    result = _launch(folder, journal, settings, request)
    return {**result, "diff": diff if result["changed"] else {}}


def _needs(folder: RunFolder, journal: Journal | None, settings: Json) -> Needs:
    """A host that is no longer declared may still have ranks, or the newest save."""
    lacks_code = bool(settings["code"]) and not folder.code_archive(settings["code"]).exists()
    used = journal.hosts_used() if journal else []
    return Needs(code=lacks_code, hosts=[host for host in used if host not in settings["routes"]])


def _needing(needs: Needs) -> Json:
    return {"changed": False, "needs": needs, "findings": []}


def _without_journal(name: str, status: str, *findings: Finding) -> Json:
    return {
        "changed": False,
        "name": name,
        "status": status,
        "attempts": [],
        "findings": list(findings),
    }


def _in_control(folder: RunFolder, check_mode: bool) -> AbstractContextManager[None]:
    if check_mode:
        return nullcontext()
    folder.path.mkdir(parents=True, exist_ok=True, mode=0o700)
    return state.locked(folder.control_lock)


def _journal_if_whole(folder: RunFolder, check_mode: bool) -> Journal | None:
    """None also for one that is damaged. It is then set aside, and the hosts are asked."""
    deadline = time.monotonic() + _REWRITE_PATIENCE
    while True:
        try:
            if journal := folder.journal():
                return journal
        except FleetError as error:
            if error.finding.code != "state_unreadable":
                raise
        if not folder.is_supervised() or time.monotonic() > deadline:
            break
        time.sleep(_POLL)
    if not check_mode:
        process.dismiss(folder)
        with suppress(FileNotFoundError):
            folder.journal_file.rename(folder.path / "journal.damaged")
    return None


def _stored_settings(folder: RunFolder) -> Json:
    try:
        return folder.settings()
    except FleetError:
        return {}


def _can_supervise(folder: RunFolder) -> bool:
    return folder.is_supervised() or bool(_stored_settings(folder) and folder.command())


def _keep_running(
    folder: RunFolder, journal: Journal, settings: Json, request: StartRequest, check_mode: bool
) -> Json:
    stored = _stored_settings(folder)
    findings = []
    if "code" in journal.differences_from(settings):
        message = f"The code of {journal.name} has changed, and the run goes on with the version it began with."
        fix = "To take the new one, restart it (-e gpufleet_restart=NAME)."
        findings.append(Finding("run_differs", message, fix, "warning"))
        launched_with = journal.counted[-1].code_digest if journal.counted else stored.get("code")
        settings = {**settings, "code": launched_with}
    # An option that the stored settings lack is newer than the release that wrote them.
    has_news = any(
        stored.get(key, value) != value for key, value in settings.items() if key not in _DERIVED
    )
    changed = has_news or not folder.is_supervised()
    if not check_mode:
        _store_code(folder, settings, request)
        settings = asyncio.run(
            admission.settle_in(settings, journal, request["pods"], stored.get("holds", {}))
        )
        for name in ("routes", "health"):  # of spares that are in use, and no longer declared
            settings[name] = {**stored.get(name, {}), **settings[name]}
        # A supervisor of another release hands over to this one's.
        process.dismiss(
            folder, unless_it_runs=folder.program_of(base64.b64decode(settings["bundle"]))
        )
        if folder.existing_journal().status == "running":
            _store(folder, settings)
            process.spawn_unless_supervised(folder)
    result = describe(folder, folder.existing_journal(), "warning")
    findings += result["findings"]
    return {**result, "changed": changed, "findings": findings, "holds": settings.get("holds", {})}


def _leave(folder: RunFolder, journal: Journal, differing: list[str]) -> Json:
    result = describe(folder, journal, "error")
    if differing:
        message = f"The run {journal.name} is {journal.status}, and was started with another {some(differing)}."
        fix = "Run it as now declared with restart: true (-e gpufleet_restart=NAME), or rename it and its output."
        result["findings"].append(
            Finding(
                "run_differs", message, fix, "error" if journal.status == "running" else "warning"
            )
        )
    return result


def _launch(
    folder: RunFolder, earlier: Journal | None, settings: Json, request: StartRequest
) -> Json:
    run_id = earlier.id if earlier else secrets.token_hex(4)
    journal = Journal(
        folder.name, run_id, identity_of(run_id, settings), addresses=request["addresses"]
    )
    journal.owner = earlier.owner if earlier else ""
    surveys, findings, is_there_already = asyncio.run(admission.examine(settings, journal, request))
    if is_there_already and not earlier and (adopted := _adopt(folder, settings, request)):
        return {**_start(folder, adopted, settings, request, check_mode=False), "changed": True}
    if not earlier and request["restart"] == "never" and _has_finished(surveys, settings):
        journal.status, journal.reason = "done", "The nodes show that it had finished before."
        folder.write(journal)
        return describe(folder, journal, "error")
    if done_on := [host for host, survey in surveys.items() if survey["done_file"]]:
        # Not recorded: the file may be another run's.
        message = f"{settings['done_file']} exists on {some(done_on)}, so the run {folder.name} was not launched."
        fix = "To train further, remove that file; to train anew, choose another output folder and done_file."
        finding = Finding(
            "run_finished", message, fix, "warning" if request["restart"] == "never" else "error"
        )
        return _without_journal(folder.name, "done", finding)
    if errors(findings):
        return {"changed": False, "name": folder.name, "findings": findings}

    if earlier:
        _end_for_restart(folder, earlier, settings, request)
        _carry_over(folder.existing_journal(), journal, settings)
    if settings["checkpoint_dir"] and not journal.checkpoints:
        journal.checkpoints = Catalog(settings["checkpoint_dir"], concluded=journal.next_number - 1)
    _store_code(folder, settings, request)
    folder.keep_only_code(settings["code"])
    settings = asyncio.run(admission.settle_in(settings, journal, request["pods"], {}))
    _store(folder, settings)
    folder.write(journal)
    process.spawn(folder, until=lambda: _has_begun(folder.existing_journal()))
    result = describe(folder, folder.existing_journal(), "error")
    return {
        **result,
        "changed": True,
        "findings": [*findings, *result["findings"]],
        "holds": settings["holds"],
    }


def _adopt(folder: RunFolder, settings: Json, request: StartRequest) -> Journal | None:
    journal, _silent = asyncio.run(orphans.journal_from_hosts(settings))
    if journal:
        journal.addresses = request["addresses"]
        asyncio.run(orphans.learn_baseline(settings, journal))
        folder.write(journal)
    return journal


def _has_finished(surveys: dict[str, Json], settings: Json) -> bool:
    """It may have done so while no supervisor was there to say so."""
    if any(survey["finished"] for survey in surveys.values()):
        return True
    has_succeeded = bool(surveys) and all(survey["succeeded"] for survey in surveys.values())
    return has_succeeded and not settings["done_file"]


def _end_for_restart(
    folder: RunFolder, earlier: Journal, settings: Json, request: StartRequest
) -> None:
    if earlier.status == "running":
        staying = [*settings["hosts"], *admission.usable_spares(settings, request["pods"])]
        asyncio.run(admission.hold_across_restart(settings, earlier, staying))
    if earlier.status == "running" and _can_supervise(folder):
        _stop_by_supervisor(folder)
    elif (
        hosts := earlier.hosts_used()
        if earlier.status == "running"
        else earlier.hosts_with_ranks_left()
    ):
        asyncio.run(orphans.stop_on_hosts(settings, earlier, hosts))
        folder.write(earlier)


def _carry_over(earlier: Journal, journal: Journal, settings: Json) -> None:
    journal.attempts = earlier.attempts
    journal.first_attempt = earlier.next_number
    differing = earlier.differences_from(settings)
    catalog = earlier.checkpoints
    if catalog and not {"checkpoint_dir", "chdir"}.intersection(differing):
        catalog.rejected = []
        journal.checkpoints = catalog
    is_same_training = earlier.status != "done" and not {"command", "checkpoint_dir"}.intersection(
        differing
    )
    is_same_training |= journal.checkpoints is not None
    journal.comparable_from = earlier.comparable_from if is_same_training else journal.first_attempt


def _has_begun(journal: Journal) -> bool:
    return bool(journal.waiting) or any(
        attempt.logs or attempt.ended for attempt in journal.counted
    )


def _store_code(folder: RunFolder, settings: Json, request: StartRequest) -> None:
    archive = request["code_archive"]
    if archive and archive["digest"] == settings["code"]:
        state.write_atomically(
            folder.code_archive(archive["digest"]), base64.b64decode(archive["content"])
        )


def _store(folder: RunFolder, settings: Json) -> None:
    bundle = base64.b64decode(settings["bundle"])
    if settings != _stored_settings(folder) or not folder.program_of(bundle).exists():
        folder.write_settings(settings)
        folder.install(bundle)
    if settings["systemd"]:
        Unit(folder).install()
    else:
        Unit(folder).remove()


def _stop_by_supervisor(folder: RunFolder) -> None:
    folder.stop_request.touch()
    while folder.is_supervised():
        time.sleep(_POLL)
    if folder.existing_journal().status == "running":  # it had none, or that one died
        process.spawn(folder, until=lambda: False)
    folder.stop_request.unlink(missing_ok=True)


def _stop_without_supervisor(
    folder: RunFolder, journal: Journal | None, settings: Json, check_mode: bool
) -> Json:
    silent: list[Finding] = []
    if journal is None:
        journal, silent = asyncio.run(orphans.journal_from_hosts(settings))
    if journal is None:
        absent = [replace(each, severity="warning") for each in (unknown(folder).finding, *silent)]
        return _without_journal(folder.name, "absent", *absent)
    was_running = journal.status == "running"
    hosts = list(settings["routes"]) if was_running else journal.hosts_with_ranks_left()
    if check_mode:
        return _stopped(folder, journal, changed=True, check_mode=True)
    asyncio.run(orphans.stop_on_hosts(settings, journal, hosts))
    folder.path.mkdir(parents=True, exist_ok=True, mode=0o700)
    Unit(folder).remove()
    folder.write(journal)
    return _stopped(
        folder, journal, changed=was_running or journal.unreleased != hosts, check_mode=False
    )


def _stopped(folder: RunFolder, journal: Journal, *, changed: bool, check_mode: bool) -> Json:
    """A stop fails while the last attempt's ranks may be going on."""
    result = describe(folder, journal, "warning")
    last_hosts = journal.attempts[-1].hosts if journal.attempts and not check_mode else []
    for position, finding in enumerate(result["findings"]):
        if finding.code == "run_ranks_left" and finding.host in last_hosts:
            result["findings"][position] = replace(finding, severity="error")
    diff = (
        {"before": {folder.name: "running"}, "after": {folder.name: "stopped"}} if changed else {}
    )
    return {**result, "changed": changed, "diff": diff}
