"""The whole check in a cluster that has rules and passing faults, on a virtual clock."""

import copy
import itertools
import json
from types import SimpleNamespace

import pytest

from ansible_collections.gpufleet.ops.plugins.action.nccl_check import ActionModule
from ansible_collections.gpufleet.ops.plugins.module_utils._common.findings import Finding
from ansible_collections.gpufleet.ops.plugins.module_utils._kube import kinds
from ansible_collections.gpufleet.ops.plugins.module_utils._kube.api import Api, ApiError
from ansible_collections.gpufleet.ops.plugins.module_utils._kube.status import Status
from ansible_collections.gpufleet.ops.plugins.plugin_utils._nccl import pod_launcher, quota
from tests.support.attachments import HOSTDEV, NETWORKS, definition
from tests.support.options import refusal
from tests.support.probed_fleet import SLOW, ProbedCluster, ProbedFleet
from tests.support.scripted_fleet import ScriptedFleet

EFA = "vpc.amazonaws.com/efa"
POD_SECURITY = (
    'pods "p" is forbidden: violates PodSecurity "baseline:latest": non-default capabilities '
    '(container "probe" must not include "IPC_LOCK" in securityContext.capabilities.add)'
)
WEBHOOK_DOWN = 'Error creating: Internal error occurred: failed calling webhook "injector"'
NO_LIMITS = 'pods "p" is forbidden: failed quota: q: must specify limits.cpu for: probe'
NOT_ALLOWED = 'pods is forbidden: User "u" cannot create resource "pods" in API group ""'
RATE_LIMITED = 'Failed to pull image "i": unexpected status: 429 Too Many Requests'


class Cluster(ProbedCluster):
    """`trouble(node, seconds)` gives a pod's status and its events, or None for a healthy pod.

    A status of None is a pod that was not created. `judge(pod)` is the dry run.
    """

    def __init__(self, fleet):
        super().__init__(fleet)
        self.now = 0.0
        self.objects = {}  # by kind
        self.trouble = lambda node, seconds: None
        self.judge = lambda pod: pod
        self.most_pods = 0

    def clock(self):
        return self.now

    def sleep(self, seconds):
        self.now += seconds

    def offer(self, resources):
        for node in self.nodes.values():
            node["status"]["allocatable"].update(resources)

    def get(self, kind, name, namespace=None):
        for each in self.objects.get(kind, []):
            if each["metadata"]["name"] == name:
                return each
        return super().get(kind, name, namespace)

    def each(self, kind, namespace=None, **selectors):
        if kind == kinds.POD and namespace and "labelSelector" in selectors:
            self.most_pods = max(self.most_pods, len(self.pods))
            return [pod for pod, _events in self._troubled() if pod]
        if kind == kinds.EVENT:
            return [event for _pod, events in self._troubled() for event in events]
        return self.objects.get(kind) or super().each(kind, namespace, **selectors)

    def create(self, kind, manifest, dry_run=False):
        if not dry_run:
            return super().create(kind, manifest)
        return self.judge(copy.deepcopy(manifest))

    def pod_log(self, name, namespace, **query):
        assert query == {"container": "probe"}
        return super().pod_log(name, namespace)

    def _troubled(self):
        for job, pod in list(self.pods.items()):
            trouble = self.trouble(pod["spec"]["nodeName"], self.now)
            if trouble is None:
                yield pod, []
                continue
            status, events = trouble
            subject = {"kind": "Job", "name": job}
            events = [{**event, "involvedObject": subject} for event in events]
            yield status and {**pod, "status": status}, events

    @property
    def template(self):
        job = next(each for each in self.applied if each["kind"] == "Job")
        return job["spec"]["template"]

    @property
    def resources(self):
        return self.template["spec"]["containers"][0]["resources"]


@pytest.fixture
def cluster_of(monkeypatch, tmp_path):
    monkeypatch.setenv("XDG_STATE_HOME", str(tmp_path))

    def make(size=2):
        fleet = ProbedFleet(size)
        cluster = fleet.api = Cluster(fleet)
        monkeypatch.setattr(Api, "of", lambda options: cluster)
        ticks = itertools.count(1)  # so that the cache of pods is never fresh
        clock = SimpleNamespace(sleep=cluster.sleep, monotonic=lambda: next(ticks))
        monkeypatch.setattr(pod_launcher, "time", clock)
        monkeypatch.setattr(quota, "time", clock)
        return fleet, cluster

    return make


