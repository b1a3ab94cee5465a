"""mig_config against a scripted MIG manager."""

import copy

import pytest

from ansible_collections.gpufleet.ops.plugins.module_utils._gpu.mig import rollout
from ansible_collections.gpufleet.ops.plugins.module_utils._gpu.mig.progress import CONFIG, STATE
from ansible_collections.gpufleet.ops.plugins.module_utils._kube.kinds import NODE
from tests.support.options import options_of

LAYOUT = "all-7g.80gb"
NAMES = ["a", "b", "c"]


class Cluster:
    """A Node that was asked for LAYOUT has it when it is next read, unless it is `broken`."""

    def __init__(self, broken=None):
        self.broken = broken
        self.asked = []
        self.nodes = {}
        for name in NAMES:
            labels = {
                "nvidia.com/gpu.product": "NVIDIA-A100-SXM4-80GB",
                "nvidia.com/gpu.count": "8",
                "nvidia.com/mig.strategy": "mixed",
                CONFIG: "all-disabled",
                STATE: "success",
            }
            self.nodes[name] = {
                "metadata": {"name": name, "uid": name, "labels": labels},
                "status": {"allocatable": {"nvidia.com/gpu": "8"}},
            }

    def each(self, kind, **_query):
        if kind is not NODE:
            return []
        return copy.deepcopy(list(self.nodes.values()))

    def apply(self, _kind, manifest, **_options):
        name = manifest["metadata"]["name"]
        self.asked.append(name)
        self.nodes[name]["metadata"]["labels"].update(manifest["metadata"]["labels"])

    def get(self, _kind, name):
        node = self.nodes[name]
        if name in self.asked and name == self.broken:
            node["metadata"]["labels"][STATE] = "failed"
        elif name in self.asked:
            node["status"]["allocatable"] = {"nvidia.com/mig-7g.80gb": "8"}
        return copy.deepcopy(node)


@pytest.fixture(autouse=True)
def no_waiting(monkeypatch):
    monkeypatch.setattr(rollout, "_POLL_SECONDS", 0)


def roll(cluster, check_mode=False, **given):
    options = options_of("mig_config", nodes=dict.fromkeys(NAMES, LAYOUT), **given)
    return rollout.Rollout(cluster, options).run(check_mode=check_mode)


def states(result):
    return [node["state"] for node in result["nodes"].values()]


def test_a_second_run_changes_nothing():
    cluster = Cluster()
    assert roll(cluster)["changed_nodes"] == NAMES
    again = roll(cluster)
    assert not again["changed"]
    assert states(again) == ["unchanged"] * 3


def test_check_mode_asks_nobody_and_foretells_the_run():
    cluster = Cluster()
    foretold = roll(cluster, check_mode=True)
    assert cluster.asked == []
    assert foretold["diff"] == roll(cluster)["diff"]


def test_a_busy_node_is_refused_and_the_others_go_on():
    result = roll(Cluster(), busy={"a": ["python (pid 7)"]})
    assert states(result) == ["refused", "changed", "changed"]
    assert [(each.code, each.host) for each in result["findings"]] == [("mig_busy", "a")]


@pytest.mark.parametrize(
    ("max_unavailable", "expected"),
    [
        ("1", ["failed", "not_started", "not_started"]),
        ("67%", ["failed", "changed", "not_started"]),
    ],
)
def test_no_node_is_started_after_a_failure(max_unavailable, expected):
    assert states(roll(Cluster(broken="a"), max_unavailable=max_unavailable)) == expected
