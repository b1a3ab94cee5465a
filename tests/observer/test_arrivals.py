"""The samples of real gloo ranks, as the supervisor compares them."""

import os
import subprocess
import sys
import time
from contextlib import ExitStack
from pathlib import Path
from statistics import median

from plugins.module_utils._supervisor.stragglers.clocks import Offset
from plugins.module_utils._supervisor.stragglers.lateness import Received, compare
from plugins.module_utils._supervisor.stragglers.node.samples import SampleReader

OBSERVER = Path(__file__).parents[2] / "plugins/module_utils/_supervisor/observer"
# Buffers, several buckets and two microbatches. Rank 1 is 100 ms late with each microbatch.
SCRIPT = """
import gc, os, sys, time, torch, torch.distributed as dist
from torch import nn
rank = int(os.environ["RANK"])
dist.init_process_group("gloo", init_method=f"file://{sys.argv[1]}", rank=rank, world_size=2)
layers = nn.Sequential(nn.Linear(8, 300), nn.BatchNorm1d(300), nn.Linear(300, 90), nn.Linear(90, 2))
model = nn.parallel.DistributedDataParallel(layers, bucket_cap_mb=0.001)
optimizer = torch.optim.SGD(model.parameters(), lr=0.01)
while True:
    for _ in range(2):
        time.sleep(0.1 * rank)
        model(torch.randn(4, 8)).square().mean().backward()
    optimizer.step()
    assert gc.isenabled()
"""


def start_rank(rank, folder):
    variables = {
        "RANK": str(rank),
        "LOCAL_RANK": "0",
        "PYTHONPATH": str(OBSERVER),
        "PYTHONDONTWRITEBYTECODE": "1",
        "GPUFLEET_COUNTERS": f"{folder}/rank-",
        "GLOO_SOCKET_IFNAME": "lo",
        "OMP_NUM_THREADS": "1",
        "PATH": os.defpath,
    }
    return subprocess.Popen([sys.executable, "-c", SCRIPT, folder / "store"], env=variables)


def test_the_samples_show_which_rank_is_late_and_by_how_much(tmp_path):
    reader = SampleReader(f"{tmp_path}/rank-")
    received = []
    deadline = time.monotonic() + 300
    with ExitStack() as cleanup:
        ranks = [cleanup.enter_context(start_rank(rank, tmp_path)) for rank in range(2)]
        for rank in ranks:
            cleanup.callback(rank.kill)
        while len(compare(received)) < 2 * 10:
            assert time.monotonic() < deadline
            assert [rank.poll() for rank in ranks] == [None, None]
            time.sleep(0.1)
            for each in reader.arrivals(0)["samples"]:
                received.append(Received("host", each["rank"], each["sample"], Offset(0, 0)))

    late = {0: [], 1: []}
    for step in compare(received):
        (share,) = step.late.values()
        late[step.rank].append(share * step.seconds)
    assert median(late[0]) < median(late[1]) / 2
    assert 0.15 < median(late[1]) < 0.3
