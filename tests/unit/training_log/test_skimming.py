"""Skimming a log must give what reading each of its lines does, for what trainers write."""

import ast
import random
import re
import tracemalloc
from functools import partial
from pathlib import Path

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from ansible_collections.gpufleet.ops.plugins.module_utils._common.log_lines import (
    encoded,
    shape_of,
)
from ansible_collections.gpufleet.ops.plugins.module_utils._training_log.crash_log import CrashLog
from ansible_collections.gpufleet.ops.plugins.plugin_utils._common import log_blocks
from ansible_collections.gpufleet.ops.plugins.plugin_utils._training_log import screening, skimming
from ansible_collections.gpufleet.ops.plugins.plugin_utils._training_log.shapes import must_be_read
from ansible_collections.gpufleet.ops.plugins.plugin_utils._training_log.skimming import skim
from tests.support import long_logs, samples

BAR = " 10%|█▏  | {done}/{total} [00:10<00:20, 3.1it/s"
COUNTERS = (
    "step {step} loss 1.5\n",
    "\x1b[31mstep {step}\x1b[0m\n",
    "step {step}.{epoch} loss 1.5\n",
    "step {step:,}000 loss 1.5\n",
    "epoch {epoch}/9 step {done}/{total} loss 1.1\n",
    "epoch {epoch} step {step}/500 loss 1.1\n",
    "epoch {epoch} batch {done}/{total} loss 1.1\n",
    f"\r{BAR}]",
    f"\rTraining:{BAR}, loss=1.1]",
    f"\rEpoch {{epoch}}:{BAR}, loss=1.1]",
    f"\rEpoch {{epoch}}:{BAR}, loss=1.1, global_step={{step}}]",
    "\r 10%|█▏  | {done}/77 [00:10<00:20, 3.1it/s]",
    "\r{done}it [00:10, 3.1it/s]",
    "\r{done}/{total} [=>..] - ETA: 1s - loss: 0.5",
    "{{'loss': 1.2, 'epoch': 0.1}}\n",
    "loss 1.2\n",
    "[rank{epoch}]: hello\n",
    "NVRM: Xid (PCI:0000:3b:00): {step}, pid=1\n",
)
EVENTS = (
    "KeyError: 1\n",
    "NaN detected\n",
    "Epoch 2/9\n",
    "Resuming from step 20\n",
    '[rank1]:   File "train.py"\n',
    "[rank1]: my.Failure: x\n",
    "Exception ignored in: x\n",
)
SHORT_JOBS = (
    long_logs.ranks,
    long_logs.megatron,
    long_logs.torchtitan,
    partial(long_logs.trainer, total=1000, evaluation=100),
    partial(long_logs.lightning, total=150),
    partial(long_logs.epochs, total=100),
    long_logs.unlike,
)


def read_each_line(text):
    log = CrashLog.of(text.splitlines())
    return *log.cause(), log.step


@pytest.fixture
def small_blocks(monkeypatch):
    """A short log is then skimmed as a long one is."""
    monkeypatch.setattr(log_blocks, "BLOCK_SIZE", 2000)
    monkeypatch.setattr(skimming, "_FIRST_BYTES", 4000)
    monkeypatch.setattr(skimming, "_LAST_LINES", 20)


def mixed_log(rng):
    """Up to three formats count side by side, from ranks that may lag."""
    formats = rng.sample(COUNTERS, rng.randint(1, 3))
    total = rng.choice((9, 30, 60, 300))
    lag = rng.choice((0, 0, 1, 5))
    first_epoch = rng.randrange(2)
    lines = []
    for fastest in range(rng.choice((0, 10)), rng.randint(20, 150)):
        step = max(0, fastest - rng.randint(0, lag))
        epoch, done = divmod(step, total + 1)
        line = rng.choice(formats)
        lines.append(line.format(step=step, done=done, total=total, epoch=first_epoch + epoch))
        if rng.random() < 0.02:
            lines += rng.choices(EVENTS, k=2)
    return "".join(lines)


@settings(max_examples=120, derandomize=True, deadline=None)
@given(st.integers(), st.sampled_from((100, 1500, 1 << 18)))
def test_a_short_log_with_any_mix_of_counters_and_faults(seed, block_size):
    text = mixed_log(random.Random(seed))
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(log_blocks, "BLOCK_SIZE", block_size)
        assert skim(text) == skim(text.splitlines()) == read_each_line(text)


