"""Several hosts' checkpoint folders in one process. The real services talk over loopback."""

import asyncio
import functools
import json
import os
import random
import time
import uuid

from ansible_collections.gpufleet.ops.plugins.module_utils._supervisor.checkpoints.catalog import (
    Catalog,
)
from ansible_collections.gpufleet.ops.plugins.module_utils._supervisor.checkpoints.guard import (
    CheckpointGuard,
)
from ansible_collections.gpufleet.ops.plugins.module_utils._supervisor.checkpoints.node import (
    service,
)
from ansible_collections.gpufleet.ops.plugins.module_utils._supervisor.journal import (
    Attempt,
    Journal,
)
from ansible_collections.gpufleet.ops.plugins.module_utils._supervisor.link import NodeLost
from ansible_collections.gpufleet.ops.plugins.module_utils._supervisor.node import observed
from ansible_collections.gpufleet.ops.plugins.module_utils._supervisor.node.files import NodeFiles
from ansible_collections.gpufleet.ops.plugins.module_utils._supervisor.node.observed import (
    counters,
)
from ansible_collections.gpufleet.ops.plugins.module_utils._supervisor.nodes import Nodes
from tests.support.options import options_of


class LocalNodes(Nodes):
    """Each host's working folder is one of the test's. Requests pass through JSON, as over SSH."""

    def __init__(self, settings, journal, homes):
        super().__init__(settings, journal)
        self.homes = homes
        self.down = set()
        self.services = {}
        self._doomed = None
        self._has_captured = False
        self._requests_left = 0

    async def ask(self, host, call, **_patience):
        if self._has_captured and host == self._doomed:
            self._requests_left -= 1
            if self._requests_left == -1:
                self.down.add(host)
                await asyncio.Event().wait()  # the supervisor hears nothing, until it gives up
        if host in self.down:
            self.services.pop(host, None)
            raise NodeLost(host, "it is off")
        asked = json.loads(json.dumps(call.arguments))
        session = {**asked["session"], "chdir": str(self.homes[host])}
        if host not in self.services or self.services[host].session != session:
            files = NodeFiles(self.settings["name"])
            self.services[host] = service.CheckpointService(
                files, self._journal.id, session, lambda: None
            )
        await asyncio.sleep(0)
        self.asked = host
        reply = getattr(self.services[host], asked["request"])(**asked["arguments"])
        if host == self._doomed and asked["request"] == "capture":
            self._has_captured = True
        return json.loads(json.dumps(reply))

    ask_if_there = ask

    def lose_after_next_capture(self, host, requests):
        """The host answers so many more requests after it."""
        self._doomed = host
        self._requests_left = requests


class Cluster:
    """The test plays the script: it writes files, and takes steps."""

    def __init__(self, root, hosts="ab", spares="s", racks=None, shared=False, name="run"):
        self.homes = {host: root / ("all" if shared else host) for host in hosts + spares}
        for home in self.homes.values():
            home.mkdir(exist_ok=True)
        self.settings = options_of(
            "supervised_run", name=name, hosts=list(hosts), spares=list(spares)
        )
        routes = {host: {"address": "127.0.0.1"} for host in self.homes}
        self.settings.update(routes=routes, usable_spares=list(spares), racks=racks or {})
        self.journal = Journal(name, uuid.uuid4().hex[:8], {}, checkpoints=Catalog("out"))
        self.nodes = LocalNodes(self.settings, self.journal, self.homes)
        self.following = None
        self.new_supervisor()

    def new_supervisor(self):
        self.catalog = self.journal.checkpoints
        self.guard = CheckpointGuard(self.nodes, self.journal, self.catalog, self.journal.note)

    def restart(self):
        """As an explicit restart does."""
        self.journal.first_attempt, self.catalog.rejected = self.journal.next_number, []

    async def train(self, seconds):
        deadline = time.monotonic() + seconds
        await self.until(lambda: time.monotonic() > deadline, self.step)

    async def launch(self, hosts="ab", follow=True):
        save = await self.guard.before_launch(list(hosts))
        self.attempt = Attempt(
            self.journal.next_number, list(hosts), time.time(), snapshot=save["number"]
        )
        self.attempt.observed, self.attempt.first_step = True, (save["step"] or 0) + 1
        self.journal.attempts.append(self.attempt)
        prefix = observed.variables(self.journal.attempt_id(self.attempt))[counters.PREFIX_VARIABLE]
        self.cells = counters.claim(prefix + "0")
        if follow:
            self.following = asyncio.ensure_future(
                self.guard.while_training(self.attempt, lambda: None)
            )

    async def step(self):
        await asyncio.sleep(0.03)
        step = self.cells[counters.STEPS] + 1
        self.cells[counters.cell_of_step(step)] = self.cells[counters.ALIVE_AT] = time.time_ns()
        self.cells[counters.STEPS] = step
        self.attempt.last_progress = time.time()
        await asyncio.sleep(0.01)

    async def save(self, **files_by_host):
        """Writes, and trains on until that is safe."""
        before = self.catalog.last_number
        await self.step()
        for host, files in files_by_host.items():
            self.write(host, files)
        await self.until(
            lambda: self.catalog.last_number > before and self.catalog.newest["safe"], self.step
        )

    async def until(self, condition, meanwhile=None):
        deadline = time.monotonic() + 20
        while not condition():
            assert time.monotonic() < deadline, self.journal
            if self.following and self.following.done():
                self.following.result()
            await (meanwhile() if meanwhile else asyncio.sleep(0.02))

    async def end(self, cause="killed", evidence=None):
        if self.following:
            self.following.cancel()
            await asyncio.gather(self.following, return_exceptions=True)
        self.following = None
        self.attempt.ended, self.attempt.cause, self.attempt.evidence = time.time(), cause, evidence
        reachable = [host for host in self.attempt.hosts if host not in self.nodes.down]
        await self.guard.after_attempt(self.attempt, reachable, None)

    def lose(self, host):
        self.nodes.down.add(host)
        self.journal.suspects[host] = "node_lost"

    def folder(self, host):
        return self.homes[host] / "out"

    def write(self, host, files):
        """In place. None removes a file, and its folder if that is then empty."""
        for name, content in files.items():
            path = self.folder(host) / name
            if content is None:
                path.unlink()
                if path.parent != self.folder(host) and not os.listdir(path.parent):
                    path.parent.rmdir()
            else:
                path.parent.mkdir(parents=True, exist_ok=True)
                path.write_bytes(content)

    def files(self, host):
        return contents_of(self.folder(host))

    def aside(self, host):
        places = (self.homes[host] / ".out.gpufleet/aside").glob("*")
        return {name: content for place in places for name, content in contents_of(place).items()}

    def chunks(self, host):
        return list((self.homes[host] / ".out.gpufleet/runs").glob("*/chunks/*"))

    def codes(self):
        return [finding.code for finding in self.journal.findings]


def in_loop(test):
    @functools.wraps(test)
    def run(*arguments, **keywords):
        asyncio.run(test(*arguments, **keywords))

    return run


def blob(label, size=2000):
    return random.Random(label).randbytes(size)


def in_place(step):
    return {"model.pt": blob(f"m{step}"), "optimizer.pt": blob(f"o{step}")}


def in_folder(step, *names):
    return {f"checkpoint-{step}/{name}": blob(f"{name}{step}") for name in names}


def contents_of(folder):
    return {
        str(path.relative_to(folder)): path.read_bytes()
        for path in folder.rglob("*")
        if path.is_file()
    }
