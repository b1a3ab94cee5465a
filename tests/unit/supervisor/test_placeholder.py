"""Placeholders in a namespace that has rules. The rest is tried on the lab."""

from ansible_collections.gpufleet.ops.plugins.module_utils._common.findings import (
    Finding,
    FleetError,
)
from ansible_collections.gpufleet.ops.plugins.module_utils._kube import holds, kinds
from ansible_collections.gpufleet.ops.plugins.module_utils._kube.api import ApiError
from ansible_collections.gpufleet.ops.plugins.module_utils._kube.status import Status
from ansible_collections.gpufleet.ops.plugins.module_utils._supervisor import placeholder
from tests.support.clusters import GPU, node
from tests.support.fake_api import FakeApi

OPTIONS = {
    "namespace": "ml",
    "image": "i",
    "image_pull_secrets": [],
    "priority_class": None,
    "runtime_class": None,
}


def test_a_refusal_by_pod_security_is_explained():
    class Baseline(FakeApi):
        def create(self, kind, manifest):
            said = 'pods "p" is forbidden: violates PodSecurity "baseline:latest": hostPath volumes'
            raise FleetError("api_forbidden", said, "Grant what the message names.")

    _changed, (finding,) = placeholder.hold(Baseline(node=[node("a")]), "r", {"a": "/h"}, OPTIONS)
    assert finding.code == "gpus_not_held"
    assert "ml enforces the Pod Security level baseline" in finding.fix


def test_a_policy_of_read_only_host_paths_costs_no_placeholder(monkeypatch):
    monkeypatch.setattr(placeholder, "_WAIT_SECONDS", 0)
    api = FakeApi(node=[node("a")])
    created = []

    def create(kind, manifest):
        if kind == kinds.POD and not holds.is_read_only(manifest):
            denial = Finding("api_forbidden", "A webhook denied the request.", "Ask its owner.")
            raise ApiError(denial, Status(403, denial.message))
        created.append(manifest)

    api.create = create
    assert placeholder.hold(api, "r", {"a": "/h"}, OPTIONS) == (True, [])
    _pod, job = created
    assert holds.is_read_only(job["spec"]["template"])


def test_the_job_keeps_the_gpus_of_a_pod_that_got_a_sidecar(monkeypatch):
    monkeypatch.setattr(placeholder, "_STATUS_LAG_SECONDS", 0)
    spec = holds.pod_spec("a", {GPU: "8"}, "/h", OPTIONS)
    spec.update(nodeName="a", containers=[{"name": "linkerd-proxy"}, *spec["containers"]])
    pod = holds.pod("a", spec, {holds.run_key("r"): "r"}, OPTIONS)
    pod["status"] = {"phase": "Running", "containerStatuses": [{"name": "hold", "started": True}]}
    api = FakeApi(pod=[pod])
    created = []
    api.create = lambda kind, manifest: created.append(manifest)

    assert placeholder.hold(api, "r", {"a": "/h"}, OPTIONS) == (True, [])
    (job,) = created
    (container,) = job["spec"]["template"]["spec"]["containers"]
    assert container["resources"]["limits"][GPU] == "8"
