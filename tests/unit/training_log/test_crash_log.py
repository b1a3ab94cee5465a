import pytest

from ansible_collections.gpufleet.ops.plugins.filter.crash_cause import crash_cause
from ansible_collections.gpufleet.ops.plugins.module_utils._training_log.crash_log import CrashLog
from tests.support import samples

ECHO = "[rank0]: RuntimeError: [gloo/transport/tcp/pair.cc:534] Connection closed by peer [10.0.0.2]:4242"


@pytest.mark.parametrize(("text", "expected"), samples.logs("crash"))
def test_samples(text, expected):
    assert crash_cause(text)["cause"] == expected["cause"]


@pytest.mark.parametrize(
    ("lines", "expected"),
    [
        ([ECHO], "network"),
        ([ECHO, "[rank1]: KeyError: 'lr'"], "user_error"),
        ([ECHO, "[rank1]: torch.OutOfMemoryError: CUDA out of memory."], "cuda_oom"),
        (["ValueError: a bad sample, passed over", "step 1", "step 2", "step 3", ECHO], "network"),
        (["OSError: [Errno 28] No space left on device: '/mnt/nvme/x'"], "disk_full"),
        (["RuntimeError: unable to write to file </torch_1_2>: No space left on device (28)"], "host_oom"),
        (['    raise ValueError("NaN detected")', "ImportError: no such thing"], "user_error"),
        (["python3: can't open file '/x/train.py': [Errno 2] No such file or directory"], "user_error"),
        (["E0101 api.py:882] failed (exitcode: -9) local_rank: 0 (pid: 7)"], "none"),
        (["No NaN detected in the inputs", "NaN detected in gradients, skipping this step"], "none"),
    ],
)
def test_the_first_fault_wins(lines, expected):
    assert crash_cause(lines)["cause"] == expected


@pytest.mark.parametrize(
    ("line", "step"),
    [("step 12 loss 1.0", 12), (" iteration   49/ 1000 |", 49), ("{'global_step': 7}", 7), ("step 0.5 s", None)],
)
def test_steps(line, step):
    assert CrashLog.of([line]).step == step


@pytest.mark.parametrize(("text", "expected"), samples.logs("crash"))
def test_only_a_log_that_reports_nan_would_stop_a_running_job(text, expected):
    assert CrashLog.of(text.splitlines()).reports_nan == ("NaN detected" in text and expected["cause"] == "nan")


@pytest.mark.parametrize(
    "line",
    [
        "No checkpoint found, best loss = inf",
        "step 10 loss 0.31 nan detected: False",
        "data check: 0 NaN detected",
        "WARNING: found NaN in column age, filled with the mean",
        "UserWarning: NaN encountered in metric, ignoring",
        "abort on non-finite loss: True",
    ],
)
def test_a_healthy_mention_of_nan(line):
    log = CrashLog.of([line])
    assert (log.reports_nan, log.cause()[0]) == (False, "none")


def test_lines_about_resuming_are_no_progress():
    log = CrashLog.of(["Loading checkpoint of step 500", "Resuming at step 501"])
    assert (log.progress, log.step) == ("step 500", 501)


def test_trainkits_nan_is_one_whatever_the_tensor_is_called():
    assert crash_cause("[rank0]: trainkit.NonFiniteError: NaN detected: /model/skip.weight")["cause"] == "nan"
