"""Jobs against the real CRDs and kubelets. No controller runs here, so the tests make the pods that one would."""

import pytest

from ansible_collections.gpufleet.ops.plugins.module_utils._kube.patch import merged
from tests.lab.errors import LabError
from tests.lab.paths import CHECKOUT
from tests.lab.processes import wait_until
from tests.support.jobs import CIFAR10, POD, UNTHROTTLED, in_s3, offer_volume, upload_to
from tests.support.lab import codes, needs_root

GPU = "nvidia.com/gpu"


def outcomes(results):
    return [result["outcome"] for result in results]


def ended(lab, selector):
    """The pods, once all have ended. If one never does, the failure has their logs."""

    def pods():
        return lab.get("pods", selector)["items"]

    def have_ended():
        phases = {pod["status"]["phase"] for pod in pods()}
        return phases and phases <= {"Succeeded", "Failed"}

    try:
        wait_until(have_ended, "the pods run on")
    except LabError as error:
        logs = lab.run("exec", "--", "kubectl", "logs", selector, "--prefix", "--tail=30")
        pytest.fail(f"{error}:\n{lab.kubectl('get', 'pods', selector)}{logs.stdout}{logs.stderr}")
    return pods()


@pytest.fixture(scope="module")
def runtime(lab):
    lab.site("--tags", "label,stage").succeeded()
    options = {
        **POD,
        "queue": "jobs",
        "gpus_per_node": 1,
        "datasets": CIFAR10,
        "pod_patch": UNTHROTTLED,
    }
    lab.module("localhost", "volcano_queue", name="jobs", capability={GPU: 4}).succeeded()
    return lab.module(
        "localhost", "training_runtime", name="jobs", framework="tensorflow", **options
    ).result["runtime"]


def test_a_job_is_checked_submitted_once_and_replaced_only_when_asked(lab, runtime):
    job = {
        "name": "life",
        "runtime": "jobs",
        "command": ["sh", "run.sh"],
        "scripts": {"run.sh": "echo one"},
    }
    edited = {
        **job,
        "scripts": {"run.sh": "echo two"},
        "queue": "jobs",
        "deadline": 60,
        "cpu": "50m",
    }
    writes = len(lab.writes())
    refused = lab.series(
        "localhost",
        "train_job",
        {**job, "_check": True},
        {**job, "runtime": "job"},
        {**job, "name": "x" * 49, "num_nodes": 5, "_check": True},
        {**job, "node_selector": {"gpu.model": "H100"}, "namespace": "none"},
    )
    assert (refused[0]["outcome"], len(lab.writes())) == ("changed", writes)
    assert [[code for code in codes(each) if code != "not_checked"] for each in refused[1:]] == [
        ["runtime_missing"],
        ["name_too_long", "gang_exceeds_queue"],
        ["namespace_missing", "no_node_matches"],
    ]
    calls = [
        job,
        job,
        edited,
        {**edited, "replace": True, "patch": {"spec": {"typo": 1}}},
        *[{**edited, "replace": True}] * 2,
    ]
    results = lab.series(
        "localhost", "train_job", *calls, {**edited, "wait": True, "wait_timeout": 1}
    )
    assert outcomes(results) == ["changed", "ok", "failed", "failed", "changed", "ok", "failed"], (
        results
    )
    assert (codes(results[2]), "scripts" in results[2]["msg"]) == (["job_differs"], True)
    assert "Its controller has made no pods" in results[-1]["msg"]
    assert lab.get("configmap", "life-job-scripts")["data"] == {"run.sh": "echo two"}
    assert outcomes(
        lab.series("localhost", "train_job", *[{"name": "life", "state": "absent"}] * 2)
    ) == [
        "changed",
        "ok",
    ]


