import json
import subprocess

import pytest

from ansible_collections.gpufleet.ops.plugins.module_utils._dataset.access import Access
from ansible_collections.gpufleet.ops.plugins.module_utils._dataset.checksums import (
    Checksum,
    file_hashes,
    tree_digest,
)
from ansible_collections.gpufleet.ops.plugins.module_utils._dataset.manifest import (
    Entry,
    Manifest,
    damaged,
    load_manifest,
    save_manifest,
    walk,
)
from tests.support.hosts import write_tree
from tests.support.options import refusal


def describe(root, source):
    entries = {
        path: Entry(stat.st_size, file_hashes(root / path)[0], stat.st_mtime_ns)
        for path, stat in walk(root)
    }
    return Manifest(
        tree_digest({path: entry.sha256 for path, entry in entries.items()}), source, entries
    )


def test_the_digest_is_that_of_the_documented_command(tmp_path):
    write_tree(
        tmp_path, {"a b": "1", "a/b": "2", "ü": "", "new\nline": "3", "back\\slash": "4", "Z": "5"}
    )
    command = (
        "find . -type f -printf '%P\\0' | LC_ALL=C sort -z | xargs -0 sha256sum -- | sha256sum"
    )
    printed = subprocess.run(
        command, shell=True, cwd=tmp_path, capture_output=True, text=True, check=True
    ).stdout
    assert describe(tmp_path, "").digest == f"sha256:{printed.split()[0]}"


def test_damage_is_found_and_a_touch_is_none(tmp_path):
    manifest = describe(write_tree(tmp_path, {"gone": "1", "edited": "2", "touched": "3"}), "")
    (tmp_path / "gone").unlink()
    write_tree(tmp_path, {"edited": "x", "touched": "3"})
    assert sorted(damaged(tmp_path, manifest, rehash=True)) == ["edited", "gone"]


def test_a_checksum_may_be_bare_or_upper_case():
    assert (
        str(Checksum.parse("AB" * 16))
        == str(Checksum.parse("MD5:" + "ab" * 16))
        == "md5:" + "ab" * 16
    )


@pytest.mark.parametrize("text", ["", "md5:12", "crc:" + "a" * 32, "sha256:" + "g" * 64])
def test_what_is_no_checksum(text):
    assert refusal(Checksum.parse, text).code == "bad_option"


# As release 0.1.0 stores it.
STORED = {
    "format": 1,
    "digest": "sha256:ab",
    "source": "listing sha256:cd",
    "access": [-1, 100, 420],
    "files": {"a/b": [3, "ef", 1700000000000000000, "md5:01"], "empty": [0, "e3", 5, ""]},
}


@pytest.mark.parametrize(
    ("stored", "access"), [([-1, 100, 420], Access(-1, 100, 0o644)), (None, None)]
)
def test_a_released_manifest_opens_and_is_stored_alike(tmp_path, stored, access):
    text = json.dumps({**STORED, "access": stored})
    (tmp_path / "old.json").write_text(text)
    manifest = load_manifest(tmp_path / "old.json")
    assert manifest.access == access
    assert manifest.entries["a/b"] == Entry(3, "ef", 1700000000000000000, "md5:01")
    save_manifest(tmp_path / "new.json", manifest)
    assert (tmp_path / "new.json").read_text() == text


@pytest.mark.parametrize("key", STORED)
def test_a_manifest_that_lacks_a_key_gives_a_finding(tmp_path, key):
    stored = dict(STORED)
    del stored[key]
    (tmp_path / "m.json").write_text(json.dumps(stored))
    assert refusal(load_manifest, tmp_path / "m.json").code == "state_unreadable"


@pytest.mark.parametrize(
    "mistyped",
    [
        {"digest": None},
        {"access": [0, 0]},
        {"files": []},
        {"files": {"a": None}},
        {"files": {"a": [3, "ef"]}},
        {"files": {"a": ["3", "ef", 5, ""]}},
        {"files": {"a": [3, None, 5, ""]}},
    ],
)
def test_a_mistyped_manifest_gives_a_finding(tmp_path, mistyped):
    (tmp_path / "m.json").write_text(json.dumps({**STORED, **mistyped}))
    assert refusal(load_manifest, tmp_path / "m.json").code == "state_unreadable"
