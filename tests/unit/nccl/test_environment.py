from ansible_collections.gpufleet.ops.plugins.module_utils._nccl.probe.environment import (
    probe_interface,
    probe_ports,
    variables,
)
from ansible_collections.gpufleet.ops.plugins.module_utils._nccl.probe.events import Started, emit
from ansible_collections.gpufleet.ops.plugins.plugin_utils._nccl.outcome import Trial
from ansible_collections.gpufleet.ops.plugins.plugin_utils._nccl.reading import Reading
from ansible_collections.gpufleet.ops.plugins.plugin_utils._nccl.settings import probe_settings
from tests.lab.hardware import sysfs_classes
from tests.support.hosts import write_tree
from tests.support.options import options_of
from tests.support.probes import target


def settings(**options):
    return probe_settings(
        options_of("nccl_check", **options), Trial((target("a"), target("b"))), 0, "a", 1
    )


def test_the_adapters_are_those_that_the_pod_can_open_as_an_exact_list(tmp_path):
    verbs = {f"infiniband/mlx5_{n}/device/infiniband_verbs/uverbs{n}/dev": "" for n in range(10)}
    write_tree(tmp_path / "class", sysfs_classes() | verbs)
    ports = probe_ports(
        settings(),
        tmp_path,
        write_tree(tmp_path / "dev", {"uverbs1": "", "uverbs4": "", "uverbs8": ""}),
    )
    chosen = variables(settings(gid_index=0), ports, "net1", "/logs")
    assert [
        chosen[f"NCCL_{name}"] for name in ("IB_HCA", "SOCKET_IFNAME", "ALGO", "IB_GID_INDEX")
    ] == [
        "=mlx5_1:1,mlx5_4:1",
        "=net1",
        "Ring",
        "0",
    ]


def test_the_interface(tmp_path):
    routes = (
        "Iface Dest\n"
        "bond0 00000000 0100000A 0003 0 0 100 00000000\n"
        "ib0 0000000A 00000000 0001 0 0 0 00FFFFFF\n"
    )
    write_tree(tmp_path, {"route": routes, "class/net/net1/mtu": ""})
    assert probe_interface(settings(), tmp_path, tmp_path / "route") == "bond0"
    assert (
        probe_interface(settings(network_attachment="ib"), tmp_path, tmp_path / "route") == "net1"
    )


def test_the_controller_reads_the_ports_that_the_probe_chose(tmp_path, capfd):
    write_tree(tmp_path / "class", sysfs_classes())
    ports = probe_ports(settings(), tmp_path)
    emit(Started(event="started", ports=ports, interface=None, ranks=8))
    reading = Reading.of(capfd.readouterr().out)
    assert (reading.ports, reading.ranks_started) == (ports, 8)
    assert ports
