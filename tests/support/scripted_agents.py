"""Hosts and their agents as a test scripts them, behind a stand-in for ssh. See scripted_run.py."""

import asyncio
import json
import math
import time
from dataclasses import dataclass, field

from ansible_collections.gpufleet.ops.plugins.module_utils._common.findings import FleetError
from ansible_collections.gpufleet.ops.plugins.module_utils._supervisor import link, protocol
from tests.support.scripted_folders import Disk, ScriptedFolder

# Seconds.
_LATENCY = 0.005
_LOGIN = 0.1
_NO_ROUTE_AFTER = 3
_TIME_TO_DIE = 0.3

GPUS = 8
_SIGTERM = -15


@dataclass
class Torchrun:
    """One attempt's processes on one host."""

    training: "Training"
    node_rank: int
    running: bool = True
    exit_code: int | None = None
    cause: str = "none"  # what its log says
    ended: asyncio.Event = field(default_factory=asyncio.Event)

    def end(self, exit_code, cause="none"):
        if not self.running:
            return
        self.running = False
        self.exit_code = exit_code
        if self.cause == "none":
            self.cause = cause
        self.ended.set()


@dataclass
class Training:
    """One attempt, on all of its hosts."""

    id: str
    hosts: list[str]
    start_step: int
    torchruns: dict[str, Torchrun] = field(default_factory=dict)
    steps: int = 0
    stepped_at: float = 0
    seconds_whole: int = 0
    seconds_waiting: int = 0
    is_hung: bool = False  # so that its ranks notice nothing
    is_paused: bool = False  # it takes no steps, but is healthy
    is_doomed: bool = False  # a host has a fault, for which it may be ended
    is_signalled: bool = False
    was_seen_to_train: bool = False  # by the supervisor
    looked_lost: bool = False

    @property
    def is_whole(self):
        running = [torchrun for torchrun in self.torchruns.values() if torchrun.running]
        return len(running) == len(self.hosts)

    @property
    def is_healthy(self):
        if self.is_hung or self.is_doomed or self.is_signalled:
            return False
        has_fault = any(torchrun.cause != "none" for torchrun in self.torchruns.values())
        return self.is_whole and not has_fault

    def end(self, exit_code, cause="none"):
        for torchrun in self.torchruns.values():
            torchrun.end(exit_code, cause)


class Host:
    def __init__(self, name):
        self.name = name
        self.latency = _LATENCY
        self.is_on = True
        self.is_cut_off = False  # from the orchestrator alone
        self.boots = 0
        self.silent_since = None
        self.longest_silence = 0  # since its last launch
        self.torchrun = None  # the last, whose record outlives a reboot
        self.gpu_users = []  # that are not the run's
        self.lacks = []  # paths
        self.carry = None  # answers the CarryCalls, if trainkit has a folder here
        self.disk = Disk(name)  # for checkpoint_dir; several hosts may be given the same
        self.bytes_carried = 0  # of requests and replies
        self.connections = 0
        self.is_released = False
        self.knows_it_finished = False
        self.inspect = None  # gives an Inspection, from the training and `ask_nccl`
        self.amend = lambda report, training: None  # a test's own additions to each report
        self._answers = asyncio.Event()
        self._answers.set()

    def note_change(self):
        if self.is_on and not self.is_cut_off:
            self.longest_silence = self.silence()
            self.silent_since = None
            self._answers.set()
        elif self.silent_since is None:
            self.silent_since = time.monotonic()
            self._answers.clear()

    def silence(self):
        """The longest time for which it has not answered since its last launch."""
        if self.silent_since is None:
            return self.longest_silence
        return max(self.longest_silence, time.monotonic() - self.silent_since)

    async def carry_a_line(self):
        await asyncio.sleep(self.latency)
        await self._answers.wait()


