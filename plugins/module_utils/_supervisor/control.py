"""Starts and stops a run's supervisor on the orchestrator."""

from __future__ import annotations

import asyncio
import base64
import os
import secrets
import subprocess
import time
from collections.abc import Callable
from contextlib import AbstractContextManager, nullcontext
from dataclasses import replace

from .._common import state
from .._common.findings import Finding, FleetError, Json, errors
from .._common.text import last_line, some
from . import admission
from .journal import IDENTITY, Journal, RunFolder, identity_of
from .status import describe, unknown
from .systemd import Unit

# These follow from the inventory and the cluster at the moment. They are kept fresh, and are no change to the run.
_DERIVED = ("bundle", "routes", "health", "holds", "usable_spares", "ignore_preflight")


def start(settings: Json, request: Json, *, check_mode: bool) -> Json:
    """`request` has `restart`, `waits`, `addresses` and GPU `pods` by host, and any finding that `withheld` it."""
    folder = RunFolder(settings["name"])
    if "ssh_key_missing" not in settings["ignore_preflight"]:
        os.environ.pop("SSH_AUTH_SOCK", None)
    with _in_control(folder, check_mode):
        journal = folder.journal()
        if journal:
            wanted = identity_of(journal.id, settings)
            differing = [key for key in IDENTITY if journal.identity.get(key) != wanted[key]]
            if journal.status == "running" and not differing:
                return _keep_running(folder, journal, settings, request, check_mode)
            if not request["restart"]:
                return _leave(folder, journal, differing)
        before = journal.status if journal else "absent"
        if request["withheld"]:
            return _without_journal(folder.name, before, Finding(**request["withheld"]))
        diff = {"before": {folder.name: before}, "after": {folder.name: "running"}}
        if check_mode:
            return {**_without_journal(folder.name, before), "changed": True, "diff": diff}
        result = _launch(folder, journal, settings, request)
        return {**result, "diff": diff if result["changed"] else {}}


def stop(name: str, *, check_mode: bool) -> Json:
    folder = RunFolder(name)
    if folder.journal() is None:
        return _without_journal(name, "absent", replace(unknown(folder).finding, severity="warning"))
    with _in_control(folder, check_mode):
        running = _journal(folder).status == "running"
        if running and not check_mode:
            _stop(folder)
        diff = {"before": {name: "running"}, "after": {name: "stopped"}} if running else {}
        return {**describe(folder, _journal(folder), "warning"), "changed": running, "diff": diff}


def await_news(name: str, attempts: int, seconds: float) -> Json:
    """The run, once it has ended or begun another attempt, or after `seconds`. A dead supervisor is replaced."""
    folder, deadline = RunFolder(name), time.monotonic() + seconds
    replaced = False
    while len(_journal(folder).attempts) == attempts and time.monotonic() < deadline:
        if not folder.is_supervised():
            with _in_control(folder, check_mode=False):
                if _journal(folder).status != "running" or replaced:
                    break
                _spawn_unless_supervised(folder)
                replaced = True
        time.sleep(0.1)
    return describe(folder, _journal(folder), "error")


def _without_journal(name: str, status: str, *findings: Finding) -> Json:
    return {"changed": False, "name": name, "status": status, "attempts": [], "findings": list(findings)}


def _in_control(folder: RunFolder, check_mode: bool) -> AbstractContextManager[None]:
    if check_mode:
        return nullcontext()
    folder.path.mkdir(parents=True, exist_ok=True, mode=0o700)
    return state.locked(folder.control_lock)


def _keep_running(folder: RunFolder, journal: Journal, settings: Json, request: Json, check_mode: bool) -> Json:
    stored = folder.settings()
    changed = not folder.is_supervised() or any(stored.get(key) != settings[key] for key in {*settings} - {*_DERIVED})
    if not check_mode:
        settings = asyncio.run(admission.with_holds(settings, journal, request["pods"], stored.get("holds", {})))
        kept = {name: {**stored.get(name, {}), **settings[name]} for name in ("routes", "health")}  # spares in use
        if _journal(folder).status == "running":
            _store(folder, {**settings, **kept})
            _spawn_unless_supervised(folder)
    return {**describe(folder, _journal(folder), "warning"), "changed": changed, "holds": settings.get("holds", {})}


