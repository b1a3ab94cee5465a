import pytest
from hypothesis import given
from hypothesis import strategies as st

from ansible_collections.gpufleet.ops.plugins.module_utils._gpu.smi_output import parse_listing, parse_query
from tests.lab.hardware import make_host
from tests.lab.nvidia_smi import render_xml
from tests.support import samples
from tests.support.hosts import facts_of
from tests.support.options import refusal

XML = render_xml(make_host(2))


@pytest.mark.parametrize(("path", "expected"), samples.published("nvidia-smi/", ".xml"))
def test_published_queries(path, expected):
    facts = parse_query(path.read_text())
    first = facts["gpus"][0]
    assert (len(facts["gpus"]), facts["driver_version"]) == (expected["gpu_count"], expected["driver_version"])
    assert (first["name"], first["memory_mib"]) == (expected["product_name"], expected["memory_mib"])
    assert (first["mig_enabled"], len(first["mig_devices"])) == (expected["mig_enabled"], expected["mig_devices"])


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
