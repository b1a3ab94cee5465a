"""Files are hashed while they arrive, with no digest that proves nothing."""

import hashlib
import os
import random
import threading

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from ansible_collections.gpufleet.ops.plugins.module_utils._dataset import (
    bucket_origin,
    checksums,
    incoming,
    partial_file,
)
from ansible_collections.gpufleet.ops.plugins.module_utils._dataset.folder_origin import Folder
from ansible_collections.gpufleet.ops.plugins.module_utils._dataset.incoming import Incoming
from ansible_collections.gpufleet.ops.plugins.module_utils._dataset.meter import Meter
from ansible_collections.gpufleet.ops.plugins.module_utils._dataset.partial_file import (
    PartialFile,
    Range,
)
from ansible_collections.gpufleet.ops.plugins.module_utils._dataset.plan import Item, Plan
from tests.support import s3_store
from tests.support.hosts import write_tree
from tests.support.options import refusal
from tests.unit.dataset.test_buckets import RCLONE, bucket, fill, store

__all__ = ["store"]

needs_rclone = pytest.mark.skipif(not RCLONE, reason="`make setup` installs rclone")

CONTENT = random.Random(0).randbytes(3 << 20)
SHA256 = hashlib.sha256(CONTENT).hexdigest()


@pytest.fixture
def digests(monkeypatch):
    """The algorithm of each digest that is begun. No file may be read again."""
    begun = []

    def new_hash(algorithm):
        begun.append(algorithm)
        return hashlib.new(algorithm)

    monkeypatch.setattr(checksums, "new_hash", new_hash)
    monkeypatch.setattr(partial_file, "new_hash", new_hash)
    monkeypatch.delattr(incoming, "file_hashes")
    return begun


@pytest.fixture
def in_ranges(monkeypatch):
    monkeypatch.setattr(bucket_origin, "_LARGE_FILE", 0)
    monkeypatch.setattr(bucket_origin, "_SHORTEST_RANGE", 2 << 20)


def accepted(origin, folder, *, is_pinned=False, meanwhile=lambda: None):
    new = Incoming(folder, origin.plan(), is_pinned=is_pinned)
    meanwhile()
    new.accept_all(origin.fetch(list(new.plan.items), new), from_origin=True)
    for path in new.have:
        assert (new.root / path).read_bytes() == CONTENT
    return {path: entry.sha256 for path, entry in new.have.items()}


@settings(max_examples=30, derandomize=True, deadline=None)
@given(st.sets(st.integers(1, len(CONTENT) - 1), max_size=6), st.randoms())
def test_ranges_in_any_order_give_the_hash_of_the_whole(tmp_path_factory, cuts, chance):
    edges = [0, *sorted(cuts), len(CONTENT)]
    parts = list(map(Range, edges, edges[1:]))
    chance.shuffle(parts)
    with PartialFile(tmp_path_factory.mktemp("ranges") / "file", len(CONTENT)) as file:
        for part in parts:
            assert (file.holds(part), file.hashes()) == (False, None)
            with file.writer(part.start) as writer:
                writer.write(CONTENT[part.start : part.end])
            file.add(part)
        assert file.hashes() == {"sha256": SHA256}
    file.place.unlink()


def test_a_followed_file_that_was_begun_anew_is_judged_by_what_it_holds(tmp_path):
    new = Incoming(tmp_path, Plan("", {"a": Item(3, "")}))
    place = new.place_for("a")
    place.write_bytes(b"old")
    new.follow("a")
    place.unlink()
    place.write_bytes(b"new")
    new.accept("a")
    assert new.have["a"].sha256 == hashlib.sha256(b"new").hexdigest()


def test_a_followed_file_that_was_truncated_is_judged_by_what_it_holds(tmp_path):
    new = Incoming(tmp_path, Plan("", {"a": Item(3, "")}))
    place = new.place_for("a")
    place.write_bytes(b"old")
    new.follow("a")
    assert new._followed["a"].hashes()
    place.write_bytes(b"n")
    new.follow("a")
    place.write_bytes(b"new")
    new.accept("a")
    assert new.have["a"].sha256 == hashlib.sha256(b"new").hexdigest()


