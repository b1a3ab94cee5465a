from ansible_collections.gpufleet.ops.plugins.module_utils._scheduling.runtime import runtime_manifest
from tests.support.options import options_of, refusal


def runtime(**options):
    return runtime_manifest(options_of("training_runtime", name="r", image="i", **{"framework": "torch", **options}))


def pod(**options):
    return runtime(**options)["spec"]["template"]["spec"]["replicatedJobs"][0]["template"]["spec"]["template"]


def test_volcano_schedules_the_gang_in_the_queue():
    template = runtime(queue="q")["spec"]["template"]
    assert template["metadata"]["annotations"] == {"scheduling.volcano.sh/queue-name": "q"}
    assert pod()["spec"]["schedulerName"] == "volcano"


def test_the_queue_can_count_cpu_and_memory():
    resources = pod(cpu="4", memory="8Gi", rdma_per_node=2)["spec"]["containers"][0]["resources"]
    assert resources["requests"] == {"cpu": "4", "memory": "8Gi", "nvidia.com/gpu": "8", "nvidia.com/hostdev": "2"}


def test_tensorflow_is_told_the_number_of_nodes():
    assert pod(framework="tensorflow", num_nodes=3)["spec"]["containers"][0]["env"] == [
        {"name": "NUM_NODES", "value": "3"}
    ]
    assert "torch" not in runtime(framework="tensorflow")["spec"]["mlPolicy"]


def test_pods_are_unprivileged_and_unattached_unless_asked():
    assert pod()["spec"]["containers"][0]["securityContext"] == {"capabilities": {"add": ["IPC_LOCK"]}}
    assert "metadata" not in pod()
    assert pod(network_attachment="ib")["metadata"]["annotations"] == {"k8s.v1.cni.cncf.io/networks": "ib"}


def test_text_in_the_environment_stays_text():
    assert pod(env={"A": "$(B)"})["spec"]["containers"][0]["env"] == [{"name": "A", "value": "$$(B)"}]


def test_impossible_numbers_are_refused():
    assert "num_nodes is 0" in refusal(runtime, num_nodes=0).message
