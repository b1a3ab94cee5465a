"""The pod options do the same to a runtime, a TFJob and the probe."""

import pytest

from ansible_collections.gpufleet.ops.plugins.module_utils._kube.pods import claimed_gpus
from ansible_collections.gpufleet.ops.plugins.module_utils._scheduling.checks.networks import (
    network_findings,
)
from ansible_collections.gpufleet.ops.plugins.module_utils._scheduling.checks.references import (
    reference_findings,
)
from ansible_collections.gpufleet.ops.plugins.module_utils._scheduling.cluster import Cluster
from ansible_collections.gpufleet.ops.plugins.module_utils._scheduling.gang import Gang, Role
from ansible_collections.gpufleet.ops.plugins.module_utils._scheduling.jobs.tf_job import tf_job
from ansible_collections.gpufleet.ops.plugins.module_utils._scheduling.runtime import (
    gang_of_runtime,
)
from ansible_collections.gpufleet.ops.plugins.module_utils._scheduling.runtime_manifest import (
    runtime_manifest,
)
from ansible_collections.gpufleet.ops.plugins.plugin_utils._nccl.admission import Footprint, admit
from tests.support.attachments import HOSTDEV, NETWORKS, definition, offering
from tests.support.clusters import GPU
from tests.support.fake_api import FakeApi
from tests.support.options import options_of, refusal
from tests.support.probes import target

SHARED = "rdma/shared_ib"


class Api(FakeApi):
    """Whatever a pod names exists, and any pod is taken."""

    def __init__(self):
        resources = {HOSTDEV: 8, SHARED: 63, "hugepages-2Mi": "8Gi", "example.com/fpga": 2}
        defined = [definition("hostdev", "host-device", HOSTDEV), definition("ipoib", "ipoib")]
        super().__init__(node=[offering(resources)], network_attachment=defined)

    def get(self, kind, name, namespace=None):
        return super().get(kind, name, namespace) or {"metadata": {"name": name}}

    def create(self, kind, manifest, dry_run):
        return manifest


def of_runtime(**given):
    options = options_of("training_runtime", name="r", image="i", framework="torch", **given)
    (role,) = gang_of_runtime(runtime_manifest(options, Cluster(Api()))).roles
    return role.template


def of_tf_job(**given):
    options = options_of("tf_job", name="j", image="i", command=["c"], gpus_per_replica=8, **given)
    return tf_job(options, Cluster(Api())).gang.roles[0].template


def of_probe(**given):
    options = options_of("nccl_check", **given)
    footprint = Footprint(pods=2, services=1)
    return admit(Api(), [target("a")], options, footprint, check_mode=True).templates["a"]


@pytest.fixture(params=[of_runtime, of_tf_job, of_probe])
def template(request):
    return request.param


def container(pod):
    return pod["spec"]["containers"][0]


def env(pod):
    return {each["name"]: each.get("value") for each in container(pod)["env"]}


def test_each_device_gets_an_attachment(template):
    pod = template(network_attachment="hostdev", rdma_per_node=4)
    assert pod["metadata"]["annotations"][NETWORKS] == "hostdev,hostdev,hostdev,hostdev"
    assert container(pod)["resources"]["limits"][HOSTDEV] == "4"


def test_each_attachment_gets_a_device(template):
    pod = template(network_attachment="hostdev", rdma_per_node=0)
    assert container(pod)["resources"]["limits"][HOSTDEV] == "1"


def test_on_the_hosts_network_pods_still_find_each_other(template):
    pod = template(host_network=True)
    assert pod["spec"]["hostNetwork"] is True
    assert pod["spec"]["dnsPolicy"] == "ClusterFirstWithHostNet"
    assert "GPUFLEET_POD_NAME" in env(pod)


def test_annotations_are_text(template):
    annotations = template(annotations={"a": False, "b": [{"c": 1}], "d": "$e", "f": None})
    assert annotations["metadata"]["annotations"] == {"a": "false", "b": '[{"c": 1}]', "d": "$e"}


def test_a_claim_is_named_by_the_pod_and_by_its_container(template):
    pod = template(resource_claims=[{"template": "imex.0"}, {"claim": "all", "name": "nics"}])
    assert pod["spec"]["resourceClaims"] == [
        {"name": "imex-0", "resourceClaimTemplateName": "imex.0"},
        {"name": "nics", "resourceClaimName": "all"},
    ]
    resources = container(pod)["resources"]
    assert resources["claims"] == [{"name": "imex-0"}, {"name": "nics"}]
    assert (resources["limits"][GPU], claimed_gpus(pod)) == ("8", 0)


