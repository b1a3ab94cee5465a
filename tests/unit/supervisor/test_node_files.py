"""What a node has stored opens again, and damage to it is never a traceback."""

import json

import pytest

from ansible_collections.gpufleet.ops.plugins.module_utils._supervisor.checkpoints.node import (
    index,
    listing,
    store,
)
from ansible_collections.gpufleet.ops.plugins.module_utils._supervisor.node import code, files
from tests.support.options import refusal


@pytest.fixture(autouse=True)
def state_home(tmp_path, monkeypatch):
    monkeypatch.setenv("XDG_STATE_HOME", str(tmp_path))


def write(path, **content):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(json.dumps({"format": 1, **content}))


@pytest.mark.parametrize(
    "record",
    [
        {"id": "0a0a0a0a-2", "keeper": 41},
        {"id": "0a0a0a0a-2", "keeper": 41, "exit_code": -9},
        {"id": "0a0a0a0a-2", "keeper": 41, "exit_code": 0, "finished": True},
    ],
)
def test_the_records_of_the_first_release_open(record):
    node = files.NodeFiles("run")
    write(node.attempt, **record)
    assert node.latest() == record


def test_a_damaged_record_is_a_finding_before_a_launch():
    node = files.NodeFiles("run")
    write(node.attempt, id="0a0a0a0a-2", note={"hosts": ["a"]})
    finding = refusal(node.latest)
    assert finding.code == "state_unreadable"
    assert "note.identity is missing" in finding.message
    assert node.latest_if_readable() == {}


def test_damaged_fingerprints_are_a_finding_so_that_no_secret_is_shown():
    node = files.NodeFiles("run")
    write(node.masks, fingerprints=[{"length": "8"}])
    assert refusal(node.fingerprints).code == "state_unreadable"


def test_code_whose_record_is_damaged_is_shipped_again(tmp_path):
    write(tmp_path / "gpufleet/code/.my.run.json", digest="abc")
    assert code.runs_with_code() == ["my.run"]
    assert not code.is_installed("my.run", "abc")


def test_a_damaged_list_of_saves_is_left_to_the_other_hosts(tmp_path):
    snapshots = store.Store(tmp_path / "out", "run")
    write(snapshots.home / "saves.json", saves=[{"number": 1}])
    assert snapshots.record() == {"saves": []}


def test_an_index_opens_as_it_was_written_or_else_empty(tmp_path):
    stat = listing.Stat("file", 3, 10, 11, 12)
    entry = {
        "kind": "file",
        "role": "save",
        "size": 3,
        "mode": 0o644,
        "owner": [0, 0],
        "mtime_ns": 10,
        "chunks": ["ab"],
        "target": "",
        "written": True,
    }
    known = {"model.pt": index.Known(stat, entry, borrowed=False)}
    written = index.Index(known, {"model.pt": stat}, {}, {"trace": "log"}, "boot")
    path = tmp_path / "index.json"
    written.write(path)
    assert index.Index.read(path) == written

    del entry["chunks"]
    written.write(path)
    assert index.Index.read(path) == index.Index()
