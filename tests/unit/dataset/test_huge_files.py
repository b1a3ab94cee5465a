"""Files that are shared by ranges. For the workers here, 50 kB is huge; see faulty_worker.py."""

import hashlib
import io
import os
import random
import re
import tarfile
import threading
import time
import zlib
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import pytest

from ansible_collections.gpufleet.ops.plugins.module_utils._common import state
from ansible_collections.gpufleet.ops.plugins.module_utils._dataset.meter import Meter
from ansible_collections.gpufleet.ops.plugins.module_utils._dataset.partial_file import Range
from ansible_collections.gpufleet.ops.plugins.module_utils._dataset.split_file import SplitFile
from ansible_collections.gpufleet.ops.plugins.plugin_utils._dataset import swarm
from tests.lab.object_store import tree_checksum
from tests.lab.paths import PARTS
from tests.support.hosts import write_tree
from tests.support.s3_store import keep_off_aws, running_store
from tests.unit.dataset.folder_fleet import HOSTS, outcomes

RANGE = 10_000
FILES = {"deep/model": random.Random(0).randbytes(30 * RANGE)}
SIZE = 30 * RANGE
SHARDS = {f"deep/{number}": random.Random(number).randbytes(3 * RANGE) for number in range(10)}
ALL_CHANGED = dict.fromkeys(HOSTS, "changed")


@pytest.fixture
def source(tmp_path):
    return str(write_tree(tmp_path / "source", FILES))


def drawn(results):
    return [result.get("bytes_from_origin", 0) for result in results.values()]


def require_whole(fleet, results, files=FILES):
    assert not all(result.get("failed") for result in results.values())
    for host, result in results.items():
        if not result.get("failed"):
            assert fleet.files_on(host) == files
            assert result["digest"] == tree_checksum(files)


def test_each_node_draws_a_third_and_gets_the_rest_from_peers(fleet, source):
    results = fleet.stage(src=source, checksum=tree_checksum(FILES))
    assert outcomes(results) == ALL_CHANGED
    require_whole(fleet, results)
    assert drawn(results) == [SIZE / 3] * 3
    assert [result["bytes_from_peers"] for result in results.values()] == [SIZE * 2 / 3] * 3


def test_a_holder_stands_in_for_the_origin_unless_it_is_wrong(fleet, source):
    fleet.stage(src=source, hosts=["a"])
    results = fleet.stage(src=source, hosts=["a", "b"])
    require_whole(fleet, results)
    assert (results["b"]["bytes_from_origin"], results["b"]["bytes_from_peers"]) == (0, SIZE)

    fleet.faults = {"a": "wrong_bytes"}
    results = fleet.stage(src=source, hosts=["a", "c"])
    require_whole(fleet, results)
    assert results["c"]["bytes_from_origin"] == SIZE


# "a" is the node that lists the origin, and whose SHA-256 the others compare with.
@pytest.mark.parametrize(
    ("host", "fault"), [("a", "worker_dies"), ("b", "wrong_bytes"), ("c", "disk_full")]
)
def test_a_bad_peer_costs_only_its_own_ranges(fleet, source, host, fault):
    fleet.faults = {host: fault}
    fleet.after_files = 3
    results = fleet.stage(src=source)
    others = [other for other in HOSTS if other != host]
    assert [outcomes(results)[other] for other in others] == ["changed", "changed"]
    require_whole(fleet, results)
    assert sum(results[other]["bytes_from_origin"] for other in others) <= SIZE


def interrupt(fleet, source):
    """Leaves 20 of the 30 ranges on each of two nodes."""
    fleet.faults = dict.fromkeys(HOSTS, "worker_dies")
    fleet.after_files = 20
    results = fleet.stage(src=source, hosts=["a", "b"])
    assert outcomes(results) == {"a": "transfer_died", "b": "transfer_died"}
    fleet.faults = {}


def test_a_transfer_resumes_alone_and_from_a_holder(fleet, source):
    interrupt(fleet, source)
    alone = fleet.stage(src=source, hosts=["a"])
    from_holder = fleet.stage(src=source, hosts=["a", "b"])
    require_whole(fleet, from_holder)
    most = SIZE - 12 * RANGE  # up to 8 were being noted as it died
    assert 0 < alone["a"]["bytes_from_origin"] <= most
    assert 0 < from_holder["b"]["bytes_from_peers"] <= most


