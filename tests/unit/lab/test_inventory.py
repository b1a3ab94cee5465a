from tests.lab.inventory import describe
from tests.lab.shape import Shape


def test_only_node4_is_mig_and_racks_hold_two_nodes():
    groups = describe(Shape(5), {})["all"]["children"]
    hosts = groups["gpu_nodes"]["hosts"].values()
    assert list(groups["trainers"]["hosts"]) == ["node1", "node2", "node3", "node5"]
    assert [host["gpu_pool"] for host in hosts] == ["train", "train", "train", "mig", "train"]
    assert [host["gpu_rack"] for host in hosts] == ["rack1", "rack1", "rack2", "rack2", "rack3"]
    assert [host["gpu_role"] for host in hosts] == ["chief"] + ["worker"] * 4
