"""The supervisor's hands on a node. It answers requests over one SSH connection, and each can be repeated safely."""

from __future__ import annotations

import json
import os
import queue
import shutil
import signal
import socket
import subprocess
import sys
import threading
import time
from dataclasses import asdict

from .._common import processes
from .._common.findings import Finding, FleetError, Json
from .._common.network import own_address
from .._dataset.pinning import pinned
from .crash_log import CrashLog
from .node_files import NodeFiles

REPLY = "GPUFLEET-AGENT "  # sets replies apart from what a login script prints

_IDLE = 600  # seconds without a request, after which the connection must be dead
_POLL = 0.02
_CATCH_UP_BYTES = 4 << 20  # how much of the log a new connection reads back
_KILL_PATIENCE = 60


def serve(bundle: str) -> int:
    requests: queue.Queue[str] = queue.Queue()

    def listen() -> None:
        for line in sys.stdin:
            requests.put(line)
        os._exit(0)

    threading.Thread(target=listen, daemon=True).start()
    agent = Agent(bundle, requests)
    while True:
        try:
            request = json.loads(requests.get(timeout=_IDLE))
        except queue.Empty:
            os._exit(0)
        try:
            reply = {"result": getattr(agent, request["call"])(**request["arguments"])}
        except FleetError as error:
            reply = {"finding": asdict(error.finding)}
        except OSError as error:
            reply = {"finding": asdict(Finding("os_error", f"{error}.", "Check the node's disk and permissions."))}
        sys.stdout.write(f"\n{REPLY}{json.dumps({'number': request['number'], **reply})}\n")
        sys.stdout.flush()


class Agent:
    def __init__(self, bundle: str, requests: queue.Queue[str]) -> None:
        self._bundle, self._requests = bundle, requests
        self._follower: LogFollower | None = None

    def inspect(self, run: str, torchrun: str, chdir: str | None, done_file: str | None, path: str | None) -> Json:
        """What the supervisor must know before it launches here."""
        files = NodeFiles(run)
        files.folder.mkdir(parents=True, exist_ok=True, mode=0o700)
        if not shutil.which(torchrun, path=path):
            fix = "Install PyTorch there, or set torchrun to its full path."
            raise FleetError("torchrun_missing", f"{torchrun} is not on the PATH of an SSH command.", fix)
        if chdir and not os.path.isdir(chdir):
            raise FleetError("chdir_missing", f"There is no folder {chdir}.", "Create it, or correct chdir.")
        latest = files.latest()
        return {
            "running": latest.get("id") if files.is_kept() else None,
            "finished": bool(latest.get("finished")),
            "done_file": _exists(done_file, chdir),
            "address": own_address(),
            "free_port": _free_port(),
        }

    def launch(
        self, run: str, attempt_id: str, command: list[str], env: Json, chdir: str | None, trainkit: bool
    ) -> Json:
        files = NodeFiles(run)
        if files.latest().get("id") != attempt_id:
            if files.is_kept():
                raise doubled(run)
            pins = files.pinned_datasets(attempt_id.rpartition("-")[0])
            command = [pinned(word, pins) for word in command]
            env = {name: pinned(value, pins) for name, value in env.items()}
            files.pin_datasets(attempt_id.rpartition("-")[0], pins)
            if trainkit:
                inherited = env.get("PYTHONPATH") or os.environ.get("PYTHONPATH")
                env = {**env, "PYTHONPATH": os.pathsep.join(filter(None, [inherited, self._bundle]))}
            self._start_keeper({"run": run, "id": attempt_id, "command": command, "env": env, "chdir": chdir})
        return {"log": str(files.log(attempt_id))}

    def watch(self, run: str, attempt_id: str, seconds: float, done_file: str | None, chdir: str | None) -> Json:
        """The attempt's state, as soon as it has ended or after `seconds`."""
        files = NodeFiles(run)
        if not self._follower or self._follower.path != str(files.log(attempt_id)):
            self._follower = LogFollower(str(files.log(attempt_id)))
        deadline = time.monotonic() + seconds
        while files.is_kept() and time.monotonic() < deadline and self._requests.empty():
            time.sleep(_POLL)
        kept, latest = files.is_kept(), files.latest()
        log = self._follower.catch_up()
        cause, evidence = log.cause()
        return {
            "running": kept and latest.get("id") == attempt_id,
            "exit_code": latest.get("exit_code") if latest.get("id") == attempt_id else None,
            "done_file": _exists(done_file, chdir),
            "step": log.step,
            "cause": cause,
            "evidence": evidence or self._follower.last_line,
        }

    def clear(self, run: str, attempt_id: str, grace: float) -> Json:
        """End the attempt, after `grace` seconds in which it may do so itself."""
        files = NodeFiles(run)
        latest = files.latest()
        keeper = latest["keeper"] if latest.get("id") == attempt_id else None
        if grace and keeper:
            torchrun = [pid for pid, parent in processes.members(attempt_id).items() if parent == keeper]
            processes.send(torchrun, signal.SIGTERM)
            _await_release(files, grace)
        if left := processes.kill_all(attempt_id, spare=keeper, patience=_KILL_PATIENCE):
            message = f"The processes {left} outlived SIGKILL for {_KILL_PATIENCE} s, so they still hold their GPUs."
            raise FleetError("rank_unkillable", message, "Reboot the node.")
        if keeper:
            _await_release(files, _KILL_PATIENCE)
        return {}

    def mark_finished(self, run: str) -> Json:
        """Lets an orchestrator without the journal know not to train this run again."""
        files = NodeFiles(run)
        files.record({**files.latest(), "finished": True})
        return {}

    def _start_keeper(self, launch: Json) -> None:
        keeper = subprocess.Popen(
            [sys.executable, "-I", self._bundle, "keep"],
            env={**os.environ, processes.MARK: launch["id"]},
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
            start_new_session=True,
        )
        assert keeper.stdin
        assert keeper.stdout
        with keeper.stdin, keeper.stdout:
            keeper.stdin.write(json.dumps(launch).encode())
            keeper.stdin.close()
            complaint = keeper.stdout.read().decode(errors="replace").strip()
        threading.Thread(target=keeper.wait, daemon=True).start()
        if complaint:
            message = f"The attempt could not start: {complaint.splitlines()[-1]}"
            raise FleetError("launch_failed", message, "Check the node's disk and permissions.")


