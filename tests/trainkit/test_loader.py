import itertools

import pytest
import torch

from tests.trainkit.training import Cluster, Noisy
from trainkit import _machine, data
from trainkit.data import Loader


def first(loader, batches):
    return [batch.tolist() for batch in itertools.islice(loader.forever(), batches)]


@pytest.mark.parametrize("cut", [0, 7, 15, 16])
def test_it_resumes_mid_epoch_with_any_number_of_workers(cut):
    before, after = Loader(Noisy(), 4, workers=2), Loader(Noisy(), 4, workers=1)
    seen = first(before, cut)
    after.load_state_dict(before.state_dict())
    assert seen + first(after, 35 - cut) == first(Loader(Noisy(), 4, workers=0), 35)


def test_a_resume_reads_no_earlier_sample():
    read = []

    class Counted(list):
        def __getitem__(self, index):
            read.append(index)
            return index

    loader = Loader(Counted(range(10)), 3, shuffle=False, drop_last=False, workers=0)
    loader.load_state_dict({**loader.state_dict(), "position": 2})
    assert ([batch.tolist() for batch in loader], read) == ([[6, 7, 8], [9]], [6, 7, 8, 9])


def test_ranks_share_out_each_epoch_anew(tmp_path, memory):
    ranks = Cluster(tmp_path, memory, 3).run(lambda _: first(Loader(range(12), 4, workers=0), 2))
    epochs = [[sample for rank in ranks for sample in rank[epoch]] for epoch in (0, 1)]
    assert sorted(epochs[0]) == sorted(epochs[1]) == list(range(12))
    assert epochs[0] != epochs[1]


@pytest.mark.parametrize("workers", [0, 1])
def test_loading_leaves_the_models_generator_alone(workers):
    before = torch.get_rng_state()
    first(Loader(Noisy(), 4, workers=workers), 17)
    assert torch.equal(torch.get_rng_state(), before)


@pytest.mark.parametrize(
    ("cpus", "ranks", "workers"), [(128, 8, 4), (32, 8, 3), (2, 8, 1), (0.5, 1, 1)]
)
def test_workers_follow_the_ranks_share(monkeypatch, cpus, ranks, workers):
    monkeypatch.setattr(data, "cpus", lambda: cpus)
    monkeypatch.setenv("LOCAL_WORLD_SIZE", str(ranks))
    inner = Loader(Noisy(), 4)._loader
    assert (inner.num_workers, inner.prefetch_factor, inner.persistent_workers) == (
        workers,
        4,
        True,
    )


def test_a_containers_limits_count(tmp_path):
    (tmp_path / "cpu.max").write_text("50000 100000\n")
    (tmp_path / "memory.max").write_text("1024\n")
    assert (_machine.cpus(tmp_path), _machine.memory_bytes(tmp_path)) == (0.5, 1024)


def test_what_cannot_work_is_refused():
    with pytest.raises(ValueError, match="no batch of 100"):
        Loader(Noisy(), 100)
    with pytest.raises(ValueError, match="batch_size 4"):
        Loader(Noisy(), 5).load_state_dict(Loader(Noisy(), 4).state_dict())
