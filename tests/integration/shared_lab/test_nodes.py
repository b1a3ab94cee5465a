"""Facts, health, labels, MIG and the inventory plugin on the lab's nodes."""

import json
from contextlib import contextmanager

from tests.support.lab import codes

PORT = "/sys/class/infiniband/mlx5_2/ports/1"


BREAK_A_PORT_AND_A_GPU = f"""
echo "100 Gb/sec (2X HDR)" > {PORT}/rate
rm /dev/kmsg
now=$(cut -d. -f1 /proc/uptime)000000
echo "4,1,$now,-;NVRM: Xid (PCI:0000:07:00): 79, GPU has fallen off the bus." > /dev/kmsg
"""
MEND_THEM = f"""
echo "200 Gb/sec (4X HDR)" > {PORT}/rate
ln -sf null /dev/kmsg
"""


def label(lab, *flags, **variables):
    return lab.ansible("ansible-playbook", "gpufleet.ops.label", *flags, **variables)


def states(result):
    return {name: node["state"] for name, node in result["nodes"].items()}


def bare_node(name, labels):
    return {"apiVersion": "v1", "kind": "Node", "metadata": {"name": name, "labels": labels}}


@contextmanager
def gpu_pod(lab, node):
    resources = {"limits": {"nvidia.com/gpu": 1}}
    container = {"name": "hold", "image": "localhost/none", "resources": resources}
    spec = {"nodeName": node, "containers": [container]}
    lab.apply({"apiVersion": "v1", "kind": "Pod", "metadata": {"name": "holder"}, "spec": spec})
    try:
        yield
    finally:
        lab.kubectl("delete", "pod", "holder", "--force")


def test_a_driver_in_a_container_is_found(lab):
    assert lab.on("node3", "command -v nvidia-smi || true") == ""
    facts = lab.module("node3", "gpu_facts").result["ansible_facts"]["gpufleet"]
    assert len(facts["gpus"]) == 8
    assert facts["driver_in_container"] is True
    assert [port["name"] for port in facts["nics"] if not port["fabric"]] == ["mlx5_8", "mlx5_9"]


def test_faults_set_the_health_label_and_a_broken_driver_keeps_the_others(lab):
    label(lab).succeeded()
    before = lab.labels("node2")
    health = {"timeout": 8, "ignore": ["memlock_low", "shm_small", "nvme_full"]}
    lab.on("node1", BREAK_A_PORT_AND_A_GPU)
    try:
        with (
            lab.hardware("node2", lambda host: host.update(hang=True)),
            lab.hardware("node3", lambda host: host["gpus"][0].update(link_width=8)),
        ):
            ran = label(lab, gpufleet_health=health)
    finally:
        lab.on("node1", MEND_THEM)
    assert {host: codes(result) for host, result in ran.task("check the hardware").items()} == {
        "node1": ["xid", "port_slow"],
        "node2": ["smi_timeout"],
        "node3": ["pcie_narrow"],
        "node4": [],
    }
    assert ran.outcomes("not fit") == {
        "node1": "failed",
        "node2": "failed",
        "node3": "skipped",
        "node4": "skipped",
    }
    assert "odd_nic_rates" in ran.output
    assert lab.labels("node2") == before | {"gpu.health": "unhealthy"}
    assert lab.labels("node3")["gpu.health"] == "degraded"

    written = len(lab.writes_besides_events())
    label(lab, "--limit=node1,node4").succeeded()
    ((verb, uri),) = lab.writes_besides_events()[written:]
    assert verb == "patch"
    assert uri.partition("?")[0] == "/api/v1/nodes/node1"


def test_a_host_without_a_node_is_named_after_the_rest_are_done(lab):
    lab.kubectl("label", "node", "node3", "gpu.health-")  # so that there is something to do
    inventory = lab.scratch("[gpu_nodes]\nnode2 k8s_node_name=node2.example.com\n", ".ini")
    ran = label(lab, "-i", "/run/lab/inventory", "-i", inventory)
    failed = [host for host, outcome in ran.outcomes("not fit").items() if outcome == "failed"]
    assert failed == ["node2"]
    message = ran.task("not fit")["node2"]["msg"]
    assert "no Node named node2.example.com. The nearest names are node2." in message
    assert lab.labels("node3")["gpu.health"] == "healthy"

    label(lab).succeeded()
    written = lab.writes()
    assert label(lab).changed() == []
    assert lab.writes() == written


