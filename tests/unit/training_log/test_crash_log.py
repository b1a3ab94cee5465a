import re

import pytest

from ansible_collections.gpufleet.ops.plugins.filter.crash_cause import crash_cause
from ansible_collections.gpufleet.ops.plugins.module_utils._training_log.crash_log import CrashLog
from ansible_collections.gpufleet.ops.plugins.module_utils._training_log.signs import ALARM, CAUSES
from tests.support import samples
from tests.support.decorations import assert_same_however_decorated

ECHO = (
    "[rank0]: RuntimeError: [gloo/transport/tcp/pair.cc:534] "
    "Connection closed by peer [10.0.0.2]:4242"
)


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
        (
            ["RuntimeError: unable to write to file </torch_1_2>: No space left on device (28)"],
            "host_oom",
        ),
        (['    raise ValueError("NaN detected")', "ImportError: no such thing"], "user_error"),
        (
            ["python3: can't open file '/x/train.py': [Errno 2] No such file or directory"],
            "user_error",
        ),
        (["E0101 api.py:882] failed (exitcode: -9) local_rank: 0 (pid: 7)"], "none"),
        (
            ["No NaN detected in the inputs", "NaN detected in gradients, skipping this step"],
            "none",
        ),
    ],
)
def test_the_first_fault_wins(lines, expected):
    assert crash_cause(lines)["cause"] == expected


@pytest.mark.parametrize("exception", ["EOFError", "BrokenPipeError: [Errno 32] Broken pipe"])
@pytest.mark.parametrize(
    ("file", "expected"),
    [("/lib/multiprocessing/resource_sharer.py", "killed"), ("/code/server.py", "user_error")],
)
def test_a_loaders_worker_that_loses_its_rank_is_not_the_cause(exception, file, expected):
    lines = [
        "[rank1]: Traceback (most recent call last):",
        f'[rank1]:   File "{file}", line 139, in _serve',
        "[rank1]:     msg = conn.recv()",
        '[rank1]:   File "/lib/multiprocessing/connection.py", line 250, in recv',
        "[rank1]:     buf = self._recv_bytes()",
        f"[rank1]: {exception}",
        "E0101 api.py:882] failed (exitcode: -9) local_rank: 0 (pid: 7)",
    ]
    assert CrashLog.of(lines).cause()[0] == expected


@pytest.mark.parametrize(
    "words",
    [
        "Socket closed [10.0.0.2]:4242",
        "Socket unexpectedly closed [10.0.0.2]:4242",
        "Pair is not connected ([10.0.0.1]:1 <--> [10.0.0.2]:4242)",
        "Write timeout [10.0.0.2]:4242",
    ],
)
def test_however_gloo_loses_a_peer_it_is_no_error_of_the_users(words):
    line = f"[rank0]: RuntimeError: [gloo/transport/tcp/pair.cc:534] {words}"
    assert crash_cause(line)["cause"] == "network"


@pytest.mark.parametrize(
    ("line", "step"),
    [
        ("step 12 loss 1.0", 12),
        (" iteration   49/ 1000 |", 49),
        ("{'global_step': 7}", 7),
        ("step 0.5 s", None),
    ],
)
def test_steps(line, step):
    assert CrashLog.of([line]).step == step


@pytest.mark.parametrize(("text", "expected"), samples.logs("crash"))
def test_only_a_log_that_reports_nan_would_stop_a_running_job(text, expected):
    assert CrashLog.of(text.splitlines()).reports_nan == (
        "NaN detected" in text and expected["cause"] == "nan"
    )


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
    assert (log.progress, log.step) == (None, 501)


def test_trainkits_nan_is_one_whatever_the_tensor_is_called():
    assert (
        crash_cause("[rank0]: trainkit.NonFiniteError: NaN detected: /model/skip.weight")["cause"]
        == "nan"
    )


FRAME = 'Traceback (most recent call last):\n  File "train.py", line 9, in main\n    run()\n'
RAISED_FROM = "\n\nThe above exception was the direct cause of the following exception:\n\n" + FRAME
PEER_MEMORY = "RuntimeError: CUDA error: Invalid access of peer GPU memory over nvlink"
ANOTHER_RANK = "trainkit.checkpoint.AnotherRankFailed: rank 1: No space left on device"
BAR = " 10%|#    | 9/90 [00:09<01:21,  1.00it/s]"

