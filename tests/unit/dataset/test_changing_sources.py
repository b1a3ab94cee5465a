"""A source that changes while it is read, and what an earlier run left."""

import tarfile

import pytest

from ansible_collections.gpufleet.ops.plugins.module_utils._dataset import archive_origin, disk
from ansible_collections.gpufleet.ops.plugins.module_utils._dataset.folder_origin import folder_plan
from ansible_collections.gpufleet.ops.plugins.module_utils._dataset.meter import Meter
from ansible_collections.gpufleet.ops.plugins.module_utils._dataset.offer import Offer
from ansible_collections.gpufleet.ops.plugins.module_utils._dataset.peer_client import Peers
from ansible_collections.gpufleet.ops.plugins.module_utils._dataset.spool import Spool
from ansible_collections.gpufleet.ops.plugins.module_utils._dataset.store import Store
from ansible_collections.gpufleet.ops.plugins.module_utils._dataset.transfer import Transfer
from ansible_collections.gpufleet.ops.plugins.plugin_utils._ansible.options import validated
from ansible_collections.gpufleet.ops.plugins.plugin_utils._dataset.spec import spec_of
from ansible_collections.gpufleet.ops.plugins.plugin_utils._dataset.upload import Upload
from tests.support.hosts import write_tree
from tests.support.options import refusal

ALONE = {
    "me": "a",
    "receivers": ["a"],
    "owners": ["a"],
    "holders": [],
    "planners": [],
    "chain": [],
    "listed_by": "a",
    "source": None,
}


@pytest.fixture
def store(tmp_path, monkeypatch):
    monkeypatch.setattr(disk, "flush", lambda _: None)
    store = Store(str(tmp_path / "dest"))
    store.create()
    return store


def spec(source, store):
    return spec_of(
        validated(
            "dataset_stage", {"src": str(source), "dest": str(store.dest), "min_free_percent": 0}
        )
    )


def stage(source, store):
    offer = Offer(Spool(store, 0))
    peers = Peers(ALONE, Meter(), may_yet_start=lambda: False)
    Transfer(spec(source, store), ALONE, store, Meter(), peers, offer).run([])
    return offer


def pack(path, name):
    with tarfile.open(path, "w") as tar:
        tar.addfile(tarfile.TarInfo(name))
    return path


def test_an_archive_that_is_replaced_while_it_is_unpacked(tmp_path, store, monkeypatch):
    archive = pack(tmp_path / "a.tar", "old")
    unpack = archive_origin.unpack

    def unpack_and_replace(*given):
        hashes = unpack(*given)
        pack(tmp_path / "b", "new").replace(archive)
        return hashes

    monkeypatch.setattr(archive_origin, "unpack", unpack_and_replace)
    assert refusal(stage, archive, store).code == "origin_changed"
    assert not store.dest.exists()


def test_a_listing_that_a_failed_run_left_is_not_the_plan(tmp_path, store):
    store.listing.write_bytes(folder_plan(write_tree(tmp_path / "earlier", {"x": "1"})).packed())
    stage(write_tree(tmp_path / "later", {"y": "2"}), store)
    assert [path.name for path in store.dest.iterdir()] == ["y"]


def test_a_listing_that_a_power_cut_emptied_is_passed_over(tmp_path, store):
    store.listing.write_bytes(b"")
    stage(write_tree(tmp_path / "source", {"y": "2"}), store)
    assert [path.name for path in store.dest.iterdir()] == ["y"]


def test_a_controller_folder_that_changes_while_it_is_packed(tmp_path, store):
    upload = Upload(spec(write_tree(tmp_path / "source", {"a": "0123456789"}), store))
    (tmp_path / "source/a").write_text("01")
    assert refusal(upload.archive().__enter__).code == "origin_changed"


def test_a_node_whose_content_is_unchanged_goes_on_serving_it(tmp_path, store):
    stage(write_tree(tmp_path / "one", {"a": "same"}), store)
    offer = stage(write_tree(tmp_path / "two", {"a": "same"}), store)
    with open(f"/proc/self/fd/{offer.folder}/a") as served:
        assert served.read() == "same"
