"""Other people's cordons and drains, with the real kubectl and kubelets."""

import json

import pytest

from tests.lab.processes import wait_until
from tests.support.accounts import as_role
from tests.support.lab import codes, needs_root
from tests.support.runs import SLEEP, Run, causes, webhook

# It takes a step every 0.1 s, and saves every 30.
TRAINS = """
import itertools, os, pathlib, sys, time
save = pathlib.Path(sys.argv[1], "last.ckpt")
save.parent.mkdir(exist_ok=True)
start = int(save.read_text()) if save.exists() else 0
for step in itertools.count(start + 1):
    time.sleep(0.1)
    print("step", step, flush=True)
    if step % 30 == 0:
        save.with_suffix(".tmp").write_text(str(step))
        os.replace(save.with_suffix(".tmp"), save)
"""
SAVES = "/mnt/nvme/cordons"
OPTIONS = {
    "command": ["--no-python", "python3", "-c", TRAINS, SAVES],
    "checkpoint_dir": SAVES,
    "require_cuda": False,
}


def holding(lab):
    """By Node, the placeholder pod that holds its GPUs and is not ending."""
    pods = {}
    for pod in lab.get("pods", "--selector=gpufleet.ops/placeholder")["items"]:
        if pod["status"]["phase"] == "Running" and "deletionTimestamp" not in pod["metadata"]:
            pods[pod["spec"]["nodeName"]] = pod["metadata"]["name"]
    return pods


def await_holding(lab, *nodes):
    wait_until(lambda: set(holding(lab)) == set(nodes), f"the placeholders are not on {nodes}")


def findings(run):
    return {each["code"]: each for each in run.journal()["attempts"][-1]["findings"]}


def drain(lab, node):
    only_ours = "--pod-selector=gpufleet.ops/placeholder"
    lab.kubectl("drain", node, only_ours, "--grace-period=1", "--timeout=30s")


@pytest.fixture
def run(lab):
    with Run(as_role(lab, "train")) as made:
        yield made
    lab.kubectl("uncordon", "node1", "node2")
    for node in ("node1", "node2"):
        lab.on(node, f"rm -rf {SAVES} /mnt/nvme/.cordons*")


@needs_root
def test_a_run_heeds_a_cordon_and_leaves_a_drained_node(lab, run):
    options = {"spares": ["node2"], **OPTIONS}
    lab.kubectl("cordon", "node1", "node2")
    refused = run.start(TRAINS, **options)
    assert codes(refused) == ["node_closed"]
    assert "kubectl uncordon node1" in refused["msg"]

    lab.kubectl("uncordon", "node1")
    assert codes(run.start(TRAINS, **options)) == ["node_closed"]  # the spare's
    assert set(holding(lab)) == {"node1"}
    run.await_step()

    drain(lab, "node1")
    wait_until(lambda: "node_drained" in findings(run), "the drain goes unseen")
    wait_until(lambda: "spare" in findings(run)["node_drained"]["message"], "no reason is given")
    await_holding(lab, "node1")
    assert causes(run.journal()) == [(None, None)]

    lab.kubectl("uncordon", "node2")
    run.await_step(2)
    left, arrived = run.journal()["attempts"]
    assert (left["cause"], arrived["hosts"]) == ("moved", ["node2"])
    assert arrived["first_step"] > 30
    await_holding(lab, "node2")
    rerun = run.start(TRAINS, **options)
    assert (rerun["outcome"], rerun["status"], rerun["restarts"]) == ("ok", "running", 0)


@needs_root
@pytest.mark.long
def test_a_deletion_and_a_cordon_end_nothing_and_a_crash_then_waits(lab, run):
    with webhook(lab, events=1) as (url, told):
        run.start(SLEEP, spares=[], webhook=url, require_cuda=False)
        run.await_step()
        lab.kubectl("delete", "pod", holding(lab)["node1"], "--grace-period=1")
        await_holding(lab, "node1")
        assert findings(run) == {}
        lab.kubectl("cordon", "node1")
        wait_until(lambda: findings(run), "the cordon goes unseen")
    assert list(findings(run)) == ["node_closed"]
    assert "node1 is cordoned" in str(told)

    lab.on("node1", f"kill -9 {' '.join(run.processes())}")
    wait_until(lambda: run.journal()["waiting"], "the run does not wait")
    assert "node1 is cordoned" in run.journal()["waiting"]
    await_holding(lab)
    lab.kubectl("uncordon", "node1")
    run.await_step(2)
    await_holding(lab, "node1")


@needs_root
@pytest.mark.long
def test_without_the_cluster_the_placeholder_tells_and_the_playbook_moves_the_run(lab, run):
    run.start(TRAINS, spares=["node2"], **OPTIONS)
    view = run.folder / "cluster.json"
    seen = json.loads(view.read_text())
    seen["access"]["kubeconfig"] = "/not/on/this/orchestrator"
    view.write_text(json.dumps(seen))
    wait_until(lambda: "cannot be read" in (run.folder / "supervisor.log").read_text(), "it sees")

    drain(lab, "node1")
    wait_until(lambda: "placeholder_evicted" in findings(run), "the signal goes unseen")
    assert causes(run.journal()) == [(None, None)]
    run.start(TRAINS, spares=["node2"], **OPTIONS)
    run.await_step(2)
    assert causes(run.journal()) == [("moved", None), (None, None)]
