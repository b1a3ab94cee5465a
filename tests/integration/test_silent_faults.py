"""Hung ranks, slow ranks and sick hosts, with real PyTorch ranks that print nothing."""

import os
from contextlib import ExitStack

import pytest

from tests.benchmarks.hangs import HOSTS, Hanging
from tests.benchmarks.run_health import Patient
from tests.lab.hardware import make_host
from tests.lab.paths import CHECKOUT
from tests.lab.processes import wait_until
from tests.support.lab import running_lab
from tests.support.runs import Run, causes

SCRIPT = CHECKOUT / "tests/support/hanging_script.py"


@pytest.fixture(scope="module")
def lab(tmp_path_factory):
    yield from running_lab(tmp_path_factory, "--nodes", "4", "--ssh-only")


def test_a_hang_is_named_and_ended(lab):
    """tests/observer has the evidence of every kind, and `make bench` the default limits."""
    kinds = ["loader", "other_collective"]
    if os.geteuid() == 0 and os.path.exists("/dev/fuse"):
        kinds.append("dead_mount")
    runs = [Hanging(lab, lab.state, kind) for kind in kinds]
    relaunched, *ended = runs
    with ExitStack() as cleanup:
        for run in runs:
            run.launch(stall_timeout=20, standby=False, max_restarts=int(run is relaunched))
            cleanup.callback(run.stop)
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


def test_a_port_that_goes_down_ends_nothing_and_a_failed_gpu_yields_to_the_spare(lab):
    run = Patient(lab, lab.state, "patient")

    def findings():
        return [(each["code"], each["host"]) for each in run.attempt()["findings"]]

    def lacks_a_spare():
        return any("No spare" in each["message"] for each in run.attempt()["findings"])

    try:
        # The lab's fourth node has only two GPUs, and would be no spare for the others.
        with lab.hardware("node4", lambda host: host.update(make_host())), run.training(["node4"]):
            run.set_port("node2", "1: DOWN")
            assert "mlx5_2:1 is DOWN" in run.await_event("port_down", "node2")["text"]
            run.until(lambda: findings() == [("port_down", "node2")], "the port is no finding")
            info = lab.module("localhost", "supervised_run_info", name=run.name).succeeded()
            shown = [(each["code"], each["host"]) for each in info.result["findings"]]
            assert ("port_down", "node2") in shown

            run.set_port("node2", "4: ACTIVE")
            run.until(lambda: not findings(), "the finding does not clear")
            assert run.attempt()["number"] == 1

            run.log_xid("node3")
            run.until(lambda: run.attempt()["number"] == 2 or lacks_a_spare(), "no rank moves")
            assert not lacks_a_spare(), run.attempt()["findings"]
            run.await_step(attempt=2)
            first, second = run.journal()["attempts"]
            assert (first["hosts"], first["cause"], first["host"]) == (HOSTS, "gpu_fault", "node3")
            assert "Xid 79" in first["evidence"]
            assert second["hosts"] == ["node1", "node2", "node4"]
            told = [each["event"] for each in run.events()]
            assert told[:3] == ["port_down", "xid", "restart"]
    finally:
        run.set_port("node2", "4: ACTIVE")
        run.empty_kernel_log("node3")
