"""node_maintenance against the real API server, kubelets and kubectl."""

import pytest

from tests.lab.images import SANDBOX
from tests.lab.processes import wait_until
from tests.support.accounts import as_role
from tests.support.lab import codes, needs_root

MARKERS = "--selector=gpufleet.ops/cordon-marker"
SERVER = {"app": "server"}


@pytest.fixture(scope="module")
def operator(lab):
    """The lab, for an account that has only the role that the example gives for maintenance."""
    return as_role(lab, "maintenance")


def maintain(lab, hosts, *calls):
    """Each call's results by host, from one playbook. `_check` asks for check mode."""
    tasks = []
    for number, call in enumerate(calls):
        options = dict(call)
        task = {"name": f"call {number}.", "check_mode": options.pop("_check", False)}
        tasks.append({**task, "gpufleet.ops.node_maintenance": options, "ignore_errors": True})
    ran = lab.play(hosts, *tasks).succeeded()
    assert "(403)" not in ran.output
    assert "no right to" not in ran.output
    return [ran.task(f"call {number}.") for number in range(len(calls))]


def cordoned(lab):
    nodes = lab.get("nodes")["items"]
    return [node["metadata"]["name"] for node in nodes if node["spec"].get("unschedulable")]


def servers(lab):
    return lab.get("pods", "--selector=app=server")["items"]


@pytest.fixture(autouse=True)
def all_come_back(lab):
    yield
    if cordoned(lab):
        maintain(lab, "node1,node2,node3", {"state": "in"})
        lab.kubectl("uncordon", "node1", "node2", "node3")


@pytest.fixture
def server_with_a_budget(lab):
    """A pod with a GPU of node1, which its budget does not let go."""
    container = {"name": "it", "image": SANDBOX, "resources": {"limits": {"nvidia.com/gpu": 1}}}
    spec = {
        "nodeSelector": {"kubernetes.io/hostname": "node1"},
        "tolerations": [{"key": "nvidia.com/gpu", "operator": "Exists"}],
        "terminationGracePeriodSeconds": 1,
        "containers": [container],
    }
    selector = {"matchLabels": SERVER}
    template = {"metadata": {"labels": SERVER}, "spec": spec}
    lab.apply(
        {
            "apiVersion": "apps/v1",
            "kind": "ReplicaSet",
            "metadata": {"name": "server"},
            "spec": {"selector": selector, "template": template},
        },
        {
            "apiVersion": "policy/v1",
            "kind": "PodDisruptionBudget",
            "metadata": {"name": "one-server"},
            "spec": {"selector": selector, "minAvailable": 1},
        },
    )
    wait_until(lambda: lab.get("pdb", "one-server")["status"]["currentHealthy"], "no server runs")
    yield
    lab.kubectl("delete", "replicaset/server", "pdb/one-server", "--ignore-not-found")


@needs_root
@pytest.mark.usefixtures("server_with_a_budget")
def test_a_budget_is_named_and_respected_until_it_lets_the_pod_go(lab, operator):
    (server,) = servers(lab)
    title = f"default/{server['metadata']['name']}"
    out = {"state": "out", "reason": 'new "firmware"\nticket 7'}
    foreseen, blocked = maintain(operator, "node1", {**out, "_check": True}, {**out, "timeout": 1})
    assert foreseen["node1"]["evicted_pods"] == [title]
    assert codes(foreseen["node1"]) == codes(blocked["node1"]) == ["eviction_blocked"]
    assert blocked["node1"]["outcome"] != "changed"
    assert "one-server" in blocked["node1"]["msg"]
    assert servers(lab) == [server]
    assert lab.get("node", "node1")["metadata"]["annotations"]["gpufleet.ops/out"] == out["reason"]

    lab.kubectl("delete", "pdb/one-server")
    evicted, back = maintain(operator, "node1", out, {"state": "in"})
    assert (evicted["node1"]["evicted_pods"], codes(evicted["node1"])) == ([title], [])
    assert (back["node1"]["closed"], cordoned(lab)) == (None, [])
    assert "firmware" in lab.kubectl("describe", "node", "node1").partition("Events:")[2]


def test_cordons_from_before_ours_after_ours_and_under_ours_stay(lab, operator):
    hosts = "node1,node2,node3"
    lab.kubectl("cordon", "node1")
    maintain(operator, hosts, {"state": "out"})
    lab.kubectl("uncordon", "node2")
    lab.kubectl("cordon", "node2")
    lab.kubectl("drain", "node3", "--ignore-daemonsets", "--timeout=30s")

    (back,) = maintain(operator, hosts, {"state": "in"})
    assert [codes(result) for result in back.values()] == [["cordon_left"]] * 3
    assert "drained" in back["node3"]["findings"][0]["message"]
    assert cordoned(lab) == ["node1", "node2", "node3"]
    assert lab.get("pods", MARKERS)["items"] == []
    lab.kubectl("uncordon", "node1", "node2", "node3")