@needs_root
def test_two_tensorflow_workers_train_through_the_helper(lab, runtime):
    command = ["python3", "-m", "trainkit.examples.cifar10_tensorflow"]
    options = {
        "name": "tf",
        "runtime": "jobs",
        "num_nodes": 2,
        "command": command,
        "env": {"EPOCHS": 3},
    }
    job = lab.module("localhost", "train_job", **options).succeeded().result["job"]["spec"]

    from_runtime = runtime["spec"]["template"]["spec"]["replicatedJobs"][0]["template"]["spec"][
        "template"
    ]
    from_job = job["runtimePatches"][0]["trainingRuntimeSpec"]["template"]["spec"][
        "replicatedJobs"
    ][0]["template"]
    own = {"containers": [{"name": "node", "command": command, "env": job["trainer"]["env"]}]}
    template = merged(merged(from_runtime, from_job["spec"]["template"]), {"spec": own})
    labels = {"jobset.sigs.k8s.io/jobset-name": "tf"}
    template = merged(
        template,
        {"metadata": {"labels": labels}, "spec": {"subdomain": "tf", "schedulerName": None}},
    )
    indexed = {
        "completions": 2,
        "parallelism": 2,
        "completionMode": "Indexed",
        "backoffLimit": 0,
        "template": template,
    }
    headless = {"clusterIP": "None", "selector": labels, "publishNotReadyAddresses": True}
    lab.apply(
        {"apiVersion": "v1", "kind": "Service", "metadata": {"name": "tf"}, "spec": headless},
        {
            "apiVersion": "batch/v1",
            "kind": "Job",
            "metadata": {"name": "tf-node-0"},
            "spec": indexed,
        },
    )
    pods = ended(lab, "--selector=job-name=tf-node-0")
    logs = [lab.kubectl("logs", pod["metadata"]["name"]) for pod in pods]
    lab.kubectl("delete", "job/tf-node-0", "service/tf", "trainjob/tf")
    assert [pod["status"]["phase"] for pod in pods] == ["Succeeded"] * 2, logs
    (report,) = [
        line.split()
        for log in logs
        for line in log.splitlines()
        if line.startswith("test accuracy")
    ]
    assert (float(report[2]) > 0.3, report[4]) == (True, "2")
    assert pods[0]["spec"]["nodeName"] == pods[1]["spec"]["nodeName"]  # packed


UPLOADS = {
    "success": (
        "echo 1 > /output/model; touch /output/DONE",
        "datasets",
        "Succeeded",
        "",
        ["DONE", "model"],
    ),
    "failed-sync": (
        "touch /output/model /output/DONE",
        "no-such-bucket",
        "Failed",
        "the sync to",
        [],
    ),
    "failed-training": ("touch /output/model; exit 3", "datasets", "Failed", "training failed", []),
    "stale-done": (
        "sleep 5; touch /output/model",
        "datasets",
        "Failed",
        "without writing /output/DONE",
        [],
    ),
}


@needs_root
def test_the_uploader(lab):
    lab.on("node4", "mkdir -p /mnt/nvme/stale-done; touch /mnt/nvme/stale-done/DONE")
    calls = [
        {
            **POD,
            "name": name,
            "command": ["sh", "-c", script],
            "mig_profile": "1g.10gb",
            "restart_policy": "Never",
            "output": offer_volume(lab, name),
            "upload": upload_to(lab, f"s3://{bucket}/job-{{pod}}"),
        }
        for name, (script, bucket, *_) in UPLOADS.items()
    ]
    ran = lab.play(
        "localhost", *({"gpufleet.ops.tf_job": each} for each in calls), flags=["--diff", "-vvv"]
    ).succeeded()
    assert calls[0]["upload"]["secret_key"] not in ran.output
    for job in lab.get("tfjobs")["items"]:
        name, spec = (
            job["metadata"]["name"],
            job["spec"]["tfReplicaSpecs"]["Chief"]["template"]["spec"],
        )
        metadata = {
            "name": f"{name}-chief-0",
            "labels": {"training.kubeflow.org/job-name": name, "test": "uploader"},
        }
        lab.apply(
            {
                "apiVersion": "v1",
                "kind": "Pod",
                "metadata": metadata,
                "spec": {**spec, "restartPolicy": "Never"},
            }
        )
    for name, (_, _, phase, words, objects) in UPLOADS.items():
        (pod,) = ended(lab, f"--selector=training.kubeflow.org/job-name={name}")
        said = pod["status"]["containerStatuses"][1]["state"]["terminated"].get("message", "")
        assert (pod["status"]["phase"], words in said) == (phase, True), lab.kubectl(
            "logs", f"{name}-chief-0", "-c", "uploader"
        )
        assert in_s3(lab, f"datasets/job-{name}-chief-0") == objects
    status = lab.module("localhost", "job_status_info", kind="TFJob", name="failed-sync").result
    assert (
        "The container uploader of failed-sync-chief-0 exited with 1: the sync to"
        in status["summary"]
    )
    lab.kubectl("delete", "tfjobs,pods", "--all")