def check(fleet, **options):
    """By host, "pass" or its findings' codes; and all that was said."""
    results = fleet.check(launcher="kubernetes", **options)
    outcomes = {}
    for host, result in results.items():
        codes = [each["code"] for each in result["findings"]]
        outcomes[host] = "pass" if result["verdict"] == "pass" else codes
    return outcomes, json.dumps(results)


BOTH_PASS = {"n0": "pass", "n1": "pass"}


def both(code):
    return {"n0": [code], "n1": [code]}


def event(reason, message="", at=0, first=0, kind="Warning"):
    when = f"2030-01-01T00:{at // 60:02}:{at % 60:02}Z"
    said = {"type": kind, "reason": reason, "message": message}
    return {"metadata": {"name": f"p.{first:04}"}, "lastTimestamp": when, **said}


def waiting(reason):
    probe = {"name": "probe", "state": {"waiting": {"reason": reason}}}
    return {"phase": "Pending", "containerStatuses": [probe]}


def refusing(message, unless=lambda pod: False):
    def judge(pod):
        if unless(pod):
            return pod
        raise ApiError(Finding("api_forbidden", message, "-"), Status(403, message))

    return judge


PASSING = {
    "probe_refused": (None, [event("FailedCreate", WEBHOOK_DOWN)]),
    "image_pull_failed": (waiting("ErrImagePull"), [event("Failed", RATE_LIMITED)]),
    "probe_not_started": (waiting("CreateContainerError"), []),
}


@pytest.mark.parametrize("code", PASSING)
def test_a_fault_that_passes_is_waited_out_and_moves_the_deadline(cluster_of, code):
    fleet, cluster = cluster_of()
    cluster.trouble = lambda node, seconds: PASSING[code] if node == "n1" and seconds < 80 else None
    assert check(fleet)[0] == BOTH_PASS
    last_job = [each for each in cluster.applied if each["kind"] == "Job"][-1]
    assert last_job["spec"]["activeDeadlineSeconds"] >= 300 + 80


@pytest.mark.parametrize("code", PASSING)
def test_a_fault_that_stays_is_given_up_on(cluster_of, code):
    fleet, cluster = cluster_of()
    cluster.trouble = lambda node, seconds: PASSING[code]
    assert check(fleet)[0] == both(code)
    assert 90 <= cluster.now < 100


def test_a_second_pull_may_take_long_though_the_status_still_has_the_first_failure(cluster_of):
    fleet, cluster = cluster_of()
    pulling_again = event("Pulling", at=12, first=0, kind="Normal")
    events = [pulling_again, event("Failed", RATE_LIMITED, at=1, first=1)]
    cluster.trouble = lambda _, seconds: (
        (waiting("ErrImagePull"), events) if seconds < 600 else None
    )
    assert check(fleet)[0] == BOTH_PASS


def test_an_image_that_does_not_exist_is_not_waited_for(cluster_of):
    fleet, cluster = cluster_of()
    said = 'Failed to pull image "r/i:1": failed to resolve reference "r/i:1": r/i:1: not found'
    cluster.trouble = lambda node, seconds: (waiting("ImagePullBackOff"), [event("Failed", said)])
    outcomes, text = check(fleet)
    assert (outcomes, cluster.now) == (both("image_pull_failed"), 0)
    assert "r/i:1: not found" in text


def test_a_pod_that_was_deleted_is_not_taken_for_one_that_is_refused(cluster_of):
    fleet, cluster = cluster_of()
    events = [
        event("FailedCreate", WEBHOOK_DOWN),
        event("BackoffLimitExceeded", "Job failed", at=9),
    ]
    cluster.trouble = lambda node, seconds: (None, events)
    assert (check(fleet)[0], cluster.now) == (both("probe_not_started"), 0)


