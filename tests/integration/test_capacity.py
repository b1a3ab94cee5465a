"""Our counts and plans against the real kube-scheduler. The Nodes have no kubelet, which it does not mind."""

import json
import random

import pytest

from tests.lab.processes import wait_until
from tests.support.lab import running_lab

GPU = "nvidia.com/gpu"
HOST = "kubernetes.io/hostname"


@pytest.fixture(scope="module")
def lab(tmp_path_factory):
    yield from running_lab(tmp_path_factory, "--nodes", "2", "--no-kubelets")


def container(name, gpus, cpu=0, **more):
    return {"name": name, "image": "none", "resources": {"limits": {GPU: gpus, "cpu": cpu}}, **more}


def pod(name, containers, labels=None, **spec):
    spec = {"containers": containers, "terminationGracePeriodSeconds": 0, **spec}
    return {
        "apiVersion": "v1",
        "kind": "Pod",
        "metadata": {"name": name, "labels": labels or {}},
        "spec": spec,
    }


def create(lab, objects):
    lab.kubectl(
        "create",
        "--filename=-",
        stdin=json.dumps({"apiVersion": "v1", "kind": "List", "items": objects}),
    )


def scheduled(lab, pods):
    """Each pod's Node, or None. The pods are gone again afterwards."""
    create(
        lab,
        [{**each, "metadata": {**each["metadata"], "labels": {"asks": "yes"}}} for each in pods],
    )

    def judged():
        return [
            each
            for each in lab.get("pods", "--selector=asks")["items"]
            if each["status"].get("conditions")
        ]

    wait_until(lambda: len(judged()) == len(pods), "the scheduler is silent")
    places = {each["metadata"]["name"]: each["spec"].get("nodeName") for each in judged()}
    lab.kubectl("delete", "pods", "--selector=asks", "--force")
    return places


def random_cluster(chance, pool):
    nodes, pods = [], {}
    for number in range(6):
        name, resources = f"{pool}-{number}", {GPU: chance.choice([7, 8, 8]), "cpu": 32, "pods": 20}
        spec = chance.choice(
            [{}] * 6 + [{"unschedulable": True}, {"taints": [{"key": "x", "effect": "NoSchedule"}]}]
        )
        status = {
            "capacity": {**resources, GPU: 8},
            "allocatable": resources,
            "conditions": [{"type": "Ready", "status": "True"}],
        }
        metadata = {"name": name, "labels": {"gpu.pool": pool, HOST: name}}
        nodes.append(
            {
                "apiVersion": "v1",
                "kind": "Node",
                "metadata": metadata,
                "spec": spec,
                "status": status,
            }
        )
        for index in range(chance.randint(1, 2)):
            first = [
                container(f"init{n}", chance.randint(0, 1 + (not kind)), **kind)
                for n, kind in enumerate(
                    chance.sample([{}, {"restartPolicy": "Always"}], chance.randint(0, 2))
                )
            ]
            main = [container("main", chance.randint(1, 2), chance.choice([1, 12]))]
            pods[f"{name}-{index}"] = pod(
                f"{name}-{index}", main, initContainers=first, nodeName=name
            )
    return nodes, pods


@pytest.mark.parametrize("seed", range(4))
def test_what_we_say_fits_it_places(lab, seed):
    pool = f"seed{seed}"
    nodes, pods = random_cluster(random.Random(seed), pool)
    create(
        lab, [*nodes, *pods.values(), pod("finished", [container("main", 3)], nodeName=f"{pool}-0")]
    )
    lab.kubectl(
        "patch",
        "pod",
        "finished",
        "--subresource=status",
        "--patch",
        '{"status": {"phase": "Succeeded"}}',
    )
    lab.kubectl("taint", "nodes", f"--selector=gpu.pool={pool}", "node.kubernetes.io/not-ready-")
    shapes = [
        {"nodes": 2, "gpus_per_node": gpus, "cpu": cpu, "pool": pool}
        for gpus, cpu in ((3, 1), (4, 20), (7, 8))
    ]
    found = lab.module("localhost", "gpu_capacity_info", fit=shapes).result
    rows = [row for row in found["nodes"] if row["pool"] == pool]

    for extra in (1, 0):
        probes = [
            pod(
                row["name"],
                [container("main", row["free"][GPU] + extra)],
                nodeSelector={HOST: row["name"]},
            )
            for row in rows
        ]
        expected = {
            row["name"]: row["name"] if row["state"] == "available" and not extra else None
            for row in rows
        }
        assert scheduled(lab, probes) == expected

    def places(shape):
        apart = {"labelSelector": {"matchLabels": {"asks": "yes"}}, "topologyKey": HOST}
        spec = {
            "affinity": {
                "podAntiAffinity": {"requiredDuringSchedulingIgnoredDuringExecution": [apart]}
            }
        }
        job = [container("main", shape["gpus_per_node"], shape["cpu"])]
        return all(
            scheduled(
                lab, [pod(f"job-{n}", job, nodeSelector={"gpu.pool": pool}, **spec) for n in "ab"]
            ).values()
        )

    assert [places(shape) for shape in shapes] == [answer["fits"] for answer in found["fit"]]
    moves = {move["pod"].partition("/")[2]: move["to"] for move in found["fit"][-1]["moves"]}
    assert moves
    lab.kubectl("delete", "pods", *moves, "--force")
    moved = [
        {**pods[name], "spec": {**pods[name]["spec"], "nodeName": None, "nodeSelector": {HOST: to}}}
        for name, to in moves.items()
    ]
    create(lab, moved)
    wait_until(
        lambda: all(each["spec"].get("nodeName") for each in lab.get("pods")["items"]),
        "a move is refused",
    )
    assert places(shapes[-1])
    lab.kubectl("delete", "pods", "--all", "--force")
    lab.kubectl("delete", "nodes", f"--selector=gpu.pool={pool}")


def test_the_audit_reports_a_dead_host_and_labels_only_when_asked(lab):
    lab.kubectl("delete", "pods", "--all", "--force")
    lab.apply(
        pod(
            "holder",
            [{**container("main", 3), "image": "localhost/lab/sandbox:1"}],
            nodeName="node1",
        )
    )
    writes = len(lab.writes())
    ran = lab.ansible("ansible-playbook", "gpufleet.ops.audit").succeeded()
    assert (ran.changed(), len(lab.writes())) == ([], writes)
    assert "16 GPUs at 400 W" in ran.output

    folder = lab.state / "reports"
    with lab.fault("node2", "cut"):
        ran = lab.ansible(
            "ansible-playbook",
            "gpufleet.ops.audit",
            gpufleet_audit={"free_count_label": True, "output_dir": str(folder)},
        )
    report = json.loads((folder / "report.json").read_text())
    assert (ran.status, report["format"], report["cost"]["not_counted"]) == (2, 1, ["node2"])
    assert (report["findings"][0]["code"], report["findings"][0]["host"]) == (
        "unreachable",
        "node2",
    )
    assert "node2 cannot be reached" in (folder / "report.html").read_text()
    assert lab.labels("node1")["gpu.nvidia.com/free-count"] == "5"
