"""Answers that the lab's API server does not give on demand, from a server on loopback."""

import json
import threading
from http.server import BaseHTTPRequestHandler, HTTPServer

import pytest

from ansible_collections.gpufleet.ops.plugins.module_utils._kube import api as api_module
from ansible_collections.gpufleet.ops.plugins.module_utils._kube.kinds import NODE
from tests.support.options import refusal


@pytest.fixture
def serving(tmp_path, monkeypatch):
    answers, requests = [], []

    class Handler(BaseHTTPRequestHandler):
        def do_GET(self):
            status, body = answers.pop(0)
            requests.append((self.path, self.headers["Authorization"]))
            self.send_response(status)
            self.end_headers()
            self.wfile.write(json.dumps(body).encode())

    with HTTPServer(("127.0.0.1", 0), Handler) as server:
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        config = {
            "clusters": [
                {"name": "c", "cluster": {"server": f"http://127.0.0.1:{server.server_port}"}}
            ],
            "users": [{"name": "u", "user": {"token": "t"}}],
            "contexts": [{"name": "c", "context": {"cluster": "c", "user": "u"}}],
            "current-context": "c",
        }
        (tmp_path / "config").write_text(json.dumps(config))
        monkeypatch.setattr(api_module, "_RETRY_PAUSES", (0, 0, 0))
        yield api_module.Api(str(tmp_path / "config")), answers, requests
        server.shutdown()


def test_429_and_5xx_are_retried_and_pages_are_followed(serving):
    api, answers, requests = serving
    pages = [{"items": [1], "metadata": {"continue": "next"}}, {"items": [2], "metadata": {}}]
    answers += [(429, {}), (503, {}), (200, pages[0]), (500, {}), (200, pages[1])]
    assert list(api.each(NODE)) == [1, 2]
    assert requests[-1] == ("/api/v1/nodes?limit=500&continue=next", "Bearer t")


def test_retries_end(serving):
    api, answers, _ = serving
    answers += [(503, {"message": "etcd is down"})] * 4
    assert "etcd is down" in refusal(api.get, NODE, "a").message


def test_other_refusals_are_not_retried(serving):
    api, answers, requests = serving
    answers += [(403, {"message": "no"})]
    assert (refusal(api.get, NODE, "a").code, len(requests)) == ("api_forbidden", 1)
