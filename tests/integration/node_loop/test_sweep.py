"""The sweep playbook, with the real burn in pods."""

import json

import pytest

from tests.support.accounts import as_role
from tests.support.lab import needs_root

pytestmark = needs_root

LINK_DOWNED = "/sys/class/infiniband/mlx5_3/ports/1/counters/link_downed"
QUICK = {"gpufleet_burn": {"device": "cpu", "seconds": 1}}


def sweep(lab, *arguments, **variables):
    return lab.ansible("ansible-playbook", "gpufleet.ops.sweep", *arguments, **QUICK, **variables)


def result_of(ran):
    return next(iter(ran.task("load the idle ones").values()))


def test_it_burns_the_idle_host_names_a_flapped_link_and_leaves_a_cordoned_node(lab):
    lab.module("node2", "gpu_health_info").succeeded()
    lab.on("node2", f"echo 1 > {LINK_DOWNED}")
    lab.kubectl("cordon", "node3")
    try:
        ran = sweep(as_role(lab, "sweep"), gpufleet_sweep={"checks": ["burn"]})
        health_label = lab.labels("node2")["gpu.health"]
        is_still_cordoned = lab.get("node", "node3")["spec"].get("unschedulable")
    finally:
        lab.kubectl("uncordon", "node3")
        lab.kubectl("label", "node", "node2", "gpu.health-")
        lab.on("node2", f"echo 0 > {LINK_DOWNED}; rm -rf ~/.local/state/gpufleet/links")
        lab.shell("rm -rf $XDG_STATE_HOME/gpufleet/history")  # or node2 may become an offender

    assert "(403)" not in ran.output
    assert "no right to" not in ran.output
    hosts = result_of(ran)["hosts"]
    assert ran.status == 2, ran.output
    assert hosts["node1"]["verdicts"] == {"burn": "pass"}, ran.output
    assert (hosts["node2"]["state"], hosts["node2"]["verdicts"]) == ("failed", {})
    assert (hosts["node3"]["reason"], hosts["node3"]["verdicts"]) == ("cordoned", {})
    assert (health_label, is_still_cordoned) == ("unhealthy", True)
    (report,) = ran.task("Write the report").values()
    assert "link_flapped" in lab.shell(f"cat {report['metrics']}")


@pytest.mark.long
def test_two_at_once_fail_no_host_and_a_dry_run_starts_no_job(lab):
    writes = len(lab.writes())
    dry_run = sweep(lab, "--check", "--limit", "node1,node2").succeeded()
    assert list(result_of(dry_run)["hosts"]) == ["node1", "node2"]
    assert [write for write in lab.writes()[writes:] if "/jobs" in write[1]] == []

    # With a state folder of its own, the other is as one on a second controller.
    other_state = f"XDG_STATE_HOME={lab.state / 'second-controller'}"
    playbook = ["ansible-playbook", "gpufleet.ops.sweep", "--extra-vars", json.dumps(QUICK)]
    with lab.start("exec", "--", "env", other_state, *playbook) as other:
        ran = sweep(lab)
        output, _errors = other.communicate()
    assert (ran.status, other.returncode) == (0, 0), ran.output + output

    alone = sweep(lab).succeeded()
    assert {host["state"] for host in result_of(alone)["hosts"].values()} == {"checked"}