FAULTS = [
    ("OSError: [Errno 5] Input/output error: '/data/a.tar'", "storage"),
    ("BrokenPipeError: [Errno 108] Cannot send after transport endpoint shutdown", "storage"),
    ("OSError: [Errno 107] Transport endpoint is not connected: '/mnt/s3'", "storage"),
    ("OSError: [Errno 30] Read-only file system: '/ckpt'", "storage"),
    ("FloatingPointError: Minimum loss scale reached (0.0001).", "nan"),
    ("FloatingPointError: Loss became infinite or NaN at iteration=7!", "nan"),
    ("RuntimeError: The total norm of order 2.0 for gradients is non-finite", "nan"),
    ("KeyError: 'nan'", "user_error"),
    ("ResourceExhaustedError: OOM when allocating tensor with shape[8,8]", "cuda_oom"),
    ("ray.exceptions.OutOfMemoryError: Task was killed", "host_oom"),
    ("srun: error: gpu-7: task 3: Out Of Memory", "host_oom"),
    ("MemoryError", "host_oom"),
    ("RuntimeError: Error 802: system not yet initialized", "gpu_fault"),
    ("torch.utils.checkpoint.CheckpointError: Recomputed values differ", "user_error"),
    (FRAME + "omegaconf.errors.MissingMandatoryValue: data.path", "user_error"),
    ("what():  CUDA error: device-side assert triggered\n" + ECHO, "user_error"),
    ("train.py: error: unrecognized arguments: --fast", "user_error"),
    (BAR + "[rank1]: KeyError: 'lr'", "user_error"),
    (BAR + "KeyError: 'lr'", "user_error"),
    (PEER_MEMORY + "\n" + ECHO, "gpu_fault"),
    (PEER_MEMORY + "\n[rank1]: KeyError: 'lr'", "user_error"),
    (ECHO + "\nRuntimeError: NCCL error in: ProcessGroupNCCL.cpp:33, internal error", "network"),
    ("RuntimeError: NCCL communicator was aborted on rank 1.", "network"),
    (ANOTHER_RANK, "network"),
    ("AnotherRankFailed: rank 1: NonFiniteError: NaN detected", "network"),
    (ANOTHER_RANK + "\n[rank1]: OSError: [Errno 116] Stale file handle", "storage"),
    ("RuntimeError: Broken pipe" + RAISED_FROM + "RendezvousConnectionError: no", "rendezvous"),
    (FRAME + "socket.gaierror: [Errno -2]" + RAISED_FROM + "OSError: no model", "network"),
    (FRAME.replace("main", "load_from_json") + "JSONDecodeError: no value", "bad_checkpoint"),
    (FRAME + "JSONDecodeError: no value", "user_error"),
    (FRAME.replace("main", "_feed") + "BrokenPipeError: [Errno 32]", "none"),
    ("[rank1]:[W301 10:00:00.1 TCPStore.cpp:9] recv failed: Connection reset by peer", "none"),
    ("pretrain/0 [rank4]: KeyError: 'lr'", "user_error"),
    (ECHO + "\nCalledProcessError: Command '['/bin/python3']' returned 1.", "network"),
    ("Exception ignored in: <function f>\n" + FRAME + "OSError: closed", "none"),
    ("Exception ignored in: <function f>\n" + FRAME + "OSError: a\nKeyError: 1", "user_error"),
    ('  File "a.py", line 1, in f\n    message = "CUDA out of memory"\nKeyError: 1', "user_error"),
    ("srun: error: gpu-7: task 0: Exited with exit code 1", "none"),
    (FRAME + "KeyboardInterrupt", "none"),
]


@pytest.mark.parametrize(("text", "expected"), FAULTS)
def test_faults(text, expected):
    assert crash_cause(text)["cause"] == expected
    assert_same_however_decorated(crash_cause, text)


@pytest.mark.parametrize(("text", "accepted"), samples.field("crash"))
def test_field_samples(text, accepted):
    assert crash_cause(text)["cause"] in accepted["cause"]
    assert_same_however_decorated(crash_cause, text)


@pytest.mark.parametrize(("text", "expected"), samples.logs("crash"))
def test_decoration_changes_no_samples_answer(text, expected):
    assert_same_however_decorated(crash_cause, text[-8000:])


def test_the_evidence_names_the_rank_and_the_bar_before_it_still_counts():
    assert crash_cause(f" 3: {BAR}[rank1]: \x1b[31mKeyError\x1b[0m: 'lr'") == {
        "cause": "user_error",
        "evidence": "[rank1]: KeyError: 'lr'",
        "last_step": 9,
    }


def test_no_sign_is_hidden_behind_the_alarm():
    for _, signs in CAUSES:
        for phrase in signs.phrases:
            assert ALARM.search(phrase), phrase
        for pattern in signs.patterns:
            outside_groups = re.sub(r"\(\?[:<].*\)", " ", pattern.pattern)
            assert ALARM.search(outside_groups), pattern


def test_a_users_nan_pattern_replaces_ours():
    assert CrashLog.of([BAR.replace("]", ", loss=nan]")], "loss=nan").reports_nan
    assert CrashLog.of(["NaN detected", "Loss is nan"], "^diverged").cause()[0] == "none"
    assert CrashLog.of([" 3: diverged"], "^diverged").reports_nan
