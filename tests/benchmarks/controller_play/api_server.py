"""An API server on loopback that stores what it is sent, for more Nodes than the lab can have."""

import json
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from http import HTTPStatus
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from typing import Any

from ansible_collections.gpufleet.ops.plugins.module_utils._kube import kinds
from ansible_collections.gpufleet.ops.plugins.module_utils._kube.patch import merged

Objects = dict[str, dict[str, Any]]  # by path

_RESOURCES = {kind.plural for kind in vars(kinds).values() if isinstance(kind, kinds.Kind)}


class _Handler(BaseHTTPRequestHandler):
    """It knows no selectors, pages or field managers."""

    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True
    objects: Objects

    def do_GET(self) -> None:
        path = self.path.partition("?")[0]
        resource = path.split("/")[-1]
        if path in self.objects:
            self._answer(HTTPStatus.OK, self.objects[path])
        elif resource in _RESOURCES:
            items = [each for at, each in self.objects.items() if at.split("/")[-2] == resource]
            self._answer(HTTPStatus.OK, {"metadata": {}, "items": items})
        else:
            status = {"kind": "Status", "message": "not found", "details": {"name": resource}}
            self._answer(HTTPStatus.NOT_FOUND, status)

    def do_POST(self) -> None:
        self._answer(HTTPStatus.CREATED, self._body())

    def do_PATCH(self) -> None:
        path, _mark, query = self.path.partition("?")
        applied = merged(self.objects.get(path, {"metadata": {"uid": path}}), self._body())
        if "dryRun" not in query:
            self.objects[path] = applied
        self._answer(HTTPStatus.OK, applied)

    def log_message(self, *_arguments: Any) -> None:
        pass

    def _body(self) -> Any:
        return json.loads(self.rfile.read(int(self.headers["Content-Length"])))

    def _answer(self, status: HTTPStatus, answer: object) -> None:
        body = json.dumps(answer).encode()
        self.send_response(status)
        self.send_header("Content-Length", str(len(body)))
        self.end_headers()
        self.wfile.write(body)


@contextmanager
def serving(objects: Objects) -> Iterator[dict[str, Any]]:
    """Gives a kubeconfig."""
    handler = type("Handler", (_Handler,), {"objects": objects})
    with ThreadingHTTPServer(("127.0.0.1", 0), handler) as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        cluster = {"server": f"http://127.0.0.1:{server.server_port}"}
        try:
            yield {
                "current-context": "it",
                "contexts": [{"name": "it", "context": {"cluster": "it", "user": "it"}}],
                "clusters": [{"name": "it", "cluster": cluster}],
                "users": [{"name": "it", "user": {"token": "none"}}],
            }
        finally:
            server.shutdown()
