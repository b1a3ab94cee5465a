import pytest

from ansible_collections.gpufleet.ops.plugins.plugin_utils._gpu.node_hosts import (
    groups_of,
    host_variables,
)

A100 = "NVIDIA-A100-SXM4-80GB"


def variables_of(labels, allocatable, address_type="InternalIP"):
    addresses = [{"type": "InternalIP", "address": "192.0.2.7"}]
    node = {
        "metadata": {"name": "gpu1", "labels": labels},
        "status": {"allocatable": allocatable, "addresses": addresses},
    }
    return host_variables(node, address_type)


@pytest.mark.parametrize(
    ("product", "allocatable", "groups"),
    [
        (A100, {"nvidia.com/gpu": "8"}, ["mig_disabled"]),
        (f"{A100}-MIG-1g.10gb", {"nvidia.com/gpu": "56"}, ["mig_enabled"]),
        (A100, {"nvidia.com/gpu": "0", "nvidia.com/mig-1g.10gb": "56"}, ["mig_enabled"]),
        (A100, {"nvidia.com/gpu": "7", "nvidia.com/mig-1g.10gb": "7"}, ["mig_mixed"]),
        (A100, {"cpu": "64"}, []),
    ],
)
def test_the_operator_describes_a_node_that_we_have_not_labelled(product, allocatable, groups):
    variables = variables_of({"nvidia.com/gpu.product": product}, allocatable)
    assert groups_of(variables) == ["model_A100", *groups]


def test_our_own_labels_come_first():
    labels = {"nvidia.com/gpu.product": A100, "gpu.model": "mixed", "gpu.pool": "big-jobs"}
    assert groups_of(variables_of(labels, {})) == ["pool_big_jobs", "model_mixed"]


def test_a_node_without_the_address_is_reached_by_its_name():
    assert variables_of({}, {})["ansible_host"] == "192.0.2.7"
    assert variables_of({}, {}, "ExternalIP")["ansible_host"] == "gpu1"
