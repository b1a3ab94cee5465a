"""Real verbs, between three emulated guests with Soft-RoCE. Only their GPUs are simulated.

Each Ansible task takes many seconds here, so there are few.
"""

import json

import pytest

from tests.lab import guest_image
from tests.support.lab import codes, needs_root, running_lab

pytestmark = [
    needs_root,
    pytest.mark.skipif(
        not guest_image.KERNEL.exists(),
        reason=f"the set-up has found no {guest_image.KERNEL_PACKAGE} for the guests",
    ),
]

# On a loaded machine, a guest's nvidia-smi can take over a minute.
HEALTH = {"timeout": 300, "min_memlock_mib": 0, "min_shm_mib": 0, "max_nvme_percent": 100}
PATIENT = {"ansible_ssh_timeout": 300, "gpufleet_health": HEALTH}
PORT = "/sys/class/infiniband/rxe0/ports/1"


@pytest.fixture(scope="module")
def lab(tmp_path_factory):
    yield from running_lab(tmp_path_factory, "--rdma")


def task(name, module, **options):
    return {"name": name, f"gpufleet.ops.{module}": options, "ignore_errors": True}


def test_writes_pass_and_the_guest_whose_link_is_cut_is_named(lab):
    # A link-local address takes the index that is the right one on the other guests.
    readdress = (
        "ip address flush dev eth1 scope global; ip address add 169.254.0.2/16 dev eth1;"
        "ip address add 10.201.0.12/24 dev eth1"
    )
    lab.on("node2", readdress)
    with lab.fault("node3", "cut"):
        ran = lab.play("all", task("check", "rdma_check"), **PATIENT).succeeded()
    results = ran.task("check")
    verdicts = {host: result["verdict"] for host, result in results.items()}
    assert verdicts == {"node1": "pass", "node2": "pass", "node3": "fail"}, ran.output
    assert results["node1"]["bad_ports"] == [{"host": "node3", "port": "rxe0:1"}]
    assert codes(results["node3"])[0] == "rdma_bad_port"

    ports = [results[host]["ports"][0] for host in ("node1", "node2")]
    assert [(port["gid_index"], port["gid"]) for port in ports] == [
        (1, "10.201.0.11"),
        (2, "10.201.0.12"),
    ]
    assert ports[0]["send_gbit"] == ports[1]["receive_gbit"] > 0
    assert ports[0]["receive_gbit"] == ports[1]["send_gbit"] > 0
    report = json.loads(lab.shell("cat $XDG_STATE_HOME/gpufleet/rdma/latest/report.json"))
    assert sorted(trial["code"] or "" for trial in report["trials"]) == ["", *["rdma_no_path"] * 2]

    # The kernel's own word that the writes arrived, and that nothing of the check is left.
    assert int(lab.on("node1", f"cat {PORT}/hw_counters/rcvd_pkts")) > 100
    programs = lab.on("node1", "cat /proc/*/comm || true").split()  # some end meanwhile
    assert "sshd" in programs
    assert not {"ib_write_bw", "timeout"}.intersection(programs)


def test_facts_and_health_see_a_port_lose_its_link(lab):
    first_look = lab.play("node3", task("health", "gpu_health_info"), **PATIENT).succeeded()
    assert "link_flapped" not in codes(first_look.task("health")["node3"])
    lab.on("node3", "ip link set eth1 down")
    try:
        tasks = task("facts", "gpu_facts"), task("health", "gpu_health_info")
        ran = lab.play("node1,node3", *tasks, **PATIENT).succeeded()
    finally:
        lab.on("node3", "ip link set eth1 up")
    up, down = ran.task("health")["node1"], ran.task("health")["node3"]
    (port,) = ran.task("facts")["node1"]["ansible_facts"]["gpufleet"]["nics"]
    assert (port["name"], port["state"], port["fabric"]) == ("rxe0", "ACTIVE", True)
    assert (port["netdev"], port["gid_index"], port["ip_address"]) == ("eth1", 1, "10.201.0.11")
    assert up["health"] != "unhealthy", up["findings"]
    assert (down["health"], codes(down)[0]) == ("unhealthy", "port_down"), down
    assert "link_flapped" in codes(down), down  # by the kernel's own link_downed
    assert "link_flapped" not in codes(up)
