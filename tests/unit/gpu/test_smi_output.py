import pytest
from hypothesis import given
from hypothesis import strategies as st

from ansible_collections.gpufleet.ops.plugins.module_utils._gpu.smi_links import parse_topology
from ansible_collections.gpufleet.ops.plugins.module_utils._gpu.smi_output import (
    describe,
    is_whole,
    parse_listing,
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
