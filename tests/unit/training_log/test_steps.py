"""The lines here are written after each framework's format. None is a capture."""

import random

import pytest

from ansible_collections.gpufleet.ops.plugins.filter.crash_cause import crash_cause
from ansible_collections.gpufleet.ops.plugins.module_utils._training_log.crash_log import CrashLog
from tests.support import samples
from tests.support.decorations import assert_same_however_decorated


def bar(done, total, label="", details="", rate="2.00it/s"):
    """What tqdm draws."""
    label = f"{label}: " if label else ""
    times = f"00:09<00:09, {rate:>9}" if done else "00:00<?, ?it/s"
    return f"\r{label}{100 * done // total:3}%|##   | {done}/{total} [{times}{details}]"


def bars(total, *steps, label=""):
    return "".join(bar(done, total, label) for done in steps) + "\n"


def read(text, **patterns):
    log = CrashLog(**patterns)
    for line in text.split("\n"):
        log.read(line)
    return log


TRAINER_LOSS = "{'loss': '2.5', 'grad_norm': '0.7', 'learning_rate': '3e-05', 'epoch': '0.6'}\n"
TRAINER_END = "{'train_runtime': '17', 'train_loss': '2.9', 'epoch': '2'}\n"
LIGHTNING = "GPU available: True (cuda), used: True\n"

