"""Our objects under the real Volcano, JobSet, Trainer and Training Operator."""

import os

import pytest

from tests.lab.processes import wait_until
from tests.support.jobs import CIFAR10, POD, UNTHROTTLED, in_s3, offer_volume, upload_to
from tests.support.lab import codes, needs_root, running_lab

GPU = "nvidia.com/gpu"
RUNTIME = {**POD, "queue": "real", "num_nodes": 2, "datasets": CIFAR10, "pod_patch": UNTHROTTLED}
OUTPUT = {"host_path": "/mnt/nvme", "mount_path": "/output", "read_only": False}
MAKE_MNIST = """
import numpy
labels = numpy.arange(640) % 10
images = numpy.ones((640, 28, 28)) * labels[:, None, None]
numpy.savez("/mnt/nvme/mnist", x_train=images, y_train=labels)
"""
SLEEP = {"command": ["sh", "-c", "trap exit TERM; sleep 3000 & wait"]}

pytestmark = needs_root


@pytest.fixture(scope="module")
def lab(tmp_path_factory):
    if not os.environ.get("LAB_OPERATORS"):
        pytest.skip("LAB_OPERATORS names no folder with the real controllers; see docs/lab.md")
    queue = {"name": "real", "pool": "train", "capability": {GPU: "100%"}, "reclaimable": True}
    torch = {**RUNTIME, "framework": "torch", "host_mounts": [*POD["host_mounts"], OUTPUT]}
    variables = {
        "gpufleet_volcano": {"gpu_packing": True, "reclaim": True, "topology": True},
        "gpufleet_topology": True,
        "gpufleet_queues": [queue],
        "gpufleet_runtimes": [
            {**torch, "name": "torch", "max_restarts": 1},
            {**torch, "name": "in-a-rack", "topology": {"mode": "hard"}},
            {**RUNTIME, "name": "tensorflow", "framework": "tensorflow", "namespace": "default"},
        ],
    }
    for lab in running_lab(tmp_path_factory, operators=os.environ["LAB_OPERATORS"]):
        lab.site("--tags", "label,stage,schedule", **variables).succeeded()
        again = lab.site("--tags", "schedule", "--limit", "node1", **variables).succeeded()
        assert again.changed() == []
        yield lab


@pytest.fixture(autouse=True)
def no_jobs(lab):
    yield
    lab.kubectl("delete", "trainjobs,tfjobs", "--all")
    wait_until(lambda: not lab.get("pods,podgroups")["items"], "pods are left")


def submit(lab, name, runtime="torch", **options):
    return lab.module("localhost", "train_job", name=name, runtime=runtime, **options).result


def pods(lab, name):
    return lab.get("pods", f"--selector=jobset.sigs.k8s.io/jobset-name={name}")["items"]


def nodes_of(pods):
    return [pod["spec"].get("nodeName") for pod in pods]


def uids_of(pods):
    return {pod["metadata"]["uid"] for pod in pods}


def running(lab, name, number):
    def all_run():
        return [pod["status"]["phase"] for pod in pods(lab, name)] == ["Running"] * number

    wait_until(all_run, f"{name} does not run")
    return pods(lab, name)


def status(lab, name):
    def is_judged():
        groups = lab.get("podgroups", f"--field-selector=metadata.name={name}")["items"]
        return any(group.get("status", {}).get("conditions") for group in groups)

    wait_until(is_judged, "Volcano says nothing")
    return lab.module("localhost", "job_status_info", name=name).result


def test_a_tensorflow_job_completes_through_the_role(lab):
    job = {
        "name": "tf",
        "runtime": "tensorflow",
        "command": ["python3", "-m", "trainkit.examples.cifar10_tensorflow", "--epochs=2"],
        "num_nodes": 3,
        "wait": True,
        "wait_timeout": 240,
    }
    ran = lab.site("--tags", "train", gpufleet_runs=[], gpufleet_train_jobs=[job]).succeeded()
    assert "TrainJob tf is Succeeded" in ran.output
    assert "on 3 workers" in lab.kubectl("logs", pods(lab, "tf")[0]["metadata"]["name"])
    events = lab.get("events", "--field-selector=reason=Scheduled")["items"]
    ours = [each for each in events if each["involvedObject"]["name"].startswith("tf-")]
    assert {each["source"]["component"] for each in ours} == {"volcano"}


