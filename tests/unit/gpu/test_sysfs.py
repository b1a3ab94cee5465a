import pytest

from ansible_collections.gpufleet.ops.plugins.module_utils._gpu.fabric import fabric_ports
from ansible_collections.gpufleet.ops.plugins.module_utils._gpu.sysfs import nvme_drives, rdma_ports
from tests.lab.hardware import sysfs_classes
from tests.support import samples
from tests.support.hosts import write_tree


@pytest.mark.parametrize(("path", "expected"), samples.published("infiniband/sysfs"))
def test_published_sysfs(path, expected, tmp_path):
    (tmp_path / "class").mkdir()
    (tmp_path / "class/infiniband").symlink_to(path)
    ports = rdma_ports(tmp_path)
    assert [
        (port["name"], port["rate_gbit"], port["link_layer"], port["state"]) for port in ports
    ] == [
        (port["device"], int(port["rate"].split()[0]), port["link_layer"], "ACTIVE")
        for port in expected["ports"]
    ]
    assert [port["name"] for port in ports if port not in fabric_ports(ports, 8)] == ["mlx5_bond_0"]


def test_a_slow_port_stays_in_the_fabric_and_storage_stays_out(tmp_path):
    write_tree(
        tmp_path / "class",
        sysfs_classes() | {"infiniband/mlx5_3/ports/1/rate": "2.5 Gb/sec (1X SDR)"},
    )
    fabric = fabric_ports(rdma_ports(tmp_path), 8)
    assert [port["name"] for port in fabric] == [f"mlx5_{number}" for number in range(8)]
    assert fabric[3]["rate_gbit"] == 2.5


def test_nvme(tmp_path):
    write_tree(tmp_path / "class", sysfs_classes())
    (drive,) = nvme_drives(tmp_path)
    assert (drive["model"], drive["size_bytes"]) == ("SAMSUNG MZQL23T8HCLS-00A07", 7501476528 * 512)


def test_a_host_with_neither(tmp_path):
    assert rdma_ports(tmp_path) == nvme_drives(tmp_path) == fabric_ports([], 8) == []


def port(name, rate=200, link_layer="InfiniBand", **more):
    state = {
        "state": "ACTIVE" if rate else "DOWN",
        "physical_state": "LinkUp" if rate else "Polling",
    }
    kind = {"link_layer": link_layer, "board_id": link_layer, "model": None, "card": None}
    return {"name": name, "rate_gbit": rate, **state, **kind, **more}


@pytest.mark.parametrize(
    ("ports", "gpus", "expected"),
    [
        pytest.param([port("a"), port("b", 0)], 2, "ab", id="one is down"),
        pytest.param([port("a"), port("b", 0)], 1, "a", id="a spare is down"),
        pytest.param(
            [port("a", card=1), port("b", 0, card=1)], 8, "a", id="a card's second port is unused"
        ),
        pytest.param(
            [*(port(name, 0) for name in "abcd"), port("s", 100, "Ethernet")],
            4,
            "abcd",
            id="all are down",
        ),
        pytest.param(
            [port("a", gpu_distance="PXB"), port("s", gpu_distance="SYS")],
            1,
            "a",
            id="storage of one kind",
        ),
        pytest.param(
            [port("a", 400, "Ethernet"), port("b", 0, "Ethernet", physical_state="Disabled")],
            2,
            "ab",
            id="a RoCE cable is pulled",
        ),
        pytest.param(
            [port(name, 0, "Ethernet", gpu_distance="PIX") for name in "abcd"],
            4,
            "abcd",
            id="all RoCE is down",
        ),
        pytest.param(
            [port("a", card=1), port("b", card=1), port("c", card=2), port("d", 0, card=2)],
            4,
            "abcd",
            id="a second port has died",
        ),
        pytest.param(
            [port("a", gpu_distance="PIX"), port("b", 0, gpu_distance="PIX", board_id="new")],
            2,
            "ab",
            id="a replaced card",
        ),
        pytest.param(
            [port("u", 0), port("v", 0), port("a", 25, "Ethernet")], 1, "a", id="an uncabled card"
        ),
        pytest.param([port("a", 400), port("s", 200)], 1, "a", id="slower storage of one board"),
        pytest.param([port("u", 0, "Ethernet")], 1, "", id="only an unused Ethernet port"),
    ],
)
def test_which_ports_are_the_fabric(ports, gpus, expected):
    assert "".join(each["name"] for each in fabric_ports(ports, gpus)) == expected