@pytest.mark.parametrize(
    "sidecar",
    [{"running": {}}, {"terminated": {"exitCode": 1}}, {"waiting": {"reason": "InvalidImageName"}}],
    ids=str,
)
def test_a_sidecars_status_is_not_the_probes(cluster_of, sidecar):
    fleet, cluster = cluster_of()
    probe = {"name": "probe", "state": {"terminated": {"exitCode": 0}}}
    status = {"containerStatuses": [{"name": "istio-proxy", "state": sidecar}, probe]}
    cluster.trouble = lambda node, seconds: (status, [])
    assert (check(fleet)[0], cluster.now) == (BOTH_PASS, 0)


def test_an_init_container_that_fails_is_named(cluster_of):
    fleet, cluster = cluster_of()
    failed = {"name": "vault", "state": {"terminated": {"exitCode": 1, "reason": "Error"}}}
    status = {**waiting("PodInitializing"), "phase": "Failed", "initContainerStatuses": [failed]}
    cluster.trouble = lambda node, seconds: (status, [])
    outcomes, text = check(fleet)
    assert (outcomes, cluster.now) == (both("probe_not_started"), 0)
    assert "the container vault" in text


def test_a_probe_that_outgrows_its_limit_sends_no_node_to_quarantine(cluster_of):
    fleet, cluster = cluster_of(4)
    killed = {"name": "probe", "state": {"terminated": {"exitCode": 137, "reason": "OOMKilled"}}}
    cluster.trouble = lambda node, _: (
        ({"containerStatuses": [killed]}, []) if node == "n1" else None
    )
    outcomes, text = check(fleet, quarantine=True)
    assert outcomes["n1"] == ["nccl_probe_failed"]
    assert "Raise memory" in text
    assert not cluster.nodes["n1"]["spec"]["taints"]


@pytest.mark.parametrize("check_mode", [False, True])
def test_pod_security_is_explained_before_anything_is_made(cluster_of, check_mode):
    fleet, cluster = cluster_of()
    cluster.judge = refusing(POD_SECURITY)
    outcomes, text = check(fleet, namespace="ml", check_mode=check_mode)
    assert (outcomes, cluster.applied) == (both("probe_refused"), [])
    assert "kubectl label namespace ml pod-security.kubernetes.io/enforce=privileged" in text


def test_an_account_that_may_not_try_a_pod_learns_the_same_from_the_job(cluster_of):
    fleet, cluster = cluster_of()
    cluster.judge = refusing(NOT_ALLOWED)
    assert check(fleet)[0] == BOTH_PASS
    cluster.trouble = lambda node, seconds: (None, [event("FailedCreate", POD_SECURITY)])
    outcomes, text = check(fleet)
    assert (outcomes, cluster.now) == (both("probe_refused"), 0)
    assert "enforces the Pod Security level baseline" in text


@pytest.mark.parametrize(
    ("node", "given", "requests", "limits"),
    [
        ({}, {}, ("4", "16Gi"), (None, None)),
        ({"cpu": "3920m", "memory": "15000001Ki"}, {}, ("980m", "3662Mi"), (None, None)),
        ({}, {"cpu": "16", "memory": "64Gi"}, ("16", "64Gi"), ("16", "64Gi")),
    ],
)
def test_the_probe_requests_cpu_and_memory(cluster_of, node, given, requests, limits):
    fleet, cluster = cluster_of()
    cluster.offer(node)
    assert check(fleet, **given)[0] == BOTH_PASS
    assert tuple(map(cluster.resources["requests"].get, ("cpu", "memory"))) == requests
    assert tuple(map(cluster.resources["limits"].get, ("cpu", "memory"))) == limits


def has_limits(pod):
    return "cpu" in pod["spec"]["containers"][0]["resources"]["limits"]


def limit_range(pod):
    pod["spec"]["containers"][0]["resources"]["limits"].setdefault("memory", "20Gi")
    return pod


@pytest.mark.parametrize("judge", [refusing(NO_LIMITS, unless=has_limits), limit_range])
def test_it_has_limits_where_the_namespace_wants_some(cluster_of, judge):
    fleet, cluster = cluster_of()
    cluster.judge = judge
    assert check(fleet)[0] == BOTH_PASS
    assert cluster.resources["limits"] == {"nvidia.com/gpu": "8", "cpu": "24", "memory": "64Gi"}


