"""The pods that hold a supervised run's GPUs, on the real kubelets."""

import json

import pytest
import yaml

from ansible_collections.gpufleet.ops.plugins.module_utils._kube import holds
from tests.lab.paths import CHECKOUT
from tests.lab.processes import wait_until
from tests.support.lab import codes, needs_root
from tests.support.runs import SLEEP, Run

FOLDER = "/root/test-holds"
HOLD = """
import json, sys
sys.path.insert(0, ".collections")
from ansible_collections.gpufleet.ops.plugins.module_utils._kube.api import Api
from ansible_collections.gpufleet.ops.plugins.module_utils._supervisor.placeholder import hold
kubeconfig, *arguments = json.loads(sys.argv[1])
changed, findings = hold(Api(kubeconfig), *arguments)
print(json.dumps([changed, {each.code: each.message for each in findings}]))
"""
UNTIL_TOLD = """
import os, time
print("step 1")
while not os.path.exists("/tmp/end-" + os.environ["GPUFLEET_RUN"]):
    time.sleep(0.1)
"""


def placeholders(lab):
    return lab.get("pods", "--selector=gpufleet.ops/placeholder")["items"]


def await_phases(lab, *wanted):
    wait_until(lambda: phases(lab) == sorted(wanted), f"no pods in {wanted}")


def jobs(lab):
    return lab.get("jobs", "--selector=gpufleet.ops/placeholder")["items"]


def names(things):
    return [each["metadata"]["name"] for each in things]


def phases(lab):
    return sorted(pod["status"]["phase"] for pod in placeholders(lab))


def hold(lab, run, *, folder=FOLDER, kubeconfig=None, **options):
    """Call `hold` for node1 with no ranks, which is quick. Returns (changed, findings)."""
    defaults = dict.fromkeys(("priority_class", "runtime_class"))
    defaults |= {"namespace": "default", "image": image(lab), "image_pull_secrets": []}
    asked = json.dumps([kubeconfig, run, {"node1": folder}, defaults | options])
    return json.loads(lab("exec", "--", "python3", "-c", HOLD, asked))


def image(lab):
    inventory = yaml.safe_load((lab.state / "inventory/hosts.yml").read_text())
    return inventory["all"]["vars"]["lab_pytorch_image"]


def advertise_gpus(lab, number):
    resources = {"nvidia.com/gpu": str(number)}
    patch = json.dumps({"status": {"capacity": resources, "allocatable": resources}})
    lab.kubectl("patch", "node", "node1", "--subresource=status", "--type=merge", "--patch", patch)


@pytest.fixture
def folder(lab):
    """A folder on node1 with a run in it."""
    lab.on("node1", f"mkdir -p {FOLDER} && touch {FOLDER}/run")
    yield
    lab.kubectl("delete", "jobs,pods", "--selector=gpufleet.ops/placeholder", "--force")
    lab.on("node1", f"rm -r {FOLDER}")
    await_phases(lab)


@needs_root
def test_the_gpus_are_held_across_restarts_and_freed_without_a_playbook(lab):
    with Run(lab) as run, Run(lab) as other:
        assert codes(run.start(UNTIL_TOLD)) == codes(other.start(UNTIL_TOLD)) == []
        assert phases(lab) == ["Running"]
        (pod,) = placeholders(lab)
        assert pod["spec"]["containers"][0]["resources"]["requests"]["nvidia.com/gpu"] == "8"
        run.await_step()
        lab.on("node1", f"kill -9 {' '.join(run.processes())}")
        run.await_step(2)
        other.stop()
        assert run.start(UNTIL_TOLD)["outcome"] == "ok"
        assert codes(run.start(UNTIL_TOLD, restart=True)) == []
        run.await_step(3)
        assert [each["metadata"]["uid"] for each in placeholders(lab)] == [pod["metadata"]["uid"]]
        assert phases(lab) == ["Running"]

        lab.on("node1", f"touch /tmp/end-{run.name}")
        await_phases(lab, "Succeeded")
        assert run.start(UNTIL_TOLD)["status"] == "done"
        assert placeholders(lab) == jobs(lab) == []


@needs_root
def test_kubernetes_keeps_the_pod_through_an_eviction_and_a_reboot(lab, folder):
    assert hold(lab, "run") == [True, {}]
    (first,) = names(placeholders(lab))
    eviction = {"apiVersion": "policy/v1", "kind": "Eviction", "metadata": {"name": first}}
    path = f"/api/v1/namespaces/default/pods/{first}/eviction"
    lab.kubectl("create", "--raw", path, "--filename=-", stdin=json.dumps(eviction))
    await_phases(lab, "Running", "Pending")  # the next one waits before this one lets go
    lab.kubectl("delete", "pod", first, "--force")
    await_phases(lab, "Running")

    try:
        # As when the device plugin has not registered yet: the lab's finds no GPU after the boot.
        with lab.hardware("node1", lambda host: host.update(gpus=[])):
            with lab.fault("node1", "off"):
                advertise_gpus(lab, 0)
            await_phases(lab, "Failed", "Pending")
            assert list(hold(lab, "run")[1]) == ["gpus_not_held"]
    finally:
        advertise_gpus(lab, 8)
    await_phases(lab, "Failed", "Running")

    lab.on("node1", f"rm {FOLDER}/run")
    await_phases(lab, "Failed", "Succeeded")
    wait_until(lambda: holds.has_finished(jobs(lab)[0]), "the Job goes on")