def test_the_inventory_repartitions_a_node_and_its_labels_follow(lab):
    balanced = {"gpu_mig_config": "all-balanced", "gpufleet_mig": {"adopt": True}}
    ran = label(lab, "--limit=node4", **balanced).succeeded()
    assert ran.task("MIG layouts")["node4"]["nodes"]["node4"]["resources"] == {
        "nvidia.com/mig-1g.10gb": 4,
        "nvidia.com/mig-2g.20gb": 2,
        "nvidia.com/mig-3g.40gb": 2,
    }
    assert lab.labels("node4")["gpu.mig.profile"] == "mixed"
    label(lab, "--limit=node4", gpu_mig_config="all-1g.10gb").succeeded()
    assert lab.labels("node4")["gpu.mig.profile"] == "1g.10gb"


def test_a_rollout_refuses_what_it_must_and_stops_at_the_first_failure(lab):
    nodes = ["node1", "node2", "node3"]
    sliced = dict.fromkeys(nodes, "all-3g.40gb")
    dry_run = {"nodes": sliced | {"node4": "all-1g.5gb"}, "busy": {"node2": ["python"]}}

    def add_an_unseen_user(host):
        host["gpus"][0]["processes"] = [{"pid": 7, "name": "python", "memory_mib": 1}]

    with gpu_pod(lab, "node1"), lab.hardware("node2", add_an_unseen_user):
        written = len(lab.writes())
        calls = [{**dry_run, "_check": True}, {"nodes": sliced}]
        checked, rolled = lab.series("localhost", "mig_config", *calls)
        assert len(lab.writes()) == written + 1
    assert states(checked) == {
        "node1": "refused",
        "node2": "refused",
        "node3": "changed",
        "node4": "refused",
    }
    assert sorted(codes(checked)) == ["mig_busy", "mig_busy", "mig_layout"]
    assert states(rolled) == {"node1": "refused", "node2": "failed", "node3": "not_started"}

    one_slice = dict.fromkeys(nodes, "all-7g.80gb")
    whole = dict.fromkeys(nodes, "all-disabled")
    with gpu_pod(lab, "node1"):
        forced, restored, again = lab.series(
            "localhost",
            "mig_config",
            {"nodes": one_slice, "max_unavailable": "100%", "force": True},
            {"nodes": whole, "max_unavailable": 3, "force": True},
            {"nodes": whole},
        )
    assert forced["nodes"]["node1"]["resources"] == {"nvidia.com/mig-7g.80gb": 8}
    assert states(forced) == dict.fromkeys(nodes, "changed")
    assert states(restored) == dict.fromkeys(nodes, "changed")
    assert states(again) == dict.fromkeys(nodes, "unchanged")


def test_the_inventory_plugin(lab):
    label(lab).succeeded()
    source = {
        "plugin": "gpufleet.ops.kubernetes",
        "compose": {"ansible_port": "20 + 2"},
        "keyed_groups": [{"key": "gpu_rack", "prefix": "in"}],
        "cache": True,
        "cache_plugin": "ansible.builtin.jsonfile",
        "cache_connection": str(lab.state / "inventory-cache"),
    }
    path = lab.scratch(json.dumps(source), ".gpufleet.yml")

    def listed(*flags):
        return json.loads(lab("exec", "--", "ansible-inventory", "-i", path, "--list", *flags))

    of_the_operator = {"nvidia.com/gpu.present": "true", "nvidia.com/gpu.product": "NVIDIA-H200"}
    lab.apply(bare_node("new", of_the_operator), bare_node("cpu", {}))
    try:
        first = listed()
    finally:
        lab.kubectl("delete", "node", "new", "cpu")
    groups = {name: sorted(group["hosts"]) for name, group in first.items() if "hosts" in group}
    assert groups["gpu_nodes"] == ["new", "node1", "node2", "node3", "node4"]
    assert groups["model_H200"] == ["new"]
    assert groups["role_chief"] == ["node1"]
    assert groups["in_rack2"] == ["node3", "node4"]
    assert groups["pool_mig"] == groups["mig_enabled"] == ["node4"]
    assert first["_meta"]["hostvars"]["node1"]["ansible_port"] == 22
    assert "new" in listed()["gpu_nodes"]["hosts"]
    assert "new" not in listed("--flush-cache")["gpu_nodes"]["hosts"]
