"""Our counts and plans against the real kube-scheduler, which does not mind absent kubelets."""

import json
import random

import pytest

from tests.lab.processes import wait_until
from tests.support import dra
from tests.support.lab import codes, running_lab

GPU = "nvidia.com/gpu"
HOST = "kubernetes.io/hostname"
IMEX = "compute-domain.nvidia.com"


@pytest.fixture(scope="module")
def lab(tmp_path_factory):
    yield from running_lab(tmp_path_factory, "--nodes", "2", "--no-kubelets")


APART = {"labelSelector": {"matchLabels": {"asks": "yes"}}, "topologyKey": HOST}
ONE_FOR_EACH_NODE = {"podAntiAffinity": {"requiredDuringSchedulingIgnoredDuringExecution": [APART]}}
NODE_SPECS = [{}] * 6 + [
    {"unschedulable": True},
    {"taints": [{"key": "x", "effect": "NoSchedule"}]},
]


@pytest.fixture(autouse=True)
def _leave_no_pod_or_invented_node(lab):
    yield
    lab.kubectl("delete", "pods", "--all", "--force")
    lab.kubectl("delete", "nodes", "--selector=invented")
    lab.kubectl("delete", "resourceslices,resourceclaims", "--all")


def container(name, gpus, cpu=0, **more):
    return {"name": name, "image": "none", "resources": {"limits": {GPU: gpus, "cpu": cpu}}, **more}


def pod(name, containers, **spec):
    spec = {"containers": containers, "terminationGracePeriodSeconds": 0, **spec}
    return {"apiVersion": "v1", "kind": "Pod", "metadata": {"name": name}, "spec": spec}


def create(lab, objects):
    listed = {"apiVersion": "v1", "kind": "List", "items": objects}
    lab.kubectl("create", "--filename=-", stdin=json.dumps(listed))


def scheduled(lab, pods):
    """Each pod's Node, or None. The pods are gone again afterwards."""
    for each in pods:
        each["metadata"]["labels"] = {"asks": "yes"}
    create(lab, pods)
    places = {}

    def all_are_judged():
        for each in lab.get("pods", "--selector=asks")["items"]:
            if each["status"].get("conditions"):
                places[each["metadata"]["name"]] = each["spec"].get("nodeName")
        return len(places) == len(pods)

    wait_until(all_are_judged, "the scheduler is silent")
    lab.kubectl("delete", "pods", "--selector=asks", "--force")
    return places


def is_placed(lab, shape):
    """Whether the scheduler finds two Nodes for a job of that shape."""
    containers = [container("main", shape["gpus_per_node"], shape["cpu"])]
    spec = {"nodeSelector": {"gpu.pool": shape["pool"]}, "affinity": ONE_FOR_EACH_NODE}
    places = scheduled(lab, [pod(name, containers, **spec) for name in ("job-a", "job-b")])
    return all(places.values())


def random_node(chance, name, pool):
    resources = {GPU: chance.choice([7, 8, 8]), "cpu": 32, "pods": 20}
    return {
        "apiVersion": "v1",
        "kind": "Node",
        "metadata": {"name": name, "labels": {"gpu.pool": pool, HOST: name, "invented": "yes"}},
        "spec": chance.choice(NODE_SPECS),
        "status": {
            "capacity": {**resources, GPU: 8},
            "allocatable": resources,
            "conditions": [{"type": "Ready", "status": "True"}],
        },
    }


def random_pod(chance, name, node):
    sidecar = {"restartPolicy": "Always"}
    init_containers = []
    for number, kind in enumerate(chance.sample([{}, sidecar], chance.randint(0, 2))):
        most_gpus = 1 if kind == sidecar else 2
        init_containers.append(container(f"init{number}", chance.randint(0, most_gpus), **kind))
    main = container("main", chance.randint(1, 2), chance.choice([1, 12]))
    return pod(name, [main], initContainers=init_containers, nodeName=node)


def random_cluster(chance, pool):
    nodes = []
    pods = {}
    for number in range(6):
        node = f"{pool}-{number}"
        nodes.append(random_node(chance, node, pool))
        for index in range(chance.randint(1, 2)):
            name = f"{node}-{index}"
            pods[name] = random_pod(chance, name, node)
    return nodes, pods


@pytest.mark.parametrize("seed", range(4))
def test_what_we_say_fits_it_places(lab, seed):
    pool = f"seed{seed}"
    nodes, pods = random_cluster(random.Random(seed), pool)
    finished = pod("finished", [container("main", 3)], nodeName=f"{pool}-0")
    create(lab, [*nodes, *pods.values(), finished])
    succeeded = json.dumps({"status": {"phase": "Succeeded"}})
    lab.kubectl("patch", "pod", "finished", "--subresource=status", "--patch", succeeded)
    lab.kubectl("taint", "nodes", f"--selector=gpu.pool={pool}", "node.kubernetes.io/not-ready-")
    shapes = [
        {"nodes": 2, "gpus_per_node": 3, "cpu": 1, "pool": pool},
        {"nodes": 2, "gpus_per_node": 4, "cpu": 20, "pool": pool},
        {"nodes": 2, "gpus_per_node": 7, "cpu": 8, "pool": pool},
    ]
    found = lab.module("localhost", "gpu_capacity_info", fit=shapes).result
    rows = [row for row in found["nodes"] if row["pool"] == pool]

    for extra in (1, 0):
        probes = []
        expected = {}
        for row in rows:
            name = row["name"]
            main = container("main", row["free"][GPU] + extra)
            probes.append(pod(name, [main], nodeSelector={HOST: name}))
            has_room = row["state"] == "available" and not extra
            expected[name] = name if has_room else None
        assert scheduled(lab, probes) == expected

    assert [is_placed(lab, shape) for shape in shapes] == [each["fits"] for each in found["fit"]]

    moves = {move["pod"].partition("/")[2]: move["to"] for move in found["fit"][-1]["moves"]}
    assert moves
    lab.kubectl("delete", "pods", *moves, "--force")
    for name, node in moves.items():
        pods[name]["spec"] |= {"nodeName": None, "nodeSelector": {HOST: node}}
    create(lab, [pods[name] for name in moves])

    def all_have_a_node():
        return all(each["spec"].get("nodeName") for each in lab.get("pods")["items"])

    wait_until(all_have_a_node, "a move is refused")
    assert is_placed(lab, shapes[-1])


