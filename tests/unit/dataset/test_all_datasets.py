"""What the role's task costs, and what it may conclude from inspections made before their turn."""

import shutil

import pytest

from ansible_collections.gpufleet.ops.plugins.module_utils._common.module import named_in
from ansible_collections.gpufleet.ops.plugins.module_utils._dataset.inspection import inspect_early
from ansible_collections.gpufleet.ops.plugins.plugin_utils._dataset import labels, workers
from ansible_collections.gpufleet.ops.plugins.plugin_utils._dataset.all_datasets import (
    AllDatasets,
    as_one,
)
from ansible_collections.gpufleet.ops.plugins.plugin_utils._dataset.declared import (
    fingerprint,
    grouped,
    without_origin,
)
from ansible_collections.gpufleet.ops.plugins.plugin_utils._dataset.spec import spec_of
from tests.support.hosts import write_tree
from tests.support.options import options_of
from tests.support.scripted_fleet import UNREACHABLE
from tests.unit.dataset.folder_fleet import codes

HOSTS = ["a", "b"]


@pytest.fixture
def entries(tmp_path):
    made = []
    for name in ("one", "two"):
        source = write_tree(tmp_path / f"source-{name}", {"file": name.encode()})
        made.append({"src": str(source), "dest": f"/{name}", "min_free_percent": 0})
    return made


def stage(fleet, entries, from_visit=None, **flags):
    fleet.functions.clear()
    datasets = grouped(dict.fromkeys(HOSTS, entries))
    results = AllDatasets(fleet, fleet, check_mode=False).run(datasets, from_visit or {}, **flags)
    for entry in entries:
        fleet.dest = entry["dest"].lstrip("/")
        fleet.await_workers_exit()
    return {host: as_one(of_host) for host, of_host in results.items()}


def visit(fleet, entries):
    found = {}
    for host in HOSTS:
        specs = {}
        for entry in entries:
            spec = without_origin(spec_of(options_of("dataset_stage", **entry)))
            specs[fingerprint(spec)] = {**spec, "dest": f"{fleet.root}/{host}{spec['dest']}"}
        found[host] = inspect_early(specs)["inspections"]
    return found


def calls_to(fleet, host):
    return [function for function, called in fleet.functions if called == host]


def changed(results):
    return [host for host, result in results.items() if result["changed"]]


def test_calls_and_listings_do_not_grow_with_the_datasets(fleet, entries, monkeypatch):
    assert changed(stage(fleet, entries)) == HOSTS
    assert [name for name in calls_to(fleet, "b") if "inspect" in name] == ["inspect_each"]

    listings = []
    monkeypatch.setattr(labels, "metadata_by_name", lambda api: listings.append(api) or {})
    fleet.api = "a cluster"
    assert changed(stage(fleet, entries)) == []
    assert fleet.functions == [("inspect_each", "a"), ("inspect_each", "b")]
    assert len(listings) == 1

    results = stage(fleet, entries, visit(fleet, entries))
    assert changed(results) == []
    assert fleet.functions == [("inspect_each", "a")]  # it reads the origins
    assert [result["files"] for result in results["b"]["datasets"]] == [1, 1]


def test_the_visit_hides_neither_a_new_version_nor_damage(fleet, entries):
    entries = entries[:1]
    stage(fleet, entries)
    from_visit = visit(fleet, entries)
    write_tree(fleet.root / "source-one", {"file": b"a new version"})
    assert changed(stage(fleet, entries, from_visit)) == HOSTS
    assert calls_to(fleet, "b")[0] == "inspect"

    (fleet.root / "b/one/file").unlink()
    assert changed(stage(fleet, entries, visit(fleet, entries))) == ["b"]
    assert fleet.files_on("b") == {"file": b"a new version"}


def test_a_dataset_that_was_just_removed_is_not_taken_for_present(fleet, entries):
    stage(fleet, entries[:1])
    anew = [{"dest": "/one", "state": "absent"}, entries[0]]
    stage(fleet, anew, visit(fleet, entries[:1]))
    assert fleet.files_on("a") == fleet.files_on("b") == {"file": b"one"}


@pytest.mark.parametrize("dests", [("/one", "/one/two"), ("/one/two", "/one")])
def test_a_dataset_is_kept_apart_from_one_that_was_just_staged(fleet, entries, dests):
    for entry, dest in zip(entries, dests, strict=True):
        entry["dest"] = dest
    for result in stage(fleet, entries).values():
        assert codes(result) == ["dest_nested"]
        assert [staged["dest"] for staged in result["datasets"]] == [dests[0]]


def test_a_host_that_fails_stops_alone_and_is_told_which_dataset(fleet, entries):
    shutil.copytree(entries[1]["src"], fleet.root / "b/one")
    results = stage(fleet, entries)
    assert codes(results["b"]) == ["dest_not_ours"]
    assert "/one" in results["b"]["msg"]
    assert not (fleet.root / "b/two").exists()
    assert len(results["a"]["datasets"]) == 2

    results = stage(fleet, entries, ignore_errors=True)
    assert [staged["dest"] for staged in results["b"]["datasets"]] == ["/two"]


def test_an_unreachable_host_gets_one_message(fleet, entries):
    fleet.down = {"a"}
    results = stage(fleet, entries)
    assert codes(results["a"]) == ["unreachable"]
    assert len(results["b"]["datasets"]) == 2


@pytest.mark.parametrize("has_started", [True, False])
def test_a_connection_that_drops_while_the_start_waits(fleet, entries, has_started):
    call_node = fleet.modules["gpufleet.ops._dataset_node"]

    def drop_start(host, options):
        if (named_in(options)[0], host) != ("start", "b"):
            return call_node(host, options)
        if has_started:
            call_node(host, options)
        return UNREACHABLE

    fleet.modules["gpufleet.ops._dataset_node"] = drop_start
    results = stage(fleet, entries[:1])
    assert codes(results["b"]) == ([] if has_started else ["unreachable"])
    assert results["b"]["changed"] == has_started
    assert results["a"]["changed"]


def test_the_visit_gets_no_secret():
    s3 = {"access_key": "hunter1", "secret_key": "hunter2", "endpoint": "https://hunter3@store"}
    options = {"src": "https://host/a.tar?hunter4", "checksum": "md5:" + "0" * 32, "s3": s3}
    spec = spec_of(options_of("dataset_stage", dest="/d", **options))
    assert "hunter" not in str(without_origin(spec))
    assert spec["s3"]["secret_key"] == "hunter2"


@pytest.mark.parametrize(
    ("hosts", "forks", "waiting"), [(5, 5, 5), (9, 5, 4), (3, 1, 0), (1, 1, 1)]
)
def test_starts_that_wait_never_take_the_last_fork(fleet, hosts, forks, waiting):
    fleet.turns_for = lambda number: -(-number // forks)
    names = [str(number) for number in range(hosts)]
    assert list(workers.waits_at_start(fleet, names)) == names[hosts - waiting :]
