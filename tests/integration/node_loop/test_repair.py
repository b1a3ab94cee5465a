"""A node's way out from under a run, through a failed repair, and back."""

import json
from contextlib import contextmanager

import pytest

from ansible_collections.gpufleet.ops.plugins.module_utils._kube.requests import UNFINISHED
from tests.benchmarks.ordeal import Ordeal
from tests.lab.processes import wait_until
from tests.support.accounts import as_role
from tests.support.lab import codes, needs_root

pytestmark = needs_root

PORT = "/sys/class/infiniband/mlx5_3/ports/1/state"
CIFAR10 = {
    "src": "{{ lab_cifar10_url }}",
    "checksum": "{{ lab_cifar10_checksum }}",
    "dest": "{{ cifar10_path }}",
}
QUICK = {
    "gpufleet_datasets": [CIFAR10],
    "gpufleet_burn": {"device": "cpu", "seconds": 2},
    "gpufleet_history": {"repeat_incidents": 50},  # other tests have broken node2 too
}
REPAIR = ("ansible-playbook", "gpufleet.ops.repair")
# What the playbook prints as it begins each stage.
STAGES = (
    "Taking out node2",
    "Keeping the evidence of node2",
    "Rebooting node2",
    "Waiting for the GPUs of node2",
    "Loading node2",
    "Probing",
    "Restaging node2",
    "Putting back node2",
)


@pytest.fixture(autouse=True)
def _node2_ends_in_service(lab):
    yield
    if is_cordoned(lab, "node2"):
        lab.module("node2", "node_maintenance", state="in")


@contextmanager
def port_down(lab, node):
    lab.on(node, f"echo '1: DOWN' > {PORT}")
    try:
        yield
    finally:
        lab.on(node, f"echo '4: ACTIVE' > {PORT}")


def is_cordoned(lab, node):
    return lab.get("node", node)["spec"].get("unschedulable", False)


def boot_id(lab, node):
    return lab.on(node, "cat /proc/sys/kernel/random/boot_id")


def history(lab, node):
    events = lab.module(node, "node_history_info").succeeded().result["events"]
    return [event["code"] for event in events]


def follow_each_other(wanted, found):
    rest = iter(found)
    return all(code in rest for code in wanted)


def test_a_node_leaves_a_run_fails_its_repair_and_returns_once_mended(lab):
    stage = ("ansible-playbook", "gpufleet.ops.stage")
    lab.ansible(*stage, gpufleet_datasets=[CIFAR10]).succeeded()
    run = Ordeal(lab, lab.state, "repaired")
    run.start(max_restarts=0, node_timeout=60, stall_timeout=60)  # a loaded machine is no fault
    try:
        run.await_training()
        out = lab.module("node2", "node_maintenance", state="out", reason="a loose cable")
        print(out.output)
        assert out.succeeded().result["moved_runs"] == ["repaired"]
        run.await_training(attempt=2)
        before, after = run.journal()["attempts"]
        assert after["hosts"] == ["node1", "node3"]
        assert after["first_step"] == before["last_step"] + 1
    finally:
        run.stop()  # so that there is an idle peer

    limited = as_role(lab, "repair")
    with port_down(lab, "node2"):
        failed = limited.ansible(*REPAIR, "--limit", "node2", **QUICK)
    print(failed.output)
    result = failed.task("Repair the hosts")["node2"]
    assert failed.status != 0
    assert result["verdict"] == "stays_out"
    assert "port_down" in codes(result)
    assert f"node2 evidence - {result['evidence']}" in failed.task("Summary")["node2"]["msg"]
    assert "nvidia-smi" in lab.shell(f"tar -tzf {result['evidence']}")
    assert is_cordoned(lab, "node2")

    lab.kubectl("label", "node", "node2", "dataset.gpufleet.ops/cifar-10-batches-py-")
    first_boot = boot_id(lab, "node2")
    mended = limited.ansible(*REPAIR, "--limit", "node2", repair_reboot=True, **QUICK)
    print(mended.output)
    result = mended.succeeded().task("Repair the hosts")["node2"]
    assert result["verdict"] == "returned"
    assert result["checks"] == {"health": "pass", "burn": "pass", "rdma": "off", "nccl": "pass"}
    assert boot_id(lab, "node2") != first_boot
    assert not is_cordoned(lab, "node2")
    labels = lab.labels("node2")
    assert labels["gpu.health"] == "healthy"
    assert {"gpu.model", "dataset.gpufleet.ops/cifar-10-batches-py"} <= set(labels)
    for refusal in ("(403)", "no right to"):
        assert refusal not in failed.output + mended.output

    story = ["maintenance_out", "port_down", "repair_failed"]
    story += ["rebooted", "repair_passed", "maintenance_in"]
    assert follow_each_other(story, history(lab, "node2"))
    described = lab.kubectl("describe", "node", "node2")
    print(described.partition("Events:")[2])
    for words in ("a loose cable", "mlx5_3", "Stays out", "Rebooted", "Passed its repair"):
        assert words in described