@pytest.mark.parametrize("seed", [3, 9, 44, 63, 89, 157])
def test_one_job_after_another(seed, small_blocks):
    rng = random.Random(seed)
    jobs = rng.choices(SHORT_JOBS, k=rng.randint(2, 4))
    text = "\n".join(long_logs.text_of(job, rng.randint(500, 25_000), seed) for job in jobs)
    assert skim(text) == read_each_line(text)


@pytest.mark.parametrize("share", [0, 0.5, 1])
@pytest.mark.parametrize("log", SHORT_JOBS)
def test_a_fault_anywhere(log, share, small_blocks):
    healthy = long_logs.text_of(log, 30_000)
    place = int(len(healthy) * share)
    for fault, is_forgotten in (("NaN detected", False), ("KeyError: 'lr'", share < 1)):
        text = f"{healthy[:place]}\n{fault}\n{healthy[place:]}"
        assert skim(text) == read_each_line(text)
        assert skim(text)[1] == ("" if is_forgotten else fault)


def bar(done, total, label="", details=""):
    rate = "3.1it/s" if done else "?it/s"
    return f"\r{label} 10%|█▏  | {done}/{total} [00:10<00:20, {rate}{details}]"


def words(steps):
    return "".join(f"step {step} loss 1.5\n" for step in steps)


def bars(steps, total, label="", details=""):
    return "".join(bar(done, total, label, details) for done in steps)