def test_a_folder_is_read_once(tmp_path, digests):
    source = write_tree(tmp_path / "nfs", {"a": ""})
    (source / "a").write_bytes(CONTENT)
    assert accepted(Folder(source, Meter(), 60), tmp_path / "new") == {"a": SHA256}
    assert digests == ["sha256"]


def test_a_range_that_a_file_no_longer_has_stays_missing(tmp_path):
    folder = Folder(write_tree(tmp_path / "nfs", {"a": "12345"}), Meter(), 60)
    parts = [Range(2, 4), Range(4, 6)]
    with PartialFile(tmp_path / "a", 6) as file:
        folder.fetch_ranges("a", parts, file)
        assert list(map(file.holds, parts)) == [True, False]
    assert file.place.read_bytes()[2:4] == b"34"


@needs_rclone
@pytest.mark.parametrize(("is_pinned", "needed"), [(False, ["md5", "sha256"]), (True, ["sha256"])])
def test_a_large_object_is_hashed_while_rclone_writes_it(
    store, tmp_path, monkeypatch, digests, is_pinned, needed
):
    monkeypatch.setattr(bucket_origin, "_LARGE_FILE", 0)
    monkeypatch.setattr(bucket_origin, "STREAMS", 1)
    fill(store, {"a\nb": CONTENT})
    hashing = threading.Event()
    read = os.preadv
    monkeypatch.setattr(os, "preadv", lambda *arguments: hashing.set() or read(*arguments))

    def wait_before_the_end(path, body):
        yield body[:-1]
        assert "list-type" in path or hashing.wait(60)
        yield body[-1:]

    store.sending = wait_before_the_end
    assert accepted(bucket(store), tmp_path, is_pinned=is_pinned) == {"a\nb": SHA256}
    assert sorted(digests) == needed


@needs_rclone
def test_a_lone_object_comes_in_ranges_even_if_one_breaks_off(store, tmp_path, digests, in_ranges):
    fill(store, {"a\n#": CONTENT})
    cuts = [1000]
    store.sending = lambda path, body: [body[: cuts.pop()] if cuts and "%23" in path else body]
    origin = bucket(store)
    assert accepted(origin, tmp_path) == {"a\n#": SHA256}
    assert sorted(digests) == ["md5", "sha256"]
    assert len({headers["Range"] for _path, headers in store.requests if "Range" in headers}) == 3
    assert origin._meter.moved["origin"] == len(CONTENT)


@needs_rclone
@pytest.mark.parametrize("now", [{}, {"a": CONTENT[:-1]}, {"a": CONTENT[::-1]}])
def test_an_object_that_changed_is_not_accepted(store, tmp_path, in_ranges, now):
    fill(store, {"a": CONTENT})
    assert accepted(bucket(store), tmp_path, meanwhile=lambda: fill(store, now)) == {}


@needs_rclone
def test_a_refused_range_is_a_finding(store, tmp_path, in_ranges):
    fill(store, {"a": CONTENT})

    def refuse():
        store.requester_pays = True

    finding = refusal(lambda: accepted(bucket(store), tmp_path, meanwhile=refuse))
    assert (finding.code, "s3.requester_pays" in finding.fix) == ("origin_failed", True)


@needs_rclone
def test_a_proxy_that_drops_the_range_header_spoils_no_object(
    store, tmp_path, in_ranges, monkeypatch
):
    """Each range would then be the object's start, and a multipart object has no MD5 to tell."""
    send = s3_store._Handler._send_object

    def send_whole(handler, *arguments):
        del handler.headers["Range"]
        send(handler, *arguments)

    monkeypatch.setattr(s3_store._Handler, "_send_object", send_whole)
    fill(store, {"a": CONTENT})
    store.multipart = set(store.objects)
    assert accepted(bucket(store), tmp_path) == {}