def test_the_example_inventory_passes_the_real_crds(lab):
    files = [
        f"--extra-vars=@{path}"
        for path in sorted(CHECKOUT.glob("inventories/example/group_vars/all/*.yml"))
    ]
    too_small = [
        "pod_too_big",
        "gang_too_big",
        "mig_strategy",
        "no_node_matches",
        "dataset_missing",
        "topology_missing",
    ]
    ignored = [*too_small, "network_attachment_missing", "secret_missing"]
    lab.apply({"apiVersion": "v1", "kind": "Namespace", "metadata": {"name": "ml"}})
    tasks = [
        {
            f"gpufleet.ops.{module}": f"{{{{ {shared} | combine(item, {own}) }}}}",
            "loop": f"{{{{ gpufleet_{variable} }}}}",
        }
        for module, variable, shared, own in (
            ("volcano_queue", "queues", "{}", {}),
            ("training_runtime", "runtimes", "gpufleet_pod", {}),
            ("train_job", "train_jobs", "{}", {"wait": False, "ignore_checks": ignored}),
            ("tf_job", "tf_jobs", "gpufleet_pod", {"wait": False, "ignore_checks": ignored}),
        )
    ]
    lab.play("localhost", *tasks, flags=files).succeeded()
    assert lab.play("localhost", *tasks, flags=files).succeeded().changed() == []
    lab.kubectl("delete", "trainjobs,tfjobs,clustertrainingruntimes", "--all", "--all-namespaces")


def test_a_queue_in_use_is_protected_and_racks_must_keep_gangs_whole(lab):
    limits = {"capability": {GPU: "50%"}, "deserved": {GPU: 8}, "guarantee": {GPU: 1}}
    queue = {"name": "full", "pool": "train", **limits, "priority": 2, "dequeue_strategy": "fifo"}
    queue |= {
        "affinity": {"required": ["a"], "avoided": ["b"]},
        "type": "t",
        "extend_clusters": [{"name": "c"}],
    }
    lab.kubectl("label", "nodes", "node1", "node2", "node3", "gpu.pool=train", "--overwrite")
    assert lab.module("localhost", "volcano_queue", **queue).result["queue"]["spec"][
        "capability"
    ] == {GPU: "12"}
    lab.kubectl("patch", "queue", "full", "--type=merge", "--patch", '{"spec": {"parent": "root"}}')
    lab.kubectl(
        "patch",
        "queue",
        "full",
        "--subresource=status",
        "--type=merge",
        "--patch",
        f'{{"status": {{"allocated": {{"{GPU}": "12"}}}}}}',
    )
    spec = {
        "queue": "full",
        "minMember": 2,
        "minResources": {GPU: 16},
        "networkTopology": {"mode": "hard", "highestTierAllowed": 1},
    }
    lab.apply(
        {
            "apiVersion": "scheduling.volcano.sh/v1beta1",
            "kind": "PodGroup",
            "metadata": {"name": "gang"},
            "spec": spec,
        }
    )
    lowered, closed = {**queue, "capability": {GPU: 8}}, {**queue, "state": "closed", "timeout": 0}
    results = lab.series(
        "localhost",
        "volcano_queue",
        *(
            queue,
            lowered,
            {"name": "full", "state": "absent"},
            {"name": "top"},
            {**queue, "parent": "top"},
        ),
        *({"name": "top", "state": "absent"}, closed, closed, {**lowered, "force": True}),
    )
    assert outcomes(results) == [
        "ok",
        "failed",
        "failed",
        "changed",
        "changed",
        "failed",
        "changed",
        "ok",
        "changed",
    ]
    assert [codes(results[n]) for n in (1, 2, 5)] == [
        ["queue_holds_more"],
        ["queue_busy"],
        ["queue_busy"],
    ]

    racks, apart = (
        {"nodes": {"node1": "A", "node2": "A", "node3": 2}},
        {"nodes": {"node1": 1, "node2": 2}},
    )
    results = lab.series(
        "localhost",
        "volcano_topology",
        racks,
        racks,
        apart,
        {"nodes": {"node1": "A", "node2": "A"}},
    )
    assert (outcomes(results), codes(results[2])) == (
        ["changed", "ok", "failed", "changed"],
        ["gang_would_not_fit"],
    )
    assert [each["metadata"]["name"] for each in lab.get("hypernodes")["items"]] == [
        "fabric",
        "fabric-a",
    ]
    lab.kubectl("delete", "podgroups,hypernodes", "--all")


def test_a_missing_volcano_gives_its_install_command(lab):
    assert (
        "helm install volcano"
        in lab.module("localhost", "volcano_scheduler", reclaim=True).result["msg"]
    )
