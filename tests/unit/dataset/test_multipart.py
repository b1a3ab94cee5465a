"""Listings by the real rclone, and the objects whose ETag is no MD5."""

import hashlib
import threading
from pathlib import Path

import pytest

from ansible_collections.gpufleet.ops.plugins.module_utils._dataset.plan import time_tag
from ansible_collections.gpufleet.ops.plugins.module_utils._dataset.rclone_listing import etags_in
from tests.support import s3_store
from tests.support.options import refusal
from tests.unit.dataset.test_buckets import FILES, bucket, fetched, pytestmark, store

__all__ = ["pytestmark", "store"]

PARTS = {"set/1.bin", "set/2.bin", "set/3.bin"}


def md5_tag(content):
    return f"md5:{hashlib.md5(content, usedforsecurity=False).hexdigest()}"


@pytest.mark.parametrize("md5_in_metadata", [False, True])
def test_only_a_new_multipart_object_is_asked_for_its_md5(store, md5_in_metadata):
    store.multipart = PARTS
    store.md5_in_metadata = md5_in_metadata
    first = bucket(store).plan()
    assert sorted(store.heads) == sorted(PARTS)
    # The tags are those of earlier releases.
    by_time = time_tag("2024-05-01T10:00:00.000000000Z", f"{store.endpoint} :s3:data/set/")
    expected = md5_tag(FILES["1.bin"]) if md5_in_metadata else by_time
    assert first.items["1.bin"].tag == expected
    assert first.items["0.bin"].tag == md5_tag(FILES["0.bin"])

    store.requests.clear()
    assert bucket(store).plan() == first
    assert len(store.requests) == 1

    store.heads.clear()
    store.objects["set/2.bin"] = b"x" * 100
    if not md5_in_metadata:
        store.modified["set/2.bin"] = "2024-05-01T10:00:00.500Z"
    items = bucket(store).plan().items
    assert [path for path in items if items[path] != first.items[path]] == ["2.bin"]
    assert store.heads == ["set/2.bin"]


def test_the_heads_are_made_at_once(store, monkeypatch):
    store.multipart = set(store.objects)
    all_asking = threading.Barrier(len(FILES), timeout=60)
    send = s3_store._Handler._send_object

    def send_together(*arguments):
        all_asking.wait()
        send(*arguments)

    monkeypatch.setattr(s3_store._Handler, "_send_object", send_together)
    bucket(store).plan()
    assert len(store.heads) == len(FILES)


def test_check_mode_remembers_nothing_and_damage_costs_only_time(store):
    store.multipart = PARTS
    plan = bucket(store, check_mode=True).plan()
    assert not Path.home().exists()
    bucket(store).plan()
    (Path.home() / ".dest.gpufleet/multipart.json").write_text("{")
    assert bucket(store).plan() == plan
    assert len(store.heads) == 3 * len(PARTS)


def test_the_md5_in_the_metadata_is_checked(store, tmp_path):
    store.multipart = PARTS
    store.md5_in_metadata = True
    store.sending = lambda path, body: [b"?" * len(body) if "/set/1.bin" in path else body]
    assert FILES.keys() - fetched(bucket(store), tmp_path)[1].keys() == {"1.bin"}


def test_a_change_during_the_copy_is_found_without_a_head(store):
    store.multipart = PARTS
    plan = bucket(store, check_mode=True).plan()
    store.heads.clear()
    store.modified["set/1.bin"] = "2024-05-02T10:00:00.000Z"
    del store.objects["set/2.bin"]
    assert bucket(store).changed(["1.bin", "2.bin", "3.bin"], plan) == ["1.bin", "2.bin"]
    assert store.heads == []


@pytest.mark.parametrize("sent", [0, 500])
def test_a_listing_that_breaks_off_is_not_taken_for_a_shorter_one(store, sent):
    store.sending = lambda _path, body: [body[:sent]]
    finding = refusal(bucket(store).plan)
    assert finding.code == "origin_failed"
    assert "hunter2" not in str(finding)


PAGE = (
    '<?xml version="1.0" encoding="UTF-8"?>\n'
    '<ListBucketResult xmlns="http://s3.amazonaws.com/doc/2006-03-01/">'
    "<Contents><Key>a+b%2B&amp;</Key><ETag>&quot;0F-2&quot;</ETag></Contents>"
    "</ListBucketResult>"
)


def test_etags_in_an_answer():
    answer = f"HTTP/2.0 200 OK\r\nServer: AmazonS3\r\n\r\n{PAGE}"
    assert etags_in(answer) == {"a+b%2B&": "0f-2"}
    encoded = answer.replace("</Contents>", "</Contents><EncodingType>url</EncodingType>")
    assert etags_in(encoded) == {"a b+&": "0f-2"}
    assert etags_in(answer[:-1]) == {}


def test_etags_in_an_answer_that_came_in_chunks():
    for cut in range(1, len(PAGE)):
        body = "".join(f"{len(chunk):x}\r\n{chunk}\r\n" for chunk in (PAGE[:cut], PAGE[cut:], ""))
        answer = f"HTTP/1.1 200 OK\r\nTransfer-Encoding: chunked\r\n\r\n{body}"
        assert etags_in(answer) == {"a+b%2B&": "0f-2"}