@needs_root
def test_a_pod_that_has_ended_or_is_ending_is_replaced(lab, folder):
    hold(lab, "run")
    deleted = names(placeholders(lab))
    lab.kubectl("delete", "pod", *deleted, "--wait=false")
    assert hold(lab, "run") == [True, {}]
    assert phases(lab) == ["Running"]
    assert names(placeholders(lab)) != deleted

    # The file is back the moment that the container has gone, long before Kubernetes knows.
    emptied = names(placeholders(lab))
    its_shell = "grep -qsa 'set -- /hold[s]' /proc/[0-9]*/cmdline"
    lab.on("node1", f"rm {FOLDER}/run; while {its_shell}; do sleep 0.05; done; touch {FOLDER}/run")
    assert hold(lab, "run") == [True, {}]
    assert phases(lab) == ["Running"]
    assert names(placeholders(lab)) != emptied


@needs_root
def test_a_pod_that_does_not_run_is_reported_with_the_reason(lab, folder):
    assert "PriorityClass" in hold(lab, "run", priority_class="missing")[1]["gpus_not_held"]
    lab.on("node1", f"mkdir {FOLDER}/empty")
    _changed, findings = hold(lab, "run", folder=f"{FOLDER}/empty")
    assert "found no run in its folder" in findings["gpus_not_held"]
    _changed, findings = hold(lab, "run", image="localhost/lab/missing:1")
    assert list(findings) == ["placeholder_not_started"]


@needs_root
def test_a_bare_pod_of_the_first_release_is_adopted_where_the_account_may(lab, folder):
    roles = yaml.safe_load_all((CHECKOUT / "examples/rbac.yml").read_text())
    (role,) = [each for each in roles if each["metadata"]["name"] == "gpufleet-train"]
    rules = [rule for rule in role["rules"] if rule["apiGroups"] != ["batch"]]
    lab.apply({**role, "metadata": {"name": "without-jobs"}, "rules": rules})
    lab.kubectl("create", "serviceaccount", "old")
    binding = ("--clusterrole=without-jobs", "--serviceaccount=default:old")
    lab.kubectl("create", "clusterrolebinding", "old", *binding)
    config = json.loads((lab.state / "kubeconfig").read_text())
    config["users"][0]["user"] = {"token": lab.kubectl("create", "token", "old").strip()}
    old_account = str(lab.scratch(json.dumps(config)))

    changed, findings = hold(lab, "run", kubeconfig=old_account)
    assert changed is True
    assert list(findings) == ["placeholder_not_kept"]
    assert jobs(lab) == []
    (made,) = placeholders(lab)
    lab.kubectl("delete", "pod", *names([made]), "--force")
    metadata = {
        "name": "gpufleet-hold-node1-ca12f31b",
        "labels": {"app.kubernetes.io/managed-by": "gpufleet.ops", holds.LABEL: "true"},
        "annotations": made["metadata"]["annotations"],
    }
    del made["spec"]["affinity"]
    lab.apply({"apiVersion": "v1", "kind": "Pod", "metadata": metadata, "spec": made["spec"]})
    await_phases(lab, "Running")
    (bare,) = placeholders(lab)

    assert hold(lab, "run") == [True, {}]
    (adopted,) = placeholders(lab)
    assert adopted["metadata"]["uid"] == bare["metadata"]["uid"]
    assert [owner["name"] for owner in adopted["metadata"]["ownerReferences"]] == names(jobs(lab))

    removed = lab.module("node1", "teardown", "--check").result["removed"]
    (job,) = names(jobs(lab))
    assert [each for each in removed if "gpufleet-hold" in each] == [f"Job default/{job}"]


def test_a_pod_with_gpus_keeps_a_run_off_its_node(lab):
    container = {
        "name": "it",
        "image": "localhost/lab/sandbox:1",
        "resources": {"limits": {"nvidia.com/gpu": 1}},
    }
    spec = {"nodeName": "node1", "containers": [container], "terminationGracePeriodSeconds": 0}
    lab.apply({"apiVersion": "v1", "kind": "Pod", "metadata": {"name": "theirs"}, "spec": spec})
    try:
        with Run(lab) as run:
            result = run.start(UNTIL_TOLD)
    finally:
        lab.kubectl("delete", "pod", "theirs")
    assert codes(result) == ["gpus_busy"]
    assert "pod default/theirs" in result["msg"]


@needs_root
def test_ranks_find_a_driver_that_is_in_a_container(lab):
    """A copy of libm plays libcuda."""
    libraries = "/run/nvidia/driver/usr/lib64"
    script = f"import ctypes; ctypes.CDLL('libcuda.so.1'); {SLEEP}"
    with Run(lab) as run:
        (refusal,) = run.start(script, hosts=["node3"], nproc_per_node="gpu")["findings"]
        assert "driver is in a container" in refusal["fix"]

        lab.on("node3", f"mkdir {libraries} && cp /usr/lib/*/libm.so.6 {libraries}/libcuda.so.1")
        try:
            run.start(script, hosts=["node3"], require_cuda=False, placeholder={"enabled": False})
            run.await_step()
        finally:
            lab.on("node3", f"rm -r {libraries}")
