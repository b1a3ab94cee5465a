"""The NCCL and burn checks on six nodes, of which node4 uses MIG. gloo and CPUs stand in.

Each probe imports PyTorch twice on each of its nodes, so a test takes as few nodes as it can.
What needs no real part is in tests/unit/nccl/test_check.py. Each test puts back what it breaks.
"""

import json
import re
import secrets
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from xml.etree import ElementTree

import pytest

from ansible_collections.gpufleet.ops.plugins.module_utils._common import processes
from ansible_collections.gpufleet.ops.plugins.module_utils._kube.nodes import is_ready
from tests.lab.images import PYTORCH
from tests.lab.processes import wait_until
from tests.support.burn_faults import ONE_BIT
from tests.support.lab import codes, needs_root, running_lab
from tests.support.runs import SLEEP, Run

QUARANTINE = "gpufleet.ops/quarantine"
PROBE_PROCESSES = "grep -lsz ^GPUFLEET_PROBE_SETTINGS /proc/[0-9]*/environ || true"
# Python imports this in every process of a probe whose PYTHONPATH has it.
SABOTAGE = """
import json, os, time
if os.environ["SABOTAGE"] == "brief":  # less than any option asks for, as a throttled link is slow
    settings = json.loads(os.environ["GPUFLEET_PROBE_SETTINGS"])
    settings.update(iterations=1)
    os.environ["GPUFLEET_PROBE_SETTINGS"] = json.dumps(settings)
elif os.environ.get("RANK") == "1":
    if os.environ["SABOTAGE"] == "hang":
        time.sleep(3600)
    import torch.distributed as dist
    real = dist.all_reduce
    dist.all_reduce = lambda tensor, *op: real(tensor if op else tensor.add_(1), *op)
"""

# Like the GPU Operator's, it tolerates nothing but the taint of GPU nodes.
OPERATOR_POD = {
    "nodeSelector": {"kubernetes.io/hostname": "node2"},
    "tolerations": [{"key": "nvidia.com/gpu", "operator": "Exists", "effect": "NoSchedule"}],
    "terminationGracePeriodSeconds": 0,
    "containers": [{"name": "it", "image": PYTORCH, "command": ["sleep", "infinity"]}],
}

pytestmark = needs_root


@pytest.fixture(scope="module")
def lab(tmp_path_factory):
    for lab in running_lab(tmp_path_factory, "--nodes", "6"):
        for node in ("node1", "node2", "node5", "node6"):
            lab.on(node, "mkdir /sabotage && cat > /sabotage/sitecustomize.py", stdin=SABOTAGE)
        yield lab


def sabotaged(how):
    mounts = [{"host_path": path, "mount_path": path} for path in ("/opt/lab", "/sabotage")]
    return {"env": {"PYTHONPATH": "/sabotage", "SABOTAGE": how}, "host_mounts": mounts}


def verdicts(ran):
    return {host: result["verdict"] for host, result in ran.task().items()}


def taints(lab, node):
    return [taint["key"] for taint in lab.get("node", node)["spec"]["taints"]]


def is_in_service(lab, node):
    return is_ready(lab.get("node", node)) and taints(lab, node) == ["nvidia.com/gpu"]


@pytest.fixture(scope="module")
def healed():
    """The nodes that have their link again. The cluster takes half a minute to see that."""
    return []


@pytest.fixture(autouse=True)
def all_nodes_are_back(lab, healed):
    """Before a test and not after it, so that the last one does not wait."""
    wait_until(lambda: all(is_in_service(lab, node) for node in healed), f"{healed} is not back")
    healed.clear()


@pytest.fixture
def cut(lab, healed):
    def cut_off(node):
        healed.append(node)
        return lab.fault(node, "cut")

    return cut_off


@pytest.fixture
def node2_leaves_quarantine(lab):
    """Whatever becomes of the test."""
    yield
    for taint in taints(lab, "node2"):
        if taint.startswith(QUARANTINE):
            lab.kubectl("taint", "node", "node2", f"{taint}-")
    lab.kubectl("label", "node", "node2", "gpu.quarantine-")
    lab.kubectl("annotate", "node", "node2", "gpufleet.ops/cordoned-")
    lab.kubectl("uncordon", "node2")
    wait_until(lambda: is_in_service(lab, "node2"), "node2 is not back in service")


