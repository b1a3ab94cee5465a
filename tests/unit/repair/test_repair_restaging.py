"""A repaired host's datasets, MIG layout and labels, and its health beside its pool."""

from types import SimpleNamespace

from ansible_collections.gpufleet.ops.plugins.plugin_utils._repair import restaging
from ansible_collections.gpufleet.ops.plugins.plugin_utils._repair.health import PoolHealth
from tests.support.fake_api import FakeApi
from tests.support.platforms import ETHERNET, Shape, checked
from tests.support.scripted_fleet import ScriptedFleet

TWO_PORTS = Shape(2).rails(2, ETHERNET, [400], "CX7")
SHARDS = {"src": "s3://data/shards", "dest": "/mnt/shards"}


def test_only_the_repaired_hosts_are_staged_and_a_bad_entry_fails_only_its_host(monkeypatch):
    staged = []

    def staging(options, fleet, _display, *, check_mode):
        hosts = fleet.taking_part(options["hosts"])
        staged.append((options["dest"], options["verify"], hosts, check_mode))
        return SimpleNamespace(run=lambda: {host: {"findings": []} for host in hosts})

    monkeypatch.setattr(restaging, "Staging", staging)
    variables = {
        "all": {"gpufleet_datasets": [SHARDS], "gpufleet_staging": {"verify": "full"}},
        "b": {"gpufleet_datasets": [{"dest": "/mnt/x", "sorce": "s3://x"}, SHARDS]},
    }
    fleet = ScriptedFleet(["a", "b", "in-service"], variables=variables)

    findings = restaging.restage_datasets(fleet, ["a", "b"], {}, None)

    assert staged == [("/mnt/shards", "full", ["a", "b"], False)]
    assert findings["a"] == []
    assert [finding.code for finding in findings["b"]] == ["bad_option"]


def test_a_mig_layout_that_cannot_be_applied_fails_only_its_host():
    node = {"metadata": {"name": "node-a", "labels": {}}, "spec": {}, "status": {}}
    variables = {"a": {"gpu_mig_config": "all-1g.10gb", "k8s_node_name": "node-a"}}
    fleet = ScriptedFleet(["a", "b"], variables=variables)
    health = dict.fromkeys("ab", checked(TWO_PORTS))

    findings = restaging.apply_mig_layouts(fleet, FakeApi(node=[node]), health)

    assert [finding.code for finding in findings["a"]] == ["mig_layout"]
    assert findings["b"] == []


def test_the_pool_outside_the_limit_shows_a_dead_port_also_at_a_later_look():
    results = dict.fromkeys("bcd", checked(TWO_PORTS))
    results["a"] = checked(TWO_PORTS.changed(TWO_PORTS.ports[1], gbit=0))
    modules = {"gpufleet.ops.gpu_health_info": lambda host, _options: results[host]}
    pools = {"a": "train", "b": "train", "c": "train", "d": "serve"}
    health = PoolHealth(ScriptedFleet(["a"], modules), pools)

    assert [finding.severity for finding in health.check(["a"])["a"]] == ["warning"]
    assert list(health.check(health.with_pool_mates(["a"]))) == ["a", "b", "c"]
    assert [finding.severity for finding in health.check(["a"])["a"]] == ["error"]
