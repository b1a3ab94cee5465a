"""The real rclone against a simulated store, which holds any key and makes any demand."""

import json
import os
import random
import shutil
from pathlib import Path

import pytest

from ansible_collections.gpufleet.ops.plugins.module_utils._dataset import (
    bucket_origin,
    s3_settings,
)
from ansible_collections.gpufleet.ops.plugins.module_utils._dataset.bucket_origin import Bucket
from ansible_collections.gpufleet.ops.plugins.module_utils._dataset.incoming import Incoming
from ansible_collections.gpufleet.ops.plugins.module_utils._dataset.manifest import walk
from ansible_collections.gpufleet.ops.plugins.module_utils._dataset.meter import Meter
from ansible_collections.gpufleet.ops.plugins.plugin_utils._dataset.spec import spec_of
from tests.lab.object_store import tree_checksum
from tests.lab.paths import PARTS
from tests.support.options import options_of, refusal
from tests.support.s3_store import keep_off_aws, running_store
from tests.unit.dataset.folder_fleet import HOSTS, codes, outcomes

RCLONE = shutil.which("rclone", path=PARTS / "bin")
pytestmark = pytest.mark.skipif(not RCLONE, reason="`make setup` installs rclone")

NO_KEYS = {"access_key": None, "secret_key": None}
FILES = {f"{number}.bin": bytes([number]) * 100 for number in range(40)}

# rclone's look-alikes for slash, dot, NUL, line feed and delete, and the quote that it puts first.
SLASH, DOT, NUL, LINE_FEED, DELETE, QUOTE = "\uff0f\uff0e\u2400\u240a\u2421\u201b"
PIECES = [
    *(SLASH, DOT, NUL, LINE_FEED, DELETE, QUOTE, QUOTE + "41", "\ufffd", "\u00e9", "e\u0301"),
    *("a", "A", ".", " ", "\n", "\r", "\t", "\x01", "\x7f", "\\", "%41", "+", "#", "*", "{", "&"),
]
PARTS_THAT_ARE_NO_NAMES = ["", ".", "..", "x" * 256, "\u6587" * 86, "a\0"]


@pytest.fixture
def store(monkeypatch, tmp_path):
    keep_off_aws(monkeypatch, tmp_path)
    monkeypatch.setenv("PATH", f"{Path(RCLONE).parent}:{os.defpath}")
    with running_store() as running:
        fill(running, FILES)
        yield running


def fill(store, files, prefix="set"):
    store.objects = {f"{prefix}/{key}": content for key, content in files.items()}


def s3_of(store, **s3):
    return {"endpoint": store.endpoint, "access_key": "tester", "secret_key": "hunter2", **s3}


def bucket(store, src="s3://data/set", *, check_mode=False, **s3):
    dest = str(Path.home() / "dest")  # `store` has moved the home
    options = options_of("dataset_stage", src=src, dest=dest, s3=s3_of(store, **s3))
    return Bucket(spec_of(options), Meter(), check_mode=check_mode)


def fetched(origin, folder):
    """The plan, and the files that arrived and passed their check."""
    plan = origin.plan()
    incoming = Incoming(folder, plan)
    incoming.accept_all(origin.fetch(list(plan.items), incoming), from_origin=True)
    return plan, {path: (incoming.root / path).read_bytes() for path in incoming.have}


def odd_key(chance):
    parts = []
    for _ in range(chance.choice([1, 1, 2, 2, 3])):
        if chance.random() < 0.1:
            parts.append(chance.choice(PARTS_THAT_ARE_NO_NAMES))
        else:
            parts.append("".join(chance.choices(PIECES, k=chance.choice([1, 1, 2, 3]))))
    return "/".join(parts)