@pytest.fixture
def namespace(lab):
    """One of the test's own."""
    name = f"team-{secrets.token_hex(3)}"
    lab.kubectl("create", "namespace", name)
    wait_until(lambda: lab.get("serviceaccounts", "-n", name)["items"], "no service account")
    yield name
    lab.kubectl("delete", "daemonsets,jobs,pods", "--all", "-n", name)


def manifest(version, kind, name, namespace, **body):
    metadata = {"name": name, "namespace": namespace}
    return {"apiVersion": version, "kind": kind, "metadata": metadata, **body}


def has_event(lab, namespace, text):
    return any(text in each["message"] for each in lab.get("events", "-n", namespace)["items"])


@pytest.fixture
def jobs_are_removed(lab):
    """A finished Job stays for a while if no controller is left to delete it."""
    yield
    lab.kubectl("delete", "jobs", "--selector=gpufleet.ops/check", "--ignore-not-found")


@pytest.fixture(scope="module")
def two_checks(lab):
    """Of node1 and node2, at once, one by each launcher. They leave a pass on record.

    With one fork, the two ranks meet only if the ssh launcher gives each a fork of its own.
    """

    def check(launcher):
        return lab.module("node1,node2", "nccl_check", "--forks=1", launcher=launcher)

    with ThreadPoolExecutor() as threads:
        return list(threads.map(check, ["kubernetes", "ssh"]))


@pytest.mark.usefixtures("node2_leaves_quarantine")
def test_a_throttled_node_is_named_in_two_rounds(lab):
    # Four hosts to probe are the fewest that take two rounds.
    hosts = "node1,node2,node4,node5,node6"
    options = {"launcher": "kubernetes", "quarantine": True, **sabotaged("brief")}
    with (
        lab.fault("node2", "slow"),
        lab.hardware("node2", lambda host: host["gpus"][0].update(link_width=4)),
    ):
        ran = lab.module(hosts, "nccl_check", "--forks=2", **options)
    passed = dict.fromkeys(["node1", "node5", "node6"], "pass")
    assert verdicts(ran) == {**passed, "node2": "fail", "node4": "skipped"}, ran.output
    assert [host for host, outcome in ran.outcomes().items() if outcome == "failed"] == ["node2"]
    result = ran.task()["node2"]
    assert (result["rounds"], result["bad_nodes"]) == (2, ["node2"])
    assert codes(result) == ["nccl_bad_node", "nccl_outlier"]
    assert "Likely cause: The PCIe link of GPU 0" in result["msg"]
    assert QUARANTINE in taints(lab, "node2")
    assert lab.labels("node2")["gpu.quarantine"] == "nccl"
    assert lab.get("node", "node2")["spec"]["unschedulable"]

    latest = lab.state / Path(result["report"]).relative_to("/run/lab").parent.with_name("latest")
    assert ElementTree.parse(latest / "junit.xml").find("*/*/failure/..").get("name") == "node2"
    trials = json.loads((latest / "report.json").read_text())["trials"]
    assert sum(not trial["passed"] for trial in trials) == 2
    assert "reduce_scatter" in next(latest.glob("round2/node2-*.log")).read_text()


@pytest.mark.usefixtures("node2_leaves_quarantine")
def test_a_cut_node_is_named_and_a_mended_one_leaves_quarantine(lab, cut):
    lab.kubectl("taint", "node", "node2", f"{QUARANTINE}=any:NoSchedule")
    lab.kubectl("label", "node", "node2", "gpu.quarantine=nccl")
    with cut("node3"):
        ran = lab.ansible(
            "ansible",
            "node1,node2,node3,node4",
            "-m",
            "nccl_check",
            "-a",
            "launcher=kubernetes quarantine=true",
            ansible_ssh_args="-o ControlPath=none",
        )
    expected = {"node1": "pass", "node2": "pass", "node3": "fail", "node4": "skipped"}
    assert verdicts(ran) == expected, ran.output
    assert ran.task()["node3"]["rounds"] <= 2
    assert taints(lab, "node2") == ["nvidia.com/gpu"]
    assert "gpu.quarantine" not in lab.labels("node2") | lab.labels("node3")


