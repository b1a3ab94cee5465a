"""Downloads, folders and the peer server, on loopback."""

import hashlib
import http.client
import io
import json
import os
import threading
import zipfile
from contextlib import contextmanager
from http.server import BaseHTTPRequestHandler, HTTPServer

import pytest

from ansible_collections.gpufleet.ops.plugins.module_utils._dataset.download import download
from ansible_collections.gpufleet.ops.plugins.module_utils._dataset.folder_origin import Folder
from ansible_collections.gpufleet.ops.plugins.module_utils._dataset.incoming import Incoming
from ansible_collections.gpufleet.ops.plugins.module_utils._dataset.manifest import Entry
from ansible_collections.gpufleet.ops.plugins.module_utils._dataset.meter import Meter
from ansible_collections.gpufleet.ops.plugins.module_utils._dataset.offer import Offer
from ansible_collections.gpufleet.ops.plugins.module_utils._dataset.peer_server import PeerServer
from ansible_collections.gpufleet.ops.plugins.module_utils._dataset.spool import Spool
from ansible_collections.gpufleet.ops.plugins.module_utils._dataset.store import Store
from ansible_collections.gpufleet.ops.plugins.plugin_utils._dataset import rclone
from tests.support.hosts import write_tree
from tests.support.options import refusal


@contextmanager
def running(server):
    with server:
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        yield server.server_address[1]
        server.shutdown()


def origin(content, most):
    """Breaks off after `most` bytes of each answer."""

    class Handler(BaseHTTPRequestHandler):
        def do_GET(self):
            rest = content[int(self.headers.get("Range", "bytes=0-")[6:-1]) :]
            self.send_response(206 if "Range" in self.headers else 200)
            self.send_header("Content-Length", str(len(rest)))
            self.end_headers()
            self.wfile.write(rest[:most])

    return running(HTTPServer(("127.0.0.1", 0), Handler))


def test_a_download_carries_on_while_it_gets_further(tmp_path):
    with origin(b"0123456789", 3) as port:
        download(f"http://127.0.0.1:{port}/ü.tar", tmp_path / "a", Meter(), 5, lambda _: None)
    assert (tmp_path / "a").read_bytes() == b"0123456789"


def test_one_that_gets_nowhere_fails_and_shows_no_password(tmp_path):
    with origin(b"0123456789", 0) as port:
        finding = refusal(
            download,
            f"http://bob:hunter2@127.0.0.1:{port}/a?sig=hunter2",
            tmp_path / "a",
            Meter(),
            5,
            lambda _: None,
        )
    assert "broke off 10 bytes early" in finding.message
    assert "hunter2" not in str(finding)


def test_a_folder_that_hangs_is_given_up_and_a_slow_one_is_not(tmp_path):
    source = write_tree(tmp_path / "nfs", {"slow": "x" * 600, "stuck": ""})
    folder = Folder(source, Meter(max_rate_gbit=8e-6), stall_timeout=0.3)  # 1 kB a second
    incoming = Incoming(tmp_path / "incoming", folder.plan())
    assert list(folder.fetch(["slow"], incoming)) == ["slow"]

    (source / "stuck").unlink()
    os.mkfifo(source / "stuck")
    assert "has not answered" in refusal(list, folder.fetch(["stuck"], incoming)).message
    (source / "stuck").write_text("")  # frees the thread


@pytest.mark.parametrize("genuine", [True, False])
def test_the_pinned_rclone_must_have_its_checksum(tmp_path, monkeypatch, genuine):
    release = io.BytesIO()
    with zipfile.ZipFile(release, "w") as archive:
        archive.writestr(f"rclone-{rclone.VERSION}-linux-amd64/rclone", "program")
    monkeypatch.setenv("XDG_STATE_HOME", str(tmp_path))
    if genuine:
        monkeypatch.setitem(
            rclone.PINNED, "x86_64", ("amd64", hashlib.sha256(release.getvalue()).hexdigest())
        )
    with origin(release.getvalue(), None) as port:
        monkeypatch.setattr(rclone, "RELEASES", f"http://127.0.0.1:{port}")
        if genuine:
            assert rclone.rclone_for("x86_64", {"rclone": None}, print).read_text() == "program"
        else:
            assert (
                refusal(rclone.rclone_for, "x86_64", {"rclone": None}, print).code
                == "checksum_mismatch"
            )


def test_a_peer_serves_only_its_dataset_and_only_with_the_secret(tmp_path):
    offer = Offer(Spool(Store(str(tmp_path / "dest")), 0))
    offer.set_files(
        write_tree(tmp_path, {"tree/a": "data", "tree/b": "", "private": "!"}) / "tree",
        {"a": Entry(4, "hash", 0)},
    )

    def ask(secret, method="POST"):
        connection = http.client.HTTPConnection("127.0.0.1", port)
        connection.request(
            method,
            "/files",
            json.dumps(["../private", "b", "a"]),
            {"Authorization": f"Bearer {secret}"},
        )
        with connection.getresponse() as response:
            return response.status, response.read() if response.status == 200 else None

    with running(PeerServer("127.0.0.1", 0, "right", offer)) as port:
        assert [ask("right"), ask("wrong"), ask("right", "PUT")] == [
            (200, b"\n\nhash\ndata"),
            (401, None),
            (501, None),
        ]