# Each is (text, step, loss).
FORMATS = {
    "plain": ("step 12 loss 1.5", 12, 1.5),
    "thousands": ("Step 12,000/50,000 | Loss: 1.5", 12000, 1.5),
    "JSON": ('{"step": 12, "train/loss": 1.5, "val/loss": 9.0}', 12, 1.5),
    "nanoGPT": ("step 0: train loss 4.2, val loss 4.3\niter 10: loss 1.5, time 31.20ms", 10, 1.5),
    "nanoGPT at 0": ("iter 0: loss 4.5, time 900.20ms, mfu -100.00%", 0, 4.5),
    "speedrun": ("step:125/1750 val_loss:4.6 train_time:1200ms step_avg:9.60ms", 125, None),
    "litgpt": ("Epoch 1 | iter 80 step 10 | loss train: 1.5, val: n/a | iter time: 9 ms", 10, 1.5),
    "Megatron": (
        " [2026-03-01 10:00:00] iteration  20/ 500 | lm loss: 1.5E+00 | loss scale: 1.0 |\n"
        "Evaluating iter 1/10\n validation loss at iteration 20 | lm loss value: 9.0E+00 |",
        20,
        1.5,
    ),
    "NeMo 1": (bar(80, 900, "Epoch 0", ", reduced_train_loss=1.5, global_step=79.0"), 79, 1.5),
    "NeMo 2": (
        "Training epoch 2, iteration 7/99 | global_step: 207 | reduced_train_loss: 1.5\n"
        "Validation: iteration 1/2",
        207,
        1.5,
    ),
    "DeepSpeed": ("[Rank 0] step=35, skipped=0\ntime (ms) | forward: 6.41 | step: 11.13", 35, None),
    "torchtune": (bar(5, 50, "2|55|Loss: 1.5"), 55, 1.5),
    "OLMo": ("[step=20/7000,epoch=0]\n    train/CrossEntropyLoss=1.5", 20, 1.5),
    "MaxText": ("completed step: 8, seconds: 1.2, TFLOP/s/device: 150.1, loss: 1.5", 8, 1.5),
    "MetricLogger": (
        "Epoch: [2]  [ 40/100]  eta: 0:01:00  lr: 0.1  loss: 1.5 (1.7)\n"
        "Test:  [ 10/50]  eta: 0:00:10  loss: 9.0 (9.0)",
        240,
        1.5,
    ),
    "DINOv2": (
        "I20260301 10:00:00 7 dinov2 helpers.py:102] Training  [   30/12500]  eta: 2:00:00"
        "  dino_local_crops_loss: 9.0 (9.0)  total_loss: 1.5 (1.7)",
        30,
        1.5,
    ),
    "ImageNet example": ("Epoch: [1][ 41/100]\tTime  0.3 ( 0.4)\tLoss 1.5e+00 (1.7e+00)", 141, 1.5),
    "timm": ("Train: 3 [  50/100 ( 50%)]  Loss: 1.5 (1.7)\nTest: [  0/48]  Loss: 9.0", 350, 1.5),
    "Swin": ("Train: [2/90][10/100]\teta 0:01:00 lr 0.1\tloss 1.5 (1.7)", 210, 1.5),
    "fairseq": (
        "INFO | train_inner | epoch 003:   5 / 356 loss=1.5, nll_loss=8.4, num_updates=700\n"
        "INFO | valid | epoch 003 | valid on 'valid' subset | loss 9.0 | num_updates 700",
        700,
        1.5,
    ),
    "Composer": (
        "[batch=30/900]:\n\t Train time/batch: 29\n\t Train loss/train/total: 1.5\n"
        "[Eval batch=1/20] Eval on eval data",
        30,
        1.5,
    ),
    "Composer by epoch": ("[epoch=2][batch=30/100]:", 230, None),
    "mmengine": (
        "03/01 10:00:00 - mmengine - INFO - Epoch(train)  [2][ 50/100]  eta: 1:00:00  loss: 1.5\n"
        "03/01 10:00:09 - mmengine - INFO - Epoch(val)  [2][ 50/60]  eta: 0:00:01",
        150,
        1.5,
    ),
    "mmengine by step": ("mmengine - INFO - Iter(train) [  50/8000]  lr: 0.1  loss: 1.5", 50, 1.5),
    "mmcv": ("mmdet - INFO - Epoch [2][50/100]\tlr: 0.1, loss_cls: 0.2, loss: 1.5", 150, 1.5),
    "detectron2": (
        "d2.utils.events INFO:  eta: 0:10:00  iter: 19  total_loss: 1.5  loss_cls: 0.2\n"
        "d2.evaluation.evaluator INFO: Inference done 11/5000. 0.1 s/iter. ETA=0:08:00",
        19,
        1.5,
    ),
    "Keras 2": ("Epoch 2/5\n 30/100 [==>.....] - ETA: 9s - loss: 1.5\b\b\b", 130, 1.5),
    "Keras 3": (
        "Epoch 2/2\n100/100 ━━━━━━ 3s 28ms/step - loss: 1.5 - val_loss: 9.0\n"
        "20/20 ━━━━━━ 1s 9ms/step - loss: 9.0",
        200,
        1.5,
    ),
    "Ultralytics": (bar(4, 8, "   3/100   2.5G   1.2   0.9   640"), 20, None),
    "Lightning": (
        bars(2, 0, 2, label="Sanity Checking DataLoader 0")
        + bar(3, 10, "Epoch 2", ", v_num=0, train_loss=1.5, val_loss=9.0")
        + bars(50, 0, 40, label="Validation DataLoader 0"),
        23,
        1.5,
    ),
    "Lightning, resumed": (LIGHTNING + bars(10, 0, 1, label="Epoch 2"), 21, None),
    "Lightning with Rich": ("Epoch 1/4  ━━━━ 3/10 0:00:01 • 0:00:02 9.0it/s v_num: 0.0", 13, None),
    "epochs from one": (bars(10, 0, 3, label="Epoch 2/5"), 13, None),
    "a tutorial": ("Epoch [2/5], Step [500/600], Loss: 1.5", 1100, 1.5),
    "steps of the run beside epochs": (
        "epoch 1 step 90/300 loss 2.0\nepoch 2 step 110/300 loss 1.5",
        110,
        1.5,
    ),
    "steps that restart": ("epoch 1 step 90/100 loss 2\nepoch 2 step 10/100 loss 1.5", 110, 1.5),
    "one bar for all epochs": (bar(99, 300, "Epoch 1") + bar(101, 300, "Epoch 2"), 101, None),
    "a bar for each epoch": (bars(10, 0, 5, 10) + bars(10, 0, 4), 14, None),
    "diffusers": (bar(7, 900, "Steps", ", lr=0.1, step_loss=1.5"), 7, 1.5),
    "Trainer, evaluating": (bars(30, 0, 10) + TRAINER_LOSS + bars(64, 0, 40), 10, 2.5),
    "Trainer, evaluating before any loss": (bars(30, 0, 10) + bars(64, 0, 40, 64), 10, None),
    "Trainer, evaluating first": (bars(30, 0) + bars(64, 0, 64) + bars(30, 1, 2), 2, None),
    "Trainer, evaluating last": (bars(30, 0, 30) + TRAINER_END + bars(64, 0, 64), 30, None),
    "Trainer after a preparation": (bars(500, 0, 300, 500) + bars(30, 0, 2), 2, None),
    "Trainer after a bar left open": (bars(500, 0, 300) + bars(30, 0, 10) + TRAINER_LOSS, 10, 2.5),
    "two Trainers": (bars(9, 0, 9) + TRAINER_END + bars(30, 0, 4) + TRAINER_LOSS, 4, 2.5),
    "Trainer without its bar": (TRAINER_LOSS + "Saving model checkpoint to checkpoint-8", 8, 2.5),
    "epochs cut short": (bars(90, 0, 9, label="Train") + bars(90, 0, 4, label="Train"), 13, None),
    "Trainer with DeepSpeed": (bars(90, 0, 10) + "step=10, skipped=0\n" + bars(90, 12), 12, None),
    "words and an evaluation's bar": ("step 50 loss 1.5\n" + bars(200, 0, 100, 200), 50, 1.5),
    "a loss that is no number": ("step 1 loss 1.5\nstep 2 loss nan", 2, 1.5),
    "an old save": ("step 30 loss 1.5\nUploaded the checkpoint of step 20", 30, 1.5),
    "a run named test": ("2026-03-01 10:00:00 test INFO step 3 loss 1.5", 3, 1.5),
}

