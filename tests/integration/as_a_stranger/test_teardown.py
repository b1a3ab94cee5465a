"""The teardown. It asks for the last link of the chain, so it destroys nothing that is needed."""

from tests.integration.as_a_stranger.deploying import OUTPUT, THEIR_CONFIG
from tests.support.jobs import POD
from tests.support.lab import needs_root

LEFT = "find /home/ubuntu /mnt/nvme /root/.local -mindepth 1 -not -type d 2>/dev/null; true"
KINDS = "queues,hypernodes,clustertrainingruntimes,trainjobs,tfjobs,podgroups,secrets,pods"

pytestmark = needs_root


def their_queue(name):
    return {
        "apiVersion": "scheduling.volcano.sh/v1beta1",
        "kind": "Queue",
        "metadata": {"name": name},
        "spec": {},
    }


def test_a_teardown_removes_what_is_ours_and_data_only_when_asked(
    lab, my_cluster, on_my_cluster, runner
):
    def objects():
        return lab.kubectl("get", KINDS, "--output=name").split()

    lab.apply(their_queue("theirs"), their_queue("adopted"))
    lab.kubectl("label", "node", "node1", "gpu.owner=them")
    runtime = {**POD, "name": "kept", "framework": "torch", "queue": "needed", "scripts": {"a": ""}}
    lab.play(
        "localhost",
        {"gpufleet.ops.volcano_queue": {"name": "adopted", "weight": 2, "adopt": True}},
        {"gpufleet.ops.volcano_queue": {"name": "needed"}},
        {"gpufleet.ops.training_runtime": runtime},
    ).succeeded()
    lab.kubectl("label", "clustertrainingruntime", "kept", "app.kubernetes.io/managed-by-")
    # As where only the Training Operator is installed.
    lab.kubectl("delete", "crd", "jobsets.jobset.x-k8s.io")
    shared_objects = objects()
    take_out = ("ansible", "node1", "-m", "gpufleet.ops.node_maintenance", "-a", "state=out")
    lab.ansible("env", "--unset=ANSIBLE_INVENTORY", *take_out, "-i", my_cluster).succeeded()
    assert len(objects()) == len(shared_objects) + 1  # the cordon's marker

    objects_before = objects()
    files_before = lab.on("node1", LEFT)
    assert on_my_cluster("teardown", "--check").succeeded().changed()
    assert objects() == objects_before
    assert lab.on("node1", LEFT) == files_before

    on_my_cluster("teardown", "--limit=node2").succeeded()
    assert objects() == objects_before
    assert "gpu.model" not in lab.labels("node2")

    on_my_cluster("teardown").succeeded()
    names = [each.rpartition("/")[2] for each in objects()]
    assert names == ["adopted", "needed", "theirs", "kept"]
    assert lab.get("configmap", "kept-scripts")["data"] == {"a": ""}
    assert [key for key in lab.labels("node1") if key.startswith("gpu.")] == ["gpu.owner"]
    config = lab.get("configmap", "volcano-scheduler-configmap", "--namespace=volcano-system")
    assert config["data"]["volcano-scheduler.conf"] == THEIR_CONFIG
    files = lab.on("node1", LEFT)
    assert "test_batch" in files
    assert "rank-00000.pt" in files
    assert "/root" not in files
    assert lab.on("node1", "find ~operator1 -path '*/gpufleet/links*'") == ""
    node = lab.get("node", "node1")
    assert not node["spec"].get("unschedulable")
    assert not [key for key in node["metadata"]["annotations"] if "gpufleet" in key]
    assert not (lab.state / "home/.local/state/gpufleet/history").exists()
    assert len(lab.get("pvc")["items"]) == 1

    everything = {"teardown_datasets": "yes", "teardown_checkpoints": "yes"}
    on_my_cluster("teardown", **everything).succeeded()
    assert sorted(lab.on("node1", LEFT).split()) == [f"{OUTPUT}/DONE", f"{OUTPUT}/model.pt"]
    assert not [key for key in lab.labels("node1") if "gpufleet" in key]
    assert on_my_cluster("teardown", **everything).succeeded().changed() == []
