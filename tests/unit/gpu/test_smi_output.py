import pytest
from hypothesis import given
from hypothesis import strategies as st

from ansible_collections.gpufleet.ops.plugins.module_utils._gpu.smi_links import (
    parse_nvlinks,
    parse_topology,
)
from ansible_collections.gpufleet.ops.plugins.module_utils._gpu.smi_listing import parse_listing
from ansible_collections.gpufleet.ops.plugins.module_utils._gpu.smi_output import (
    describe,
    is_whole,
)
from ansible_collections.gpufleet.ops.plugins.module_utils._gpu.smi_text import text_tree
from tests.lab.hardware import make_host
from tests.lab.nvidia_smi import render_xml
from tests.support import samples
from tests.support.hosts import facts_of, parse_query
from tests.support.options import refusal

XML = render_xml(make_host(2))


@pytest.mark.parametrize(("path", "expected"), samples.published("nvidia-smi/", ".xml"))
def test_published_queries(path, expected):
    facts = parse_query(path.read_text())
    first = facts["gpus"][0]
    assert (len(facts["gpus"]), facts["driver_version"]) == (
        expected["gpu_count"],
        expected["driver_version"],
    )
    assert (first["name"], first["memory_mib"]) == (
        expected["product_name"],
        expected["memory_mib"],
    )
    assert (first["mig_enabled"], len(first["mig_devices"])) == (
        expected["mig_enabled"],
        expected["mig_devices"],
    )


@pytest.mark.parametrize(("path", "expected"), samples.published("nvidia-smi/list-"))
def test_published_listings(path, expected):
    (gpu,) = parse_listing(path.read_text())
    assert [device["profile"] for device in gpu["mig_devices"]] == expected["mig_profiles"]


def test_slices_get_their_profiles_and_the_card_keeps_its_own_memory():
    (gpu,) = facts_of(make_host(1, mig=["3g.40gb", "1g.10gb+me"]))["gpus"]
    assert gpu["memory_mib"] == 81920
    assert [device["profile"] for device in gpu["mig_devices"]] == ["3g.40gb", "1g.10gb+me"]


def test_warnings_around_the_document_are_passed_over():
    assert len(parse_query(f"WARNING: infoROM is corrupted\n{XML}\nWARNING: again")["gpus"]) == 2


@given(st.integers(0, len(XML.rstrip()) - 1))
def test_a_truncated_document_is_a_finding(length):
    assert refusal(parse_query, XML[:length]).code == "smi_unreadable"


@pytest.mark.parametrize(("path", "expected"), samples.published("nvidia-smi/query-text"))
def test_published_plain_queries(path, expected):
    tree = text_tree(path.read_text())
    gpus = describe(tree)["gpus"]
    assert is_whole(tree)
    assert not is_whole(text_tree(path.read_text()[:3000]))
    assert [(gpu["name"], gpu["mig_enabled"], gpu["pcie_max_width"]) for gpu in gpus] == [
        (expected["product_name"], expected["mig_enabled"], 16)
    ] * expected["gpu_count"]
    assert [bool(device["memory_mib"]) for device in gpus[0]["mig_devices"]] == [
        True
    ] * expected.get("mig_devices", 0)
    assert gpus[0]["memory_mib"] in (143771, 24564)
    assert gpus[0]["uuid"].startswith("GPU-")
    assert all(process["pid"] and process["name"] for gpu in gpus for process in gpu["processes"])


@pytest.mark.parametrize(("path", "expected"), samples.published("nvidia-smi/topo"))
def test_published_topologies(path, expected):
    topology = parse_topology(path.read_text())
    assert (topology["gpus"], len(topology["nics"])) == (
        expected["gpu_count"],
        expected["nic_count"],
    )
    if topology["nics"]:
        assert topology["nics"]["mlx5_1"] == {"gpu_distance": "PIX", "nearest_gpus": [0, 1]}


def test_an_older_topology_names_its_adapters_in_the_matrix():
    text = "\tGPU0\tGPU1\tmlx5_0\tCPU Affinity\nGPU0\t X \tNV12\tSYS\t0-7\n"
    text += "GPU1\tNV12\t X \tPXB\t8-15\nmlx5_0\tSYS\tPXB\t X \n"
    assert parse_topology(text) == {
        "gpus": 2,
        "nics": {"mlx5_0": {"gpu_distance": "PXB", "nearest_gpus": [1]}},
    }


def test_a_process_name_cannot_break_the_document():
    host = make_host(1)
    host["gpus"][0]["processes"] = [{"pid": 7, "name": "NAME", "memory_mib": 1}]
    (gpu,) = parse_query(render_xml(host).replace("NAME", "a && b <c\x01"))["gpus"]
    assert gpu["processes"] == [{"pid": 7, "name": "a && b <c"}]


