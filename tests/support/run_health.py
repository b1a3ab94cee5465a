"""Health during a run, for a lab of four nodes that another test has made."""

from tests.benchmarks.run_health import HOSTS, Patient
from tests.lab.hardware import make_host


def health_during_a_run(lab):
    """A port that goes down is told and ends nothing. A GPU that fails yields to the spare."""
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