def test_a_killed_pod_restarts_the_pytorch_gang_which_resumes(lab):
    command = [
        "torchrun",
        "-m",
        "trainkit.examples.cifar10_torch",
        f"--data={CIFAR10[0]['mount_path']}",
        "--output=/output/run",
        "--steps=1500",
        "--batch-size=8",
        "--checkpoint-every=50",
        "--s3=s3://datasets/run",
        "--s3-every=50",
    ]
    keys = upload_to(lab, "")
    env = {
        "AWS_ACCESS_KEY_ID": keys["access_key"],
        "AWS_SECRET_ACCESS_KEY": keys["secret_key"],
        "AWS_ENDPOINT_URL": keys["endpoint"],
        "AWS_EC2_METADATA_DISABLED": "true",
        "OMP_NUM_THREADS": 1,
    }
    job = {"command": command, "nproc_per_node": 1, "env": env}
    assert submit(lab, "pt", **job)["outcome"] == "changed"
    before = running(lab, "pt", 2)
    first, second = [pod["metadata"]["name"] for pod in before]
    wait_until(lambda: "step 200 " in lab.kubectl("logs", first), "it does not train")
    lab.kubectl("delete", "pod", second, "--grace-period=1")
    assert submit(lab, "pt", **job, wait=True, wait_timeout=300)["phase"] == "Succeeded"
    after = pods(lab, "pt")
    assert uids_of(after).isdisjoint(uids_of(before))
    assert "resumed from step" in lab.kubectl("logs", after[0]["metadata"]["name"])


def test_a_gang_that_does_not_fit_starts_no_pod_and_one_beyond_its_queue_waits(lab):
    small = {"name": "small", "capability": {GPU: 16}}
    lab.module("localhost", "volcano_queue", **small).succeeded()
    submit(lab, "first", queue="small", **SLEEP)
    running(lab, "first", 2)
    no_room = submit(lab, "no-room", gpus_per_node=5, queue="default", **SLEEP)
    assert codes(no_room) == ["no_room_now"]
    beyond = submit(lab, "beyond", queue="small", num_nodes=1, **SLEEP)
    assert codes(beyond) == ["queue_full"]
    assert "there is room for 1 now" in status(lab, "no-room")["summary"]
    explanation = "other jobs hold 16 of the 16 that the queue small allows"
    assert explanation in status(lab, "beyond")["summary"]
    assert nodes_of(pods(lab, "no-room") + pods(lab, "beyond")) == [None] * 3

    calls = [{**small, "capability": {GPU: 8}}, {**small, "state": "absent"}]
    lowered, removed = lab.series("localhost", "volcano_queue", *calls)
    assert codes(lowered) == ["queue_holds_more"]
    assert codes(removed) == ["queue_busy"]
    lab.module("localhost", "train_job", name="no-room", state="absent").succeeded()
    lab.module("localhost", "train_job", name="first", state="absent").succeeded()
    running(lab, "beyond", 1)


def test_hard_topology_keeps_a_gang_in_one_rack(lab):
    submit(lab, "blocker", num_nodes=1, node_selector={"kubernetes.io/hostname": "node1"}, **SLEEP)
    running(lab, "blocker", 1)
    # node2 and node3 are free, and apart.
    assert codes(submit(lab, "racked", "in-a-rack", **SLEEP)) == ["no_room_now"]
    assert "room in one HyperNode for 1" in status(lab, "racked")["summary"]
    assert nodes_of(pods(lab, "racked")) == [None, None]
    lab.module("localhost", "train_job", name="blocker", state="absent").succeeded()
    assert sorted(nodes_of(running(lab, "racked", 2))) == ["node1", "node2"]