def test_the_ranges_of_an_earlier_version_are_not_resumed(fleet, source, tmp_path):
    interrupt(fleet, source)
    later = {"deep/model": b"!" * SIZE}
    write_tree(tmp_path / "source", later)
    require_whole(fleet, fleet.stage(src=source, hosts=["a"]), later)


def test_two_versions_of_the_origin_are_never_joined(fleet, source):
    fleet.faults = {"b": "origin_changes"}
    assert outcomes(fleet.stage(src=source)) == dict.fromkeys(HOSTS, "origin_changed")
    assert [fleet.files_on(host) for host in HOSTS] == [None] * 3


def test_a_range_that_a_power_cut_lost_is_not_resumed(tmp_path):
    first, second = Range(0, 4), Range(4, 8)
    file = SplitFile(tmp_path / "name", 8, ("sha256",))
    with file.partial:
        for part in (first, second):
            file.receive(part, io.BytesIO(b"data").read, Meter(), "origin")
    file.place.write_bytes(b"data\0\0\0\0")
    resumed = SplitFile(file.place, 8, ("sha256",))
    with resumed.partial:
        assert (resumed.holds(first), resumed.holds(second)) == (True, False)


def test_ranges_are_served_while_the_journal_waits_for_a_busy_disk(tmp_path, monkeypatch):
    """Peers give up a node that is silent for some seconds."""
    part = Range(0, 4)
    file = SplitFile(tmp_path / "name", 4, ("sha256",))
    crcs = []
    with file.partial, ThreadPoolExecutor(1) as server:

        def serve_meanwhile(*_arguments, **_options):
            crcs.append(server.submit(file.await_crc, part, 0).result(timeout=5))

        monkeypatch.setattr(state, "save", serve_meanwhile)
        file.receive(part, io.BytesIO(b"data").read, Meter(), "origin")
    assert crcs == [zlib.crc32(b"data")]


def test_a_folder_that_appears_on_the_listing_node_holds_up_no_other(fleet, source):
    fleet.faults = {"a": "dest_appears"}
    results = fleet.stage(src=source, hosts=["a", "b"])
    assert outcomes(results) == {"a": "ok", "b": "changed"}
    assert fleet.files_on("b") == FILES


def test_a_second_group_is_fed_by_the_first(fleet, source, tmp_path, monkeypatch):
    monkeypatch.setattr(swarm, "_GROUP", 2)
    fleet.batch += ["d", "e"]
    fleet.variables["d"] = {"gpu_address": "127.0.13.4"}
    fleet.variables["e"] = {"gpu_address": "127.0.13.5"}
    files = {**FILES, "one": b"1", "two": b"2"}
    write_tree(tmp_path / "source", files)
    results = fleet.stage(src=source)
    assert outcomes(results) == dict.fromkeys("abcde", "changed")
    require_whole(fleet, results, files)
    assert drawn(results) == [SIZE / 2 + 1, SIZE / 2 + 1, 0, 0, 0]


@pytest.mark.skipif(not (PARTS / "bin/rclone").exists(), reason="`make setup` installs rclone")
@pytest.mark.parametrize("damages", [False, True])
def test_an_object_is_checked_against_its_md5(fleet, tmp_path, monkeypatch, damages):
    keep_off_aws(monkeypatch, tmp_path)
    monkeypatch.setenv("PATH", f"{PARTS / 'bin'}:{os.defpath}")
    files = {"model": b"START" + random.Random(1).randbytes(59_995)}
    with running_store() as store:
        store.objects = {"set/model": files["model"]}
        if damages:
            store.sending = lambda _path, body: [body.replace(b"START", b"WRONG")]
        s3 = {"endpoint": store.endpoint, "access_key": "tester", "secret_key": "hunter2"}
        results = fleet.stage(src="s3://data/set", s3=s3, hosts=["a", "b"])
    if damages:
        assert outcomes(results) == {"a": "origin_changed", "b": "origin_changed"}
    else:
        require_whole(fleet, results, files)
        assert drawn(results) == [30_000, 30_000]


