"""The checkpoints are found on whichever hosts have them."""

import shutil

import pytest
import torch
import torch.distributed as dist

from tests.trainkit.training import Cluster, Holder, Job, steps_in
from trainkit.checkpoint import CheckpointError, _ranks


@pytest.fixture
def cluster(tmp_path, memory):
    return Cluster(tmp_path, memory, 3)


def trained(until, **options):
    def work(folder):
        job = Job(folder, **options).restore()
        return job.step, job.checkpoints.restored_from, job.train(until).weights()

    return work


def columns(results):
    assert not any(isinstance(result, Exception) for result in results), results
    return [list(column) for column in zip(*results, strict=True)]


def undisturbed(cluster, until, nodes=None):
    return cluster.run(lambda folder: Job(folder / "calm").train(until).weights(), nodes)


def a_shard():
    """Too large for a patch."""
    return Holder({"x": torch.full((2 << 20,), float(dist.get_rank()))})


def ranks_in(folder, pattern):
    return {int(path.name[5:10]) for path in folder.glob(pattern)}


def test_hosts_in_another_order_resume_and_keep_nothing_of_their_old_rank(cluster, memory):
    options = {"max_overhead": 1, "keep": 2}
    cluster.run(lambda folder: Job(folder, **options).train(10).step)
    resumed = cluster.run(trained(21, **options), nodes=[1, 2, 0])
    assert columns(resumed) == [[10] * 3, ["rank 2", "rank 0", "rank 1"], undisturbed(cluster, 21)]
    assert steps_in(cluster.disk(1)) == ["15", "20"]
    assert ranks_in(cluster.disk(1), "step-*/*") == ranks_in(memory / "1", "*/*") == {0}


def test_a_step_that_is_only_in_memory_moves_between_hosts_of_two_ranks(cluster, monkeypatch):
    monkeypatch.setattr(_ranks, "_CHUNK", 4000)
    options = {"max_overhead": 1, "every": 10**6}
    cluster.run(trained(3, **options), nodes=[0, 0, 1, 1])
    steps, _sources, weights = columns(cluster.run(trained(6, **options), nodes=[1, 1, 0, 0]))
    assert min(steps) == max(steps) > 0
    assert weights == undisturbed(cluster, 6, nodes=[0, 0, 1, 1])


def test_a_spare_joins_hosts_in_another_order(cluster):
    cluster.run(trained(10))
    steps, _sources, weights = columns(cluster.run(trained(12), nodes=[2, 3, 1]))
    assert [steps, weights] == [[10] * 3, undisturbed(cluster, 12)]


def test_a_damaged_copy_is_passed_over_for_another_hosts(cluster):
    def work(folder):
        shard = a_shard()
        job = Job(folder, also={"shard": shard})
        if not job.restore().step:
            shard.value["x"] += 2
        return job.step, job.train(5).checkpoints.restored_from, shard.value["x"][-1].item()

    cluster.run(work, nodes=[0, 1])
    shutil.copytree(cluster.disk(1), cluster.disk(0), dirs_exist_ok=True)
    (cluster.disk(1) / "step-000000005/rank-00001.pt").write_bytes(b"torn")
    assert cluster.run(work, nodes=[0, 1]) == [(5, "disk", 2), (5, "rank 0", 3)]


def test_only_a_first_save_that_was_never_whole_is_started_over(cluster, capfd):
    def work(folder):
        job = Job(folder, also={"shard": a_shard()}).restore()
        resumed = job.step
        job.train(5)
        return resumed

    cluster.run(work, nodes=[0, 1])
    assert list(map(type, cluster.run(work, nodes=[0, 2]))) == [CheckpointError] * 2
    (cluster.disk(0) / "trainkit.saved").unlink()
    assert cluster.run(work, nodes=[0, 2]) == [0, 0]
    assert "WARNING trainkit: Starting anew" in capfd.readouterr().err


@pytest.mark.parametrize(("nodes", "reached"), [([1, 2], 10), ([2], 10), ([2, 1], 3)])
def test_fewer_hosts_are_refused_and_nothing_is_touched(cluster, memory, nodes, reached):
    cluster.run(trained(reached, max_overhead=1))
    before = [steps_in(cluster.disk(2)), sorted(memory.glob("*/*/*"))]
    for error in cluster.run(trained(12, max_overhead=1), nodes):
        assert type(error) is CheckpointError
        assert f"written by 3 ranks, not {len(nodes)}" in str(error)
    assert [steps_in(cluster.disk(2)), sorted(memory.glob("*/*/*"))] == before


def test_hosts_that_share_a_folder_resume_in_another_order(cluster, tmp_path, monkeypatch):
    monkeypatch.setenv("GPUFLEET_RUN", "shared")

    def on_shared(until):
        return lambda _folder: trained(until, keep=2, max_overhead=1)(tmp_path / "nfs")

    cluster.run(on_shared(10))
    steps, _sources, weights = columns(cluster.run(on_shared(20), nodes=[2, 0, 1]))
    assert [steps, weights] == [[10] * 3, undisturbed(cluster, 20)]
    assert len(list(tmp_path.glob("nfs/step-*"))) == 2