def kill_repair_at(lab, words, variables):
    """With SIGKILL to the playbook's process group, as soon as it has printed those words."""
    pid_file = lab.scratch()
    script = f'echo $$ > {pid_file}; exec "$@" 2>&1'
    command = ["setsid", "--wait", "sh", "-c", script, "sh", *REPAIR, "-e", json.dumps(variables)]
    printed = ""
    with lab.start("exec", "--", *command) as playbook:
        for line in playbook.stdout:
            printed += line
            if line.startswith(words):
                lab.shell(f"kill -KILL -$(cat {pid_file})")
                return
    pytest.fail(f"It never said {words}:\n{printed}")


def unfinished_check_pods(lab):
    selectors = ["--selector=gpufleet.ops/check", f"--field-selector={UNFINISHED}"]
    return lab.get("pods", "--all-namespaces", *selectors)["items"]


@pytest.mark.long
def test_it_carries_on_after_a_kill_at_each_stage(lab):
    variables = {**QUICK, "repair_reboot": True}
    reboots_before = history(lab, "node2").count("rebooted")
    evidence = lab.state / "home/.local/state/gpufleet/evidence"
    archives_before = set(evidence.glob("node2-*"))
    boots = {boot_id(lab, "node2")}

    with port_down(lab, "node2"):
        kill_repair_at(lab, STAGES[0], variables)
    for words in STAGES[1:]:
        kill_repair_at(lab, words, variables)
        if words not in ("Rebooting node2", "Putting back node2"):
            assert is_cordoned(lab, "node2"), words
            boots.add(boot_id(lab, "node2"))

    print(lab.ansible(*REPAIR, **variables).succeeded().output)
    assert not is_cordoned(lab, "node2")
    assert len(boots | {boot_id(lab, "node2")}) == 2
    assert history(lab, "node2").count("rebooted") == reboots_before + 1
    assert len(set(evidence.glob("node2-*")) - archives_before) == 1
    # A killed check's pod may wait for a partner that was never made, until its Job's deadline.
    wait_until(lambda: not unfinished_check_pods(lab), "a killed check's pod has not ended")
    again = lab.ansible(*REPAIR, **variables).succeeded()
    assert "Nothing to repair." in again.output
    assert again.changed() == []


@pytest.mark.long
def test_a_pass_lifts_the_quarantine_and_not_someone_elses_cordon(lab):
    lab.kubectl("cordon", "node2")
    try:
        lab.kubectl("taint", "node", "node2", "gpufleet.ops/quarantine-burn=cpu:PreferNoSchedule")
        planned = lab.ansible(*REPAIR, "--check", repair_reboot=True, **QUICK).succeeded()
        print(planned.output)
        assert planned.task("Repair the hosts")["node2"]["verdict"] == "would_repair"
        assert lab.module("node2", "node_maintenance", "--check", state="in").changed() == []

        refused = lab.ansible(*REPAIR, "--limit", "node1", **QUICK)
        print(refused.output)
        assert codes(refused.task("Repair the hosts")["node1"]) == ["repair_refused"]

        repaired = lab.ansible(*REPAIR, **QUICK).succeeded()
        print(repaired.output)
        assert "node2 is still cordoned" in repaired.output
        assert "quarantine" not in json.dumps(lab.get("node", "node2")["spec"])
        assert is_cordoned(lab, "node2")
    finally:
        lab.kubectl("uncordon", "node2")


@pytest.mark.long
def test_without_kubernetes_an_unreachable_host_stays_out_until_it_passes(lab):
    variables = {**QUICK, "lab_kubernetes": False, "lab_kubelets": False}
    with lab.fault("node2", "off"):
        failed = lab.ansible(*REPAIR, **variables)
    print(failed.output)
    result = failed.task("Repair the hosts")["node2"]
    assert (failed.status, result["verdict"], result["why"]) == (2, "stays_out", "unreachable")
    assert not is_cordoned(lab, "node2")

    mended = lab.ansible(*REPAIR, **variables).succeeded()
    print(mended.output)
    assert mended.task("Repair the hosts")["node2"]["verdict"] == "returned"