class _ArchiveHandler(BaseHTTPRequestHandler):
    def do_GET(self):
        origin = self.server
        content = origin.content
        wanted = re.fullmatch(r"bytes=(\d+)-(\d+)", self.headers.get("Range", ""))
        origin.requests.append(wanted)
        if wanted and origin.heeds_ranges:
            if len(origin.requests) > origin.fails_after:
                self.send_error(503)
                return
            if int(wanted[2]) + 1 == len(content):
                origin.before_last_range()
            self.send_response(206)
            self.send_header("Content-Range", f"bytes {wanted[1]}-{wanted[2]}/{len(content)}")
            content = content[int(wanted[1]) : int(wanted[2]) + 1]
        else:
            self.send_response(200)
        if origin.offers_ranges:
            self.send_header("Accept-Ranges", "bytes")
        self.send_header("Content-Length", str(len(content)))
        self.end_headers()
        threading.Event().wait(0.03)  # so that the nodes that start later get a turn
        with suppress(ConnectionError):
            self.wfile.write(content[: origin.breaks_after])

    def log_message(self, *_arguments):
        pass


def publish(origin, files, mode="w"):
    packed = io.BytesIO()
    with tarfile.open(fileobj=packed, mode=mode) as tar:
        for path, content in files.items():
            member = tarfile.TarInfo(f"top/{path}")
            member.size = len(content)
            tar.addfile(member, io.BytesIO(content))
    origin.content = packed.getvalue()
    origin.options = {
        "src": f"http://127.0.0.1:{origin.server_address[1]}/a.tar",
        "checksum": f"sha1:{hashlib.sha1(origin.content).hexdigest()}",
    }


@pytest.fixture
def web():
    """A server with an archive of FILES. Its `options` stage that."""
    with ThreadingHTTPServer(("127.0.0.1", 0), _ArchiveHandler) as origin:
        publish(origin, FILES)
        origin.before_last_range = lambda: None
        origin.offers_ranges = origin.heeds_ranges = True
        origin.fails_after = 1000  # requests
        origin.breaks_after = None  # bytes of an answer
        origin.requests = []
        threading.Thread(target=origin.serve_forever, args=[0.01], daemon=True).start()
        yield origin
        origin.shutdown()


def test_all_nodes_draw_an_archive_once_although_each_answer_breaks_off(fleet, web):
    web.breaks_after = RANGE // 2 + 1
    results = fleet.stage(**web.options)
    assert outcomes(results) == ALL_CHANGED
    require_whole(fleet, results)
    assert all(drawn(results))
    assert sum(drawn(results)) == len(web.content)


@pytest.mark.parametrize("offers_ranges", [False, True])
def test_one_node_draws_an_archive_from_a_server_without_ranges(fleet, web, offers_ranges):
    web.offers_ranges = offers_ranges
    web.heeds_ranges = False
    results = fleet.stage(**web.options, hosts=["a", "b"])
    assert outcomes(results) == {"a": "changed", "b": "changed"}
    assert drawn(results) == [len(web.content), 0]
    assert offers_ranges or len(web.requests) == 1


def test_a_wrong_helper_costs_a_second_download(fleet, web):
    fleet.faults = {"b": "wrong_bytes"}
    results = fleet.stage(**web.options, hosts=["a", "b"])
    assert outcomes(results) == {"a": "changed", "b": "changed"}
    require_whole(fleet, results)


def test_a_wrong_archive_is_refused(fleet, web):
    web.content = web.content[::-1]
    results = fleet.stage(**web.options, hosts=["a", "b"])
    assert outcomes(results) == {"a": "checksum_mismatch", "b": "checksum_mismatch"}


def test_the_download_of_an_archive_resumes(fleet, web):
    web.fails_after = 21
    fleet.faults = {"b": "worker_dies"}  # or it would go on to download all by itself
    assert outcomes(fleet.stage(**web.options, hosts=["a", "b"]))["a"] == "origin_failed"
    web.fails_after = 1000
    results = fleet.stage(**web.options, hosts=["a"])
    require_whole(fleet, results)
    assert 0 < results["a"]["bytes_from_origin"] <= len(web.content) - 16 * RANGE


