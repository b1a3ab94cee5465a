"""The real Supervisor, in process and in virtual time, against hosts that a test scripts.

    run = ScriptedRun(tmp_path)
    run.at(10, run.crash, "b", "cuda_oom")
    journal = run.to_the_end()

The Link is the real one, but for its ssh. Behind that stand a ScriptedAgent and a model of a job
that takes a step a second and saves to shared storage. Whatever the test asserts, `to_the_end`
also fails if the supervisor has broken one of its promises: see the calls of `_require`.
"""

import asyncio
import json
import math
import os
import time
from dataclasses import dataclass, field
from unittest import mock

from ansible_collections.gpufleet.ops.plugins.module_utils._supervisor import link, nodes, protocol
from ansible_collections.gpufleet.ops.plugins.module_utils._supervisor.journal import (
    Journal,
    RunFolder,
)
from ansible_collections.gpufleet.ops.plugins.module_utils._supervisor.supervisor import Supervisor
from tests.support.options import options_of
from tests.support.virtual_time import run_in_virtual_time

SAVE_EVERY = 5  # steps

# Seconds.
_LATENCY = 0.005
_LOGIN = 0.1
_NO_ROUTE_AFTER = 3
_STARTUP = 2  # from the launch to the first step
_TIME_TO_DIE = 0.3
_PEER_GONE_AFTER = 2  # a rank notices that a peer's process has ended
_COLLECTIVE_TIMEOUT = 600  # it notices that a peer is silent
_LONGEST_RUN = 3000
_REPORT_UNDER_WAY = 2  # by which the supervisor's count of a silence may be ahead

_GPUS = 8
_SIGTERM = -15
_DEFAULTS = {"node_timeout": 10, "node_wait": 60, "max_restarts": 3, "nproc_per_node": "1"}


@dataclass
class Torchrun:
    """One attempt's processes on one host."""

    training: "Training"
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
    seconds_whole: int = 0
    seconds_waiting: int = 0
    is_hung: bool = False  # so that its ranks notice nothing
    is_signalled: bool = False
    was_seen_to_train: bool = False  # by the supervisor
    looked_lost: bool = False

    @property
    def is_whole(self):
        running = [torchrun for torchrun in self.torchruns.values() if torchrun.running]
        return len(running) == len(self.hosts)

    @property
    def is_healthy(self):
        has_fault = any(torchrun.cause != "none" for torchrun in self.torchruns.values())
        return self.is_whole and not (self.is_hung or self.is_signalled or has_fault)

    def end(self, exit_code, cause="none"):
        for torchrun in self.torchruns.values():
            torchrun.end(exit_code, cause)


class Host:
    def __init__(self, name):
        self.name = name
        self.is_on = True
        self.is_cut_off = False  # from the orchestrator alone
        self.boots = 0
        self.silent_since = None
        self.longest_silence = 0  # since its last launch
        self.torchrun = None  # the last, whose record outlives a reboot
        self.is_released = False
        self.knows_it_finished = False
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
        await asyncio.sleep(_LATENCY)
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
            gpus=_GPUS,
            gpu_users=[],
            faults={},
            inputs=inputs,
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

    async def watch(self, *, attempt_id, seconds, job, under_way):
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
        return report

    async def ask_to_stop(self, *, attempt_id, signal_name, grace):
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
            rank=training.hosts.index(self._host.name),
            steps=training.steps,
            collectives=training.steps,
            start="unknown",
            start_step=0,
            first_step_ago=None,
            last_step_ago=None,
            uses_trainkit=False,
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


class _Ssh:
    """Stands in for the process that a Link talks to."""

    def __init__(self, run, host):
        self.stdin = self
        self.stdout = asyncio.StreamReader()
        self._run = run
        self._host = host
        self._requests = asyncio.Queue()
        self._serving = asyncio.ensure_future(self._serve())

    def write(self, lines):
        request = lines.splitlines()[-1]  # the bundle comes before the first
        self._requests.put_nowait(json.loads(request))

    def kill(self):
        self._serving.cancel()

    async def wait(self):
        pass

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
            result = await getattr(agent, request["call"])(**request["arguments"])
            await self._run.note_call(request["call"])
            await host.carry_a_line()
            if host.boots != boots:
                return
            reply = protocol.ReplyLine(number=request["number"], result=result)
            self.stdout.feed_data(f"{protocol.REPLY_PREFIX}{json.dumps(reply)}\n".encode())


