"""A simulated training job, with its ranks' flight recorders and its hosts' clocks.

The sampling, the schedule and the monitor are the product's own. A job's `step` function is called
with the job, and says what all ranks do in that step.
"""

import json
import random
from collections import deque
from types import SimpleNamespace

from ansible_collections.gpufleet.ops.plugins.module_utils._supervisor.monitor import Delivery
from ansible_collections.gpufleet.ops.plugins.module_utils._supervisor.observer.gpufleet_observer import (  # noqa: E501
    arrivals,
)
from ansible_collections.gpufleet.ops.plugins.module_utils._supervisor.stragglers.monitor import (
    StragglerMonitor,
)

_EPOCH = 1.7e9
_WATCHDOG = 0.1  # seconds between its looks at NCCL's collectives
_TRANSFER = 0.0003  # seconds for a collective, once all have arrived
_COST_AN_ENTRY = 2e-5  # seconds to read it from the recorder


class Rank:
    def __init__(self, number, host):
        self.number = number
        self.host = host
        self.cpu = 0.0  # how far each has got, in true seconds
        self.device = 0.0
        self.pending = 0.0  # when its overlapping collectives will have ended
        self.earlier_step = 0.0  # when the device ended the step before
        self.recorder = deque(maxlen=2000)  # of (when it ends, the entry)
        self.step_ends = []
        self.schedule = arrivals.Schedule(0)
        self.slowness = 1.0  # at reading the recorder
        self.sampled = []  # of (step, seconds that it took)