def gpu_quota(hard, used, **spec):
    name = "requests.nvidia.com/gpu"
    metadata = {"name": "team", "namespace": "default"}
    made = {"metadata": metadata, "spec": {"hard": {name: hard}, **spec}}
    return {quota.RESOURCE_QUOTA: [{**made, "status": {"used": {name: used}}}]}


def test_no_more_probes_run_at_once_than_the_quota_takes(cluster_of):
    fleet, cluster = cluster_of(8)
    cluster.objects = gpu_quota("40", "16")
    assert set(check(fleet)[0].values()) == {"pass"}
    assert cluster.most_pods == 2


def test_a_full_quota_is_waited_for_once_and_named(cluster_of):
    fleet, cluster = cluster_of()
    cluster.objects = gpu_quota("16", "8")
    outcomes, text = check(fleet)
    assert (outcomes, cluster.now, cluster.applied) == (both("probe_refused"), 90, [])
    assert "needs 16 requests.nvidia.com/gpu, and the quota team" in text

    cluster.objects = gpu_quota("0", "0", scopes=["BestEffort"])
    assert check(fleet)[0] == BOTH_PASS


@pytest.mark.parametrize(
    ("offered", "given", "devices"),
    [
        ({HOSTDEV: "8"}, {}, {HOSTDEV: "8"}),
        ({EFA: "32"}, {}, {EFA: "32"}),
        ({"rdma/ib": "8"}, {}, {"rdma/ib": "8"}),
        ({"rdma/shared_ib": "63"}, {"rdma_per_node": 1}, {"rdma/shared_ib": "1"}),
        ({"rdma/a": "8", "rdma/b": "8"}, {}, {}),
        ({"rdma/a": "8", "rdma/b": "8"}, {"rdma_resource": "rdma/b"}, {"rdma/b": "8"}),
        ({EFA: "32"}, {"rdma_per_node": 0}, {}),
    ],
    ids=str,
)
def test_it_takes_the_rdma_devices_that_its_node_has(cluster_of, offered, given, devices):
    fleet, cluster = cluster_of()
    cluster.offer(offered)
    assert check(fleet, **given)[0] == BOTH_PASS
    assert cluster.resources["limits"] == {"nvidia.com/gpu": "8", **devices}


def test_it_has_an_attachment_for_each_virtual_function_that_it_takes(cluster_of):
    fleet, cluster = cluster_of()
    cluster.offer({"example.com/vf": "64"})
    cluster.objects = {kinds.NETWORK_ATTACHMENT: [definition("vfs", "sriov", "example.com/vf")]}
    assert check(fleet, network_attachment="vfs")[0] == BOTH_PASS
    assert cluster.resources["limits"]["example.com/vf"] == "8"
    assert cluster.template["metadata"]["annotations"][NETWORKS] == ",".join(["vfs"] * 8)


@pytest.mark.parametrize(("huge_pages", "expected"), [(None, ["0"]), ("5120Mi", [])])
def test_efa_uses_no_huge_pages_unless_the_pod_has_some(cluster_of, huge_pages, expected):
    fleet, cluster = cluster_of()
    cluster.offer({EFA: "32", "hugepages-2Mi": "42242Mi"})
    check(fleet, huge_pages=huge_pages)
    env = cluster.template["spec"]["containers"][0]["env"]
    assert [each["value"] for each in env if each["name"] == "FI_EFA_USE_HUGE_PAGE"] == expected


def test_on_the_hosts_network_it_leaves_torchruns_port_to_others(cluster_of):
    fleet, _cluster = cluster_of()
    assert check(fleet, host_network=True)[0] == BOTH_PASS
    assert fleet.told["n0"]["master_port"] == fleet.told["n1"]["master_port"] != 29500


