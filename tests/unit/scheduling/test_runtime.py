from ansible_collections.gpufleet.ops.plugins.module_utils._scheduling.runtime_manifest import (
    runtime_manifest,
)
from tests.support.clusters import cluster
from tests.support.options import options_of, refusal


def runtime(**options):
    given = {"name": "r", "image": "i", "framework": "torch", **options}
    return runtime_manifest(options_of("training_runtime", **given), cluster())


def pod(**options):
    (job,) = runtime(**options)["spec"]["template"]["spec"]["replicatedJobs"]
    return job["template"]["spec"]["template"]


def test_volcano_schedules_the_gang_in_the_queue():
    template = runtime(queue="q")["spec"]["template"]
    assert template["metadata"]["annotations"] == {"scheduling.volcano.sh/queue-name": "q"}
    assert pod()["spec"]["schedulerName"] == "volcano"


def test_the_queue_can_count_cpu_and_memory():
    resources = pod(cpu="4", memory="8Gi", rdma_per_node=2)["spec"]["containers"][0]["resources"]
    assert resources["requests"] == {
        "cpu": "4",
        "memory": "8Gi",
        "nvidia.com/gpu": "8",
        "nvidia.com/hostdev": "2",
    }


def test_tensorflow_is_told_the_number_of_nodes():
    assert pod(framework="tensorflow", num_nodes=3)["spec"]["containers"][0]["env"] == [
        {"name": "NUM_NODES", "value": "3"}
    ]
    assert "torch" not in runtime(framework="tensorflow")["spec"]["mlPolicy"]


def test_pods_are_unprivileged_and_unattached_unless_asked():
    assert pod()["spec"]["containers"][0]["securityContext"] == {
        "capabilities": {"add": ["IPC_LOCK"]}
    }
    assert "annotations" not in pod()["metadata"]
    assert pod(network_attachment="ib")["metadata"]["annotations"] == {
        "k8s.v1.cni.cncf.io/networks": "ib"
    }


def test_text_in_the_environment_stays_text():
    assert pod(env={"A": "$(B)"})["spec"]["containers"][0]["env"] == [
        {"name": "A", "value": "$$(B)"}
    ]


def test_impossible_numbers_are_refused():
    assert "num_nodes is 0" in refusal(runtime, num_nodes=0).message


def test_packing_is_only_a_preference_for_fuller_nodes():
    affinity = pod()["spec"]["affinity"]
    assert "required" not in str(affinity)
    terms = affinity["nodeAffinity"]["preferredDuringSchedulingIgnoredDuringExecution"]
    assert {each["preference"]["matchExpressions"][0]["operator"] for each in terms} == {"Lt"}
    assert "affinity" not in pod(pack=False)["spec"]


def test_a_dataset_is_mounted_and_its_nodes_required():
    spec = pod(datasets=[{"dest": "/mnt/nvme/images/", "mount_path": "/data"}], pack=False)["spec"]
    assert spec["volumes"][-1]["hostPath"] == {"path": "/mnt/nvme/images", "type": "Directory"}
    assert "'dataset.gpufleet.ops/images', 'operator': 'Exists'" in str(spec["affinity"])


def test_a_patch_reaches_into_named_lists():
    patch = {
        "spec": {
            "containers": [{"name": "node", "workingDir": "/w", "securityContext": None}],
            "hostIPC": True,
        }
    }
    spec = pod(pod_patch=patch, patch={"spec": {"mlPolicy": {"numNodes": 9}}})["spec"]
    (container,) = spec["containers"]
    assert (container["image"], container["workingDir"], "securityContext" in container) == (
        "i",
        "/w",
        False,
    )
    assert runtime(patch={"spec": {"mlPolicy": {"numNodes": 9}}})["spec"]["mlPolicy"] == {
        "numNodes": 9,
        "torch": {},
    }