class ScriptedRun:
    """`options` are those of supervised_run. Times are seconds since the start."""

    def __init__(self, folder, hosts="abc", spares="", steps=30, **options):
        self.hosts = {name: Host(name) for name in [*hosts, *spares]}
        self.trainings = {}  # by the attempt's id
        self.finished = None  # the training that took the last step
        self.saved_step = 0
        self.crash_at_step = None  # each attempt then does, before it takes that step
        self.supervisors = 0
        self.seconds = 0  # that the run took
        self.broken = []  # the promises
        self._last_step = steps
        self._state_home = folder
        self._stored = None  # the journal, as it was last read back
        self._script = []
        self._calls = 0
        self._fatal_call = None
        self._death = asyncio.Event()
        self._downtime = 0
        self._is_stop_wanted = False
        self._has_trained_again = False
        self._settings = _settings(list(hosts), list(spares), options)

    def at(self, second, event, *arguments):
        self._script.append((second, event, arguments))

    def to_the_end(self):
        """Returns the journal as it is on the disk."""
        run = self

        class ScriptedLink(link.Link):
            async def _connect(self):
                return _Ssh(run, run.hosts[self.host])

        class CheckedFolder(RunFolder):
            def write(self, journal):
                if not run._death.is_set():  # the dead write nothing
                    super().write(journal)
                    run._stored = self.journal()
                    run._require(run._stored == journal, "the journal reloads as it was")

        with (
            mock.patch.dict(os.environ, XDG_STATE_HOME=str(self._state_home)),
            mock.patch.object(nodes, "Link", ScriptedLink),
            mock.patch("os.fsync"),
        ):
            self._folder = CheckedFolder(self._settings["name"])
            journal = run_in_virtual_time(self._play())
        assert not self.broken, (self.broken, journal)
        return journal

    # What can happen.

    def crash(self, host, cause):
        torchrun = self.hosts[host].torchrun
        if torchrun:
            torchrun.end(1, cause)

    def log_nan(self, host):
        """The script goes on."""
        torchrun = self.hosts[host].torchrun
        if torchrun and torchrun.running:
            torchrun.cause = "nan"

    def hang(self):
        for training in self.trainings.values():
            training.is_hung = True

    def power_off(self, name):
        host = self.hosts[name]
        host.is_on = False
        host.boots += 1
        host.note_change()
        if host.torchrun:
            host.torchrun.end(None)

    def power_on(self, name):
        self.hosts[name].is_on = True
        self.hosts[name].note_change()

    def cut(self, names):
        """From the orchestrator. They still reach each other."""
        for name in names:
            self.hosts[name].is_cut_off = True
            self.hosts[name].note_change()

    def heal(self, names):
        for name in names:
            self.hosts[name].is_cut_off = False
            self.hosts[name].note_change()

    def stop(self):
        self._is_stop_wanted = True
        self._folder.stop_request.touch()

    def kill_supervisor(self, downtime=1):
        self._downtime = downtime
        self._death.set()

    def kill_supervisor_at_call(self, number):
        """Each call but `watch` counts twice: as it arrives, and as it is answered."""
        self._fatal_call = number

    # What the agents tell.

    async def note_call(self, name):
        if name == "watch":
            return
        self._calls += 1
        if self._calls == self._fatal_call:
            self.kill_supervisor()
            await asyncio.Event().wait()

    def start_torchrun(self, host, attempt_id, command, hosts):
        is_busy = host.torchrun and host.torchrun.running
        self._require(not is_busy, "a host never has two attempts at once")
        self._require(self._may_train_again(hosts), "a finished job is not launched again")
        self._require(f"--node_rank={hosts.index(host.name)}" in command, "each has its node rank")
        recorded = self._stored.open_attempt
        self._require(recorded and recorded.hosts == hosts, "an attempt is recorded, then launched")
        if attempt_id not in self.trainings:
            self.trainings[attempt_id] = Training(attempt_id, hosts, self.saved_step)
        training = self.trainings[attempt_id]
        host.torchrun = Torchrun(training)
        host.longest_silence = 0
        training.torchruns[host.name] = host.torchrun

    def require_cause_to_end(self, training):
        if not training.is_healthy or self._is_stop_wanted:
            return
        patience = self._settings["node_timeout"]
        if training.was_seen_to_train and not training.looked_lost:
            patience += self._settings["node_wait"]
        is_excused = self._longest_silence(training) > patience - _REPORT_UNDER_WAY
        self._require(is_excused, "healthy ranks are not ended without cause")

    def _may_train_again(self, hosts):
        """Only without a host of the finished attempt, whose silence hid that it had finished."""
        if self.finished is None or self._has_trained_again:
            return True
        self._has_trained_again = True
        return hosts != self.finished.hosts and self._was_out_of_reach(self.finished)

    def _was_out_of_reach(self, training):
        return self._longest_silence(training) > self._settings["node_timeout"] - _REPORT_UNDER_WAY

    def _longest_silence(self, training):
        return max(self.hosts[host].silence() for host in training.hosts)

    def _note_who_looks_lost(self, training):
        """Silence counts against hosts if none of them answers, and another host does."""
        answering = {name for name, host in self.hosts.items() if host.silent_since is None}
        if answering and answering.isdisjoint(training.hosts):
            training.looked_lost = True

    def _require(self, is_kept, promise):
        if not is_kept:
            self.broken.append(f"at {self._now():.2f} s: {promise}")

    # The clockwork.

    def _now(self):
        return time.monotonic() - self._began

    async def _play(self):
        loop = asyncio.get_running_loop()
        self._began = time.monotonic()
        self._folder.path.mkdir(parents=True)
        self._folder.supervisor_lock.touch()
        self._folder.write_settings(self._settings)
        self._folder.write(Journal(self._folder.name, "0a0a0a0a", {}, gpus_per_node=_GPUS))
        for second, event, arguments in self._script:
            loop.call_later(second, event, *arguments)
        loop.call_later(1, self._train_for_a_second)

        while self._folder.journal().status == "running":
            await self._supervise_until_death()
        self.seconds = self._now()
        journal = self._folder.journal()
        self._check_the_end(journal)
        return journal

    async def _supervise_until_death(self):
        self.supervisors += 1
        supervising = asyncio.ensure_future(Supervisor(self._folder, self._folder.journal()).run())
        ends = [supervising, asyncio.ensure_future(self._death.wait())]
        time_left = _LONGEST_RUN - self._now()
        done, _ = await asyncio.wait(ends, timeout=time_left, return_when=asyncio.FIRST_COMPLETED)
        assert done, f"The run does not end: {self.broken} {self._folder.journal()}"
        if supervising.done():
            supervising.result()
            return
        # Its connections end with it, and their agents too.
        while others := asyncio.all_tasks() - {asyncio.current_task()}:
            for task in others:
                task.cancel()
            await asyncio.gather(*others, return_exceptions=True)
        await asyncio.sleep(self._downtime)
        self._death.clear()

    def _check_the_end(self, journal):
        most_attempts = self._settings["max_restarts"] + 1
        self._require(len(journal.attempts) <= most_attempts, "restarts stay within the limit")
        self._require(journal.open_attempt is None, "every attempt has an end")
        self._require(journal.status != "done" or self.finished, "only a finished job is done")
        if self.finished and not self._was_out_of_reach(self.finished) and not self._is_stop_wanted:
            self._require(journal.status in ("done", "nan"), "a finished job is done")
        for host in self.hosts.values():
            if host.torchrun and host.torchrun.running:
                self._require(host.name in journal.unreleased, "ranks that are left are named")

    def _train_for_a_second(self):
        asyncio.get_running_loop().call_later(1, self._train_for_a_second)
        for training in self.trainings.values():
            self._note_who_looks_lost(training)
            if training.is_hung:
                continue
            if not training.is_whole:
                self._wait_for_peers(training)
            elif not training.is_signalled:
                self._step(training)

    def _wait_for_peers(self, training):
        training.seconds_waiting += 1
        has_crash = any(torchrun.exit_code for torchrun in training.torchruns.values())
        if has_crash and training.seconds_waiting > _PEER_GONE_AFTER:
            training.end(1, "network")
        elif training.seconds_waiting > _COLLECTIVE_TIMEOUT:
            training.end(1, "nccl_timeout")

    def _step(self, training):
        training.seconds_whole += 1
        if training.seconds_whole < _STARTUP:
            return
        step = training.start_step + training.steps + 1
        if step == self.crash_at_step:
            self.crash(training.hosts[-1], "user_error")
            return
        training.steps += 1
        if step >= self._last_step:
            self.finished = training
            self._has_trained_again = False
            training.end(0)
        elif step % SAVE_EVERY == 0:
            self.saved_step = step


def _settings(hosts, spares, options):
    given = {**_DEFAULTS, **options}
    settings = options_of(
        "supervised_run", name="scripted", hosts=hosts, command=["train.py"], **given
    )
    route = {"command": [], "python": [], "address": None}
    settings.update(
        spares=spares,
        usable_spares=spares,
        routes=dict.fromkeys([*hosts, *spares], route),
        health={host: {} for host in [*hosts, *spares]},
        racks={},
        holds={},
        bundle="",
    )
    return settings
