"""On a real GPU. Run this file alone, as the other files fork, which CUDA does not survive."""

import gc
import mmap
import os
import subprocess
import sys

import pytest
import torch
from torch import nn

from trainkit.checkpoint import Checkpointer, NonFiniteError
from trainkit.checkpoint._page_lock import PageLock
from trainkit.data import Loader

pytestmark = pytest.mark.skipif(
    not torch.backends.cuda.is_built() or not torch.cuda.is_available(), reason="no GPU"
)


def trained(folder, until, **options):
    """Leaves its checkpointer open, as a crash would."""
    torch.manual_seed(0)
    model = nn.Sequential(nn.Linear(8, 512), nn.Dropout(), nn.Linear(512, 1)).cuda()
    optimizer = torch.optim.Adam(model.parameters(), fused=True)
    loader = Loader(torch.rand(64, 8), 4, workers=1)
    state = {"model": model, "optimizer": optimizer, "loader": loader}
    checkpoints = Checkpointer(state, folder, every=5, stop_signal=None, **options)
    steps = range(checkpoints.restore() + 1, until + 1)
    for step, batch in zip(steps, loader.forever(), strict=False):
        optimizer.zero_grad()
        model(batch.cuda()).square().mean().backward()
        optimizer.step()
        checkpoints.step(step)
    checkpoints.wait()
    return checkpoints.restored_from, [each.tolist() for each in model.parameters()]


@pytest.mark.parametrize(("overhead", "tier"), [(1, "memory"), (0, "disk")])
def test_a_resumed_run_ends_with_the_same_weights(tmp_path, overhead, tier):
    trained(tmp_path / "hit", 17, max_overhead=overhead)
    assert trained(tmp_path / "hit", 40, max_overhead=overhead) == (
        tier,
        trained(tmp_path / "calm", 40)[1],
    )


def test_a_step_holds_what_the_gpu_had_yet_to_compute_and_nothing_later(tmp_path):
    model = nn.Linear(4096, 4096, bias=False).cuda().requires_grad_(False)
    checkpoints = Checkpointer({"model": model}, tmp_path, every=1, stop_signal=None)
    for step in (1, 2, 3):
        torch.cuda._sleep(10**9)
        model.weight.fill_(step)
        checkpoints.step(step)
        model.weight.fill_(torch.nan)
    checkpoints.wait()
    saved = [
        torch.load(path)["state"]["model"]["weight"] for path in sorted(tmp_path.glob("*/*.pt"))
    ]
    assert [each.unique().tolist() for each in saved] == [[1], [2], [3]]
    with pytest.raises(NonFiniteError):
        checkpoints.save(4)


def test_a_crash_leaves_no_loader_worker_for_pytorch_to_wait_for():
    script = """if True:
        import multiprocessing, torch
        from trainkit.data import Loader
        Process = multiprocessing.process.BaseProcess
        terminate = Process.terminate
        Process.terminate = lambda worker: (print(worker), terminate(worker))
        batches = Loader(torch.rand(64), 4, workers=2).forever()
        raise ValueError(next(batches).is_pinned())
    """
    env = os.environ | {"PYTHONPATH": os.pathsep.join(sys.path)}
    ended = subprocess.run(
        [sys.executable, "-c", script], capture_output=True, text=True, timeout=120, env=env
    )
    assert (ended.stdout, ended.stderr.splitlines()[-1]) == ("", "ValueError: True")


def test_a_lock_ends_with_its_object_and_a_refused_one_harms_no_kernel(capsys):
    buffer, gpu = mmap.mmap(-1, 1 << 20), torch.ones(1).cuda().device
    view, lock = torch.frombuffer(buffer, dtype=torch.uint8), PageLock(buffer, gpu)
    PageLock(buffer, gpu)  # CUDA refuses to lock it twice
    assert "cannot be page-locked" in capsys.readouterr().err
    assert (view.is_pinned(), torch.ones(2, device=gpu).sum().item()) == (True, 2)
    del lock
    gc.collect()
    assert not view.is_pinned()
