"""A fleet whose hosts are folders. The node's functions are real, and so are the workers.

Each host has a loopback address of its own, on which its worker serves.
"""

import json
import shutil
import socket
import subprocess
import sys
import time
from pathlib import Path

from ansible_collections.gpufleet.ops.plugins.module_utils._common import state
from ansible_collections.gpufleet.ops.plugins.module_utils._common.module import named_in
from ansible_collections.gpufleet.ops.plugins.module_utils._dataset import node
from ansible_collections.gpufleet.ops.plugins.module_utils._dataset.store import Store
from ansible_collections.gpufleet.ops.plugins.plugin_utils._dataset.staging import Staging
from tests.support.options import options_of
from tests.support.scripted_fleet import UNREACHABLE, ScriptedFleet, served

HOSTS = ["a", "b", "c"]
FAULTS = ("down_at_the_start", "down_in_the_middle", "worker_dies", "wrong_bytes", "disk_full")


class FolderFleet(ScriptedFleet):
    """`faults` maps a host to one of FAULTS, which strikes once it has taken `after_files`."""

    def __init__(self, root, hosts, unpacked_bundle):
        modules = {"gpufleet.ops._dataset_node": self._node, "ansible.builtin.copy": self._copy}
        variables = {}
        for number, host in enumerate(hosts, 1):
            variables[host] = {"gpu_address": f"127.0.13.{number}"}
        super().__init__(hosts, modules, variables=variables)
        self.root = root
        self.dest = "data"  # below each host's folder
        self.faults = {}
        self.after_files = 0
        self.functions = []  # each (function, host) that was called
        self._starting = None  # the host whose worker is being started
        self._import_path = [str(unpacked_bundle), str(Path(__file__).parent)]

    def stage(self, *, check_mode=False, **options):
        options = options_of(
            "dataset_stage",
            dest=f"/{self.dest}",
            min_free_percent=0,
            peer_port=_free_port(),
            **options,
        )
        results = Staging(options, self, self, check_mode=check_mode).run()
        if not check_mode:
            self.await_workers_exit()
        return results

    def store(self, host):
        return Store(f"{self.root}/{host}/{self.dest}")

    def files_on(self, host):
        """What `dest` shows; None if it is absent."""
        dest = self.store(host).dest
        if not dest.exists():
            return None
        files = {}
        for path in dest.rglob("*"):
            if path.is_file():
                files[str(path.relative_to(dest))] = path.read_bytes()
        return files

    def display(self, message):
        """The fleet is also the task's Display."""

    warning = display

    def await_workers_exit(self):
        deadline = time.monotonic() + 30
        for host in self.batch:
            while state.is_locked(self.store(host).lock):
                assert time.monotonic() < deadline, f"the worker on {host} stays"
                time.sleep(0.01)

    def _node(self, host, options):
        fault = self.faults.get(host)
        self.functions.append((named_in(options)[0], host))

        def own(dest):
            return f"{self.root}/{host}{dest}"

        def on_host(spec):
            return {**spec, "dest": own(spec["dest"])}

        def inspect(spec, **rest):
            return node.inspect(on_host(spec), **rest)

        def inspect_each(requests):
            return {"results": [served(request, inspect) for request in requests]}

        def owners_with_share(spec, **rest):
            return node.owners_with_share(on_host(spec), **rest)

        def make_room(spec, **rest):
            return node.make_room(on_host(spec), **rest)

        def start(assignment, seconds):
            self._starting = host
            return node.start({**assignment, "spec": on_host(assignment["spec"])}, seconds)

        def poll(dest, **rest):
            return node.poll(own(dest), **rest)

        def remove(dest, **rest):
            return node.remove(own(dest), **rest)

        if fault == "down_at_the_start":
            return UNREACHABLE
        functions = (inspect, inspect_each, owners_with_share, make_room, start, poll, remove)
        result = served(options, *functions)
        if fault == "down_in_the_middle" and result.get("failed"):  # its worker has just died
            self.down.add(host)
            return UNREACHABLE
        return result

    def spawn_worker(self, assignment, job, lock):
        """In place of the node's own, which would fork the test."""
        fault = self.faults.get(self._starting)
        script = (
            "import sys\n"
            f"sys.path += {self._import_path!r}\n"
            "import faulty_worker\n"
            f"faulty_worker.main({fault!r}, {self.after_files})\n"
        )
        with open(job.log, "wb") as log:
            worker = subprocess.Popen(
                [sys.executable, "-I", "-c", script],
                stdin=subprocess.PIPE,
                stdout=log,
                stderr=log,
                pass_fds=[lock.fileno()],
                start_new_session=True,
            )
        with worker.stdin:
            worker.stdin.write(json.dumps(assignment).encode())

    def _copy(self, _host, options):
        shutil.copy(options["src"], options["dest"])
        return {"changed": True}


def codes(result):
    return [finding["code"] for finding in result["findings"]]


def outcomes(results):
    """For each host: "changed", "ok", or the code of what it failed with."""
    by_host = {}
    for host, result in results.items():
        if result.get("failed"):
            by_host[host] = codes(result)[0]
        else:
            by_host[host] = "changed" if result["changed"] else "ok"
    return by_host


def _free_port():
    with socket.create_server(("127.0.13.1", 0)) as server:
        return server.getsockname()[1]
