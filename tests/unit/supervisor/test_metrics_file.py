"""The file of metrics that a supervisor keeps, and the checkpoint's age in it."""

import os
import threading
import time
from dataclasses import replace

import pytest

from ansible_collections.gpufleet.ops.plugins.module_utils._common import prometheus
from ansible_collections.gpufleet.ops.plugins.module_utils._supervisor import metrics_file, status
from ansible_collections.gpufleet.ops.plugins.module_utils._supervisor.checkpoints.catalog import (
    Catalog,
)
from ansible_collections.gpufleet.ops.plugins.module_utils._supervisor.journal import (
    Attempt,
    Journal,
)
from ansible_collections.gpufleet.ops.plugins.module_utils._supervisor.protocol import lost_report
from ansible_collections.gpufleet.ops.plugins.module_utils._supervisor.run_folder import RunFolder
from ansible_collections.gpufleet.ops.plugins.module_utils._supervisor.run_metrics import add_run
from ansible_collections.gpufleet.ops.plugins.module_utils._supervisor.steps import Steps
from ansible_collections.gpufleet.ops.plugins.plugin_utils._report.waste import losses_of
from tests.support.prometheus import needs_promtool, promtool, values
from tests.support.scripted_run import ScriptedRun


class Run:
    """A journal and its file, without a supervisor."""

    def __init__(self, metrics_dir):
        self.folder = RunFolder("gpt")
        self.folder.create()
        self.attempt = Attempt(1, ["a"], time.time() - 100)
        self.journal = Journal("gpt", "id", {}, attempts=[self.attempt])
        self.settings = {"metrics_dir": str(metrics_dir)}
        self.file = metrics_file.MetricsFile(self.folder, self.journal, self.settings)

    def write(self):
        self.file.finish(self.journal)

    def text(self):
        return metrics_file.path_of(self.folder).read_text()

    def codes(self):
        return [finding.code for finding in self.journal.findings]


@pytest.fixture
def run(tmp_path, monkeypatch):
    monkeypatch.setenv("XDG_STATE_HOME", str(tmp_path / "state"))
    return Run(tmp_path / "new/textfiles")


@needs_promtool
def test_a_supervisor_leaves_the_runs_final_state(tmp_path):
    scripted = ScriptedRun(tmp_path, metrics_dir=str(tmp_path / "textfiles"))
    scripted.at(10, scripted.crash, "b", "cuda_oom")
    scripted.to_the_end()
    (path,) = (tmp_path / "textfiles").iterdir()
    text = path.read_text()
    assert path.name == "gpufleet-run-scripted.prom"
    promtool("check", "metrics", text=text)
    assert values(text, "run_status", status="done") == [1]
    assert values(text, "run_status", status="running") == [0]
    assert values(text, "run_step") == [30]
    assert values(text, "run_restarts_total") == [1]


def test_node_exporter_can_read_it_whatever_the_umask(run):
    umask = os.umask(0o077)
    try:
        run.write()
    finally:
        os.umask(umask)
    path = metrics_file.path_of(run.folder)
    modes = [each.stat().st_mode & 0o777 for each in (path, *path.parents[:2])]
    assert modes == [0o644, 0o755, 0o755]


def test_it_shares_only_its_comments_with_the_audits_file(run):
    run.write()
    run.folder.write(run.journal)
    samples = prometheus.Samples()
    add_run(samples, status.all_runs()["runs"][0], "audit", time.time())
    ours = run.text().splitlines()
    shared = set(ours) & set(samples.text().splitlines())
    assert shared == {line for line in ours if line.startswith("#")}


def test_a_run_that_has_shown_nothing_has_no_step_goodput_or_checkpoint(run):
    run.write()
    assert values(run.text(), "run_restarts_total") == [0]
    for unknown in ("step", "goodput", "checkpoint", "loss", "progress"):
        assert f"gpufleet_run_{unknown}" not in run.text()


def test_a_planned_move_is_no_restart_and_no_failure(run):
    run.journal.attempts = [
        Attempt(1, ["a"], 0, ended=10, cause="moved"),
        Attempt(2, ["b"], 10, ended=20, cause="cuda_oom"),
        Attempt(3, ["b"], 20),
    ]
    run.write()
    assert values(run.text(), "run_restarts_total") == [1]
    summary = status.describe(run.folder, run.journal, "warning")["run"]
    assert losses_of(summary, checkpoint_seconds=5)["failures"] == 1


def test_a_bad_folder_is_one_warning_until_it_is_mended(run, tmp_path, caplog):
    (tmp_path / "new").write_text("a file")
    run.write()
    run.write()
    assert [(each.code, each.severity) for each in run.journal.findings] == [
        ("metrics_unwritten", "warning")
    ]
    assert len(caplog.records) == 1
    (tmp_path / "new").unlink()
    run.write()
    assert run.codes() == []


def test_a_dead_mount_holds_up_nothing(run, monkeypatch):
    revived = threading.Event()
    monkeypatch.setattr(prometheus, "write", lambda *_: revived.wait())
    monkeypatch.setattr(metrics_file, "_WRITE_EVERY", 0)
    monkeypatch.setattr(metrics_file, "_LAST_PATIENCE", 0.01)
    threads = threading.active_count()
    try:
        for _ in range(3):
            run.file.refresh()
        run.write()
        assert run.codes() == ["metrics_unwritten"]
        assert threading.active_count() <= threads + 1
    finally:
        revived.set()


@pytest.mark.parametrize("then", ["elsewhere", None])
def test_no_file_is_left_in_a_folder_that_is_no_longer_named(run, tmp_path, then):
    run.write()
    run.settings["metrics_dir"] = then and str(tmp_path / then)
    run.write()
    assert [path.parent.name for path in tmp_path.rglob("*.prom")] == ([then] if then else [])


def test_the_file_can_be_ended_and_removed_without_a_supervisor(run, tmp_path):
    run.write()
    metrics_file.write_end(run.folder, replace(run.journal, status="stopped"))
    assert values(run.text(), "run_status", status="stopped") == [1]
    metrics_file.remove(run.folder)
    assert list(tmp_path.rglob("*.prom")) == []


def test_trainkits_newest_save_gives_the_age_and_outlasts_a_restart(run):
    steps = Steps(run.attempt, [])
    counts = {"rank": 0, "steps": 0, "collectives": 0, "uses_trainkit": True}
    for host, step, ago in [("a", 100, 90), ("a", 200, 30), ("late", 100, 90)]:
        report = lost_report("") | {"ranks": [counts | {"saved_step": step, "saved_ago": ago}]}
        steps.note(host, report, time.time(), has_own_pattern=False, has_advanced=False)
    run.journal.attempts.append(Attempt(2, ["a"], time.time()))
    run.write()
    assert values(run.text(), "run_checkpoint_step") == [200]
    assert values(run.text(), "run_checkpoint_age_seconds") == [pytest.approx(30, abs=5)]


def test_a_save_in_checkpoint_dir_gives_the_age_without_a_second_copy(run):
    save = {"parts": ["p"], "safe": False, "generation": 1, "saved_at": 1e9, "step": None}
    run.journal.checkpoints = Catalog("/saves", saves=[save])
    run.write()
    assert values(run.text(), "run_checkpoint_timestamp_seconds") == [1e9]
    assert values(run.text(), "run_checkpoint_step") == []