class LogFollower:
    """Feeds a growing log to a CrashLog, in constant memory."""

    def __init__(self, path: str) -> None:
        self.path, self.last_line = path, ""
        self._log = CrashLog()
        self._offset: int | None = None

    def catch_up(self) -> CrashLog:
        if not os.path.exists(self.path):
            return self._log
        with open(self.path, "rb") as file:
            if self._offset is None:
                self._offset = max(0, os.fstat(file.fileno()).st_size - _CATCH_UP_BYTES)
            file.seek(self._offset)
            while block := file.read(1 << 20):
                whole = max(block.rfind(b"\n"), block.rfind(b"\r")) + 1
                if not whole and len(block) < 1 << 20:
                    break  # a line that is still being written
                self._offset = file.seek(self._offset + (whole or len(block)))
                for line in filter(str.strip, block[: whole or None].decode(errors="replace").splitlines()):
                    self._log.read(line)
                    self.last_line = line.strip()[:400]
        return self._log


def doubled(run: str) -> FleetError:
    message = f"A run named {run} is already training here, started from another orchestrator or account."
    return FleetError("run_doubled", message, "Manage it from there, or give this run another name.")


def _await_release(files: NodeFiles, seconds: float) -> None:
    deadline = time.monotonic() + seconds
    while files.is_kept() and time.monotonic() < deadline:
        time.sleep(_POLL)


def _exists(path: str | None, folder: str | None) -> bool:
    return bool(path) and os.path.exists(os.path.join(folder or "", path or ""))


def _free_port() -> int:
    with socket.socket() as listener:
        listener.bind(("", 0))
        return int(listener.getsockname()[1])
