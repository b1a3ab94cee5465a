"""The whole of a dataset_stage task, on hosts that are folders."""

import random
import shutil
from contextlib import ExitStack

import pytest

from ansible_collections.gpufleet.ops.plugins.module_utils._common import state
from ansible_collections.gpufleet.ops.plugins.plugin_utils._dataset import labels
from tests.support.hosts import write_tree
from tests.unit.dataset.folder_fleet import FAULTS, HOSTS, codes, outcomes

FILES = {"one": b"1" * 300, "deep/er/two": b"2" * 200, "three": b"3" * 100, "empty": b""}
SIZE = 600

# What a host with this fault is told. One that only serves wrong bytes has the right ones.
CODE_OF_FAULT = {
    "down_at_the_start": "unreachable",
    "down_in_the_middle": "unreachable",
    "worker_dies": "transfer_died",
    "disk_full": "no_space",
}


@pytest.fixture
def source(tmp_path):
    return str(write_tree(tmp_path / "source", FILES))


def total(results, key):
    return sum(result[key] for result in results.values())


def random_files(chance):
    files = {}
    for number in range(chance.randint(6, 12)):
        folder = chance.choice(["", "x/", "x/y z/"])
        files[f"{folder}{number}"] = chance.randbytes(chance.randint(1, 5000))
    return files


@pytest.mark.parametrize("seed", range(2 * len(FAULTS)))
def test_a_fault_stops_no_other_host_and_a_rerun_mends_it(fleet, tmp_path, seed):
    chance = random.Random(seed)
    files = random_files(chance)
    source = write_tree(tmp_path / "source", files)
    options = {"src": str(source)}
    if chance.random() < 0.3:
        options["src"] = shutil.make_archive(tmp_path / "packed", "tar", source)
    first, second = chance.sample(HOSTS, 2)
    fleet.faults = {first: FAULTS[seed % len(FAULTS)]}
    if seed >= len(FAULTS):
        fleet.faults[second] = chance.choice(FAULTS)
    fleet.after_files = chance.randrange(len(files))
    expected = {host: CODE_OF_FAULT.get(fleet.faults.get(host), "changed") for host in HOSTS}

    assert outcomes(fleet.stage(**options)) == expected
    for host in HOSTS:
        assert fleet.files_on(host) == (files if expected[host] == "changed" else None)

    fleet.faults.clear()
    fleet.down.clear()
    mended = outcomes(fleet.stage(**options))
    for host in HOSTS:
        assert mended[host] == ("ok" if expected[host] == "changed" else "changed")
        assert fleet.files_on(host) == files

    fleet.calls.clear()
    assert outcomes(fleet.stage(**options)) == dict.fromkeys(HOSTS, "ok")
    assert len(fleet.calls) == len(HOSTS)  # one inspection each, and no worker


def test_the_origin_is_read_once_and_an_update_fetches_what_changed(fleet, source, tmp_path):
    results = fleet.stage(src=source)
    assert total(results, "bytes_from_origin") == SIZE
    assert total(results, "bytes_from_peers") == 2 * SIZE
    assert set(results["a"]) == {
        *("dest", "path", "digest", "files", "bytes", "bytes_from_origin", "bytes_from_peers"),
        *("changed", "diff", "findings"),
    }

    # A host that fails in an update keeps the version that it had.
    write_tree(tmp_path / "source", {"three": b"new"})
    fleet.faults = {"c": "disk_full"}
    results = fleet.stage(src=source)
    assert outcomes(results) == {"a": "changed", "b": "changed", "c": "no_space"}
    assert results["a"]["bytes_from_origin"] + results["a"]["bytes_from_peers"] == 3
    assert fleet.files_on("a") == {**FILES, "three": b"new"}
    assert fleet.files_on("c") == FILES


