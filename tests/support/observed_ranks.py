"""Real processes under the real observer, and the agent's inspector on them."""

import os
import shutil
import subprocess
import time
import uuid

from ansible_collections.gpufleet.ops.plugins.module_utils._common import processes
from ansible_collections.gpufleet.ops.plugins.module_utils._common.shapes import checked
from ansible_collections.gpufleet.ops.plugins.module_utils._supervisor.hangs.node.inspector import (
    Inspector,
)
from ansible_collections.gpufleet.ops.plugins.module_utils._supervisor.hangs.protocol import (
    Inspection,
)
from ansible_collections.gpufleet.ops.plugins.module_utils._supervisor.node import observed

OBSERVER = os.path.dirname(os.path.dirname(observed.counters.__file__))
AS_RANK_3 = {"RANK": "3", "LOCAL_RANK": "0"}
_PATIENCE = 240  # seconds


class ObservedAttempt:
    """A context manager, which kills all that was started."""

    def __init__(self, folder, secrets=()):
        self._run_id = uuid.uuid4().hex[:8]
        self.id = f"{self._run_id}-1"
        self.inspector = Inspector(self.id, secrets)
        self.log = folder / "log"
        self._folder = folder
        self._started = []

    def __enter__(self):
        return self

    def __exit__(self, *_exception):
        assert processes.kill_all(self.id, spare=None, patience=30) == []
        for process in self._started:
            process.wait()
        shutil.rmtree(observed.folder_of(self._run_id), ignore_errors=True)

    def start(self, command, **variables):
        env = {
            **observed.variables(self.id),
            processes.MARK: self.id,
            "PATH": os.environ["PATH"],
            "TMPDIR": str(self._folder),
            "PYTHONPATH": OBSERVER,
            "PYTHONUNBUFFERED": "1",
            "PYTHONDONTWRITEBYTECODE": "1",
            "GLOO_SOCKET_IFNAME": "lo",
            **variables,
        }
        with open(self.log, "a") as log:
            process = subprocess.Popen(command, cwd=self._folder, env=env, stdout=log, stderr=log)
        self._started.append(process)
        return process

    def rank_when(self, number, is_there):
        """The rank as the first inspection has it in which `is_there(rank)`."""
        deadline = time.monotonic() + _PATIENCE
        while True:
            inspection = checked(self.inspector.inspect(), Inspection)
            for rank in inspection["ranks"]:
                if rank["rank"] == number and is_there(rank):
                    return rank
            is_running = all(process.poll() is None for process in self._started)
            assert is_running, self.log.read_text()
            assert time.monotonic() < deadline, (inspection, self.log.read_text())
            time.sleep(0.05)


def functions_in(stack):
    return [frame["function"] for frame in stack["frames"]]


def is_in(function):
    return lambda rank: bool(rank["stacks"]) and function in functions_in(rank["stacks"][0])
