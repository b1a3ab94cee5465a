"""The observer in real ranks. These run in the Python that has PyTorch."""

import json
import os
import runpy
import subprocess
import sys
import time
from array import array
from pathlib import Path

import pytest

OBSERVER = Path(__file__).parents[2] / "plugins/module_utils/_supervisor/observer"
CELLS = runpy.run_path(str(OBSERVER / "gpufleet_observer/counters.py"))
MODEL = """
import torch
model = torch.nn.Linear(2, 2)
def train(steps, *optimizers):
    for _ in range(steps):
        model(torch.ones(2)).sum().backward()
        for optimizer in optimizers:
            optimizer.step()
"""


@pytest.fixture
def rank(tmp_path):
    def run(script, *python_path, prefix=tmp_path / "rank-"):
        """What it printed, and its counters. The observer must say nothing."""
        path = os.pathsep.join(map(str, (OBSERVER, *python_path)))
        variables = {
            "RANK": "3",
            "LOCAL_RANK": "0",
            "PYTHONPATH": path,
            "GPUFLEET_COUNTERS": str(prefix),
        }
        variables |= {"GLOO_SOCKET_IFNAME": "lo", "PYTHONDONTWRITEBYTECODE": "1"}
        (tmp_path / "train.py").write_text(script)
        done = subprocess.run(
            [sys.executable, "train.py"],
            cwd=tmp_path,
            env=variables,
            capture_output=True,
            text=True,
        )
        assert (done.returncode, "observer" in done.stderr) == (0, False), done.stderr
        counters = tmp_path / "rank-3"
        cells = array("q", counters.read_bytes()) if counters.exists() else None
        return done.stdout, cells and {
            name: cells[CELLS[name]] for name in ("STEPS", "COLLECTIVES", "START", "START_STEP")
        }

    return run


def test_several_optimizers_make_one_step_and_children_count_nothing(rank):
    child = MODEL + "train(50, torch.optim.SGD(model.parameters()))"
    script = MODEL + (
        "import os, subprocess, sys, time, torch.distributed as dist\n"
        "dist.init_process_group('gloo', store=dist.HashStore(), rank=0, world_size=1)\n"
        "both = torch.optim.Adam([model.weight]), torch.optim.SGD([model.bias])\n"
        "train(7, *both)\n"
        "if not os.fork(): train(50, *both); os._exit(0)\n"
        "os.wait()\n"
        f"subprocess.run([sys.executable, '-c', {child!r}], check=True)\n"
        "for _ in range(5): dist.all_reduce(torch.ones(1))\n"
        "time.sleep(1.5)"
    )
    assert rank(script)[1] == {
        "STEPS": 7,
        "COLLECTIVES": 5,
        "START": CELLS["START_FRESH"],
        "START_STEP": 0,
    }


def test_trainkits_last_save_is_noted_even_if_the_script_ends_with_it(rank, tmp_path):
    script = MODEL + (
        "from trainkit.checkpoint import Checkpointer\n"
        "saver = Checkpointer({'model': model}, 'saves', every=4, max_overhead=0)\n"
        "for step in range(1, 8): saver.step(step)\n"
        "saver.save(7)"
    )
    began = time.time_ns()
    rank(script, OBSERVER.parents[3] / "trainkit/src")
    cells = array("q", (tmp_path / "rank-3").read_bytes())
    assert cells[CELLS["SAVED_STEP"]] == 7
    assert began < cells[CELLS["SAVED_AT"]] < time.time_ns()


@pytest.mark.parametrize(
    ("optimizer", "loads", "start", "start_step"),
    [
        ("AdamW(model.parameters())", "optimizer", "START_RESUMED", 4),
        ("SGD(model.parameters(), momentum=0.9)", "optimizer", "START_RESUMED", 0),
        ("AdamW(model.parameters())", "model", "START_UNKNOWN", 0),
    ],
)
def test_a_resume_shows_in_the_optimizers_state(
    rank, tmp_path, optimizer, loads, start, start_step
):
    first = MODEL + f"optimizer = torch.optim.{optimizer}\n"
    saving = first + f"train(4, optimizer); torch.save({loads}.state_dict(), 'saved')"
    subprocess.run([sys.executable, "-c", saving], cwd=tmp_path, check=True)
    counted = rank(first + f"{loads}.load_state_dict(torch.load('saved')); train(2, optimizer)")[1]
    assert (counted["STEPS"], counted["START"], counted["START_STEP"]) == (
        2,
        CELLS[start],
        start_step,
    )


def test_the_dummy_step_before_a_distributed_checkpoint_is_loaded_does_not_count(rank, tmp_path):
    first = MODEL + (
        "import torch.distributed.checkpoint as dcp\n"
        "from torch.distributed.checkpoint.state_dict import "
        "get_optimizer_state_dict, set_optimizer_state_dict\n"
        "optimizer = torch.optim.AdamW(model.parameters())\n"
    )
    saving = first + (
        "train(4, optimizer); "
        "dcp.save(get_optimizer_state_dict(model, optimizer), checkpoint_id='saved')"
    )
    subprocess.run([sys.executable, "-c", saving], cwd=tmp_path, check=True)
    loading = (
        "state = get_optimizer_state_dict(model, optimizer); "
        "dcp.load(state, checkpoint_id='saved')\n"
        "set_optimizer_state_dict(model, optimizer, state); train(2, optimizer)"
    )
    counted = rank(first + loading)[1]
    assert (counted["STEPS"], counted["START"], counted["START_STEP"]) == (
        2,
        CELLS["START_RESUMED"],
        4,
    )


def test_a_compiled_step_is_compiled_once(rank):
    script = MODEL + (
        "from torch._dynamo.testing import CompileCounter\n"
        "optimizer, backend = torch.optim.AdamW(model.parameters()), CompileCounter()\n"
        "train(2, optimizer)\n"
        "step = torch.compile(lambda: optimizer.step(), backend=backend)\n"
        "for _ in range(20): train(1); step()\n"
        "print(backend.frame_count, torch._dynamo.utils.counters['frames']['total'] < 10)"
    )
    printed, counted = rank(script)
    assert (printed, counted["STEPS"] >= 2) == ("1 True\n", True)


def test_the_sites_own_sitecustomize_runs_and_pytorch_is_not_imported(rank, tmp_path):
    (site := tmp_path / "site").mkdir()
    (site / "sitecustomize.py").write_text("MINE = True")
    script = (
        "import json, sitecustomize, sys; "
        "print(json.dumps([sitecustomize.MINE, 'torch' in sys.modules, sys.path]))"
    )
    is_mine, has_torch, path = json.loads(rank(script, site)[0])
    assert (is_mine, has_torch, str(OBSERVER) in path) == (True, False, False)


@pytest.mark.parametrize(
    "optimizer_module",
    [
        "",  # PyTorch 1 has no hooks
        "def register_optimizer_step_post_hook(hook): raise TypeError",
    ],
)
def test_another_pytorch_runs_unobserved(rank, tmp_path, optimizer_module):
    (package := tmp_path / "torch/optim").mkdir(parents=True)
    (package.parent / "__init__.py").write_text("import torch.optim.optimizer, fractions")
    (package / "optimizer.py").write_text(optimizer_module)
    printed, counted = rank("import torch; print('trained')")
    assert (printed, counted["STEPS"]) == ("trained\n", 0)


def test_tensorflow_trains_where_the_counters_cannot_be_written(rank):
    script = (
        "import tensorflow as tf; weight = tf.Variable(1); weight.assign_add(1); print(int(weight))"
    )
    assert rank(script, prefix="/proc/none/rank-") == ("2\n", None)