@pytest.mark.usefixtures("node2_leaves_quarantine")
def test_a_quarantine_lets_daemon_sets_return_and_keeps_gpu_pods_off(lab, namespace):
    def daemon_runs():
        pods = lab.get("pods", "-n", namespace, "--selector=app=driver")["items"]
        return [pod["status"]["phase"] for pod in pods] == ["Running"]

    def daemons_wanted():
        status = lab.get("daemonset", "driver", "-n", namespace)["status"]
        return status.get("observedGeneration") and [status["desiredNumberScheduled"]]

    def occupy(host):  # so that it is not probed, and stays in quarantine
        host["gpus"][0]["processes"] = [{"pid": 7, "name": "python", "memory_mib": 1}]

    # As the first release left it.
    lab.kubectl("taint", "node", "node2", f"{QUARANTINE}=any:NoSchedule")
    labels = {"app": "driver"}
    template = {"metadata": {"labels": labels}, "spec": OPERATOR_POD}
    spec = {"selector": {"matchLabels": labels}, "template": template}
    lab.apply(manifest("apps/v1", "DaemonSet", "driver", namespace, spec=spec))
    wait_until(daemons_wanted, "the DaemonSet has no status")
    assert daemons_wanted() == [0]

    with lab.hardware("node2", occupy):
        result = lab.module("node2", "nccl_check", quarantine=True).result
    assert (result["changed"], codes(result)[-1]) == (True, "quarantine_renewed")
    wait_until(daemon_runs, "the DaemonSet has not returned")

    (container,) = OPERATOR_POD["containers"]
    with_gpu = {**container, "resources": {"limits": {"nvidia.com/gpu": "1"}}}
    spec = {**OPERATOR_POD, "containers": [with_gpu]}
    lab.apply(manifest("v1", "Pod", "training", namespace, spec=spec))
    wait_until(lambda: has_event(lab, namespace, "were unschedulable"), "the pod was not refused")
    lab.kubectl("delete", "pod", "training", "-n", namespace)

    lab.module("node1,node2", "nccl_check", quarantine=True).succeeded()
    wait_until(lambda: is_in_service(lab, "node2"), "node2 is still cordoned")


@pytest.mark.usefixtures("node2_leaves_quarantine")
def test_a_burn_names_a_node_that_is_wrong_in_one_bit_and_keeps_work_off_until_it_passes(lab):
    lab.on("node2", "mkdir /one-bit && cat > /one-bit/sitecustomize.py", stdin=ONE_BIT)
    burn = {"seconds": 1, "quarantine": True}
    wrong = {**burn, "launcher": "ssh", "env": {"PYTHONPATH": "/one-bit"}}
    try:
        ran = lab.module("node1,node2,node3,node4", "gpu_burn_check", **wrong)
        expected = {"node1": "pass", "node2": "fail", "node3": "pass", "node4": "skipped"}
        assert verdicts(ran) == expected, ran.output
        assert codes(ran.task()["node2"])[0] == "burn_wrong_bits"
        assert lab.labels("node2")["gpu.quarantine"] == "burn"
        assert lab.get("node", "node2")["spec"]["unschedulable"]
        assert lab.on("node2", PROBE_PROCESSES) == ""
        with Run(lab) as run:
            withheld = run.start(SLEEP, hosts=["node2"])
        assert "the last burn check failed on node2" in withheld["msg"]

        # As pods, and by the playbook, with the burn turned on for two of its hosts.
        ran = lab.ansible(
            "ansible-playbook",
            "playbooks/validate.yml",
            "--limit=node1,node2,node3",
            nccl_validate_enabled=False,
            nccl_validate_burn="{{ inventory_hostname != 'node1' }}",
            gpufleet_burn={**burn, "device": "cpu"},
        )
        result = ran.succeeded().task("burn check")["node2"]
        assert (result["verdict"], result["quarantined"]) == ("pass", False)
        assert ran.outcomes("burn check")["node3"] == "ok"
        assert lab.get("jobs,pods")["items"] == []
        wait_until(lambda: is_in_service(lab, "node2"), "node2 is still cordoned")
    finally:
        history = lab.state / "home/.local/state/gpufleet/burn/history.json"
        history.unlink(missing_ok=True)


