"""What a run's folder holds, as this release and the first one wrote it, and when it is damaged."""

import dataclasses
import json

import pytest

from ansible_collections.gpufleet.ops.plugins.module_utils._common.findings import Finding
from ansible_collections.gpufleet.ops.plugins.module_utils._supervisor import process, status
from ansible_collections.gpufleet.ops.plugins.module_utils._supervisor.checkpoints.catalog import (
    Catalog,
)
from ansible_collections.gpufleet.ops.plugins.module_utils._supervisor.folder_sync import FolderSync
from ansible_collections.gpufleet.ops.plugins.module_utils._supervisor.journal import (
    Attempt,
    Journal,
)
from ansible_collections.gpufleet.ops.plugins.module_utils._supervisor.run_folder import RunFolder
from ansible_collections.gpufleet.ops.plugins.module_utils._supervisor.timeline import AttemptStatus
from ansible_collections.gpufleet.ops.plugins.plugin_utils._supervisor.settings import settings_of
from tests.support.options import options_of, refusal
from tests.support.scripted_fleet import ScriptedFleet

FIRST_RELEASES_JOURNAL = {
    "format": 1,
    "name": "run",
    "id": "0a1b2c3d",
    "identity": {"hosts": "0123456789abcdef"},
    "status": "running",
    "reason": None,
    "first_attempt": 1,
    "attempts": [
        {
            "number": 1,
            "hosts": ["a"],
            "started": 1700000000.5,
            "ended": None,
            "cause": None,
            "host": None,
            "evidence": None,
            "logs": {"a": "/logs/1"},
            "launch": 1,
            "first_step": None,
            "last_step": None,
            "steps_wrapped": False,
            "first_progress": None,
            "last_progress": None,
        }
    ],
    "gpus": 8,
    "addresses": {"a": "a a"},
    "gpus_per_node": 8,
    "inputs": [],
    "datasets": {},
    "tolerated_faults": [],
    "suspects": {},
    "waiting": None,
    "warnings": [],
}
NEWER_SETTINGS = ("code", "checkpoint_dir", "observe", "racks")


@pytest.fixture
def folder(monkeypatch, tmp_path):
    monkeypatch.setenv("XDG_STATE_HOME", str(tmp_path))
    folder = RunFolder("run")
    folder.create()
    return folder


def settings(**given):
    options = options_of("supervised_run", name="run", hosts=["a"], command=["train.py"], **given)
    return settings_of(options, ScriptedFleet("as"))


def test_a_journal_comes_back_as_it_was_written(folder):
    journal = Journal("run", "id", {}, attempts=[Attempt(1, ["a"], 5.0, loss=0.5)])
    journal.checkpoints = Catalog("out")
    journal.note(Finding("progress_lost", "It began anew.", "Resume.", "warning", "a"))
    folder.write(journal)
    assert folder.journal() == journal


def test_the_first_releases_journal_opens(folder):
    folder.journal_file.write_text(json.dumps(FIRST_RELEASES_JOURNAL))
    assert folder.journal().open_attempt.logs == {"a": "/logs/1"}


def test_keys_and_codes_of_another_release_are_no_damage(folder):
    finding = {"code": "not_ours_yet", "message": "", "fix": "", "severity": "info", "host": None}
    stored = FIRST_RELEASES_JOURNAL | {"findings": [finding], "novelty": 1}
    folder.journal_file.write_text(json.dumps(stored))
    assert folder.journal().findings[0].code == "not_ours_yet"


@pytest.mark.parametrize(
    ("key", "value", "named"),
    [
        ("id", None, "id is missing"),
        ("attempts", None, "attempts is missing"),
        ("attempts", [{"number": "1", "hosts": [], "started": 0}], "attempts.0.number is text"),
        ("status", "paused", "status is none of"),
        ("findings", [{}], "findings.0.code is missing"),
    ],
)
def test_a_damaged_journal_says_where_and_points_to_the_hosts(folder, key, value, named):
    stored = FIRST_RELEASES_JOURNAL | {key: value}
    if value is None:
        del stored[key]
    folder.journal_file.write_text(json.dumps(stored))
    finding = refusal(folder.journal)
    assert finding.code == "state_unreadable"
    assert named in finding.message
    assert "the hosts know enough" in finding.fix


def test_the_first_releases_settings_open(folder):
    stored = settings()
    for name in NEWER_SETTINGS:
        del stored[name]
    folder.write_settings(stored)
    assert folder.settings() == settings() | {"racks": {}}


def test_a_limit_that_was_given_as_false_opens(folder):
    folder.write_settings(settings(stall_timeout=False, max_restarts=False))
    assert folder.settings()["stall_timeout"] == 0


def test_damaged_settings_give_a_finding_without_their_values(folder):
    folder.write_settings(settings() | {"env": {"TOKEN": ["s3cr3t"]}})
    finding = refusal(folder.settings)
    assert finding.code == "state_unreadable"
    assert "s3cr3t" not in str(finding)
    assert not process.can_supervise(folder)


def test_a_supervisor_takes_new_settings_and_outlives_damaged_ones(folder):
    folder.write_settings(settings(spares=["s"]))
    sync = FolderSync(folder, Journal("run", "id", {}))
    folder.write_settings(settings(max_restarts=7) | {"bundle": "of another release"})
    sync.refresh()
    folder.write_settings({"name": "run"})
    sync.refresh()
    assert sync.settings["max_restarts"] == 7
    assert sync.settings["bundle"] == settings()["bundle"]
    assert "s" in sync.settings["routes"]


def test_a_damaged_command_file_hides_no_run(folder):
    folder.write(Journal("run", "id", {}))
    (folder.path / "command.json").write_text('{"format": 1}')
    assert status.info("run")["run"]["supervisor_command"] == []


def test_users_see_every_field_of_an_attempt():
    stored = {field.name for field in dataclasses.fields(Attempt)}
    assert set(AttemptStatus.__annotations__) == stored | {"seconds", "downtime", "useful_seconds"}