def in_epochs(line, length):
    steps = range(length * 4 + 7)
    return "".join(line.format(step // length + 1, step % length + 1, length) for step in steps)


NOISE = "gpu-1:9:9 [0] NCCL INFO AllReduce: opCount 1\n" * 300
TRAINERS_LOSS = "{'loss': 1.2, 'epoch': 0.1}\n"
KERAS = "".join(f"\r{done}/200 [=>..] - ETA: 1s - loss: 0.5" for done in range(1, 201))
TRAINER = bars(range(9), 9000) + f"\n{TRAINERS_LOSS}" + bars(range(9, 700), 9000)
RUNS = {
    "a restart": words(range(900)) + "KeyError: 1\nResuming from step 90\n" + words(range(90, 400)),
    "a restart without a word": words(range(900)) + words(range(300)),
    "noise at the start and the end": NOISE + words(range(900)) + NOISE,
    "few steps in much noise": words(range(400)) + NOISE.join(words([n]) for n in range(400, 405)),
    "remarks on old steps": words(range(900)) + "deleting checkpoint of step 5\n" * 500,
    "a fault and two steps": words(range(900)) + f"KeyError: 1\n{NOISE}{words([900, 901])}{NOISE}",
    "a rank dies in its frames": '[rank1]:   File "a.py"\n' + words(range(900)),
    "a late exception": f'[rank1]:   File "a.py"\n{words(range(900))}[rank1]: my.Failure: x\n',
    "epochs that only a bar shows": bars(range(301), 300, "Training:") * 4 + bar(9, 300, "Train:"),
    "short epochs that only a bar shows": bars(range(8), 7, "Training:") * 60,
    "epochs without totals": in_epochs("\rEpoch {0}: {1}it [00:10, 3.1it/s, loss=1.1]", 200),
    "steps within epochs": in_epochs("epoch {0} step {1}/{2} loss 1.1\n", 300),
    "batches within epochs": in_epochs("epoch {0} batch {1}/{2} loss 1.1\n", 300),
    "Keras": "".join(f"\nEpoch {epoch}/9\n{KERAS}" for epoch in range(1, 5)),
    "a long evaluation at the end": TRAINER + bars(range(400), 500),
    "a long evaluation": TRAINER + bars(range(501), 500) + TRAINERS_LOSS + bar(700, 9000),
    "a Trainer that starts again": TRAINER + bars(range(1200), 9000),
    "a second Trainer": TRAINER + bars(range(50), 800) + TRAINERS_LOSS + bars(range(50, 400), 800),
    "a Trainer without its bar": (TRAINERS_LOSS * 200).join(
        f"Saving model checkpoint to out/checkpoint-{step}\n" for step in (500, 1000, 1500)
    ),
    "a Trainer that only names its resume": "Resuming from step 20\n".join(
        [TRAINERS_LOSS * 500] * 2
    ),
    "a long preparation": bars(range(501), 500) + "\n" + TRAINER,
    "a bar, and then lower steps in words": bars(range(700), 900, "Train:") + words(range(400)),
    "words, and then a lower bar": words(range(700)) + bars(range(1, 400), 900, "Epoch 1:"),
    "a Trainer's bar, and then words": TRAINER + f"\n{TRAINERS_LOSS}" + words(range(400)),
    "epochs that begin with a rate": bars(range(301), 300, "Train:").replace("?", "0.0") * 4,
    "words and a bar": "".join(bar(n, 900, "Train:") + f"\n{words([n])}" for n in range(800)),
}


@pytest.mark.parametrize("run", RUNS)
@pytest.mark.parametrize("end", ["", "\nKeyError: 'lr'"])
def test_the_last_step_of_a_long_run(run, end, small_blocks):
    text = RUNS[run] + end
    expected = read_each_line(text)
    assert expected[2]
    assert skim(text) == skim(text.splitlines()) == expected


@pytest.mark.parametrize("log", long_logs.TRAINING)
def test_few_lines_of_a_healthy_log_are_read(log, monkeypatch):
    monkeypatch.setattr(skimming, "_FIRST_BYTES", 4000)
    text = long_logs.text_of(log, 1_000_000)
    read = CrashLog._read_steps
    lines_read = []
    monkeypatch.setattr(CrashLog, "_read_steps", lambda *args: lines_read.append(read(*args)))
    skim(text)
    assert 0 < len(lines_read) < len(text.splitlines()) / 10


@pytest.mark.parametrize("filling", ["\b", "\x1b[0m", "#033[0m"])
def test_a_fault_after_megabytes_that_show_nothing(filling):
    text = f"step 7 loss 1.5\n{filling * (1_200_000 // len(filling))}KeyError: 'lr'"
    assert skim(text) == skim(text.splitlines()) == ("user_error", "KeyError: 'lr'", 7)


def test_a_huge_line_is_not_copied():
    line = "\x1b[0m█" + "x" * 20_000_000
    tracemalloc.start()
    skim(line)
    skim([line])
    _size, peak = tracemalloc.get_traced_memory()
    tracemalloc.stop()
    assert peak < len(line) / 4


@pytest.mark.parametrize("filling", [" ", "1", "loss ", "\x1b[0m", "\r", "\f"])
def test_a_huge_line_hides_nothing(filling, monkeypatch):
    monkeypatch.setattr(log_blocks, "BLOCK_SIZE", 1000)
    text = f"step 7 loss 1.5\n{filling * 5000}\nKeyError: 'lr'"
    assert skim(text) == ("user_error", "KeyError: 'lr'", 7)


def test_every_sign_holds_for_shapes():
    """A 9 is put for each digit of a pattern, which would break these."""
    for signs in screening.EVERY_SIGNS:
        for pattern in signs.patterns:
            assert not re.search(r"\{\d|\\x|\\\d|\[\^[^\]]*\d|\(\?<?![^)]*\d", pattern.pattern)


def test_every_sign_holds_for_outlines():
    """A 9 is put for the letters a to f too, which would break a range, a name or a class."""
    for signs in screening.EVERY_SIGNS:
        for pattern in signs.patterns:
            assert not re.search(r"\[[^\]]*\w-\w|\[\^[^\]]*[a-f]|\(\?\w|\\D", pattern.pattern)


def test_lines_that_differ_only_in_a_hash_are_searched_once(monkeypatch):
    searched = []
    monkeypatch.setattr(screening, "_outlines_with_signs", searched.extend)
    screening.suspects([b"shard 9f9c.tar\n", b"shard Ab99.tar\n", b"shard \x1b[Aeeee.tar\n"])
    assert searched == [b"sh9r9 9999.t9r\n"]


def test_a_fault_is_told_from_a_line_with_its_outline():
    text = "cudb out of memory\n" * 3 + "CUDA out of memory\n"
    assert skim(text) == ("cuda_oom", "CUDA out of memory", None)


def test_screening_passes_over_no_line_that_must_be_read():
    """The lines are the samples', and each quoted string of the other tests of this folder."""
    lines = []
    for sample in samples.logs("crash"):
        lines += sample.values[0].splitlines()
    for path in Path(__file__).parent.glob("test_*.py"):
        for node in ast.walk(ast.parse(path.read_text())):
            if isinstance(node, ast.Constant) and isinstance(node.value, str):
                lines += node.value.splitlines()
    to_read = list(filter(must_be_read, {shape_of(encoded(line)) for line in lines}))
    assert len(to_read) > 20
    assert [shape for shape in to_read if not screening.suspects([shape])] == []