def _leave(folder: RunFolder, journal: Journal, differing: list[str]) -> Json:
    result = describe(folder, journal, "error")
    if differing:
        message = f"The run {journal.name} is {journal.status}, and was started with another {some(differing)}."
        fix = "Run it as now declared with restart: true (-e gpufleet_restart=NAME), or rename it and its output."
        result["findings"].append(
            Finding("run_differs", message, fix, "error" if journal.status == "running" else "warning")
        )
    return result


def _launch(folder: RunFolder, earlier: Journal | None, settings: Json, request: Json) -> Json:
    run_id = earlier.id if earlier else secrets.token_hex(4)
    journal = Journal(folder.name, run_id, identity_of(run_id, settings), addresses=request["addresses"])
    surveys, findings = asyncio.run(admission.examine(settings, journal, request))
    if not request["restart"] and any(survey["finished"] for survey in surveys.values()):
        journal.status, journal.reason = "done", "The nodes show that it had finished before."
        folder.write(journal)
        return describe(folder, journal, "error")
    if done_on := [host for host, survey in surveys.items() if survey["done_file"]]:
        # Not recorded: the file may be another run's.
        message = f"{settings['done_file']} exists on {some(done_on)}, so the run {folder.name} was not launched."
        fix = "To train further, remove that file; to train anew, choose another output folder and done_file."
        finding = Finding("run_finished", message, fix, "error" if request["restart"] else "warning")
        return _without_journal(folder.name, "done", finding)
    if errors(findings):
        return {"changed": False, "name": folder.name, "findings": findings}

    if earlier and earlier.status == "running":
        _stop(folder)
    journal.attempts = _journal(folder).attempts if earlier else []
    journal.first_attempt = len(journal.attempts) + 1
    settings = asyncio.run(admission.with_holds(settings, journal, request["pods"], {}))
    _store(folder, settings)
    folder.write(journal)
    _spawn(folder, until=lambda: _has_begun(_journal(folder)))
    result = describe(folder, _journal(folder), "error")
    return {**result, "changed": True, "findings": [*findings, *result["findings"]], "holds": settings["holds"]}


def _has_begun(journal: Journal) -> bool:
    return bool(journal.waiting) or any(attempt.logs or attempt.ended for attempt in journal.counted)


def _store(folder: RunFolder, settings: Json) -> None:
    if settings != folder.settings():
        folder.write_settings(settings)
        folder.install(base64.b64decode(settings["bundle"]))
    if settings["systemd"]:
        Unit(folder).install()
    else:
        Unit(folder).remove()


def _stop(folder: RunFolder) -> None:
    folder.stop_request.touch()
    while folder.is_supervised():
        time.sleep(0.1)
    if _journal(folder).status == "running":  # it had no supervisor, and only one can reach the ranks
        _spawn(folder, until=lambda: False)
    folder.stop_request.unlink(missing_ok=True)


def _spawn_unless_supervised(folder: RunFolder) -> None:
    if not folder.is_supervised():
        _spawn(folder, until=folder.is_supervised)


def _spawn(folder: RunFolder, until: Callable[[], bool]) -> None:
    """Start a supervisor that outlives this task, and wait `until` it has come so far, or to its end."""
    with open(folder.log, "ab") as log:
        supervisor = subprocess.Popen(
            folder.command(), cwd="/", stdin=subprocess.DEVNULL, stdout=log, stderr=log, start_new_session=True
        )
    while not until() and supervisor.poll() is None:
        time.sleep(0.05)
    if supervisor.returncode is not None and _journal(folder).status == "running":
        message = f"The supervisor of {folder.name} died: {last_line(folder.log.read_text(errors='replace'))}"
        raise FleetError("supervisor_died", message, f"See {folder.log}.")


def _journal(folder: RunFolder) -> Journal:
    journal = folder.journal()
    assert journal
    return journal
