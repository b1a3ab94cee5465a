"""The supervisor's hands on a node. Each of its methods is a request that can be repeated safely."""

from __future__ import annotations

import base64
import os
import shutil
import signal
import socket
import time
from contextlib import suppress
from typing import IO, Protocol

from ..._common import processes
from ..._common.findings import FleetError, Json
from ..._common.network import own_address
from ..._dataset.pinning import local_pins, pinned
from ..checkpoints.node.service import CheckpointService, require_free
from ..checkpoints.protocol import Session
from ..protocol import Job, Ready, Recalled, Report, RunNote
from ..torchrun import node_rank_in, wrapped
from . import code, logind, observed, places, survey
from .files import NodeFiles, memory_folder
from .keeper import Keeper, Launch, keeper_of
from .reporting import Reporter

_POLL = 0.02  # seconds


class Caller(Protocol):
    def is_wanted(self) -> bool: ...

    def pulse(self) -> None: ...


class Agent:
    def __init__(self, run: str, run_id: str, owner: str, bundle: str, caller: Caller) -> None:
        self._files = NodeFiles(run)
        self._run_id = run_id
        self._owner = owner
        self._bundle = bundle
        self._caller = caller
        self._reporter: Reporter | None = None
        self._claim: IO[str] | None = None
        self._standby: Keeper | None = None
        self._checkpoints: CheckpointService | None = None

    def greet(self) -> None:
        pass

    def recall(self) -> Recalled:
        """What is here of a run of this name, whoever started it."""
        record = self._files.latest()
        is_running = "id" in record and keeper_of(record["id"]) is not None
        commands = map(processes.command_of, processes.members(record["id"])) if is_running else []
        node_ranks = [rank for rank in map(node_rank_in, commands) if rank is not None]
        return Recalled(
            record=record,
            running=is_running,
            claimed=self._files.is_claimed(),
            node_rank=next(iter(node_ranks), None),
        )

    def survey(self, job: Job, health: Json, probe_cuda: bool, inputs: list[str]) -> Json:
        """A thorough look, which disturbs nothing that runs."""
        self._take_claim()
        job = self._located(job)
        if job["checkpoint_dir"]:
            folder = places.checkpoint_folder(job["checkpoint_dir"], job["chdir"])
            require_free(folder, self._files, self._run_id)
        has_done_file = survey.modified(job["done_file"], job["chdir"]) is not None
        if job["code"] and not code.is_installed(self._files.run, job["code"]):
            job = survey.before_code_arrives(job, places.code_folder(self._files.run))
        survey.require_launchable(job)
        latest = self._files.latest()
        ours = processes.members(latest["id"]) if self._is_ours(latest.get("id")) else {}
        return {
            **survey.of_gpus(health, ours),
            **survey.of_paths(job, inputs),
            "cuda_problem": survey.cuda_problem(job) if probe_cuda else None,
            "logind": logind.threats(),
            "other_runs": self._files.other_runs(),
            "finished": bool(latest.get("finished")),
            "succeeded": "note" in latest and self._last_success() is not None,
            "done_file": has_done_file,
        }

    def prepare(self, job: Job, datasets: dict[str, str], patience: float) -> Ready:
        """Ranks may be left from an attempt that ended while this node was out of reach."""
        self._take_claim()
        earlier = self._files.latest().get("id", "")
        if self._is_ours(earlier):
            self.clear(earlier, patience)
        job = self._located(job)
        has_code = self.has_code(job["code"])
        if has_code:
            survey.require_launchable(job)
        local_pins(datasets)
        return Ready(
            address=own_address(),
            free_port=_free_port(),
            succeeded=self._last_success(),
            done_file=survey.modified(job["done_file"], job["chdir"]) is not None,
            has_code=has_code,
        )

    def has_code(self, digest: str | None) -> bool:
        return digest is None or code.is_installed(self._files.run, digest)

    def install_code(self, digest: str, archive: str) -> str | None:
        """Returns where it moved files of the script's that were in the way."""
        self._take_claim()
        if self._files.is_kept():
            message = "An attempt is still running here, so its code was left as it is."
            raise FleetError("host_in_use", message, "Stop the run.")
        return code.install(self._files.run, digest, base64.b64decode(archive))

    def launch(
        self, attempt_id: str, command: list[str], env: dict[str, str], job: Job, note: RunNote
    ) -> str:
        """Returns the path of the attempt's log."""
        if self._files.latest().get("id") != attempt_id:
            self._take_claim()
            observed.forget_earlier(attempt_id)
            launch = self._launch_of(attempt_id, command, env, self._located(job), note)
            self._keeper_for(attempt_id).launch(launch)
        return str(self._files.log(attempt_id))

    def watch(self, attempt_id: str, seconds: float, job: Job, under_way: bool) -> Report:
        """The attempt's state, as soon as it has ended or made its first step, or after `seconds`."""
        with suppress(OSError):  # a full disk is no reason not to watch
            self._take_claim()
        job = self._located(job)
        if under_way:  # not sooner, as it would slow the ranks' own start
            self._stand_by(attempt_id, job)
        if not self._reporter or self._reporter.attempt_id != attempt_id:
            self._reporter = Reporter(self._files, attempt_id, job)
        return self._reporter.report(job, seconds, self._caller.is_wanted)

    def checkpoints(self, session: Session, request: str, arguments: dict[str, object]) -> object:
        if not self._checkpoints or self._checkpoints.session != session:
            self._checkpoints = CheckpointService(
                self._files, self._run_id, session, self._caller.pulse
            )
        return getattr(self._checkpoints, request)(**arguments)

    def ask_to_stop(self, attempt_id: str, signal_name: str, grace: float) -> None:
        """The signal goes to the ranks themselves, as torchrun would allow them only 30 s."""
        if ranks := processes.ranks_of(attempt_id):
            self._files.note_interrupted(attempt_id)
            processes.send(ranks, signal.Signals[signal_name])
            self._await_keepers_end(attempt_id, grace)

    def clear(self, attempt_id: str, patience: float) -> None:
        """End the attempt's processes, and return only when they have let go of their GPUs."""
        if processes.ranks_of(attempt_id):
            self._files.note_interrupted(attempt_id)
            processes.ask_ranks_to_end(attempt_id)
        deadline = time.monotonic() + patience
        while True:  # a keeper that is just starting may yet start torchrun
            keeper = keeper_of(attempt_id)
            left = processes.kill_all(
                attempt_id, spare=keeper, patience=deadline - time.monotonic()
            )
            if not left and self._await_keepers_end(attempt_id, 0.5):
                return
            if time.monotonic() > deadline:
                message = f"Processes of the run outlived SIGKILL for {patience:.0f} s{f': {left}' if left else ''}."
                raise FleetError(
                    "rank_unkillable", f"{message} They still hold their GPUs.", "Reboot the node."
                )

    def hold(self, across_restart: bool) -> str:
        """Keeps the placeholder pod alive, and returns the folder that it watches."""
        self._files.hold.parent.mkdir(parents=True, exist_ok=True)
        if across_restart:
            self._files.restart_hold.touch()
        else:
            self._files.hold.touch()
            self._files.restart_hold.unlink(missing_ok=True)
        return str(self._files.hold.parent)

    def release(self, finished: bool, patience: float) -> None:
        """The run is over. `finished` lets an orchestrator without the journal know not to train it again."""
        self._dismiss_standby()
        self._take_claim()
        last = self._files.latest().get("id", "")
        if self._is_ours(last):
            self.clear(last, patience)
            if finished:
                self._files.record({**self._files.latest(), "finished": True})
        shutil.rmtree(memory_folder(self._run_id), ignore_errors=True)
        shutil.rmtree(observed.folder_of(self._run_id), ignore_errors=True)
        self._files.hold.unlink(missing_ok=True)

    def _is_ours(self, attempt_id: str | None) -> bool:
        return attempt_id is not None and attempt_id.startswith(self._run_id)

    def _located(self, job: Job) -> Job:
        chdir = places.working_folder(
            self._files.run, job["chdir"], has_code=job["code"] is not None
        )
        return {**job, "chdir": chdir}

    def _last_success(self) -> str | None:
        latest = self._files.latest()
        if latest.get("exit_code") == 0 and not self._files.was_interrupted(latest["id"]):
            return latest["id"]
        return None

    def _take_claim(self) -> None:
        if not self._claim or not os.path.exists(self._claim.name):
            self._claim = self._files.claim(self._run_id, self._owner)

    def _launch_of(
        self, attempt_id: str, command: list[str], env: dict[str, str], job: Job, note: RunNote
    ) -> Launch:
        pins = local_pins(note["datasets"])
        env = {name: pinned(value, pins) for name, value in env.items()}
        command = [pinned(word, pins) for word in command]
        env[processes.MARK] = attempt_id
        env["GPUFLEET_MEMORY"] = str(memory_folder(self._run_id))
        if job["code"]:
            env["GPUFLEET_CODE"] = str(places.code_folder(self._files.run))

        python_path = [env.get("PYTHONPATH")]
        if "PYTHONPATH" not in env and not job["wrapper"]:
            python_path = [os.environ.get("PYTHONPATH")]
        if job["trainkit"]:
            python_path.append(self._bundle)
        observer = observed.python_path(self._bundle) if job["observe"] else None
        if observer:
            env.update(observed.variables(attempt_id))
        if observer and not job["wrapper"]:  # a container's own PYTHONPATH is not known out here
            python_path.insert(0, observer)
        if any(python_path):
            env["PYTHONPATH"] = os.pathsep.join(filter(None, python_path))

        if job["checkpoint_dir"]:
            folder = places.checkpoint_folder(job["checkpoint_dir"], job["chdir"])
            note = {**note, "checkpoint_folder": str(folder)}
        return Launch(
            run=self._files.run,
            id=attempt_id,
            command=wrapped(job, command, env, observer),
            env=env,
            chdir=job["chdir"],
            note=note,
        )

    def _await_keepers_end(self, attempt_id: str, seconds: float) -> bool:
        keeper = keeper_of(attempt_id)
        deadline = time.monotonic() + seconds
        while keeper and processes.is_alive(keeper):
            if time.monotonic() > deadline:
                return False
            time.sleep(_POLL)
        return True

    def _stand_by(self, attempt_id: str, job: Job) -> None:
        if job["standby"] and not job["wrapper"] and not self._standby:
            next_number = int(attempt_id.rpartition("-")[2]) + 1
            self._standby = Keeper(self._bundle, f"{self._run_id}-{next_number}", job)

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