class ScriptedAgent:
    """Keeps the promises of AgentCalls. Its waits are coroutines."""

    def __init__(self, run, host):
        self._run = run
        self._host = host

    async def greet(self):
        pass

    async def survey(self, *, job, health, probe_cuda, inputs):
        return protocol.Survey(
            gpus=GPUS,
            gpu_users=self._host.gpu_users,
            faults={},
            inputs=[path for path in inputs if path not in self._host.lacks],
            datasets={},
            cuda_problem=None,
            logind=[],
            other_runs=[],
            finished=self._host.knows_it_finished,
            succeeded=self._last_success() is not None,
            done_file=self._has_done_file(job),
        )

    async def prepare(self, *, job, datasets, patience):
        await self._clear_the_last()
        return protocol.Ready(
            address=self._host.name,
            free_port=29500,
            succeeded=self._last_success(),
            done_file=self._has_done_file(job),
            has_code=True,
        )

    async def launch(self, *, attempt_id, command, env, job, note):
        if self._torchrun_of(attempt_id) is None:
            self._run.start_torchrun(self._host, attempt_id, command, note["hosts"])
        return f"/logs/{attempt_id}.log"

    async def watch(self, *, attempt_id, seconds, job, under_way, inspect, ask_nccl, health):
        report = protocol.lost_report("")
        report.update(cause="none", log=f"/logs/{attempt_id}.log")
        torchrun = self._torchrun_of(attempt_id)
        if torchrun is None:
            report.update(launched=False)
            return report
        await _wait_for_end(torchrun, seconds)
        training = torchrun.training
        if training.steps > 1:  # a report before this one has then shown a step
            training.was_seen_to_train = True
        report.update(
            running=torchrun.running,
            exit_code=torchrun.exit_code,
            ranks=[self._rank_report(training)],
            done_file=self._has_done_file(job),
            log_size=training.steps,
            nan=torchrun.cause == "nan",
            cause=torchrun.cause,
            evidence=f"The log says {torchrun.cause}.",
        )
        if inspect and self._host.inspect:
            report.update(inspection=self._host.inspect(training, ask_nccl))
        self._host.amend(report, training)
        return report

    async def checkpoints(self, *, session, request, arguments):
        return getattr(ScriptedFolder(self._run.hosts, self._host), request)(**arguments)

    async def carry(self, *, job, request, arguments):
        if request == "leases" and self._host.carry is None:
            return {}
        return getattr(self._host.carry, request)(**arguments)

    async def ask_to_stop(self, *, attempt_id, signal_name, grace):
        torchrun = self._torchrun_of(attempt_id)
        if torchrun:
            self._run.note_stop_signal(torchrun.training)
        await self.clear(attempt_id=attempt_id, patience=grace)

    async def clear(self, *, attempt_id, patience):
        torchrun = self._torchrun_of(attempt_id)
        if torchrun and torchrun.running:
            self._run.require_cause_to_end(torchrun.training)
            torchrun.training.is_signalled = True
            asyncio.get_running_loop().call_later(_TIME_TO_DIE, torchrun.end, _SIGTERM)
            await torchrun.ended.wait()

    async def release(self, *, finished, patience):
        await self._clear_the_last()
        self._host.is_released = True
        self._host.knows_it_finished = finished

    async def _clear_the_last(self):
        if self._host.torchrun:
            await self.clear(attempt_id=self._host.torchrun.training.id, patience=math.inf)

    def _torchrun_of(self, attempt_id):
        torchrun = self._host.torchrun
        if torchrun and torchrun.training.id == attempt_id:
            return torchrun
        return None

    def _last_success(self):
        torchrun = self._host.torchrun
        if torchrun and torchrun.exit_code == 0:
            return torchrun.training.id
        return None

    def _has_done_file(self, job):
        """Rank 0 writes it to its own disk."""
        finished = self._run.finished
        return bool(job["done_file"] and finished and finished.hosts[0] == self._host.name)

    def _rank_report(self, training):
        rank = protocol.RankReport(
            rank=self._host.torchrun.node_rank,
            steps=training.steps,
            collectives=training.steps,
            start="unknown",
            start_step=0,
            first_step_ago=None,
            last_step_ago=None,
            uses_trainkit=self._run.saves_on_stop,
            is_exiting=False,
        )
        if training.steps:
            rank.update(start="fresh", first_step_ago=training.steps - 1, last_step_ago=0)
        if training.steps and training.start_step:
            rank.update(start="resumed", start_step=training.start_step)
        return rank


async def _wait_for_end(torchrun, seconds):
    try:
        async with asyncio.timeout(seconds):
            await torchrun.ended.wait()
    except TimeoutError:
        pass


class ScriptedSsh:
    """Stands in for the process that a Link talks to."""

    def __init__(self, run, host):
        self.stdin = self
        self.stdout = asyncio.StreamReader(limit=link._LONGEST_REPLY)
        self._run = run
        self._host = host
        self._requests = asyncio.Queue()
        self._serving = asyncio.ensure_future(self._serve())
        self._serving.add_done_callback(self._note_end)
        host.connections += 1

    def write(self, lines):
        request = lines.splitlines()[-1]  # the bundle comes before the first
        self._host.bytes_carried += len(request)
        self._requests.put_nowait(json.loads(request))

    def kill(self):
        self._serving.cancel()

    async def wait(self):
        pass

    def close(self):
        pass

    async def wait_closed(self):
        pass

    def _note_end(self, _serving):
        self._host.connections -= 1

    async def _serve(self):
        try:
            await self._log_in_and_answer()
        except Exception as error:  # a fault of the test's, which must not pass for a lost host
            self._run.broken.append(repr(error))
        self.stdout.feed_eof()

    async def _log_in_and_answer(self):
        host = self._host
        await asyncio.sleep(_LOGIN)
        if not host.is_on:
            await asyncio.sleep(_NO_ROUTE_AFTER)
            self.stdout.feed_data(b"ssh: No route to host\n")
            return
        boots = host.boots
        agent = ScriptedAgent(self._run, host)
        while True:
            request = await self._requests.get()
            await host.carry_a_line()
            if host.boots != boots:
                return
            await self._run.note_call(request["call"])
            reply = protocol.ReplyLine(number=request["number"])
            try:
                reply["result"] = await getattr(agent, request["call"])(**request["arguments"])
            except FleetError as error:
                reply["finding"] = error.finding.as_dict()
            await self._run.note_call(request["call"])
            await host.carry_a_line()
            if host.boots != boots:
                return
            line = f"{protocol.REPLY_PREFIX}{json.dumps(reply)}\n".encode()
            host.bytes_carried += len(line)
            self.stdout.feed_data(line)
