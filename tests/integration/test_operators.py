"""Our objects under the real Volcano, JobSet, Trainer and Training Operator."""

import os

import pytest

from tests.lab.processes import wait_until
from tests.support.jobs import CIFAR10, POD, UNTHROTTLED, in_s3, offer_volume, upload_to
from tests.support.lab import codes, needs_root, running_lab

GPU = "nvidia.com/gpu"
RUNTIME = {**POD, "queue": "real", "num_nodes": 2, "datasets": CIFAR10, "pod_patch": UNTHROTTLED}
OUTPUT = {"host_path": "/mnt/nvme", "mount_path": "/output", "read_only": False}
SLEEP = {"command": ["sh", "-c", "trap exit TERM; sleep 3000 & wait"]}

pytestmark = needs_root


@pytest.fixture(scope="module")
def lab(tmp_path_factory):
    if not os.environ.get("LAB_OPERATORS"):
        pytest.skip("LAB_OPERATORS names no folder with the real controllers; see docs/lab.md")
    for lab in running_lab(tmp_path_factory, operators=os.environ["LAB_OPERATORS"]):
        torch = {**RUNTIME, "framework": "torch", "host_mounts": [*POD["host_mounts"], OUTPUT]}
        variables = {
            "gpufleet_volcano": {"gpu_packing": True, "reclaim": True, "topology": True},
            "gpufleet_topology": True,
            "gpufleet_queues": [
                {"name": "real", "pool": "train", "capability": {GPU: "100%"}, "reclaimable": True}
            ],
            "gpufleet_runtimes": [
                {**torch, "name": "torch", "max_restarts": 1},
                {**torch, "name": "in-a-rack", "topology": {"mode": "hard"}},
                {
                    **RUNTIME,
                    "name": "tensorflow",
                    "framework": "tensorflow",
                    "namespace": "default",
                },
            ],
        }
        lab.site("--tags", "label,stage,schedule", **variables).succeeded()
        assert (
            lab.site("--tags", "schedule", "--limit", "node1", **variables).succeeded().changed()
            == []
        )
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


def running(lab, name, number):
    wait_until(
        lambda: [pod["status"]["phase"] for pod in pods(lab, name)] == ["Running"] * number,
        f"{name} does not run",
    )
    return pods(lab, name)


def status(lab, name):
    wait_until(
        lambda: any(
            each.get("status", {}).get("conditions")
            for each in lab.get("podgroups")["items"]
            if each["metadata"]["name"] == name
        ),
        "Volcano says nothing",
    )
    return lab.module("localhost", "job_status_info", name=name).result


def test_a_tensorflow_job_completes_through_the_role(lab):
    command = ["python3", "-m", "trainkit.examples.cifar10_tensorflow", "--epochs=2"]
    jobs = [
        {
            "name": "tf",
            "runtime": "tensorflow",
            "command": command,
            "num_nodes": 3,
            "wait": True,
            "wait_timeout": 240,
        }
    ]
    ran = lab.site("--tags", "train", gpufleet_runs=[], gpufleet_train_jobs=jobs).succeeded()
    assert "TrainJob tf is Succeeded" in ran.output
    assert "on 3 workers" in lab.kubectl("logs", pods(lab, "tf")[0]["metadata"]["name"])
    placed = lab.get("events", "--field-selector=reason=Scheduled")["items"]
    assert {
        each["source"]["component"]
        for each in placed
        if each["involvedObject"]["name"].startswith("tf-")
    } == {"volcano"}


def test_a_killed_pod_restarts_the_pytorch_gang_which_resumes(lab):
    command = [
        "torchrun",
        "-m",
        "trainkit.examples.cifar10_torch",
        f"--data={CIFAR10[0]['mount_path']}",
    ]
    command += [
        "--output=/output/run",
        "--steps=1500",
        "--batch-size=8",
        "--checkpoint-every=50",
        "--s3=s3://datasets/run",
    ]
    keys = upload_to(lab, "")
    env = {
        "AWS_ACCESS_KEY_ID": keys["access_key"],
        "AWS_SECRET_ACCESS_KEY": keys["secret_key"],
        "OMP_NUM_THREADS": 1,
    }
    env |= {"AWS_ENDPOINT_URL": keys["endpoint"], "AWS_EC2_METADATA_DISABLED": "true"}
    job = {"command": [*command, "--s3-every=50"], "nproc_per_node": 1, "env": env}
    assert submit(lab, "pt", **job)["outcome"] == "changed"
    first, second = running(lab, "pt", 2)
    wait_until(
        lambda: "step 200 " in lab.kubectl("logs", first["metadata"]["name"]), "it does not train"
    )
    lab.kubectl("delete", "pod", second["metadata"]["name"], "--grace-period=1")
    assert submit(lab, "pt", **job, wait=True, wait_timeout=300)["phase"] == "Succeeded"
    again = pods(lab, "pt")
    assert not {pod["metadata"]["uid"] for pod in again} & {
        first["metadata"]["uid"],
        second["metadata"]["uid"],
    }
    assert "resumed from step" in lab.kubectl("logs", again[0]["metadata"]["name"])


