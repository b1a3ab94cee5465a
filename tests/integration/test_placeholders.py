"""The pods that hold a supervised run's GPUs, on the real kubelets."""

from tests.lab.processes import wait_until
from tests.support.lab import codes, needs_root
from tests.support.runs import Run

UNTIL_TOLD = """
import os, time
print("step 1")
while not os.path.exists("/tmp/end-" + os.environ["GPUFLEET_RUN"]):
    time.sleep(0.1)
"""


def placeholders(lab):
    return lab.get("pods", "--selector=gpufleet.ops/placeholder")["items"]


def await_phases(lab, *phases):
    wait_until(lambda: [pod["status"]["phase"] for pod in placeholders(lab)] == list(phases), f"no pods in {phases}")


@needs_root
def test_the_gpus_are_held_across_restarts_and_freed_without_a_playbook(lab):
    with Run(lab) as run, Run(lab) as other:
        assert codes(run.start(UNTIL_TOLD)) == codes(other.start(UNTIL_TOLD)) == []
        await_phases(lab, "Running")
        (pod,) = placeholders(lab)
        assert pod["spec"]["containers"][0]["resources"]["requests"]["nvidia.com/gpu"] == "8"
        run.await_step()
        lab.on("node1", f"kill -9 {' '.join(run.processes())}")
        run.await_step(2)
        other.stop()
        assert run.start(UNTIL_TOLD)["outcome"] == "ok"
        assert [each["metadata"]["uid"] for each in placeholders(lab)] == [pod["metadata"]["uid"]]

        lab.on("node1", f"touch /tmp/end-{run.name}")
        await_phases(lab, "Succeeded")
        assert run.start(UNTIL_TOLD)["status"] == "done"
        assert placeholders(lab) == []


def test_a_pod_with_gpus_keeps_a_run_off_its_node(lab):
    container = {"name": "it", "image": "localhost/lab/sandbox:1", "resources": {"limits": {"nvidia.com/gpu": 1}}}
    spec = {"nodeName": "node1", "containers": [container], "terminationGracePeriodSeconds": 0}
    lab.apply({"apiVersion": "v1", "kind": "Pod", "metadata": {"name": "theirs"}, "spec": spec})
    try:
        with Run(lab) as run:
            result = run.start(UNTIL_TOLD)
    finally:
        lab.kubectl("delete", "pod", "theirs")
    assert (codes(result), "pod default/theirs" in result["msg"]) == (["gpus_busy"], True)
