"""No rank waits for a slow one inside a collective, where the group's timeout would end it."""

import os
import threading
import time

import pytest
import torch.distributed as dist

from tests.trainkit.training import Cluster, Holder, Job, shorten_timeout
from trainkit.checkpoint import _disk, _s3

TIMEOUT = 2


@pytest.fixture
def cluster(tmp_path, memory):
    return Cluster(tmp_path, memory, 2)


def slow_once(owner, name):
    """On rank 1."""
    method = getattr(owner, name)

    def slowly(*arguments, **options):
        setattr(owner, name, method)
        time.sleep(TIMEOUT + 1)
        return method(*arguments, **options)

    if dist.get_rank() == 1:
        setattr(owner, name, slowly)


def test_the_timeout_ends_a_rank_that_waits_in_a_collective(cluster):
    def work(_folder):
        shorten_timeout(TIMEOUT)
        if dist.get_rank() == 0:
            dist.broadcast_object_list([None], src=1)

    assert "Timed out" in str(cluster.run(work)[0])


def test_a_slow_restore(cluster, bucket):
    extra = Holder(None)
    options = {"s3": f"s3://{bucket}", "s3_every": 5, "also": {"extra": extra}}
    cluster.run(lambda folder: Job(folder, **options).train(5).step)
    cluster.replace_node(0)
    cluster.replace_node(1)

    def work(folder):
        job = Job(folder, **options)
        slow_once(_s3.Bucket, "records")
        slow_once(_s3.Bucket, "load")
        slow_once(extra, "load_state_dict")
        shorten_timeout(TIMEOUT)
        return job.restore().step, job.train(6).step

    assert cluster.run(work) == [(5, 6)] * 2


def test_a_slow_disk_and_a_slow_upload(cluster, bucket):
    def work(folder):
        checkpoints = Job(folder, every=1, keep=1, s3=f"s3://{bucket}").checkpoints
        slow_once(_disk.Disk, "write")
        slow_once(_s3.Bucket, "upload")
        slow_once(_s3.Bucket, "prune")
        shorten_timeout(TIMEOUT)
        checkpoints.step(1)
        checkpoints.step(2)
        checkpoints.save(3)
        checkpoints.close()
        dist.barrier()

    assert cluster.run(work) == [None] * 2


def test_a_rank_that_dies_in_a_long_wait_is_noticed(cluster):
    def work(folder):
        checkpoints = Job(folder).checkpoints
        if dist.get_rank() == 1:
            _disk.Disk.parts = lambda *_, **__: (time.sleep(1), os._exit(1))
            threading.Thread(target=checkpoints.restore).start()
            return None
        return checkpoints.restore()

    assert isinstance(cluster.run(work)[0], RuntimeError)