def test_a_patch_leaves_the_probe_on_its_node(cluster_of):
    fleet, cluster = cluster_of()
    spec = {
        "nodeSelector": {"gpu.pool": "other"},
        "affinity": None,
        "tolerations": [{"key": "dedicated", "operator": "Exists"}],
        "restartPolicy": "OnFailure",
    }
    patch = {"metadata": {"labels": {"team": "a"}}, "spec": spec}
    assert check(fleet, pod_patch=patch)[0] == BOTH_PASS
    made = cluster.template["spec"]
    assert (made.get("nodeSelector"), made["restartPolicy"]) == (None, "Never")
    assert "node.kubernetes.io/unschedulable" in [each["key"] for each in made["tolerations"]]
    assert cluster.template["metadata"]["labels"]["team"] == "a"


@pytest.mark.parametrize("spec", [None, {"containers": [{"image": "i"}]}], ids=str)
def test_a_patch_that_replaces_the_probe_is_refused(cluster_of, spec):
    fleet, _cluster = cluster_of()
    assert refusal(check, fleet, pod_patch={"spec": spec}).code == "bad_option"


def test_the_patch_and_the_size_of_training_pods_do_not_reach_the_probe():
    for_training = {"pod_patch": {"spec": {"serviceAccountName": "ml"}}, "cpu": 32, "memory": "1Ti"}
    variables = {"gpufleet_pod": {**for_training, "host_network": True}, "gpufleet_nccl": {}}
    fleet = ScriptedFleet(["n0"], variables={"all": variables}, api=object())
    assert ActionModule.defaults(ActionModule, fleet) == {"host_network": True}


@pytest.mark.parametrize(
    ("given", "code"),
    [
        ({"network_attachment": "absent"}, "network_attachment_missing"),
        ({"resource_claims": [{"template": "absent"}]}, "resource_claim_missing"),
        ({"nccl_topo_config_map": "absent"}, "config_map_missing"),
        ({"runtime_class": "absent"}, "runtime_class_missing"),
        ({"rdma_per_node": 9}, "unschedulable"),
        ({"huge_pages": "1Gi"}, "unschedulable"),
    ],
    ids=str,
)
def test_check_mode_fails_on_what_no_pod_could_start_with(cluster_of, given, code):
    fleet, cluster = cluster_of()
    cluster.offer({HOSTDEV: "8"})
    assert check(fleet, check_mode=True, **given)[0] == both(code)


def test_a_taint_fails_its_own_node_alone(cluster_of):
    fleet, cluster = cluster_of(3)
    cluster.nodes["n2"]["spec"]["taints"] = [{"key": "dedicated", "effect": "NoSchedule"}]
    assert check(fleet)[0] == {**BOTH_PASS, "n2": ["unschedulable"]}


def test_gpus_by_a_claim_need_no_device_plugin(cluster_of):
    fleet, cluster = cluster_of()
    cluster.offer({"nvidia.com/gpu": "0"})
    cluster.objects = {kinds.RESOURCE_CLAIM: [{"metadata": {"name": "gpus"}, "spec": {}}]}
    assert check(fleet, resource_claims=[{"claim": "gpus", "gpus": True}])[0] == BOTH_PASS
    assert fleet.told["n0"]["ranks"] == 8


def test_a_node_that_an_earlier_release_locked_out_gets_a_cordon_and_can_pass(cluster_of):
    fleet, cluster = cluster_of(4)
    node = cluster.nodes["n1"]
    taint = {"key": "gpufleet.ops/quarantine", "value": "gdrdma", "effect": "NoSchedule"}
    node["spec"]["taints"] = [taint]
    node["status"]["allocatable"]["nvidia.com/gpu"] = "0"  # its device plugin is kept off

    check(fleet, quarantine=True, check_mode=True)
    assert node["spec"] == {"taints": [taint]}
    assert check(fleet, quarantine=True)[0]["n1"] == ["no_gpus_advertised", "quarantine_renewed"]
    soft = {**taint, "effect": "PreferNoSchedule"}
    assert node["spec"] == {"taints": [soft], "unschedulable": True}

    cluster.offer({"nvidia.com/gpu": "8"})
    fleet.faults["n1"] = SLOW
    assert not fleet.check(launcher="kubernetes", quarantine=True)["n1"]["changed"]
    fleet.faults.clear()
    assert check(fleet, quarantine=True)[0]["n1"] == "pass"
    assert not any(node["spec"].values())
