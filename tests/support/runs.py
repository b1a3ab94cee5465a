"""Supervised runs of small scripts. They import no PyTorch, which keeps them quick."""

import json
import uuid
from contextlib import contextmanager

from tests.benchmarks.ordeal import processes_with
from tests.lab.processes import wait_until
from tests.lab.shape import HUB_IP

SLEEP = "print('step 1'); import time; time.sleep(600)"


class Run:
    def __init__(self, lab, name=None):
        self.lab = lab
        self.name = name or f"run-{uuid.uuid4().hex[:6]}"
        self.folder = lab.state / "home/.local/state/gpufleet/runs" / self.name
        self.standby = False  # it costs each host another import of PyTorch

    def __enter__(self):
        return self

    def __exit__(self, *_):
        if self.folder.joinpath("journal.json").exists() and self.journal()["status"] == "running":
            self.stop()

    def options(self, script, hosts=("node1",), **options):
        command = ["--no-python", "python3", "-c", script]
        launch = {
            "hosts": list(hosts),
            "nproc_per_node": 1,
            "command": command,
            "ignore_nccl_check": True,
            "standby": self.standby,
        }
        return {"name": self.name, **launch, **options}

    def start(self, script, **options):
        return self._module(**self.options(script, **options))

    def stop(self):
        return self._module(name=self.name, state="stopped")

    def _module(self, **options):
        return self.lab.module("localhost", "supervised_run", **options).result

    def journal(self):
        return json.loads((self.folder / "journal.json").read_text())

    def await_step(self, attempt=1):
        def stepped():
            return [each for each in self.journal()["attempts"][attempt - 1 :] if each["last_step"]]

        wait_until(stepped, f"attempt {attempt} has made no step")

    def await_end(self):
        wait_until(lambda: self.journal()["status"] != "running", "the run goes on")
        return self.journal()

    def processes(self, node="node1"):
        return self.lab.on(node, f"echo {processes_with(f'GPUFLEET_RUN={self.name}')}").split()


def causes(result):
    return [(each["cause"], each["host"]) for each in result["attempts"]]


@contextmanager
def webhook(lab, events):
    """A URL in the lab, and the list that has so many events once the block is over."""
    listener = (
        "import http.server as h\n"
        "class Hook(h.BaseHTTPRequestHandler):\n"
        "    def do_POST(self):\n"
        "        print(self.rfile.read(int(self.headers['Content-Length'])).decode(), flush=True)\n"
        "        self.send_response(204); self.end_headers()\n"
        f"server = h.HTTPServer(('{HUB_IP}', 8123), Hook); print('ready', flush=True)\n"
        f"for _ in range({events}): server.handle_request()"
    )
    received = []
    with lab.start("exec", "--", "timeout", "200", "python3", "-c", listener) as hook:
        hook.stdout.readline()
        yield f"http://{HUB_IP}:8123/s3cr3t", received
        received += map(json.loads, hook.stdout)
