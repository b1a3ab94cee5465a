"""The supervisor's hands on a node. It answers requests over one SSH connection, and each can be repeated safely."""

from __future__ import annotations

import json
import os
import queue
import shutil
import signal
import socket
import sys
import threading
import time
from collections.abc import Callable
from contextlib import suppress
from dataclasses import asdict
from typing import IO

from ..._common import processes
from ..._common.findings import Finding, FleetError, Json
from ..._common.network import own_address
from ..._dataset.pinning import local_pins, pinned
from ..._training_log.crash_log import CrashLog
from ..torchrun import wrapped
from . import logind, survey
from .files import NodeFiles, memory_folder
from .keeper import Keeper
from .log_follower import LogFollower
from .ranks import frozen, ranks_of

REPLY = "GPUFLEET-AGENT "  # sets replies apart from what a login script prints

_IDLE = 600  # seconds without a request, after which the connection must be dead
_POLL = 0.02


def serve(bundle: str) -> int:
    requests: queue.Queue[str] = queue.Queue()

    def listen() -> None:
        for line in sys.stdin:
            requests.put(line)
        os._exit(0)

    threading.Thread(target=listen, daemon=True).start()
    agent = None
    while True:
        try:
            request = json.loads(requests.get(timeout=_IDLE))
        except queue.Empty:
            os._exit(0)
        agent = agent or Agent(request["run"], request["run_id"], bundle, is_wanted=lambda: not requests.empty())
        try:
            reply = {"result": getattr(agent, request["call"])(**request["arguments"])}
        except FleetError as error:
            reply = {"finding": asdict(error.finding)}
        except OSError as error:
            reply = {"finding": asdict(Finding("os_error", f"{error}.", "Check the node's disk and permissions."))}
        sys.stdout.write(f"\n{REPLY}{json.dumps({'number': request['number'], **reply})}\n")
        sys.stdout.flush()


