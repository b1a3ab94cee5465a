"""The real Supervisor, in process and in virtual time, against hosts that a test scripts.

    run = ScriptedRun(tmp_path)
    run.at(10, run.crash, "b", "cuda_oom")
    journal = run.to_the_end()

The Link is the real one, but for its ssh. Behind that stand a ScriptedAgent and a model of a job
that takes a step a second and saves to shared storage. Whatever the test asserts, `to_the_end`
also fails if the supervisor has broken one of its promises: see the calls of `_require`.
"""

import asyncio
import math
import os
import time
from unittest import mock

from ansible_collections.gpufleet.ops.plugins.module_utils._supervisor import (
    link,
    nodes,
    out_list,
)
from ansible_collections.gpufleet.ops.plugins.module_utils._supervisor.checkpoints.catalog import (
    Catalog,
)
from ansible_collections.gpufleet.ops.plugins.module_utils._supervisor.journal import Journal
from ansible_collections.gpufleet.ops.plugins.module_utils._supervisor.notifier import Notifier
from ansible_collections.gpufleet.ops.plugins.module_utils._supervisor.run_folder import RunFolder
from ansible_collections.gpufleet.ops.plugins.module_utils._supervisor.supervisor import Supervisor
from tests.support.options import options_of
from tests.support.scripted_agents import GPUS, Host, ScriptedSsh, Torchrun, Training
from tests.support.virtual_time import run_in_virtual_time

SAVE_EVERY = 5  # steps

# Seconds.
_STARTUP = 2  # from the launch to the first step
_PEER_GONE_AFTER = 2  # a rank notices that a peer's process has ended
_COLLECTIVE_TIMEOUT = 600  # it notices that a peer is silent
_LONGEST_RUN = 3000
_REPORT_UNDER_WAY = 2  # by which the supervisor's count of a silence may be ahead

_DEFAULTS = {"node_timeout": 10, "node_wait": 60, "max_restarts": 3, "nproc_per_node": "1"}