def test_pod_security_is_explained(lab, namespace):
    lab.kubectl("label", "namespace", namespace, "pod-security.kubernetes.io/enforce=baseline")
    written = len(lab.writes_besides_events())
    result = lab.module("node1", "nccl_check", namespace=namespace).result
    assert codes(result) == ["probe_refused"]
    assert "IPC_LOCK" in result["findings"][0]["message"]
    assert f"{namespace} enforces the Pod Security level baseline" in result["msg"]
    assert len(lab.writes_besides_events()) == written


def test_the_probe_passes_under_a_quota_with_a_sidecar_and_after_passing_faults(lab, namespace):
    """On the host's network, with a topology file."""
    late_image = f"localhost/{namespace}:1"
    hard = {"requests.cpu": "4", "limits.memory": "32Gi", "requests.nvidia.com/gpu": "16"}
    # The check does not read a quota with scopes, so only the Job meets this one.
    closed = {"hard": {"pods": "0"}, "scopes": ["NotBestEffort"]}
    lab.apply(
        manifest("v1", "ResourceQuota", "team", namespace, spec={"hard": hard}),
        manifest("v1", "ResourceQuota", "closed", namespace, spec=closed),
        manifest("v1", "ConfigMap", "azure", namespace, data={"topo.xml": "<system/>"}),
    )
    wait_until(
        lambda: all(each["status"] for each in lab.get("quota", "-n", namespace)["items"]),
        "the quotas are not in force",
    )
    small = {"limits": {"cpu": "10m", "memory": "32Mi"}}
    sidecar = {**OPERATOR_POD["containers"][0], "name": "a-sidecar", "resources": small}
    sees_the_file = {"exec": {"command": ["sh", "-c", 'grep system "$NCCL_TOPO_FILE"']}}
    probe = {"name": "probe", "lifecycle": {"postStart": sees_the_file}}
    options = {
        "namespace": namespace,
        "image": late_image,
        "host_network": True,
        "nccl_topo_config_map": "azure",
        "pod_patch": {"spec": {"containers": [sidecar, probe]}},
    }

    with ThreadPoolExecutor() as threads:
        check = threads.submit(lab.module, "node1,node2", "nccl_check", **options)

        def await_event(text):
            wait_until(lambda: check.done() or has_event(lab, namespace, text), f"no {text}")
            assert not check.done(), check.result().output

        await_event("exceeded quota: closed")
        lab.kubectl("delete", "quota", "closed", "-n", namespace)
        await_event("ErrImagePull")
        for node in ("node1", "node2"):
            lab.on(node, f"ctr --namespace k8s.io images tag {PYTORCH} {late_image}")
    assert verdicts(check.result()) == {"node1": "pass", "node2": "pass"}, check.result().output


def test_two_checks_at_once_both_pass(two_checks):
    for ran in two_checks:
        assert set(verdicts(ran).values()) == {"pass"}, ran.output


@pytest.mark.usefixtures("two_checks")
def test_a_busy_node_is_skipped_with_its_last_pass_unless_its_cards_changed(lab):
    def occupy(host):
        host["gpus"][0]["processes"] = [{"pid": 7, "name": "python", "memory_mib": 1}]

    def swap(host):
        occupy(host)
        host["gpus"][1]["uuid"] = "GPU-new"

    with lab.hardware("node1", occupy), lab.hardware("node2", swap):
        ran = lab.module("node1,node2", "nccl_check", min_coverage_percent=50)
    assert (ran.status, set(verdicts(ran).values()), ran.task()["node1"]["overall"]) == (
        2,
        {"skipped"},
        "inconclusive",
    )
    assert re.search(r"node1 are in use by python \(pid 7\)\. It last passed at 20", ran.output)
    assert ran.task()["node2"]["last_passed"] is None