def test_a_pending_mode_is_not_the_mode():
    host = make_host(1)
    host["gpus"][0]["mig_pending"] = "Enabled"
    (gpu,) = facts_of(host)["gpus"]
    assert (gpu["mig_enabled"], gpu["mig_pending"]) == (False, True)


def test_a_newer_topology_names_its_adapters_in_a_legend():
    text = (
        "\t\x1b[4mGPU0\tGPU1\tNIC0\tNIC1\tCPU Affinity\x1b[0m\n"
        "GPU0\t X \tNV18\tPIX\tNODE\t0-7\n"
        "GPU1\tNV18\t X \tSYS\tNODE\t8-15\n"
        "NIC0\tPIX\tSYS\t X \tSYS\n"
        "NIC1\tNODE\tNODE\tSYS\t X \n"
        "\nLegend:\n\n  X    = Self\n"
        "\nNIC Legend:\n\n  NIC0: mlx5_0\n  NIC1: mlx5_7\n"
    )
    assert parse_topology(text) == {
        "gpus": 2,
        "nics": {
            "mlx5_0": {"gpu_distance": "PIX", "nearest_gpus": [0]},
            "mlx5_7": {"gpu_distance": "NODE", "nearest_gpus": [0, 1]},
        },
    }


def test_nvlinks_are_counted_for_each_gpu_that_lists_some():
    text = (
        "GPU 0: Card (UUID: GPU-a)\n\t Link 0: 26.562 GB/s\n\t Link 1: 26.562 GB/s\n"
        "GPU 1: Card (UUID: GPU-b)\n\t Link 0: 25 GB/s\n\t Link 1: <inactive>\n"
        "GPU 2: Card (UUID: GPU-c)\n"
    )
    assert parse_nvlinks(text) == {
        0: {"active": 2, "inactive": False},
        1: {"active": 1, "inactive": True},
    }


LISTING = """\
GPU 0: NVIDIA T4 (UUID: GPU-a)
GPU 1: NVIDIA A30 (UUID: GPU-b)
  MIG 2g.12gb     Device  0: (UUID: MIG-x)
  MIG 1g.6gb      Device  1: (UUID: MIG-y)
"""

PLAIN = """\
Driver Version        : 550.1
Attached GPUs         : 1
GPU 00000000:07:00.0
    Product Name      : NVIDIA A30
    MIG Mode
        Current       : Enabled
        Pending       : Enabled
    MIG Device
        Index         : 0
        FB Memory Usage
            Total     : 11968 MiB
        Index         : 1
        FB Memory Usage
            Total     : 5952 MiB
    GPU UUID          : GPU-b
    FB Memory Usage
        Total         : 24576 MiB
    Processes
        Process ID    : 7
            Type      : C
            Name      : python
        Process ID    : 8
            Type      : G
            Name      : Xorg
"""


def test_a_listing_gives_each_gpu_its_slices():
    whole, sliced = parse_listing(LISTING)
    assert whole == {"name": "NVIDIA T4", "uuid": "GPU-a", "mig_devices": []}
    assert [device["profile"] for device in sliced["mig_devices"]] == ["2g.12gb", "1g.6gb"]


def test_plain_output_is_read_and_finds_its_slices_by_uuid():
    (gpu,) = describe(text_tree(PLAIN), LISTING)["gpus"]
    assert (gpu["name"], gpu["memory_mib"], gpu["mig_enabled"]) == ("NVIDIA A30", 24576, True)
    assert gpu["mig_devices"] == [
        {"index": 0, "profile": "2g.12gb", "uuid": "MIG-x", "memory_mib": 11968},
        {"index": 1, "profile": "1g.6gb", "uuid": "MIG-y", "memory_mib": 5952},
    ]
    assert gpu["processes"] == [{"pid": 7, "name": "python"}]


def test_plain_output_that_breaks_off_is_not_whole():
    assert is_whole(text_tree(PLAIN))
    assert not is_whole(text_tree(PLAIN.partition("    Processes")[0]))


def test_an_old_drivers_names_for_the_same_facts():
    xml = """<nvidia_smi_log><gpu>
        <power_readings><power_limit>250.00 W</power_limit></power_readings>
        <retired_pages><pending_blacklist>Yes</pending_blacklist></retired_pages>
        <ecc_errors><volatile><double_bit><total>2</total></double_bit></volatile></ecc_errors>
        <clocks_throttle_reasons>
            <clocks_throttle_reason_gpu_idle>Active</clocks_throttle_reason_gpu_idle>
            <clocks_throttle_reason_hw_slowdown>Active</clocks_throttle_reason_hw_slowdown>
        </clocks_throttle_reasons>
    </gpu></nvidia_smi_log>"""
    (gpu,) = parse_query(xml)["gpus"]
    assert gpu["power_limit_w"] == 250
    assert gpu["memory_repair_pending"]
    assert gpu["ecc_uncorrectable"] == 2
    assert gpu["slowdowns"] == ["hw_slowdown"]
