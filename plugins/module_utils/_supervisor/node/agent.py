"""Acts for the supervisor on one node. `AgentCalls` in protocol.py says what each call promises."""

from __future__ import annotations

import base64
import os
import shutil
import signal
import socket
import tempfile
import time
from collections.abc import Mapping
from contextlib import suppress
from pathlib import Path
from typing import IO, Protocol

from ..._common import processes
from ..._common.findings import FleetError
from ..._common.network import own_address
from ..._common.torchrun import node_rank_in
from ..._dataset.pinning import current_digests, local_pins, pinned
from ..._gpu.driver_container import DriverContainer
from ..._gpu.health.protocol import HealthOptions
from ..checkpoints.node.service import CheckpointService, require_free
from ..checkpoints.protocol import Session
from ..moves.node.service import CarryService
from ..protocol import AgentCalls, Hold, Job, Ready, Recalled, Report, RunNote, Sender, Survey
from ..torchrun import wrapped
from ..vitals.node.lookout import Lookout
from . import code, logind, observed, places, survey
from .files import NodeFiles, memory_folder
from .keeper import Launch, keeper_of
from .next_keeper import NextKeeper
from .reporting import Reporter

_POLL = 0.02  # seconds
_KEEPERS_LAST_WORD = 0.5  # seconds for it to record the end, once all else is gone


class Caller(Protocol):
    """The connection, as a long call sees it."""

    def is_wanted(self) -> bool:
        """Whether the supervisor has given up on this request, and sent another."""

    def pulse(self) -> None:
        """Tells the supervisor of progress. Raises FleetError if it no longer waits."""