def held_by_a_file_system(objects, folder):
    """Tries each key as a name, the deepest first, and asks the disk which it then has."""
    for key in sorted(objects, key=lambda key: -key.count("/")):
        path = f"{folder}/{key}"
        if os.path.normpath(path) != path or len(os.fsencode(max(key.split("/"), key=len))) > 255:
            continue
        if "\0" not in key and not os.path.isdir(path):
            os.makedirs(os.path.dirname(path), exist_ok=True)
            Path(path).write_bytes(objects[key])
    return {path: (folder / path).read_bytes() for path, _stat in walk(folder)}


@pytest.mark.parametrize("seed", range(6))
def test_any_key_is_staged_under_its_own_name_or_is_named(store, tmp_path, monkeypatch, seed):
    chance = random.Random(seed)
    objects = {odd_key(chance): chance.randbytes(9) for _ in range(150)}
    objects |= {"../../outside": b"1", "x" * 255: b"2", DOT * 2 + "/\n": b"3"}
    markers = {"marker/": b"", "a/b/c/d/": b""}
    # The prefix and the target have odd names too.
    prefix = ["set", f"s{QUOTE}{SLASH}", f"s{LINE_FEED} +"][seed % 3]
    target = tmp_path / "disk" / prefix
    fill(store, objects | markers, prefix)
    if seed >= 3:
        monkeypatch.setattr(bucket_origin, "_LARGE_FILE", 0)
    if seed == 5:
        store.multipart = set(store.objects)
        store.md5_in_metadata = True

    plan, files = fetched(bucket(store, f"s3://data/{prefix}"), target)
    assert files == held_by_a_file_system(objects, tmp_path / "expected")
    assert plan.left_out.keys() == objects.keys() - files.keys()
    assert all(item.md5 for item in plan.items.values())
    written = {path for path, _stat in walk(tmp_path / "disk")}
    assert written == {f"{prefix}/tree/{path}" for path in files}


def test_what_an_earlier_release_staged_is_still_current(store, tmp_path):
    """The fingerprint is the one that that release gave for these keys."""
    names = ["a b", "new\nline", "tab\t", f"look{LINE_FEED}alike", DOT, "d_$folder$", "d/e"]
    files = {name: name.encode() for name in names}
    fill(store, files | {"d/": b"", "": b""})
    plan, staged = fetched(bucket(store), tmp_path)
    assert staged == files
    assert (
        plan.source
        == "listing sha256:00b7da6bbfd99db1491952c02c7aa75debc9fbf08d512e658d17afabe5716cf2"
    )


def test_every_host_names_what_was_left_out_on_every_run(store, fleet):
    kept = {f"a{SLASH}b": b"1", f"c{QUOTE}": b"2", "both/inner": b"3"}
    fill(store, kept | {"both": b"4", "up/../x": b"5"})
    options = {"src": "s3://data/set", "s3": s3_of(store)}
    message = (
        "/data lacks 2 keys that no file can be named after: "
        "'both' (is also the name of a folder), 'up/../x' (has . or .. as a part)."
    )
    predicted = fleet.stage(**options, check_mode=True)
    first = fleet.stage(**options, hosts=["a", "b"])
    pinned = fleet.stage(**options, checksum=tree_checksum(kept))
    assert outcomes(pinned) == {"a": "ok", "b": "ok", "c": "changed"}
    for results in (predicted, first, pinned):
        for host, result in results.items():
            [finding] = result["findings"]
            assert (finding["severity"], finding["host"]) == ("warning", host)
            assert finding["message"].endswith(message)
    assert [fleet.files_on(host) for host in HOSTS] == [kept] * 3
    manifest = json.loads(Path(pinned["c"]["path"] + ".json").read_text())
    assert list(manifest["left_out"]) == ["both", "up/../x"]

    fill(store, kept)
    mended = fleet.stage(**options)
    assert outcomes(mended) == dict.fromkeys(HOSTS, "ok")
    assert [codes(result) for result in mended.values()] == [[], [], []]


def test_a_bucket_with_nothing_that_fits(store):
    fill(store, {"/a": b"1"})
    finding = refusal(bucket(store).plan)
    assert (finding.code, "'/a'" in finding.message) == ("unsafe_name", True)