def test_what_a_holder_serves_wrong_comes_from_the_origin(fleet, source):
    fleet.stage(src=source, hosts=["a"])
    fleet.faults = {"a": "wrong_bytes"}
    results = fleet.stage(src=source, hosts=["a", "b"])
    assert outcomes(results) == {"a": "ok", "b": "changed"}
    assert results["b"]["bytes_from_origin"] == SIZE
    assert fleet.files_on("b") == FILES


def test_each_host_gets_an_upload_if_the_first_cannot_pass_it_on(fleet, source):
    fleet.faults = {"a": "wrong_bytes"}
    results = fleet.stage(src=source, from_controller=True, hosts=["a", "b"])
    assert outcomes(results) == {"a": "changed", "b": "changed"}
    assert fleet.files_on("a") == fleet.files_on("b") == FILES


def test_others_folders_are_compared_and_never_changed(fleet, source):
    theirs = {**FILES, "three": b"?" * 100}
    write_tree(fleet.store("a").dest, FILES)
    write_tree(fleet.store("b").dest, theirs)
    assert outcomes(fleet.stage(src=source)) == {"a": "ok", "b": "dest_not_ours", "c": "changed"}

    results = fleet.stage(state="absent")
    assert codes(results["a"]) == codes(results["b"]) == ["dest_not_ours"]
    assert [fleet.files_on(host) for host in HOSTS] == [FILES, theirs, None]


def test_a_wrong_checksum_stages_nothing(fleet, source):
    results = fleet.stage(src=source, checksum="sha256:" + "0" * 64, hosts=["a", "b"])
    assert outcomes(results) == {"a": "checksum_mismatch", "b": "checksum_mismatch"}
    assert fleet.files_on("a") is fleet.files_on("b") is None


def test_a_damaged_manifest_fails_its_host_alone(fleet, source):
    version = fleet.stage(src=source, hosts=["a"])["a"]["path"]
    with open(f"{version}.json", "w") as manifest:
        manifest.write('{"format": 1}')
    results = fleet.stage(src=source, hosts=["a", "b"])
    assert outcomes(results) == {"a": "state_unreadable", "b": "changed"}


def test_an_origin_that_three_hosts_cannot_read_is_not_tried_by_all(fleet, tmp_path):
    fleet.batch += ["d", "e"]
    results = fleet.stage(src=str(tmp_path / "absent"))
    assert outcomes(results) == dict.fromkeys("abcde", "origin_failed")
    assert [host for _module, host in fleet.calls] == [*"abcde", "b", "c"]


def test_check_mode_writes_nothing(fleet, source, tmp_path):
    results = fleet.stage(src=source, check_mode=True)
    assert outcomes(results) == dict.fromkeys(HOSTS, "changed")
    assert [path.name for path in tmp_path.iterdir()] == ["source"]


def test_a_host_that_another_run_is_busy_with_is_waited_for(fleet, source):
    store = fleet.store("a")
    store.create()
    with ExitStack() as other_run:
        other_run.enter_context(state.locked(store.lock))
        predicted = fleet.stage(src=source, hosts=["a"], check_mode=True)
        assert predicted["a"]["msg"] == "A transfer is under way."

        fleet.display = lambda _waiting: other_run.close()
        assert outcomes(fleet.stage(src=source, hosts=["a"])) == {"a": "changed"}


def test_labels_follow_what_each_host_is_known_to_have(fleet, source, monkeypatch):
    wanted = {}

    def label_nodes(_api, nodes, _scope, **_flags):
        wanted.update(nodes)
        return {"changed_nodes": [], "findings": []}

    monkeypatch.setattr(labels, "label_nodes", label_nodes)
    monkeypatch.setattr(labels, "metadata_by_name", lambda _api: {})
    fleet.api = "a cluster"
    fleet.faults = {"b": "disk_full", "c": "down_at_the_start"}
    digest = fleet.stage(src=source)["a"]["digest"]
    assert wanted["a"]["dataset.gpufleet.ops/data"] == digest.removeprefix("sha256:")[:32]
    assert wanted["b"] == {}
    assert "c" not in wanted
