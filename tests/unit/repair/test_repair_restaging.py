"""A repaired host's datasets."""

from types import SimpleNamespace

from ansible_collections.gpufleet.ops.plugins.plugin_utils._repair import restaging
from tests.support.scripted_fleet import ScriptedFleet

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