class Agent:
    """`job` is the part of the run's settings that a node needs."""

    def __init__(self, run: str, run_id: str, bundle: str, is_wanted: Callable[[], bool]) -> None:
        self._files, self._run_id, self._bundle, self._is_wanted = NodeFiles(run), run_id, bundle, is_wanted
        self._follower: LogFollower | None = None
        self._claim: IO[str] | None = None
        self._standby: Keeper | None = None

    def greet(self) -> Json:
        return {}

    def survey(self, job: Json, health: Json, probe_cuda: bool, inputs: list[str]) -> Json:
        """A thorough look, which disturbs nothing that runs."""
        self._take_claim()
        survey.require_launchable(job)
        latest = self._files.latest()
        ours = processes.members(latest["id"]) if latest.get("id", "").startswith(self._run_id) else {}
        return {
            **survey.of_gpus(health, ours),
            **survey.of_paths(job, inputs),
            "cuda_problem": survey.cuda_problem(job) if probe_cuda else None,
            "logind": logind.threats(),
            "other_runs": self._files.other_runs(),
            "finished": bool(latest.get("finished")),
            "done_file": survey.modified(job["done_file"], job["chdir"]) is not None,
        }

    def prepare(self, job: Json, datasets: dict[str, str], patience: float) -> Json:
        """Make ready for a launch. Ranks may be left from an attempt that ended while this node was out of reach."""
        self._take_claim()
        if (earlier := self._files.latest().get("id", "")).startswith(self._run_id):
            self.clear(earlier, patience)
        survey.require_launchable(job)
        local_pins(datasets)
        return {"address": own_address(), "free_port": _free_port()}

    def launch(self, attempt_id: str, command: list[str], env: Json, job: Json, datasets: dict[str, str]) -> Json:
        if self._files.latest().get("id") != attempt_id:
            self._take_claim()
            pins = local_pins(datasets)
            env = {name: pinned(value, pins) for name, value in env.items()}
            env.update({processes.MARK: attempt_id, "GPUFLEET_MEMORY": str(memory_folder(self._run_id))})
            if job["trainkit"]:
                inherited = env.get("PYTHONPATH") or (None if job["wrapper"] else os.environ.get("PYTHONPATH"))
                env["PYTHONPATH"] = os.pathsep.join(filter(None, [inherited, self._bundle]))
            command = wrapped(job["wrapper"], [pinned(word, pins) for word in command], env)
            launch = {"run": self._files.run, "id": attempt_id, "command": command, "env": env, "chdir": job["chdir"]}
            self._keeper_for(attempt_id).launch(launch)
        return {"log": str(self._files.log(attempt_id))}

    def watch(self, attempt_id: str, seconds: float, job: Json, under_way: bool) -> Json:
        """The attempt's state, as soon as it has ended or made its first step, or after `seconds`."""
        with suppress(FleetError, OSError):  # a new connection has no claim yet
            self._take_claim()
        if under_way:  # not sooner, as it would slow the ranks' own start
            self._stand_by(attempt_id, job)
        path = self._files.log(attempt_id)
        if not self._follower or self._follower.path != path:
            self._follower = LogFollower(path, CrashLog(job["nan_pattern"], job["progress_pattern"]))
        follower, deadline = self._follower, time.monotonic() + seconds
        starting, step = follower.log.advances < 2, follower.log.step
        while (state := self._state_of(attempt_id, follower))["running"] and time.monotonic() < deadline:
            if self._is_wanted() or (starting and follower.log.step != step):
                break
            time.sleep(_POLL)
        follower.catch_up(to_the_end=not state["running"])
        cause, evidence = follower.log.cause()
        return {
            **state,
            "log": str(path),
            "log_size": follower.size,
            "step": follower.log.step,
            "progress": follower.log.progress,
            "heartbeat": survey.modified(job["heartbeat_file"], job["chdir"]),
            "done_file": survey.modified(job["done_file"], job["chdir"]) is not None,
            "frozen": [] if seconds else frozen(attempt_id),
            "nan": follower.log.reports_nan,
            "cause": cause,
            "evidence": evidence or follower.last_line,
            "warning": follower.warning,
        }

    def ask_to_stop(self, attempt_id: str, signal_name: str, grace: float) -> Json:
        """The signal goes to the ranks themselves, as torchrun would allow them only 30 s."""
        if ranks := ranks_of(attempt_id):
            processes.send(ranks, signal.Signals[signal_name])
            self._await_release(grace)
        return {}

    def clear(self, attempt_id: str, patience: float) -> Json:
        """End the attempt's processes, and return only when they have let go of their GPUs."""
        latest, deadline = self._files.latest(), time.monotonic() + patience
        keeper = latest["keeper"] if latest.get("id") == attempt_id else None
        while True:  # a keeper that is just starting may yet start torchrun
            left = processes.kill_all(attempt_id, spare=keeper, patience=deadline - time.monotonic())
            if not left and (not keeper or self._await_release(0.5)):
                return {}
            if time.monotonic() > deadline:
                message = f"Processes of the run outlived SIGKILL for {patience:.0f} s{f': {left}' if left else ''}."
                raise FleetError("rank_unkillable", f"{message} They still hold their GPUs.", "Reboot the node.")

    def hold(self) -> Json:
        self._files.hold.parent.mkdir(parents=True, exist_ok=True)
        self._files.hold.touch()
        return {"folder": str(self._files.hold.parent)}

    def release(self, finished: bool, patience: float) -> Json:
        """The run is over. `finished` lets an orchestrator without the journal know not to train it again."""
        self._dismiss_standby()
        self._take_claim()
        if (last := self._files.latest().get("id", "")).startswith(self._run_id):
            self.clear(last, patience)
            if finished:
                self._files.record({**self._files.latest(), "finished": True})
        shutil.rmtree(memory_folder(self._run_id), ignore_errors=True)
        self._files.hold.unlink(missing_ok=True)
        return {}

    def _take_claim(self) -> None:
        self._claim = self._claim or self._files.claim(self._run_id)

    def _state_of(self, attempt_id: str, follower: LogFollower) -> Json:
        kept, latest = self._files.is_kept(), self._files.latest()
        follower.catch_up()
        if follower.closing:
            # A rank that handles SIGTERM, and waits in a collective for the dead one, would cost 30 s.
            processes.send([pid for pid in ranks_of(attempt_id) if pid in follower.closing], signal.SIGKILL)
            follower.closing.clear()
        if latest.get("id") != attempt_id:
            return {"launched": False, "running": False, "exit_code": None}
        exit_code = latest.get("exit_code")
        if exit_code is None and kept and follower.torchrun_gave_up:
            follower.torchrun_gave_up = not ranks_of(attempt_id)
            exit_code = 1 if follower.torchrun_gave_up else None  # it takes a second more to exit
        return {"launched": True, "running": kept and exit_code is None, "exit_code": exit_code}

    def _await_release(self, seconds: float) -> bool:
        deadline = time.monotonic() + seconds
        while (kept := self._files.is_kept()) and time.monotonic() < deadline:
            time.sleep(_POLL)
        return not kept

    def _stand_by(self, attempt_id: str, job: Json) -> None:
        if job["standby"] and not job["wrapper"] and not self._standby:
            self._standby = Keeper(self._bundle, f"{self._run_id}-{int(attempt_id.rpartition('-')[2]) + 1}", job)

    def _keeper_for(self, attempt_id: str) -> Keeper:
        if self._standby and self._standby.attempt_id == attempt_id and self._standby.is_alive():
            keeper, self._standby = self._standby, None
            return keeper
        self._dismiss_standby()
        return Keeper(self._bundle, attempt_id)

    def _dismiss_standby(self) -> None:
        if self._standby:
            self._standby.dismiss()
        self._standby = None


def _free_port() -> int:
    with socket.socket() as listener:
        listener.bind(("", 0))
        return int(listener.getsockname()[1])