NO_STEPS = [
    "max_steps=1000 save_steps=100 warmup_steps=10",
    "  Total optimization steps = 1,000",
    "Namespace(lr=0.1, step=30)",
    "python train.py --step 30 --max-iter 900",
    "max step: 1000, warmup step: 10",
    "lr_config = dict(policy='step', step=[8, 11])",
    '    "step": 100,',
    "  train_iters ..................... 1000",
    "[Rank 0] step=0, skipped=0, lr=[0.0]",
    "Step 1/3: Loading the data",
    "The next evaluation will be at step 500",
    "# nThread 1 nGpus 1 minBytes 8 maxBytes 1024 step: 2(factor) warmup iters: 5",
    "slurmstepd: error: *** STEP 4242.0 ON gpu-7 CANCELLED AT 2026-03-01T10:00:00 ***",
    "time per step: 12 ms",
    "[3/7] c++ -MMD -MF fused_adam.o.d",
    "Training starts at step 1",
    "eval step 3/10 loss 2.0",
    "3/3 [=====] - 1s 9ms/step",
    bars(100, 0),
    bars(4, 0, 2, 4, label="Loading checkpoint shards"),
    bars(9, 0, 9, label="Fetching 9 files"),
    bars(90, 0, 50, label="Tokenizing train dataset"),
    bars(90, 0, 50, label="Evaluating"),
    bars(9, 0, 5, label="Epoch"),
    bar(500, 900, "Map", rate="900.00 examples/s"),
    bar(500, 900, rate="52000.00it/s"),
    "train-00000.parquet:  40%|##   | 1.2G/3.0G [00:09<00:09, 99.0MB/s]",
]

RESUMES = {
    "resuming from step 500": 500,
    "resumed from step 500, loss 2.1": 500,
    "  Continuing training from global step 500": 500,
    "  Resuming training from checkpoint with epoch 1 and global step 500": 500,
    "Loading model from out/checkpoint-500.": 500,
    "Restoring states from the checkpoint path at logs/epoch=1-step=500.ckpt": 500,
    "  successfully loaded checkpoint from /ckpt [ t 0, p 0 ] at iteration 500": 500,
    "Loading checkpoint from /ckpt/global_step500/mp_rank_00_model_states.pt...": 500,
    "Loading the checkpoint from ./outputs/checkpoint/step-500.": 500,
    "Training starts at step 501": 501,
    "Starting training from iteration 500": 500,
    "Loaded checkpoint last.pt (epoch 3 @ 500 updates)": 500,
    "resumed epoch: 3, iter: 500": 500,
    "Checkpoint of step 500 loaded": 500,
    "Resuming from last.pt": None,
    "Could not resume from step 500": None,
}


