import os

import pytest
import torch
import torch.distributed as dist

from tests.trainkit.training import Cluster, Job
from trainkit.checkpoint import CheckpointError, NonFiniteError, _writer

SHARDED = {"sharded": True, "width": 200_000}  # too large for a patch


@pytest.fixture
def cluster(tmp_path, memory):
    return Cluster(tmp_path, memory, 3)


def undisturbed(cluster, **options):
    return cluster.run(lambda folder: Job(folder / "undisturbed", **options).train(18).weights())


def crash_after(cluster, step, **options):
    assert (
        cluster.run(lambda folder: Job(folder, **options).restore().train(step).step) == [step] * 3
    )


def resumed(cluster, **options):
    def work(folder):
        job = Job(folder, **options).restore()
        return job.step, job.checkpoints.restored_from, job.train(18).weights()

    results = cluster.run(work)
    assert not any(isinstance(result, Exception) for result in results), results
    return [list(column) for column in zip(*results, strict=True)]


def test_all_ranks_go_back_to_the_step_that_all_have(cluster):
    crash_after(cluster, 12)
    for path in [*cluster.disk(1).glob("*10/*.pt"), *cluster.disk(2).glob("*10/*.patch")]:
        path.write_bytes(path.read_bytes()[:-9])
    assert resumed(cluster) == [[5] * 3, ["disk"] * 3, undisturbed(cluster)]


def test_ddp_fills_fresh_nodes_from_the_others_one_after_another(cluster):
    crash_after(cluster, 12, max_overhead=1)
    cluster.replace_node(0)
    crash_after(cluster, 10, max_overhead=1)
    assert len(list(cluster.disk(1).glob("step-*"))) == 2
    cluster.replace_node(2)
    assert resumed(cluster) == [[10] * 3, ["disk", "disk", "rank 0"], undisturbed(cluster)]


def test_nodes_of_different_sizes_pair_up(cluster):
    def work(folder):
        os.environ["LOCAL_WORLD_SIZE"] = "221"[dist.get_rank()]
        Job(folder).train(5)
        return len(list(folder.glob("*/*.patch")))

    assert cluster.run(work) == [1, 1, 1]


@pytest.mark.parametrize(("options", "expected"), [({}, False), (SHARDED, True)])
def test_the_observer_can_tell_whether_a_spare_could_be_filled(cluster, options, expected):
    def work(folder):
        Job(folder, **options).train(5).checkpoints.wait()
        return _writer.needs_own_disk

    assert cluster.run(work) == [expected] * 3


def test_fsdp_resumes_and_fills_a_fresh_node_from_s3(cluster, bucket):
    options = {**SHARDED, "s3": f"s3://{bucket}/run", "s3_every": 10}
    crash_after(cluster, 16, **options)
    cluster.replace_node(1)
    assert resumed(cluster, **options) == [
        [10] * 3,
        ["disk", "s3", "disk"],
        undisturbed(cluster, **SHARDED),
    ]


def test_a_lost_shard_is_an_error_and_no_fresh_start(cluster):
    crash_after(cluster, 10, **SHARDED)
    cluster.replace_node(1)
    assert (
        list(map(type, cluster.run(lambda folder: Job(folder, **SHARDED).restore())))
        == [CheckpointError] * 3
    )


def test_nan_on_one_rank_stops_all_and_commits_nothing(cluster):
    def work(folder):
        job = Job(folder).train(5)
        if dist.get_rank() == 1:
            job.model[1].running_var[0] = torch.nan
        job.checkpoints.save(6)

    assert list(map(type, cluster.run(work))) == [NonFiniteError] * 3
    assert [path for rank in range(3) for path in cluster.disk(rank).glob("*6/*")] == []


def test_another_number_of_ranks_is_refused(cluster):
    crash_after(cluster, 5)
    with pytest.raises(CheckpointError, match="written by 3 ranks, not 1"):
        Job(cluster.disk(0)).restore()