@pytest.mark.parametrize(
    ("options", "expected"),
    [
        ({"image": "localhost/absent:1", "quarantine": True, "timeout": 10}, ["image_pull_failed"]),
        ({"rdma_per_node": 99}, ["unschedulable"]),
        ({"timeout": 15, **sabotaged("hang")}, ["nccl_timeout", "nccl_cannot_tell"]),
        ({"launcher": "ssh", **sabotaged("add")}, ["nccl_wrong_values", "nccl_cannot_tell"]),
    ],
    ids=["image", "unschedulable", "hung rank", "wrong sum"],
)
def test_a_probe_that_goes_wrong_gives_its_cause_and_leaves_nothing(lab, options, expected):
    ran = lab.module("node1,node2", "nccl_check", **options)
    assert (ran.status, [codes(result) for result in ran.task().values()]) == (2, [expected] * 2), (
        ran.output
    )
    assert lab.get("jobs,pods")["items"] == []
    assert lab.on("node2", PROBE_PROCESSES) == ""
    assert taints(lab, "node2") == ["nvidia.com/gpu"]


@pytest.mark.usefixtures("jobs_are_removed")
def test_probes_end_by_themselves_when_the_controller_is_killed(lab):
    def start(hosts, launcher):
        mark = f"{processes.MARK}=doomed-controller"
        options = json.dumps({"launcher": launcher, "timeout": 25, **sabotaged("hang")})
        command = ["ansible", hosts, "-m", "nccl_check", "-a", options]
        return lab.start("exec", "--", "env", mark, *command)

    controllers = [start("node1,node2", "kubernetes"), start("node5,node6", "ssh")]
    wait_until(
        lambda: lab.on("node2", PROBE_PROCESSES) and lab.on("node6", PROBE_PROCESSES),
        "no probe has started",
    )
    (pod, _) = lab.get("pods")["items"]
    assert pod["spec"]["preemptionPolicy"] == "Never"
    assert pod["spec"]["containers"][0]["securityContext"].get("privileged") is None
    processes.kill_all("doomed-controller", spare=None, patience=10)
    for controller in controllers:
        controller.communicate()
        assert controller.returncode == 137
    wait_until(lambda: not lab.get("pods")["items"], "pods still hold GPUs")
    for node in ("node1", "node2", "node5", "node6"):
        assert lab.on(node, PROBE_PROCESSES) == ""


def test_a_queue_is_checked_first_and_then_gets_a_gang(lab):
    capability = {"nvidia.com/gpu": "16", "nvidia.com/hostdev": "6"}
    lab.module("localhost", "volcano_queue", name="q", capability=capability).succeeded()
    written = len(lab.writes_besides_events())
    assert codes(lab.module("node1,node2", "nccl_check", queue="q").task()["node1"]) == [
        "queue_too_small"
    ]
    assert len(lab.writes_besides_events()) == written
    # No Volcano runs here, so the pods stay Pending, as they must without their scheduler.
    ran = lab.module("node1,node2", "nccl_check", queue="q", rdma_per_node=2, timeout=6)
    result = ran.task()["node1"]
    assert "no scheduler has looked at it" in result["msg"]
    assert any("/podgroups/nccl-" in uri for _, uri in lab.writes_besides_events()[written:])


def test_a_users_own_program_can_stand_in_for_the_probe(lab):
    script = "echo {hosts} {ranks}; echo '1024 256 float sum -1 20.5 0.05 41.5 0 19.0 0.06 42.5 0'"
    ran = lab.module(
        "node1,node2", "nccl_check", launcher="ssh", command=["sh", "-c", script], min_busbw_gbs=40
    )
    result = ran.succeeded().task()["node2"]
    assert (result["verdict"], result["busbw_gbs"]) == ("pass", 42.5)
    assert re.search(r"(?m)^[\d.]+:1,[\d.]+:1 2$", lab.shell(f"cat {result['log']}"))


def test_a_misspelt_option_is_refused(lab):
    for_training = json.dumps({"gpufleet_pod": {"node_selector": {"a": "b"}}})
    assert (
        "there is no option timeuot"
        in lab.module("node1", "nccl_check", "-e", for_training, timeuot=3).result["msg"]
    )


def test_one_dead_node_among_six_stops_no_other(lab, cut):
    with cut("node5"):
        ran = lab.site("--skip-tags=train")
    (summary,) = ran.task("Summary").values()
    assert ran.status != 0
    assert "Failed    node5; see the messages above" in summary["msg"]
    assert sum("verified on 5 nodes" in line for line in summary["msg"]) == 2
    assert any("pass over socket on node1, node2, node3, node6" in line for line in summary["msg"])