@pytest.fixture
def by_dra(lab):
    """A Node without the device plugin. The scheduler gives out its 8 GPUs and its IMEX channel."""
    node = random_node(random.Random(0), "dra", "dra") | {"spec": {}}
    node["status"] |= {"capacity": {"pods": 20}, "allocatable": {"pods": 20}}
    create(lab, [node])
    lab.kubectl("taint", "node", "dra", "node.kubernetes.io/not-ready-")
    lab.kubectl("label", "namespace", "default", "resource.kubernetes.io/admin-access=true")
    lab.apply(
        dra.device_class(dra.DRIVER),
        dra.device_class(IMEX),
        dra.resource_slice("dra", dra.gpus()),
        dra.resource_slice("dra", [dra.device("channel-0", "channel")], IMEX),
    )


def claiming(name, *claims):
    return pod(name, [container("main", 0)], **dra.using(*claims))


def capacity_as_older_role(lab):
    """By a token file, as an account that may read all but DRA."""
    lab.kubectl("create", "serviceaccount", "old")
    lab.kubectl("create", "clusterrole", "old", "--verb=list", "--resource=nodes,pods,podgroups")
    lab.kubectl(
        "create", "clusterrolebinding", "old", "--clusterrole=old", "--serviceaccount=default:old"
    )
    config = json.loads(lab.kubectl("config", "view", "--raw", "--output=json"))
    config["users"][0]["user"] = {
        "tokenFile": str(lab.scratch(lab.kubectl("create", "token", "old")))
    }
    kubeconfig = str(lab.scratch(json.dumps(config)))
    return lab.module("localhost", "gpu_capacity_info", kubeconfig=kubeconfig).succeeded().result


def test_what_we_say_is_free_of_dras_gpus_it_gives_out(lab, by_dra):
    claims = [
        dra.waiting_claim("shared", count=3),
        dra.waiting_claim("monitor", allocationMode="All", adminAccess=True),
        dra.waiting_claim("imex", IMEX),
        dra.waiting_claim("too-many", count=6),
        dra.waiting_claim("the-rest", count=5),
    ]
    pods = [
        claiming("one", "shared", "imex"),
        claiming("two", "shared"),
        claiming("dcgm", "monitor"),
    ]
    create(lab, [*claims, *pods])

    def all_have_a_node():
        return all(each["spec"].get("nodeName") for each in lab.get("pods")["items"])

    wait_until(all_have_a_node, "a claim is not allocated")
    assert scheduled(lab, [claiming("big", "too-many")]) == {"big": None}
    create(lab, [claiming("waits", "too-many")])

    found = lab.module("localhost", "gpu_capacity_info").result
    (row,) = [each for each in found["nodes"] if each["dra"]]
    assert [row[key] for key in ("allocatable", "used", "free")] == [{GPU: 8}, {GPU: 3}, {GPU: 5}]
    assert [each["name"] for each in row["pods"]] == ["default/one", "default/two"]
    assert [(each["name"], each["gpus"]) for each in found["pending"]] == [("waits", {GPU: 6})]
    assert scheduled(lab, [claiming("fits", "the-rest")]) == {"fits": "dra"}
    assert codes(capacity_as_older_role(lab)) == ["dra_unreadable"]


def test_the_audit_reports_a_dead_host_and_labels_only_when_asked(lab):
    holder = container("main", 3, image="localhost/lab/sandbox:1")
    lab.apply(pod("holder", [holder], nodeName="node1"))
    writes = len(lab.writes())
    ran = lab.ansible("ansible-playbook", "gpufleet.ops.audit").succeeded()
    assert ran.changed() == []
    assert len(lab.writes()) == writes
    assert "16 GPUs at 400 W" in ran.output

    folder = lab.state / "reports"
    audit = {"free_count_label": True, "output_dir": str(folder)}
    with lab.fault("node2", "cut"):
        ran = lab.ansible("ansible-playbook", "gpufleet.ops.audit", gpufleet_audit=audit)
    assert ran.status == 2
    report = json.loads((folder / "report.json").read_text())
    assert report["format"] == 1
    assert report["cost"]["not_counted"] == ["node2"]
    assert report["findings"][0]["code"] == "unreachable"
    assert report["findings"][0]["host"] == "node2"
    assert "node2 cannot be reached" in (folder / "report.html").read_text()
    unknown = 'gpufleet_host_health{host="node2",health="unknown"} 1'
    assert unknown in (folder / "metrics.prom").read_text()
    assert lab.labels("node1")["gpu.nvidia.com/free-count"] == "5"
