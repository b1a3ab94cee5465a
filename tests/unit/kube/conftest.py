"""An API server on loopback, for answers that the lab's does not give on demand."""

import json
import threading
from http.server import BaseHTTPRequestHandler, HTTPServer

import pytest

from ansible_collections.gpufleet.ops.plugins.module_utils._kube import api as api_module


class ScriptedHandler(BaseHTTPRequestHandler):
    def answer(self):
        self.rfile.read(int(self.headers.get("Content-Length", 0)))
        self.server.requests.append((self.path, self.headers["Authorization"]))
        status, body = self.server.answers.pop(0)
        self.send_response(status)
        self.end_headers()
        self.wfile.write(json.dumps(body).encode())

    do_GET = do_PATCH = do_POST = do_DELETE = answer


@pytest.fixture
def server():
    """Gives its `answers`, each (status, body), in order. `requests` has each (path, token)."""
    with HTTPServer(("127.0.0.1", 0), ScriptedHandler) as scripted:
        scripted.answers = []
        scripted.requests = []
        threading.Thread(target=scripted.serve_forever, args=(0.01,), daemon=True).start()
        yield scripted
        scripted.shutdown()


@pytest.fixture
def api(server, tmp_path, monkeypatch):
    """It speaks to `server`, and retries three times without a pause."""
    address = f"http://127.0.0.1:{server.server_port}"
    config = {
        "clusters": [{"name": "c", "cluster": {"server": address}}],
        "users": [{"name": "u", "user": {"token": "t"}}],
        "contexts": [{"name": "c", "context": {"cluster": "c", "user": "u"}}],
        "current-context": "c",
    }
    (tmp_path / "config").write_text(json.dumps(config))
    monkeypatch.setattr(api_module, "_RETRY_PAUSES", (0, 0, 0))
    return api_module.Api(str(tmp_path / "config"))