def test_gpus_that_come_by_a_claim_are_not_requested_too(template):
    pod = template(resource_claims=[{"template": "eight", "gpus": True}])
    resources = container(pod)["resources"]
    assert GPU not in {**resources["requests"], **resources["limits"]}
    assert claimed_gpus(pod) == 8


def test_huge_pages_and_other_resources_have_a_limit_like_their_request(template):
    pod = template(huge_pages="5120Mi", extra_resources={"example.com/fpga": 2})
    for amounts in map(container(pod)["resources"].get, ("requests", "limits")):
        assert (amounts["hugepages-2Mi"], amounts["example.com/fpga"]) == ("5120Mi", "2")


def test_nccl_is_told_where_the_topology_file_is_mounted(template):
    pod = template(nccl_topo_file="/opt/microsoft/ndv5-topo.xml")
    on_node = {"path": "/opt/microsoft/ndv5-topo.xml", "type": "File"}
    assert pod["spec"]["volumes"][-1]["hostPath"] == on_node
    assert container(pod)["volumeMounts"][-1]["mountPath"] == env(pod)["NCCL_TOPO_FILE"]

    pod = template(nccl_topo_config_map="azure/ndv5.xml")
    source = pod["spec"]["volumes"][-1]["configMap"]
    (item,) = source["items"]
    folder = container(pod)["volumeMounts"][-1]["mountPath"]
    assert (source["name"], item["key"]) == ("azure", "ndv5.xml")
    assert f"{folder}/{item['path']}" == env(pod)["NCCL_TOPO_FILE"]


def test_a_patch_adds_to_the_pod(template):
    sidecar = {"name": "daemon", "image": "d"}
    pod = template(pod_patch={"spec": {"hostIPC": True, "containers": [sidecar]}})
    assert (pod["spec"]["hostIPC"], pod["spec"]["containers"][1:]) == (True, [sidecar])


@pytest.mark.parametrize(
    "given",
    [
        {"host_network": True, "network_attachment": "hostdev"},
        {"nccl_topo_file": "/a", "nccl_topo_config_map": "b"},
        {"resource_claims": [{"name": "neither"}]},
        {"resource_claims": [{"template": "a", "claim": "b"}]},
        {"huge_pages": "5 GB"},
        {"extra_resources": {"example.com/fpga": "some"}},
    ],
    ids=str,
)
def test_what_contradicts_itself_is_refused(template, given):
    assert refusal(template, **given).code == "bad_option"


def gang(pod, size=2):
    return Gang("g", "default", [Role(size, pod)])


@pytest.mark.parametrize(
    ("given", "expected"),
    [
        ({"network_attachment": "hostdev", "rdma_per_node": 8}, []),
        ({"annotations": {NETWORKS: "hostdev"}, "rdma_per_node": 8}, ["rdma_not_attached"]),
        ({"annotations": {NETWORKS: "hostdev"}}, ["attachment_without_device"]),
        ({"network_attachment": "ipoib"}, ["attachment_without_device"]),
        ({"network_attachment": "ipoib", "privileged": True}, []),
        ({"network_attachment": "ipoib", "rdma_resource": SHARED, "rdma_per_node": 1}, []),
        ({"network_attachment": "ipoib", "gpus_per_node": 0}, []),
    ],
    ids=str,
)
def test_a_job_is_warned_where_devices_and_attachments_disagree(given, expected):
    findings = network_findings(gang(of_runtime(**given)), Cluster(Api()))
    assert [(each.code, each.severity) for each in findings] == [(c, "warning") for c in expected]


@pytest.mark.parametrize(
    ("served", "expected"), [("v1", []), ("v1beta1", []), ("none", ["resource_claim_missing"])]
)
def test_a_claim_template_must_exist_in_some_version(served, expected):
    class OneVersion:
        def get(self, kind, name, namespace):
            wanted = f"/apis/resource.k8s.io/{served}/namespaces/default/resourceclaimtemplates/t"
            return {} if kind.path(namespace, name) == wanted else None

    pod = of_runtime(resource_claims=[{"template": "t"}])
    findings = reference_findings(gang(pod), Cluster(OneVersion()))
    assert [each.code for each in findings] == expected
