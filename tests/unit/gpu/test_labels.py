import re

import pytest
from hypothesis import given
from hypothesis import strategies as st

from ansible_collections.gpufleet.ops.plugins.filter.fleet_labels import fleet_labels
from ansible_collections.gpufleet.ops.plugins.module_utils._gpu.labels import (
    hardware_labels,
    inventory_labels,
    model,
    nominal_gb,
)
from tests.lab.hardware import make_gpu, make_host
from tests.lab.nvidia_smi import render_xml
from tests.support import samples
from tests.support.hosts import facts_of, parse_query


@pytest.mark.parametrize(
    ("name", "memory_mib", "expected"),
    [
        ("NVIDIA A100-SXM4-80GB", 81920, ("A100", 80)),
        ("NVIDIA A100-PCIE-40GB", 40536, ("A100", 40)),
        ("NVIDIA H100 80GB HBM3", 81559, ("H100", 80)),
        ("NVIDIA H100 NVL", 95830, ("H100", 94)),
        ("NVIDIA H200", 143771, ("H200", 141)),
        ("NVIDIA B200", 183359, ("B200", 180)),
        ("NVIDIA GH200 480GB", 97871, ("GH200", 96)),
        ("NVIDIA A30", 24576, ("A30", 24)),
        ("NVIDIA A10G", 23028, ("A10G", 24)),
        ("NVIDIA L40S", 46068, ("L40S", 48)),
        ("Tesla T4", 15360, ("T4", 16)),
        ("Tesla K80", 11441, ("K80", 12)),
        ("Tesla V100-SXM3-32GB", 32480, ("V100", 32)),
        ("NVIDIA GeForce RTX 4090", 24564, ("RTX-4090", 24)),
        ("NVIDIA RTX A6000", 49140, ("RTX-A6000", 48)),
    ],
)
def test_model_and_nominal_size(name, memory_mib, expected):
    assert (model(name), nominal_gb(memory_mib)) == expected


@pytest.mark.parametrize(("path", "expected"), samples.published("nvidia-smi/", ".xml"))
def test_published_hardware(path, expected):
    labels = hardware_labels(parse_query(path.read_text()))
    assert labels["gpu.count"] == str(expected["gpu_count"])
    assert all(word in expected["product_name"] for word in labels["gpu.model"].split("-"))
    if expected["memory_mib"]:
        assert 0 <= int(labels["gpu.mem"].removesuffix("gb")) - expected["memory_mib"] / 1024 < 2
    else:
        assert "gpu.mem" not in labels


def test_cards_that_differ_are_mixed():
    host = make_host(1, mig=["1g.10gb", "2g.20gb"])
    host["gpus"].append(make_gpu(1, "NVIDIA A30", 24576))
    labels = hardware_labels(facts_of(host))
    assert [labels[f"gpu.{key}"] for key in ("model", "mem", "mig", "mig.profile")] == ["mixed"] * 4


def test_a_media_profile_is_spelt_as_the_device_plugin_does():
    assert (
        hardware_labels(facts_of(make_host(1, mig=["1g.10gb+me"])))["gpu.mig.profile"]
        == "1g.10gb.me"
    )


@given(st.text(), st.text())
def test_values_are_always_legal(name, pool):
    gpu = {"name": name, "memory_mib": None, "mig_enabled": False, "mig_devices": []}
    for value in {**hardware_labels({"gpus": [gpu]}), **inventory_labels(pool=pool)}.values():
        assert re.fullmatch(r"[A-Za-z0-9]([-\w.]{0,61}[A-Za-z0-9])?", value, re.ASCII)


def test_a_half_read_host_keeps_its_labels():
    def variables(xml):
        return {"ansible_facts": {"gpufleet": parse_query(xml)}}

    xml = render_xml(make_host(1))
    hosts = {
        "whole": variables(xml),
        "half": variables(xml.replace("<current_mig>Disabled", "<current_mig>Unknown Error")),
    }
    assert list(fleet_labels(hosts, hosts)) == ["whole"]