@pytest.mark.parametrize("redirect", ["header", "body"])
@pytest.mark.parametrize("given", [None, "us-west-2"])
def test_the_region_that_the_store_tells_is_taken(store, tmp_path, redirect, given):
    store.region = "eu-west-1"
    store.redirect = redirect
    _plan, files = fetched(bucket(store, region=given), tmp_path)
    assert files == FILES
    signed = [headers["Authorization"] for path, headers in store.requests if ".bin" in path]
    assert ["/eu-west-1/" in each for each in signed] == [True] * len(FILES)  # each at once


@pytest.mark.parametrize(
    ("redirect", "fix"), [("silent", "Set s3.region"), ("moved", "to that of eu-west-1")]
)
def test_a_region_that_cannot_be_followed(store, redirect, fix):
    store.region = "eu-west-1"
    store.redirect = redirect
    finding = refusal(bucket(store).plan)
    assert finding.code == "s3_wrong_region"
    assert fix in finding.fix


def test_requester_pays(store, tmp_path, monkeypatch):
    store.requester_pays = True
    assert "s3.requester_pays" in refusal(bucket(store).plan).fix
    assert fetched(bucket(store, requester_pays=True), tmp_path / "small")[1] == FILES
    monkeypatch.setattr(bucket_origin, "_LARGE_FILE", 0)
    assert fetched(bucket(store, requester_pays=True), tmp_path / "large")[1] == FILES


def test_virtual_hosts(store, tmp_path, monkeypatch):
    store.virtual_hosts_only = True
    assert refusal(bucket(store).plan).fix == "Set s3.addressing_style to virtual."
    monkeypatch.setenv("HTTP_PROXY", store.endpoint)
    origin = bucket(store, endpoint=f"http://localhost:{store.port}", addressing_style="virtual")
    assert fetched(origin, tmp_path)[1] == FILES


def test_what_google_refuses_is_not_sent_there(store, tmp_path, monkeypatch):
    def sent():
        texts = [path + headers["Authorization"] for path, headers in store.requests]
        return {word for word in ("x-id", "accept-encoding") if word in " ".join(texts)}

    fetched(bucket(store), tmp_path / "other")
    assert sent() == {"x-id", "accept-encoding"}
    store.requests.clear()
    monkeypatch.setattr(s3_settings, "_GOOGLE", "127.0.0.1")
    assert fetched(bucket(store), tmp_path / "google")[1] == FILES
    assert sent() == set()


def test_no_keys_at_all(store, tmp_path):
    finding = refusal(bucket(store, **NO_KEYS).plan)
    assert finding.code == "s3_no_credentials"
    assert "IMDS" not in str(finding)
    store.public = True
    assert fetched(bucket(store, **NO_KEYS, anonymous=True), tmp_path)[1] == FILES


def test_temporary_keys_that_the_host_is_handed(store, tmp_path, monkeypatch):
    """They come the way that a role's do, from the SDK's own chain of sources."""
    keys = {"Version": 1, "AccessKeyId": "role", "SecretAccessKey": "s", "SessionToken": "t"}
    (tmp_path / "keys").write_text(json.dumps(keys))
    (tmp_path / "config").write_text(f"[default]\ncredential_process = cat {tmp_path}/keys\n")
    monkeypatch.setenv("AWS_CONFIG_FILE", str(tmp_path / "config"))
    assert fetched(bucket(store, **NO_KEYS), tmp_path)[1] == FILES
    assert {headers["X-Amz-Security-Token"] for _path, headers in store.requests} == {"t"}

    (tmp_path / "keys").unlink()
    assert "this host's own AWS keys" in refusal(bucket(store, **NO_KEYS).plan).fix


def test_a_missing_bucket_is_named_without_a_secret(store):
    finding = refusal(bucket(store, "s3://absent/set").plan)
    assert "bucket's name" in finding.fix
    assert "hunter2" not in str(finding)