class ScriptedRun:
    """`options` are those of supervised_run. Times are seconds since the start."""

    def __init__(self, folder, hosts="abc", spares="", steps=30, **options):
        self.hosts = {name: Host(name) for name in [*hosts, *spares]}
        self.trainings = {}  # by the attempt's id
        self.finished = None  # the training that took the last step
        self.saved_step = 0
        self.saves_on_stop = False  # as trainkit does
        self.writers = slice(None)  # the node ranks that write to checkpoint_dir
        self.crash_at_step = None  # each attempt then does, before it takes that step
        self.earlier = {}  # fields of the journal that a restart has kept
        self.supervisors = 0
        self.hosts_noted = 0  # names, in the notes of all launches
        self.seconds = 0  # that the run took
        self.broken = []  # the promises
        self.told = []  # the second and the message of each event for the webhook
        self.longest = _LONGEST_RUN
        self._last_step = steps
        self._state_home = folder
        self._stored = None  # the journal, as it was last read back
        self._script = []
        self._calls = 0
        self._fatal_call = None
        self._death = asyncio.Event()
        self._downtime = 0
        self._is_stop_wanted = False
        self._requests = {}  # by host that was asked to be left, whether that was forced
        self._out_since = {}  # by host
        self._has_trained_again = False
        self._settings = _settings(list(hosts), list(spares), options)

    def at(self, second, event, *arguments):
        self._script.append((second, event, arguments))

    def to_the_end(self):
        """Returns the journal as it is on the disk."""
        run = self

        class ScriptedLink(link.Link):
            async def _connect(self):
                return ScriptedSsh(run, run.hosts[self.host])

        class CheckedFolder(RunFolder):
            def write(self, journal):
                if not run._death.is_set():  # the dead write nothing
                    super().write(journal)
                    run._stored = self.journal()
                    run._require(run._stored == journal, "the journal reloads as it was")

        with (
            mock.patch.dict(os.environ, XDG_STATE_HOME=str(self._state_home)),
            mock.patch.object(nodes, "Link", ScriptedLink),
            mock.patch.object(Notifier, "_send", self._note_event),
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

    def mark_out(self, host):
        out_list.mark_out({f"{host} {host}": host}, {f"{host} {host}": "firmware"})
        self._out_since.setdefault(host, time.time())

    def take_out(self, host, force=False, wait_for_save=False, seconds=600):
        """Marks it as out, and asks for a move."""
        self.mark_out(host)
        self.allow_move_off(host, force)
        with out_list.editing() as records:
            records[f"{host} {host}"]["move"] = out_list.MoveRequest(
                asked_at=time.time(),
                until=time.time() + seconds,
                force=force,
                wait_for_save=wait_for_save,
                closed={},
            )

    def allow_move_off(self, host, force=False):
        self._requests[host] = force or self._requests.get(host, False)

    def put_back(self, host):
        out_list.mark_in([f"{host} {host}"])
        self._out_since.pop(host, None)

    def journal(self):
        """As it is on the disk now."""
        return self._folder.journal()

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

    def start_torchrun(self, host, attempt_id, command, noted_hosts):
        recorded = self._stored.open_attempt
        hosts = noted_hosts or recorded.hosts
        node_rank = hosts.index(host.name)
        self.hosts_noted += len(noted_hosts)
        is_busy = host.torchrun and host.torchrun.running
        self._require(not is_busy, "a host never has two attempts at once")
        self._require(self._may_train_again(hosts), "a finished job is not launched again")
        self._require(f"--node_rank={node_rank}" in command, "each has its node rank")
        is_recorded = recorded and noted_hosts in ([], recorded.hosts)
        self._require(is_recorded, "an attempt is recorded, then launched")
        out_since = self._out_since.get(host.name, math.inf)
        self._require(recorded and recorded.started <= out_since, "no launch on a host that is out")
        if attempt_id not in self.trainings:
            self.trainings[attempt_id] = Training(attempt_id, hosts, self.saved_step)
        training = self.trainings[attempt_id]
        host.torchrun = Torchrun(training, node_rank)
        host.longest_silence = 0
        training.torchruns[host.name] = host.torchrun

    def note_stop_signal(self, training):
        if self.saves_on_stop and training.is_healthy:
            self.saved_step = training.start_step + training.steps

    def require_cause_to_end(self, training):
        if not training.is_healthy or self._is_stop_wanted:
            return
        move = self._stored.move
        if move and training.id.endswith(f"-{move['attempt']}"):
            asked = [self._requests[host] for host in training.hosts if host in self._requests]
            self._require(asked, "no move without a request")
            self._require(any(asked) or not move["stops_run"], "only force stops a run")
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

    def _note_event(self, message):
        self.told.append((self._now(), message))

    # The clockwork.

    def _now(self):
        return time.monotonic() - self._began

    async def _play(self):
        loop = asyncio.get_running_loop()
        self._began = time.monotonic()
        self._folder.path.mkdir(parents=True)
        self._folder.supervisor_lock.touch()
        self._folder.write_settings(self._settings)
        journal = Journal(self._folder.name, "0a0a0a0a", {}, gpus_per_node=GPUS, **self.earlier)
        if self._settings["checkpoint_dir"] and not journal.checkpoints:
            journal.checkpoints = Catalog(self._settings["checkpoint_dir"])
        self._folder.write(journal)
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
        time_left = self.longest - self._now()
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
        unplanned = [attempt for attempt in journal.attempts if attempt.cause != "moved"]
        self._require(len(unplanned) <= most_attempts, "restarts stay within the limit")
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
            if training.is_hung or training.is_paused:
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
        training.stepped_at = time.monotonic()
        if step >= self._last_step:
            self.finished = training
            self._has_trained_again = False
            training.end(0)
        elif step % SAVE_EVERY == 0:
            self.saved_step = step
            self._write_save(training, step)

    def _write_save(self, training, step):
        if self._settings["checkpoint_dir"]:
            for host in training.hosts[self.writers]:
                self.hosts[host].disk.write(step, training.steps)


def _settings(hosts, spares, options):
    given = {"command": ["train.py"], **_DEFAULTS, **options}
    settings = options_of("supervised_run", name="scripted", hosts=hosts, **given)
    route = {"command": [], "python": [], "address": None}
    settings.update(
        spares=spares,
        usable_spares=spares,
        routes=dict.fromkeys([*hosts, *spares], route),
        health={host: {} for host in [*hosts, *spares]},
        racks={},
        identities={host: f"{host} {host}" for host in [*hosts, *spares]},
        holds={},
        bundle="",
    )
    return settings
