"""Times all monitors on the reports of a hung job of 2,048 simulated ranks.

A round is a report with an inspection from each of 256 hosts, and the verdict on them. It prints
the CPU seconds of the slowest round, those of parsing that round's JSON, and its megabytes.
"""

import json
import time
from typing import cast

from ansible_collections.gpufleet.ops.plugins.module_utils._supervisor import protocol
from ansible_collections.gpufleet.ops.plugins.module_utils._supervisor.hangs.protocol import (
    INSPECT_EVERY,
    Inspection,
)
from ansible_collections.gpufleet.ops.plugins.module_utils._supervisor.journal import (
    Attempt,
    Journal,
)
from ansible_collections.gpufleet.ops.plugins.module_utils._supervisor.monitor import (
    Delivery,
    Scene,
)
from ansible_collections.gpufleet.ops.plugins.module_utils._supervisor.monitors import Monitors
from ansible_collections.gpufleet.ops.plugins.module_utils._supervisor.nodes import Nodes
from ansible_collections.gpufleet.ops.plugins.module_utils._supervisor.notifier import Notifier
from ansible_collections.gpufleet.ops.plugins.module_utils._supervisor.progress import Progress
from ansible_collections.gpufleet.ops.plugins.module_utils._supervisor.settings import Settings
from tests.benchmarks.paused_ranks import PausedRank, parallel_job

_RANKS_A_HOST = 8
_HOSTS = [f"node{number}" for number in range(256)]
_CULPRIT = 1234
_STEPS = 100
_SECONDS = 60  # of the hang
_SETTINGS: dict[str, object] = {
    "env": {},
    "webhook": None,
    "observe": True,
    "stall_timeout": None,
    "startup_timeout": 1800,
    "heartbeat_file": None,
    "progress_pattern": None,
}


def _report(job: list[PausedRank], node_rank: int, now: float) -> protocol.Report:
    ranks = range(node_rank * _RANKS_A_HOST, (node_rank + 1) * _RANKS_A_HOST)
    report = protocol.lost_report("")
    report["running"] = True
    report["cause"] = "none"
    report["vitals"] = {"faults": [], "signs": []}
    report["arrivals"] = {"asked_at": now, "answered_at": now, "samples": []}
    inspected = [job[rank].inspected(rank, now) for rank in ranks]
    report["inspection"] = Inspection(at=now, ranks=inspected, nccl_view=None)
    for rank in ranks:
        counted = protocol.RankReport(
            rank=rank,
            steps=_STEPS,
            collectives=_STEPS,
            start="fresh",
            start_step=0,
            first_step_ago=now + _STEPS,
            last_step_ago=now,
            uses_trainkit=False,
            is_exiting=False,
        )
        report["ranks"].append(counted)
    return report


def main() -> None:
    job = parallel_job(tensor=8, data=32, stages=8, culprit=_CULPRIT, hung=PausedRank())
    settings = cast(Settings, _SETTINGS)
    attempt = Attempt(number=1, hosts=_HOSTS, started=0)
    journal = Journal("judged", "0a0a0a0a", {}, attempts=[attempt])
    progress = Progress(0)
    progress.note_counts(_HOSTS[0], _STEPS, _STEPS, now=1)
    notifier = Notifier(journal, settings)
    scene = Scene(settings, journal, attempt, progress, Nodes(settings, journal), notifier.tell)
    monitors = Monitors(scene, notifier)

    rounds = []
    for now in range(INSPECT_EVERY, _SECONDS, INSPECT_EVERY):
        lines = [json.dumps(_report(job, node_rank, now)) for node_rank in range(len(_HOSTS))]
        began = time.process_time()
        reports = [json.loads(line) for line in lines]
        parsed = time.process_time()
        for host, report in zip(_HOSTS, reports, strict=True):
            monitors.note(Delivery(host, report, asked_at=now - 1, received_at=now))
        monitors.judge(now)
        rounds.append((time.process_time() - parsed, parsed - began, sum(map(len, lines)) / 1e6))

    named = [(finding.code, finding.host) for finding in scene.findings]
    assert named == [("rank_hung", _HOSTS[_CULPRIT // _RANKS_A_HOST])], named
    assert not journal.warnings, journal.warnings
    print(*max(rounds))


if __name__ == "__main__":
    main()
