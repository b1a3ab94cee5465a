"""Hung ranks, slow ranks and sick hosts, with real PyTorch ranks that print nothing."""

import os
from contextlib import ExitStack

import pytest

from tests.benchmarks.hangs import HOSTS, Hanging
from tests.lab.paths import CHECKOUT
from tests.lab.processes import wait_until
from tests.support.lab import running_lab
from tests.support.run_health import health_during_a_run
from tests.support.runs import Run, causes

SCRIPT = CHECKOUT / "tests/support/hanging_script.py"


@pytest.fixture(scope="module")
def lab(tmp_path_factory):
    yield from running_lab(tmp_path_factory, "--nodes", "4", "--ssh-only")


def test_each_kind_of_hang_is_named_and_ended(lab):
    kinds = ["loader", "gil_sleep", "other_collective", "network"]
    if os.geteuid() == 0 and os.path.exists("/dev/fuse"):
        kinds.append("dead_mount")
    runs = [Hanging(lab, lab.state, kind) for kind in kinds]
    relaunched, *ended = runs
    with ExitStack() as cleanup:
        for run in runs:
            run.launch(stall_timeout=20, standby=False, max_restarts=int(run is relaunched))
            cleanup.callback(run.stop)
        for run in runs:
            run.await_training()
        for run in runs:
            run.hang()
        relaunched.await_training(attempt=2)
        for run in ended:
            run.await_end()
        status = lab.ansible("ansible-playbook", "gpufleet.ops.status").succeeded()

    table = "\n".join(status.task("Runs")["localhost"]["msg"])
    print(table, *(run.first_attempt() for run in runs), sep="\n")
    for run in runs:
        assert causes(run.journal())[0] == ("stall", run.expected.host), run.name
        assert run.is_right(run.finding()), run.finding()
        assert f"{run.name}: attempt 1 hung here" in table
    assert "in __getitem__" in table


def test_a_rank_that_doubles_the_step_is_named_and_left_running(lab, tmp_path):
    def attempt():
        (only,) = run.journal()["attempts"]
        return only

    (tmp_path / SCRIPT.name).write_bytes(SCRIPT.read_bytes())
    # A "save" lasts 0.25 s, as the step does.
    slowly = ["--kind=save", "--rank=1", "--every=1", "--seconds=0.1", "--step-seconds=0.25"]
    with Run(lab) as run:
        run.start("", hosts=HOSTS, code=str(tmp_path), command=[SCRIPT.name, *slowly])
        run.await_step()
        wait_until(lambda: attempt()["findings"], "no rank is named")
        named_at_step = attempt()["last_step"]
        wait_until(lambda: attempt()["last_step"] > named_at_step + 5, "the run has stopped")
        info = lab.module("localhost", "supervised_run_info", name=run.name).result

    (finding,) = info["findings"]
    assert (finding["code"], finding["host"]) == ("rank_slow", "node2")
    assert finding["message"].startswith("Rank 1 on node2 is steadily late.")
    assert named_at_step <= 240  # two minutes of steps


def test_health_during_a_run(lab):
    health_during_a_run(lab)