def hold_last_range(web, fleet, hosts):
    """Until these hosts have spooled a file. The list then gets what their `dest` shows."""
    shown = []

    def await_spools():
        deadline = time.monotonic() + 20
        while time.monotonic() < deadline:
            if all((fleet.store(host).spool / "1").exists() for host in hosts):
                shown.extend(fleet.files_on(host) for host in hosts)
                return
            time.sleep(0.01)

    web.before_last_range = await_spools
    return shown


def spools_left(fleet):
    return [host for host in HOSTS if fleet.store(host).spool.exists()]


def test_files_spread_during_the_download_and_none_comes_twice(fleet, web):
    publish(web, SHARDS, "w:gz")
    shown = hold_last_range(web, fleet, HOSTS)
    results = fleet.stage(**web.options)
    assert shown == [None] * 3
    assert outcomes(results) == ALL_CHANGED
    require_whole(fleet, results, SHARDS)
    assert sum(drawn(results)) == len(web.content)
    assert [results[host]["bytes_from_peers"] for host in "bc"] == [SIZE, SIZE]
    assert spools_left(fleet) == []


def test_what_has_spread_of_a_wrong_archive_is_removed(fleet, web):
    publish(web, SHARDS)
    web.content = web.content[:-1] + b"!"
    shown = hold_last_range(web, fleet, HOSTS)
    assert outcomes(fleet.stage(**web.options)) == dict.fromkeys(HOSTS, "checksum_mismatch")
    assert shown == [fleet.files_on(host) for host in HOSTS] == [None] * 3
    assert spools_left(fleet) == []


@pytest.mark.parametrize("fault", ["wrong_spool", "no_room_to_spool", "dies_while_spooling"])
def test_a_bad_link_of_the_chain_does_not_harm_the_next(fleet, web, fault):
    publish(web, SHARDS)
    fleet.faults = {"b": fault}
    if fault == "wrong_spool":
        hold_last_range(web, fleet, HOSTS)
    results = fleet.stage(**web.options)
    assert [outcomes(results)[host] for host in "ac"] == ["changed", "changed"]
    require_whole(fleet, results, SHARDS)
    if results["b"].get("failed"):
        assert fault == "dies_while_spooling"
        fleet.faults = {}
        require_whole(fleet, fleet.stage(**web.options), SHARDS)
    assert spools_left(fleet) == []


@pytest.mark.parametrize("host", ["a", "b"])
def test_a_node_without_room_for_the_folders_keeps_none_of_the_files(fleet, web, host):
    publish(web, {f"{path}/in/folders": content for path, content in SHARDS.items()})
    fleet.faults = {host: "few_inodes"}
    hold_last_range(web, fleet, ["a", "b"])
    results = fleet.stage(**web.options, hosts=["a", "b"])
    assert outcomes(results) == {"a": "changed", "b": "changed", host: "no_inodes"}
    assert not list(fleet.store(host).root.rglob("folders"))
    assert spools_left(fleet) == []


def test_a_killed_workers_spool_goes_although_the_earlier_version_is_wanted_again(fleet, source):
    fleet.stage(src=source, hosts=["a"])
    write_tree(fleet.store("a").spool, {"0": b"unproven"})
    assert outcomes(fleet.stage(src=source, hosts=["a"], check_mode=True)) == {"a": "changed"}
    assert outcomes(fleet.stage(src=source, hosts=["a"])) == {"a": "changed"}
    assert spools_left(fleet) == []


def test_a_node_with_an_earlier_version_fetches_only_what_changed(fleet, web):
    publish(web, SHARDS)
    fleet.stage(**web.options, hosts=["b"])
    later = {**SHARDS, "deep/9": b"new"}
    publish(web, later)
    shown = hold_last_range(web, fleet, ["c"])
    results = fleet.stage(**web.options)
    assert shown == [None]  # the chain passes over "b"
    assert outcomes(results) == ALL_CHANGED
    require_whole(fleet, results, later)
    assert results["b"]["bytes_from_peers"] == 3