class Agent(AgentCalls):
    def __init__(self, sender: Sender, bundle: str, caller: Caller) -> None:
        self._files = NodeFiles(sender["run"])
        self._run_id = sender["run_id"]
        self._owner = sender["owner"]
        self._check_mode = sender["check_mode"]
        self._bundle = bundle
        self._caller = caller
        self._reporter: Reporter | None = None
        self._lookout = Lookout(self._files.folder)
        self._claim: IO[str] | None = None
        self._cleared: str | None = None  # the attempt last seen to be gone, since any launch
        self._next_keeper = NextKeeper(bundle)
        self._checkpoints: CheckpointService | None = None
        self._carry: CarryService | None = None

    def greet(self) -> None:
        pass

    def recall(self) -> Recalled:
        record = self._files.latest()
        is_running = "id" in record and keeper_of(record["id"]) is not None
        node_rank = None
        if is_running:
            node_rank = _node_rank_of(record["id"])
        return Recalled(
            record=record,
            running=is_running,
            claimed=self._files.is_claimed(),
            node_rank=node_rank,
        )

    def survey(
        self, *, job: Job, health: HealthOptions, probe_cuda: bool, inputs: list[str]
    ) -> Survey:
        if not self._check_mode:
            self._take_claim()
            return self._survey(job, health, probe_cuda, inputs, scratch=None)

        self._files.require_unclaimed(self._run_id, self._owner)
        probe_cuda = probe_cuda and not job["wrapper"]  # which might pull an image
        with tempfile.TemporaryDirectory() as scratch:
            return self._survey(job, health, probe_cuda, inputs, Path(scratch))

    def _survey(
        self,
        job: Job,
        health: HealthOptions,
        probe_cuda: bool,
        inputs: list[str],
        scratch: Path | None,
    ) -> Survey:
        """With a `scratch` folder, it writes nowhere else."""
        job = self._with_working_folder(job)
        if job["checkpoint_dir"]:
            folder = places.checkpoint_folder(job["checkpoint_dir"], job["chdir"])
            require_free(folder, self._files, self._run_id, tidy=not scratch)
        has_done_file = survey.has_done_file(job)
        if job["code"] and not code.is_installed(self._files.run, job["code"]):
            code_folder = places.code_folder(self._files.run)
            job = survey.before_code_arrives(job, code_folder, scratch)
        survey.require_launchable(job)

        latest = self._files.latest()
        our_pids: list[int] = []
        if self._is_ours(latest.get("id")):
            our_pids = list(processes.members(latest["id"]))
        gpus = survey.of_gpus(health, our_pids)
        inputs_present = survey.inputs_present(job, inputs)
        datasets = current_digests([*job["command"], *job["env"].values()])
        cuda_problem = None
        if probe_cuda:
            env = self._with_driver(job, job["env"], scratch)
            cuda_problem = survey.cuda_problem({**job, "env": env})
        return Survey(
            gpus=gpus.total,
            gpu_users=gpus.users,
            faults=gpus.faults,
            inputs=inputs_present,
            datasets=datasets,
            cuda_problem=cuda_problem,
            cuda_fix=survey.cuda_fix(job) if cuda_problem else None,
            logind=logind.threats(),
            other_runs=self._files.other_runs(),
            finished=latest.get("finished", False),
            # The first release left no note, and no sign that it had interrupted an attempt.
            succeeded="note" in latest and self._last_success() is not None,
            done_file=has_done_file,
        )

    def prepare(self, *, job: Job, datasets: dict[str, str], patience: float) -> Ready:
        self._take_claim()
        # Ranks may be left from an attempt that ended while this node was out of reach.
        earlier = self._files.latest().get("id", "")
        if self._is_ours(earlier) and earlier != self._cleared:
            self.clear(attempt_id=earlier, patience=patience)
        job = self._with_working_folder(job)
        has_code = self.has_code(digest=job["code"])
        if has_code:
            survey.require_launchable(job)
        local_pins(datasets)  # raises if one of them is not here
        return Ready(
            address=own_address(),
            free_port=_free_port(),
            succeeded=self._last_success(),
            done_file=survey.has_done_file(job),
            has_code=has_code,
        )

    def has_code(self, *, digest: str | None) -> bool:
        return digest is None or code.is_installed(self._files.run, digest)

    def install_code(self, *, digest: str, archive: str) -> str | None:
        self._take_claim()
        if self._files.is_kept():
            message = "An attempt is still running here, so its code was left as it is."
            raise FleetError("host_in_use", message, "Stop the run.")
        return code.install(self._files.run, digest, base64.b64decode(archive))

    def launch(
        self, *, attempt_id: str, command: list[str], env: dict[str, str], job: Job, note: RunNote
    ) -> str:
        if self._files.latest().get("id") != attempt_id:
            self._take_claim()
            self._cleared = None
            has_stepped = self._reporter is not None and self._reporter.steps_seen() > 0
            observed.forget_earlier(attempt_id)
            job = self._with_working_folder(job)
            launch = self._launch_of(attempt_id, command, env, job, note)
            self._next_keeper.take(attempt_id, has_stepped=has_stepped).launch(launch)
        return str(self._files.log(attempt_id))

    def watch(
        self,
        *,
        attempt_id: str,
        seconds: float,
        job: Job,
        under_way: bool,
        inspect: bool = False,
        ask_nccl: bool = False,
        health: HealthOptions | None = None,
    ) -> Report:
        with suppress(OSError):  # a full disk is no reason not to watch
            self._take_claim()
        job = self._with_working_folder(job)
        if under_way:
            with suppress(OSError):  # the next attempt then starts without one
                self._stand_by(attempt_id, job)
        if not self._reporter or self._reporter.attempt_id != attempt_id:
            self._reporter = Reporter(self._files, attempt_id, job)
        report = self._reporter.report(job, seconds, self._caller.is_wanted)
        report["inspection"] = self._reporter.inspector.news(inspect=inspect, ask_nccl=ask_nccl)
        if health:
            is_last = not seconds
            report["vitals"] = self._lookout.vitals(
                attempt_id, job, health, report, is_last=is_last
            )
        return report

    def checkpoints(
        self, *, session: Session, request: str, arguments: Mapping[str, object]
    ) -> object:
        if not self._checkpoints or self._checkpoints.session != session:
            self._checkpoints = CheckpointService(
                self._files, self._run_id, session, self._caller.pulse
            )
        return getattr(self._checkpoints, request)(**arguments)

    def carry(self, *, job: Job, request: str, arguments: Mapping[str, object]) -> object:
        if not self._carry:
            chdir = self._with_working_folder(job)["chdir"]
            self._carry = CarryService(self._files, self._run_id, chdir, self._caller.pulse)
        return getattr(self._carry, request)(**arguments)

    def ask_to_stop(self, *, attempt_id: str, signal_name: str, grace: float) -> None:
        # The signal goes to the ranks themselves, as torchrun would allow them only 30 s.
        ranks = processes.ranks_of(attempt_id)
        if not ranks:
            return
        if not self._files.was_interrupted(attempt_id):  # a second signal could tear a save
            self._files.note_interrupted(attempt_id)
            processes.send(ranks, signal.Signals[signal_name])
        self._await_keepers_end(attempt_id, grace)

    def clear(self, *, attempt_id: str, patience: float) -> None:
        if processes.ranks_of(attempt_id):
            self._files.note_interrupted(attempt_id)
            processes.ask_ranks_to_end(attempt_id)
        deadline = time.monotonic() + patience
        while True:  # a keeper that is just starting may yet start torchrun
            keeper = keeper_of(attempt_id)
            seconds_left = deadline - time.monotonic()
            survivors = processes.kill_all(attempt_id, spare=keeper, patience=seconds_left)
            if not survivors and self._await_keepers_end(attempt_id, _KEEPERS_LAST_WORD):
                self._cleared = attempt_id
                return
            if time.monotonic() > deadline:
                raise _unkillable(survivors, patience)

    def hold(self, *, across_restart: bool) -> str:
        self._files.hold.parent.mkdir(parents=True, exist_ok=True)
        if across_restart:
            self._files.restart_hold.touch()
        else:
            self._files.hold.touch()
            self._files.restart_hold.unlink(missing_ok=True)
        return str(self._files.hold.parent)

    def look_at_hold(self) -> Hold:
        return self._files.hold_state()

    def let_go(self) -> Hold:
        if not self._files.is_kept():
            self._files.hold.unlink(missing_ok=True)
            self._files.restart_hold.unlink(missing_ok=True)
        return self._files.hold_state()

    def release(self, *, finished: bool, patience: float) -> None:
        self._next_keeper.dismiss()
        self._take_claim()
        last = self._files.latest().get("id", "")
        if self._is_ours(last):
            self.clear(attempt_id=last, patience=patience)
            if finished:
                self._files.record({**self._files.latest(), "finished": True})
        shutil.rmtree(memory_folder(self._run_id), ignore_errors=True)
        shutil.rmtree(observed.folder_of(self._run_id), ignore_errors=True)
        self._files.hold.unlink(missing_ok=True)

    def _is_ours(self, attempt_id: str | None) -> bool:
        return attempt_id is not None and attempt_id.startswith(self._run_id)

    def _with_working_folder(self, job: Job) -> Job:
        has_code = job["code"] is not None
        chdir = places.working_folder(self._files.run, job["chdir"], has_code=has_code)
        return {**job, "chdir": chdir}

    def _with_driver(
        self, job: Job, env: dict[str, str], links: Path | None = None
    ) -> dict[str, str]:
        """A wrapper's container runtime brings the driver in by itself."""
        if job["wrapper"]:
            return env
        if links is None:
            self._files.make_folder()
            links = self._files.driver_links
        return DriverContainer().lend_libraries(env, links)

    def _last_success(self) -> str | None:
        latest = self._files.latest()
        attempt_id = latest.get("id")
        if attempt_id is None or latest.get("exit_code") != 0:
            return None
        if self._files.was_interrupted(attempt_id):
            return None
        return attempt_id

    def _take_claim(self) -> None:
        if not self._claim or not os.path.exists(self._claim.name):
            self._claim = self._files.claim(self._run_id, self._owner)

    def _launch_of(
        self, attempt_id: str, command: list[str], env: dict[str, str], job: Job, note: RunNote
    ) -> Launch:
        pins = local_pins(note["datasets"])
        env = {name: pinned(value, pins) for name, value in env.items()}
        env = self._with_driver(job, env)
        command = [pinned(word, pins) for word in command]
        env[processes.MARK] = attempt_id
        env["GPUFLEET_MEMORY"] = str(memory_folder(self._run_id))
        if job["code"]:
            env["GPUFLEET_CODE"] = str(places.code_folder(self._files.run))

        observer = None
        if job["observe"]:
            observer = observed.python_path(self._bundle)
            env.update(observed.variables(attempt_id))
        python_path = self._python_path(job, env, observer)
        if python_path:
            env["PYTHONPATH"] = python_path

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

    def _python_path(self, job: Job, env: dict[str, str], observer: str | None) -> str:
        if job["wrapper"]:
            # A container's own PYTHONPATH is not known out here, so `wrapped` adds the observer.
            folders = [env.get("PYTHONPATH")]
        else:
            folders = [observer, env.get("PYTHONPATH", os.environ.get("PYTHONPATH"))]
        if job["trainkit"]:
            folders.append(self._bundle)
        return os.pathsep.join(filter(None, folders))

    def _await_keepers_end(self, attempt_id: str, seconds: float) -> bool:
        keeper = keeper_of(attempt_id)
        deadline = time.monotonic() + seconds
        while keeper and processes.is_alive(keeper):
            if time.monotonic() > deadline:
                return False
            time.sleep(_POLL)
        return True

    def _stand_by(self, attempt_id: str, job: Job) -> None:
        if not job["standby"] or job["wrapper"]:
            self._next_keeper.dismiss()  # it may have been turned off just now
        elif self._next_keeper.is_wanted():
            # The loader reads its path when a process starts, so the launch would be too late.
            job = {**job, "env": self._with_driver(job, job["env"])}
            self._next_keeper.start(attempt_id, job)


def _node_rank_of(attempt_id: str) -> int | None:
    for pid in processes.members(attempt_id):
        node_rank = node_rank_in(processes.command_of(pid))
        if node_rank is not None:
            return node_rank
    return None


def _unkillable(survivors: list[int], patience: float) -> FleetError:
    seen = f"Processes of the run outlived SIGKILL for {patience:.0f} s"
    if survivors:
        seen += f": {survivors}"
    return FleetError("rank_unkillable", f"{seen}. They still hold their GPUs.", "Reboot the node.")


def _free_port() -> int:
    with socket.socket() as listener:
        listener.bind(("", 0))
        return int(listener.getsockname()[1])