def test_small_jobs_fill_one_node(lab):
    names = ("one", "two", "three")
    for name in names:
        submit(lab, name, num_nodes=1, gpus_per_node=2, **SLEEP)
    nodes = set()
    for name in names:
        nodes.update(nodes_of(running(lab, name, 1)))
    assert len(nodes) == 1


def test_a_failed_job_is_explained_and_can_be_replaced(lab):
    command = ["sh", "-c", "echo CUDA out of memory; exit 1"]
    failed = submit(lab, "oom", num_nodes=1, command=command, wait=True)
    assert failed["phase"] == "Failed", failed["msg"]
    assert "Lower the batch size" in failed["msg"]
    scripts = {"command": ["sh", "/workspace/scripts/run.sh"], "scripts": {"run.sh": "true"}}
    replaced = submit(lab, "oom", num_nodes=1, replace=True, wait=True, **scripts)
    assert replaced["phase"] == "Succeeded"


def test_queues_close_open_and_nest(lab):
    gate = {"name": "gate"}
    closed = {**gate, "state": "closed"}
    results = lab.series("localhost", "volcano_queue", closed, closed)
    assert [each["outcome"] for each in results] == ["changed", "ok"]
    assert [each["queue"]["status"]["state"] for each in results] == ["Closed", "Closed"]
    assert codes(submit(lab, "late", queue="gate", **SLEEP)) == ["queue_closed"]

    child = {"name": "child", "guarantee": {"memory": "1024Mi"}, "deserved": {"memory": "1Gi"}}
    opened = {**child, **gate, "state": "open"}
    nested = {**child, "parent": "gate"}
    each_twice = [opened, opened, child, child, nested, nested]
    removals = [{**child, "state": "absent"}, {**gate, "state": "absent"}]
    results = lab.series("localhost", "volcano_queue", *each_twice, *removals)
    assert [each["outcome"] for each in results] == ["changed", "ok"] * 3 + ["changed"] * 2, results


def test_the_tfjob_completes_and_its_output_is_in_s3(lab):
    lab.on("node4", "/opt/lab/bin/python3 -", stdin=MAKE_MNIST)
    selector = {
        "gpu.vendor": "nvidia",
        "gpu.model": "A100",
        "gpu.mem": "80gb",
        "gpu.mig": "enabled",
        "gpu.pool": "mig",
        "gpu.mig.profile": "1g.10gb",
        "gpu.role": "worker",
    }
    trainer = ["python3", "-m", "trainkit.examples.mnist_tfjob"]
    unthrottled = {"name": "tensorflow", "resources": {"limits": {"cpu": None}}}
    job = {
        **POD,
        "name": "mnist",
        "command": [*trainer, "--data=/data/mnist.npz", "--epochs=2"],
        "workers": 4,
        "queue": "default",
        "mig_profile": "1g.10gb",
        "node_selector": selector,
        "host_mounts": [*POD["host_mounts"], {"host_path": "/mnt/nvme", "mount_path": "/data"}],
        "pod_patch": {"spec": {"containers": [unthrottled]}},
        "output": offer_volume(lab, "mnist"),
        "upload": upload_to(lab, "s3://datasets/job-{pod}"),
        "wait": True,
        "wait_timeout": 300,
    }
    first, again = lab.series("localhost", "tf_job", job, job)
    assert first["phase"] == "Succeeded", first
    assert again["outcome"] == "ok"
    assert in_s3(lab, "datasets/job-mnist-chief-0") == ["DONE", "history.json", "weights.npz"]
    only_running = "--field-selector=status.phase=Running"
    wait_until(lambda: not lab.get("pods", only_running)["items"], "workers hold their slices")
    assert lab.get("podgroups")["items"] == []

    crashing = {
        **job,
        "command": ["sh", "-c", "echo NaN detected; exit 1"],
        "workers": 0,
        "backoff_limit": 2,
        "replace": True,
    }
    crashed = lab.module("localhost", "tf_job", **crashing).result
    assert "exited with 1: NaN detected" in crashed["msg"]
