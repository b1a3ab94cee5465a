"""Health during a run, for a lab of four nodes that another test has made."""

from tests.benchmarks.run_health import HOSTS, Patient


def health_during_a_run(lab):
    """A port that goes down is told and ends nothing. A GPU that fails yields to the spare."""
    run = Patient(lab, lab.state, "patient")

    def findings():
        return [(each["code"], each["host"]) for each in run.attempt()["findings"]]

    try:
        with run.training(spares=["node4"]):
            run.set_port("node2", "1: DOWN")
            assert "mlx5_2:1 is DOWN" in run.await_event("port_down", "node2")["text"]
            run.until(lambda: findings() == [("port_down", "node2")], "the port is no finding")
            info = lab.module("localhost", "supervised_run_info", name=run.name).result
            print(info)
            shown = [(each["code"], each["host"]) for each in info["findings"]]
            assert ("port_down", "node2") in shown

            run.set_port("node2", "4: ACTIVE")
            run.until(lambda: not findings(), "the finding does not clear")
            assert run.attempt()["number"] == 1

            run.log_xid("node3")
            run.await_step(attempt=2)
            first, second = run.journal()["attempts"]
            print(run.events(), first, second)
            assert (first["hosts"], first["cause"], first["host"]) == (HOSTS, "gpu_fault", "node3")
            assert "Xid 79" in first["evidence"]
            assert second["hosts"] == ["node1", "node2", "node4"]
            told = [each["event"] for each in run.events()]
            assert told[:3] == ["port_down", "xid", "restart"]
    finally:
        run.set_port("node2", "4: ACTIVE")
        run.empty_kernel_log("node3")