@pytest.mark.parametrize(("text", "accepted"), samples.field("progress"))
def test_field_samples(text, accepted):
    assert crash_cause(text)["last_step"] in accepted["step"]
    assert_same_however_decorated(crash_cause, text)


@pytest.mark.parametrize(("text", "expected"), samples.logs("nccl"))
def test_a_log_without_training_has_no_step(text, expected):
    assert crash_cause(text)["last_step"] is None


@pytest.mark.parametrize("name", FORMATS)
def test_formats(name):
    text, step, loss = FORMATS[name]
    log = read(text)
    assert (log.step, log.loss, log.cause()[0]) == (step, loss, "none")
    assert_same_however_decorated(crash_cause, text)


@pytest.mark.parametrize("text", NO_STEPS)
def test_what_is_no_training_step(text):
    log = read(text)
    assert (log.step, log.first_step, log.advances) == (None, None, 0)


@pytest.mark.parametrize("line", RESUMES)
def test_a_resume_gives_a_step_and_no_progress(line):
    log = read(line)
    assert (log.resumed_step, log.step) == (RESUMES[line], RESUMES[line])
    assert (log.advances, log.progress, log.first_step) == (0, None, None)


@pytest.mark.parametrize("pattern", [None, r"step (\d+)", "step"])
@pytest.mark.parametrize("seed", range(10))
def test_resumes_anywhere_change_no_progress(seed, pattern):
    chance = random.Random(seed)
    log = CrashLog(progress_pattern=pattern)
    for step in range(600, 610):
        before = (log.advances, log.progress)
        for line in chance.sample(sorted(RESUMES), 4):
            log.read(line)
        assert (log.advances, log.progress) == before
        log.read(f"step {step} loss 1.0")
    assert log.advances == 10


def test_the_first_step_follows_the_resume():
    log = read("Loading model from checkpoint-500\n" + bars(900, 0, 501, 502) + TRAINER_LOSS)
    assert (log.resumed_step, log.first_step, log.step, log.advances) == (500, 501, 502, 2)


def test_a_bar_that_begins_at_the_resumed_step_has_not_moved():
    log = read("Steps:  50%|##   | 500/1000 [00:00<?, ?it/s]")
    assert (log.resumed_step, log.advances) == (500, 0)


@pytest.mark.parametrize("training", [bars(900, 0, 501), "step 501 loss 1.0"])
def test_a_preparation_is_not_the_first_step(training):
    assert read(bars(40, 0, 20, 40) + training).first_step == 501


def test_training_still_moves_after_an_evaluation_that_looks_the_same():
    epoch = bars(100, 0, 50, 100) + bars(20, 0, 20) + "train loss 1.0, val loss 2.0\n"
    assert read(epoch + bars(100, 0, 1, 2)).advances == read(epoch).advances + 2


def test_a_trainer_without_its_bar_shows_progress_and_no_step():
    log = read(TRAINER_LOSS * 3)
    assert (log.step, log.advances, log.loss) == (None, 3, 2.5)


def test_a_users_pattern_sees_the_line_with_and_without_its_prefix():
    line = " 3: \x1b[32mtick\x1b[0m 7"
    assert read(line, progress_pattern=r"^tick (\d+)").step == 7
    assert read(line, progress_pattern=r"^ (\d+): tick").step == 3


def test_a_users_pattern_may_count_an_evaluation():
    assert read(bars(50, 7, label="Validation"), progress_pattern=r"(\d+)/50").step == 7


@pytest.mark.parametrize("seed", range(20))
def test_torn_lines_never_raise(seed):
    chance = random.Random(seed)
    texts = [*(case[0] for case in FORMATS.values()), *NO_STEPS, *RESUMES]
    log = CrashLog()
    for _ in range(500):
        start, end = chance.sample(texts, 2)
        log.read(start[: chance.randrange(len(start))] + end[chance.randrange(len(end)) :])