class SimulatedJob:
    def __init__(self, hosts, ranks_a_host, seed=0, gpu=False, timing=False, latency=0.0004):
        self.random = random.Random(seed)
        self.ranks = [Rank(n, f"node{n // ranks_a_host}") for n in range(hosts * ranks_a_host)]
        self.world = [range(len(self.ranks))]
        self.step = 0
        self.signs = {}  # by host
        self.jumps = {}  # by host: (when, by how much)
        self.monitor = new_monitor()
        self.history = []  # the findings of each second
        self._gpu, self._timing, self._latency = gpu, timing, latency
        self._sequences = {}
        self._unsent = {rank.host: [] for rank in self.ranks}
        self._clocks = {}
        for host in self._unsent:
            self._clocks[host] = self.random.uniform(-9e3, 9e3), self.random.uniform(-5e-5, 5e-5)

    @property
    def now(self):
        return min(rank.cpu for rank in self.ranks)

    def work(self, seconds, extra=None, launching=0.0):
        """The device computes, after the CPU has spent `launching`. `extra` is by rank."""
        for rank in self.ranks:
            took = seconds * self.random.uniform(0.98, 1.02) + (extra or {}).get(rank.number, 0)
            rank.device = max(rank.device, rank.cpu) + took
            rank.cpu = rank.cpu + launching if self._gpu else rank.device

    def delay(self, seconds_by_rank):
        """The CPU is busy, or waits for data."""
        for number, seconds in seconds_by_rank.items():
            self.ranks[number].cpu += seconds

    def synchronize(self, numbers):
        """As loss.item() does."""
        for number in numbers:
            self.ranks[number].cpu = max(self.ranks[number].cpu, self.ranks[number].device)

    def collective(self, groups, size, name="all_reduce", overlaps=False):
        for group in groups:
            members = [self.ranks[number] for number in group]
            key = f"{group[0]}-{group[-1]}-{len(group)}"
            self._sequences[key] = self._sequences.get(key, 0) + 1
            starts = [max(rank.cpu, rank.device, rank.pending) for rank in members]
            end = max(starts) + _TRANSFER
            for rank, start in zip(members, starts, strict=True):
                self._record(rank, key, name, size, start, end)
                rank.pending = end
                if not overlaps:
                    self._join(rank)

    def join(self):
        """Waits for the collectives that overlap with the work."""
        for rank in self.ranks:
            self._join(rank)

    def send(self, sources, distance):
        """Each of the sources passes its result to the rank that is `distance` further on."""
        for number in sources:
            source, target = self.ranks[number], self.ranks[number + distance]
            end = max(source.cpu, source.device, target.cpu, target.device) + _TRANSFER
            stage = number // abs(distance)
            for rank, name in ((source, f"send {stage}"), (target, f"recv {stage}")):
                self._record(rank, "pipeline", name, 1, end, end)
                rank.pending = end
                self._join(rank)

    def run(self, step, seconds):
        """Returns the findings that hold at the end."""
        until = self.now + seconds
        while self.now < until:
            self.take(step)
            while len(self.history) + 1 < self.now:
                for delivery in self.deliveries(len(self.history)):
                    self.monitor.note(delivery)
                self.history.append(self.monitor.findings(len(self.history) + 1))
        return self.history[-1]

    def take(self, step):
        self.step += 1
        step(self)
        for rank in self.ranks:
            self._end_step(rank)

    def deliveries(self, second):
        for host, unsent in self._unsent.items():
            there, back = (self._latency * self.random.uniform(0.2, 3) for _ in range(2))
            samples = [sample for at, sample in unsent if at <= second + 1]
            unsent[:] = [(at, sample) for at, sample in unsent if at > second + 1]
            part = {
                "asked_at": self._wall(host, second + there),
                "answered_at": self._wall(host, second + 1 - back),
                "samples": samples,
            }
            vitals = {"faults": [], "signs": self.signs.get(host, [])}
            report = json.loads(json.dumps({"arrivals": part, "vitals": vitals}))
            yield Delivery(host, report, second, second + 1)

    def _join(self, rank):
        rank.device = max(rank.device, rank.pending)
        if not self._gpu:
            rank.cpu = rank.device

    def _wall(self, host, moment):
        offset, drift = self._clocks[host]
        when, jump = self.jumps.get(host, (0, 0))
        return _EPOCH + offset + moment * (1 + drift) + (jump if moment >= when else 0)

    def _record(self, rank, group, name, size, start, end):
        seen = end + self.random.uniform(0, _WATCHDOG)
        entry = arrivals.Collective(
            group=group,
            sequence=self._sequences.get(group, 0),
            name=f"{'nccl' if self._gpu else 'gloo'}:{name}",
            sizes=[[size]],
            is_p2p=group == "pipeline",
            created=int(self._wall(rank.host, rank.cpu) * 1e9),
            on_gpu=self._gpu,
            completed=int(self._wall(rank.host, seen) * 1e9) if self._gpu else None,
            duration=int((end - start) * 1e9) if self._timing else None,
        )
        rank.recorder.append((seen, entry))

    def _end_step(self, rank):
        rank.cpu = max(rank.cpu, rank.earlier_step) + 1e-4  # the launch queue holds about a step
        rank.earlier_step = rank.device
        rank.step_ends.append(int(self._wall(rank.host, rank.cpu) * 1e9))
        if rank.schedule.is_due(self.step, rank.cpu):
            self._sample(rank)
        rank.cpu += 1e-5

    def _sample(self, rank):
        recorded = []
        for seen, entry in rank.recorder:
            is_under_way = self._gpu and seen > rank.cpu
            recorded.append(
                entry._replace(completed=None, duration=None) if is_under_way else entry
            )
        sample = arrivals.sample_of(recorded, self.step, rank.step_ends)
        cost = len(recorded) * _COST_AN_ENTRY * rank.slowness
        rank.cpu += cost
        rank.schedule.note_sample(cost, rank.cpu)
        rank.sampled.append((self.step, cost))
        del rank.step_ends[:-1]
        if sample["steps"]:
            self._unsent[rank.host].append((rank.cpu, {"rank": rank.number, "sample": sample}))


def new_monitor(stored_findings=()):
    return StragglerMonitor(SimpleNamespace(attempt=SimpleNamespace(findings=stored_findings)))


def ddp(job, seconds, late=None, sizes=(1, 25, 26, 9)):
    """One pass of `seconds`, whose buckets overlap with it. `late` ranks wait for their data."""
    job.delay(late or {})
    job.work(seconds / 3, launching=0.003)
    for size in sizes:
        job.work(seconds * 2 / 3 / len(sizes), launching=0.001)
        job.collective(job.world, size, overlaps=True)
    job.join()


def tensor_parallel(job, seconds, width, slower=None, layers=10):
    """Groups of `width` neighbours share each layer. `slower` is by rank, for the whole step."""
    count = len(job.ranks)
    extra = {rank: more / layers for rank, more in (slower or {}).items()}
    for _ in range(layers):
        job.work(seconds / layers, extra, launching=0.001)
        job.collective([range(first, first + width) for first in range(0, count, width)], 7)
    job.collective([range(first, count, width) for first in range(width)], 100)