def test_a_gang_that_does_not_fit_starts_no_pod_and_one_beyond_its_queue_waits(lab):
    lab.module("localhost", "volcano_queue", name="small", capability={GPU: 16}).succeeded()
    submit(lab, "first", queue="small", **SLEEP)
    running(lab, "first", 2)
    assert codes(submit(lab, "no-room", gpus_per_node=5, queue="default", **SLEEP)) == [
        "no_room_now"
    ]
    assert codes(submit(lab, "beyond", queue="small", num_nodes=1, **SLEEP)) == ["queue_full"]
    assert "there is room for 1 now" in status(lab, "no-room")["summary"]
    assert (
        "other jobs hold 16 of the 16 that the queue small allows"
        in status(lab, "beyond")["summary"]
    )
    assert [
        pod["spec"].get("nodeName") for name in ("no-room", "beyond") for pod in pods(lab, name)
    ] == [None] * 3

    small = {"name": "small", "capability": {GPU: 16}}
    results = lab.series(
        "localhost",
        "volcano_queue",
        {**small, "capability": {GPU: 8}},
        {**small, "state": "absent"},
    )
    assert list(map(codes, results)) == [["queue_holds_more"], ["queue_busy"]]
    lab.module("localhost", "train_job", name="no-room", state="absent").succeeded()
    lab.module("localhost", "train_job", name="first", state="absent").succeeded()
    running(lab, "beyond", 1)


def test_hard_topology_keeps_a_gang_in_one_rack(lab):
    submit(lab, "blocker", num_nodes=1, node_selector={"kubernetes.io/hostname": "node1"}, **SLEEP)
    running(lab, "blocker", 1)
    assert codes(submit(lab, "racked", "in-a-rack", **SLEEP)) == [
        "no_room_now"
    ]  # node2 and node3 are free, and apart
    assert "room in one HyperNode for 1" in status(lab, "racked")["summary"]
    assert [pod["spec"].get("nodeName") for pod in pods(lab, "racked")] == [None, None]
    lab.module("localhost", "train_job", name="blocker", state="absent").succeeded()
    assert sorted(pod["spec"]["nodeName"] for pod in running(lab, "racked", 2)) == [
        "node1",
        "node2",
    ]


def test_small_jobs_fill_one_node(lab):
    for name in ("one", "two", "three"):
        submit(lab, name, num_nodes=1, gpus_per_node=2, **SLEEP)
    assert (
        len({running(lab, name, 1)[0]["spec"]["nodeName"] for name in ("one", "two", "three")}) == 1
    )


def test_a_failed_job_is_explained_and_can_be_replaced(lab):
    failed = submit(
        lab, "oom", num_nodes=1, command=["sh", "-c", "echo CUDA out of memory; exit 1"], wait=True
    )
    assert (failed["phase"], "Lower the batch size" in failed["msg"]) == ("Failed", True), failed[
        "msg"
    ]
    scripts = {"command": ["sh", "/workspace/scripts/run.sh"], "scripts": {"run.sh": "true"}}
    assert (
        submit(lab, "oom", num_nodes=1, replace=True, wait=True, **scripts)["phase"] == "Succeeded"
    )


def test_queues_close_open_and_nest(lab):
    gate, child = (
        {"name": "gate"},
        {"name": "child", "guarantee": {"memory": "1024Mi"}, "deserved": {"memory": "1Gi"}},
    )
    closed = {**gate, "state": "closed"}
    results = lab.series("localhost", "volcano_queue", closed, closed)
    assert [(each["outcome"], each["queue"]["status"]["state"]) for each in results] == [
        ("changed", "Closed"),
        ("ok", "Closed"),
    ]
    assert codes(submit(lab, "late", queue="gate", **SLEEP)) == ["queue_closed"]
    opened, nested = {**child, **gate, "state": "open"}, {**child, "parent": "gate"}
    calls = [
        opened,
        opened,
        child,
        child,
        nested,
        nested,
        {**child, "state": "absent"},
        {**gate, "state": "absent"},
    ]
    results = lab.series("localhost", "volcano_queue", *calls)
    assert [each["outcome"] for each in results] == ["changed", "ok"] * 3 + ["changed"] * 2, results


def test_the_tfjob_completes_and_its_output_is_in_s3(lab):
    make = "import numpy as n; y = n.arange(640) % 10\n"
    make += (
        "n.savez('/mnt/nvme/mnist', x_train=n.ones((640, 28, 28)) * y[:, None, None], y_train=y)"
    )
    lab.on("node4", "/opt/lab/bin/python3 -", stdin=make)
    hardware = {
        "gpu.vendor": "nvidia",
        "gpu.model": "A100",
        "gpu.mem": "80gb",
        "gpu.mig": "enabled",
        "gpu.pool": "mig",
    }
    job = {
        **POD,
        "name": "mnist",
        "command": [
            "python3",
            "-m",
            "trainkit.examples.mnist_tfjob",
            "--data=/data/mnist.npz",
            "--epochs=2",
        ],
        "workers": 4,
        "queue": "default",
        "mig_profile": "1g.10gb",
        "node_selector": {**hardware, "gpu.mig.profile": "1g.10gb", "gpu.role": "worker"},
        "host_mounts": [*POD["host_mounts"], {"host_path": "/mnt/nvme", "mount_path": "/data"}],
        "pod_patch": {
            "spec": {"containers": [{"name": "tensorflow", "resources": {"limits": {"cpu": None}}}]}
        },
        "output": offer_volume(lab, "mnist"),
        "upload": upload_to(lab, "s3://datasets/job-{pod}"),
        "wait": True,
        "wait_timeout": 300,
    }
    first, again = lab.series("localhost", "tf_job", job, job)
    assert (first["phase"], again["outcome"]) == ("Succeeded", "ok"), first
    assert in_s3(lab, "datasets/job-mnist-chief-0") == ["DONE", "history.json", "weights.npz"]
    wait_until(
        lambda: not lab.get("pods", "--field-selector=status.phase=Running")["items"],
        "workers hold their slices",
    )
    assert lab.get("podgroups")["items"] == []

    crashing = {
        "command": ["sh", "-c", "echo NaN detected; exit 1"],
        "workers": 0,
        "backoff_limit": 2,
        "replace": True,
    }
    assert (
        "exited with 1: NaN detected"
        in lab.module("localhost", "tf_job", **job | crashing).result["msg"]
    )
