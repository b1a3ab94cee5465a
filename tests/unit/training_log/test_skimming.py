"""Skimming a log must give what reading each of its lines does."""

import random
import re
from functools import partial

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from ansible_collections.gpufleet.ops.plugins.module_utils._training_log.crash_log import CrashLog
from ansible_collections.gpufleet.ops.plugins.module_utils._training_log.signs import CAUSES
from ansible_collections.gpufleet.ops.plugins.plugin_utils._common import log_blocks
from ansible_collections.gpufleet.ops.plugins.plugin_utils._training_log.skimming import skim
from tests.support import long_logs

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


def read_each_line(text):
    log = CrashLog.of(text.splitlines())
    return *log.cause(), log.step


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
def test_any_mix_of_counters_and_faults(seed, block_size):
    text = mixed_log(random.Random(seed))
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(log_blocks, "BLOCK_SIZE", block_size)
        assert skim(text) == skim(text.splitlines()) == read_each_line(text)


@pytest.mark.parametrize("share", [0, 0.5, 1])
@pytest.mark.parametrize(
    "log",
    [
        long_logs.ranks,
        long_logs.megatron,
        long_logs.torchtitan,
        partial(long_logs.trainer, total=1000, evaluation=100),
        partial(long_logs.lightning, total=150),
        partial(long_logs.epochs, total=100),
    ],
)
def test_a_fault_anywhere(log, share, monkeypatch):
    monkeypatch.setattr(log_blocks, "BLOCK_SIZE", 5000)
    healthy = long_logs.text_of(log, 30_000)
    place = int(len(healthy) * share)
    for fault, is_forgotten in (("NaN detected", False), ("KeyError: 'lr'", share < 1)):
        text = f"{healthy[:place]}\n{fault}\n{healthy[place:]}"
        assert skim(text) == read_each_line(text)
        assert skim(text)[1] == ("" if is_forgotten else fault)


@pytest.mark.parametrize("log", long_logs.TRAINING)
def test_few_lines_of_a_healthy_log_are_read(log, monkeypatch):
    text = long_logs.text_of(log, 1_000_000)
    read = CrashLog.read
    lines_read = []
    monkeypatch.setattr(CrashLog, "read", lambda *args: lines_read.append(read(*args)))
    skim(text)
    assert 0 < len(lines_read) < len(text.splitlines()) / 10


@pytest.mark.parametrize("filling", [" ", "1", "loss ", "\x1b[0m", "\r", "\f"])
def test_a_huge_line_hides_nothing(filling, monkeypatch):
    monkeypatch.setattr(log_blocks, "BLOCK_SIZE", 1000)
    text = f"step 7 loss 1.5\n{filling * 5000}\nKeyError: 'lr'"
    assert skim(text) == ("user_error", "KeyError: 'lr'", 7)


def test_every_sign_holds_for_shapes():
    """A 9 is put for each digit of a pattern, which would break these."""
    for _cause, signs in CAUSES:
        for pattern in signs.patterns:
            assert not re.search(r"\{\d|\\x|\\\d|\[\^[^\]]*\d|\(\?<?![^)]*\d", pattern.pattern)
