"""Only the rank at fault says what went wrong, and it is heard before the others exit."""

import errno
import os
import socket
import subprocess
import sys

import pytest
import torch.distributed as dist

from tests.trainkit.training import Cluster, Holder, Job
from trainkit.checkpoint import AnotherRankFailed, CheckpointError, _disk, _s3

FULL = os.strerror(errno.ENOSPC)
SCRIPT = """
import sys, time, torch, torch.distributed as dist
from trainkit.checkpoint import Checkpointer

dist.init_process_group("gloo")
checkpoints = Checkpointer({"model": torch.nn.Linear(2, 2)}, sys.argv[1], stop_signal=None)
try:
    checkpoints.save(1)
finally:
    if dist.get_rank() == 1:
        time.sleep(60)  # so torchrun ends it before its traceback
"""


def full_disk(*_arguments, **_options):
    raise OSError(errno.ENOSPC, FULL)


def test_a_full_disk_is_in_the_log_of_its_rank_alone(tmp_path):
    (tmp_path / "train.py").write_text(SCRIPT)
    (tmp_path / "out/step-000000001").mkdir(parents=True)
    (tmp_path / "out/step-000000001/rank-00001.pt.partial").symlink_to("/dev/full")
    with socket.create_server(("127.0.0.1", 0)) as free:
        port = free.getsockname()[1]
    command = [sys.executable, "-m", "torch.distributed.run", "--nproc_per_node=2"]
    command += ["--master_addr=127.0.0.1", f"--master_port={port}"]
    command += ["--redirects=3", "--log_dir=logs", "train.py", "out"]
    env = os.environ | {"PYTHONPATH": os.pathsep.join(sys.path), "GLOO_SOCKET_IFNAME": "lo"}
    subprocess.run(command, cwd=tmp_path, env=env, capture_output=True, timeout=120)
    healthy, full = (path.read_text() for path in sorted(tmp_path.glob("logs/**/stderr.log")))
    assert FULL in full
    assert FULL not in healthy
    assert f"AnotherRankFailed: Rank 1 on {socket.gethostname()} could not save" in healthy


@pytest.mark.parametrize("failing", ["open", "list", "download", "load_state_dict"])
def test_every_other_error_names_its_rank_too(tmp_path, memory, bucket, capfd, failing):
    cluster = Cluster(tmp_path, memory, 2)
    extra = Holder(None)
    options = {"s3": f"s3://{bucket}", "s3_every": 5, "also": {"extra": extra}}
    cluster.run(lambda folder: Job(folder, **options).train(5).step)
    cluster.replace_node(0)
    cluster.replace_node(1)
    owner, method = {
        "open": (_disk.Disk, "__init__"),
        "list": (_disk.Disk, "parts"),
        "download": (_s3.Bucket, "load"),
        "load_state_dict": (extra, "load_state_dict"),
    }[failing]

    def work(folder):
        if dist.get_rank() == 1:
            setattr(owner, method, full_disk)
        try:
            Job(folder, **options).restore()
        except (CheckpointError, OSError) as error:
            return error

    healthy, full = cluster.run(work)
    assert FULL in str(full)
    assert capfd.readouterr().err.count(FULL) == 1
    assert type(healthy) is AnotherRankFailed
    assert "Rank 1 on node1" in str(healthy)
    assert FULL not in str(healthy)
