import os
import random
import shutil
import signal
import threading

import boto3
import numpy as np
import pytest
import torch

from tests.trainkit.training import Holder, Job, steps_in
from trainkit.checkpoint import Checkpointer, CheckpointError, NonFiniteError, _disk, _s3
from trainkit.checkpoint._records import Key, obsolete


def flip_a_bit(path):
    content = bytearray(path.read_bytes())
    content[len(content) // 2] ^= 1
    path.write_bytes(content)


@pytest.fixture
def undisturbed(tmp_path):
    return Job(tmp_path / "undisturbed").train(40).weights()


@pytest.mark.parametrize("crash_after", [3, 15, 17, 30])  # an epoch has 15 steps
def test_a_resumed_run_ends_with_the_same_weights(tmp_path, undisturbed, crash_after):
    Job(tmp_path).train(crash_after)
    job = Job(tmp_path).restore()
    assert (job.step, job.train(40).weights()) == (crash_after // 5 * 5, undisturbed)


def test_memory_is_a_copy_that_is_newer_than_the_disk_and_is_checked(tmp_path, memory, undisturbed):
    crashed = Job(tmp_path, max_overhead=1, every=10**6).train(5)
    crashed.checkpoints.save(5)
    crashed.train(7)
    with torch.no_grad():
        crashed.model[0].weight.zero_()
    job = Job(tmp_path, max_overhead=1).restore()
    assert (job.step, job.checkpoints.restored_from) == (7, "memory")
    assert job.train(40).weights() == undisturbed

    for slot in memory.glob("*/rank-*.[ab]"):
        slot.write_bytes(bytes(slot.stat().st_size))
    assert Job(tmp_path, max_overhead=1).restore().checkpoints.restored_from == "disk"


def test_memory_is_forgotten_with_its_folder_and_freed_at_the_end(tmp_path, memory):
    Job(tmp_path / "a", max_overhead=1).train(5)
    shutil.rmtree(tmp_path / "a")
    assert Job(tmp_path / "a", max_overhead=1).restore().step == 0
    shutil.rmtree(memory)
    Job(tmp_path / "b", max_overhead=1).train(5).checkpoints.close()
    assert list(memory.iterdir()) == []


def test_memory_keeps_to_its_budgets(tmp_path, memory, capsys):
    Job(tmp_path / "time", max_overhead=1e-9, every=100).train(9)
    assert Job(tmp_path / "time", max_overhead=1).restore().step == 1
    Job(tmp_path / "size", max_overhead=1, max_memory=1e-9).train(9)
    assert Job(tmp_path / "size", max_overhead=1).restore().step == 5
    assert capsys.readouterr().err.count("WARNING trainkit: Checkpoints in memory are off") == 1


def test_training_goes_on_while_the_disk_is_written(tmp_path, monkeypatch):
    allowed, write, holder = threading.Event(), _disk.Disk.write, Holder({"x": torch.zeros(3)})
    monkeypatch.setattr(_disk.Disk, "write", lambda *given: allowed.wait(20) and write(*given))
    checkpoints = Checkpointer({"it": holder}, tmp_path, every=10, stop_signal=None)
    checkpoints.step(10)
    holder.value["x"] += 1
    checkpoints.step(11)
    assert steps_in(tmp_path) == []
    allowed.set()
    checkpoints.close()
    assert torch.load(tmp_path / "step-000000010/rank-00000.pt")["state"]["it"]["x"].tolist() == [
        0,
        0,
        0,
    ]


def test_any_plain_state_comes_back(tmp_path):
    kinds = (torch.bfloat16, torch.bool, torch.complex64, torch.float8_e4m3fn, torch.int64)
    tensors = [
        *(torch.ones(3).to(kind) for kind in kinds),
        torch.ones(0, 2),
        torch.tensor(1.5),
        torch.rand(2, 3).T,
    ]
    value = {
        "tensors": tensors,
        3: (None, b"x", float("inf")),
        "mask": torch.tensor([-torch.inf]),
        "n": np.int64(4),
    }
    Checkpointer({"it": Holder(value)}, tmp_path, stop_signal=None).save(1)
    for overhead in (1, 0):
        Checkpointer(
            {"it": (back := Holder(None))}, tmp_path, max_overhead=overhead, stop_signal=None
        ).restore()
        assert repr(back.value) == repr({**value, "n": 4})


def test_what_could_not_be_loaded_is_not_saved_and_no_pickle_is_loaded(tmp_path, monkeypatch):
    with pytest.raises(CheckpointError, match="more than tensors and plain data"):
        Checkpointer({"it": Holder({"x": random.Random()})}, tmp_path, stop_signal=None).save(1)
    assert steps_in(tmp_path) == []

    class Trap:
        def __reduce__(self):
            return os.mkdir, (str(tmp_path / "sprung"),)

    save = torch.save
    with monkeypatch.context() as patched:
        patched.setattr(
            torch,
            "save",
            lambda tree, file: save(Trap() if type(file) is _disk._Hashing else tree, file),
        )
        Job(tmp_path).train(5)
    with pytest.raises(CheckpointError, match=r"None of the steps \[5\]"):
        Job(tmp_path).restore()
    assert not (tmp_path / "sprung").exists()


def test_a_corrupt_step_is_skipped_and_none_left_is_an_error(tmp_path):
    Job(tmp_path).train(20)
    assert steps_in(tmp_path) == ["10", "15", "20"]
    flip_a_bit(tmp_path / "step-000000020/rank-00000.pt")
    (tmp_path / "step-000000015/rank-00000.json").write_text('{"form')
    assert Job(tmp_path).restore().step == 10
    (tmp_path / "step-000000010/rank-00000.pt").write_bytes(b"")
    with pytest.raises(CheckpointError, match="None of the steps"):
        Job(tmp_path).restore()


@pytest.mark.parametrize("poison", [torch.nan, torch.inf])
def test_non_finite_state_is_never_committed(tmp_path, poison):
    job = Job(tmp_path, keep=1, max_overhead=1).train(5)
    with torch.no_grad():
        job.model[0].weight[1, 1] = poison
    with pytest.raises(NonFiniteError, match=r"NaN detected: /state/model/0\.weight"):
        job.checkpoints.save(6)
    assert (steps_in(tmp_path), Job(tmp_path, max_overhead=1).restore().step) == (["5"], 5)


def test_a_full_disk_is_an_error_and_prunes_nothing(tmp_path):
    job = Job(tmp_path, keep=1).train(9)
    (tmp_path / "step-000000010").mkdir()
    (tmp_path / "step-000000010/rank-00000.pt.partial").symlink_to("/dev/full")
    with pytest.raises(CheckpointError, match="No space left"):
        job.train(10)
    assert Job(tmp_path).restore().step == 5


def test_a_chosen_step_is_gone_back_to_once(tmp_path, monkeypatch, undisturbed):
    Job(tmp_path).train(30)
    monkeypatch.setenv("GPUFLEET_LAUNCH", "second")
    assert Job(tmp_path).restore(20).step == 20
    assert steps_in(tmp_path) == ["20", "20-branch-1", "25", "30"]
    assert Job(tmp_path).restore().train(26).step == 26
    relaunched = Job(tmp_path).restore(20)
    assert (relaunched.step, relaunched.train(40).weights()) == (25, undisturbed)
    monkeypatch.setenv("GPUFLEET_LAUNCH", "third")
    with pytest.raises(CheckpointError, match="Step 7 is not whole"):
        Job(tmp_path).restore(7)


def test_only_a_run_that_had_hardly_begun_starts_over(tmp_path, monkeypatch):
    Job(tmp_path / "one", keep=1).train(10)
    flip_a_bit(tmp_path / "one/step-000000010/rank-00000.pt")
    with pytest.raises(CheckpointError, match="None of the steps"):
        Job(tmp_path / "one").restore()
    monkeypatch.setenv("GPUFLEET_STEP_ELSEWHERE", "900")
    with pytest.raises(CheckpointError, match="reached step 900 on other hosts"):
        Job(tmp_path / "spare").restore()


def test_checkpoints_without_a_readable_record_are_no_fresh_start(tmp_path):
    Job(tmp_path).train(10)
    for record in tmp_path.glob("*/*.json"):
        record.write_bytes(b"")
    with pytest.raises(CheckpointError, match="reached step 10"):
        Job(tmp_path).restore()


def test_a_step_counter_that_starts_over_is_refused(tmp_path):
    with pytest.raises(ValueError, match="count across epochs"):
        Job(tmp_path).train(3).checkpoints.step(1)


def test_sigterm_saves_and_exits(tmp_path):
    job = Job(tmp_path, stop_signal=signal.SIGTERM).train(6)
    signal.raise_signal(signal.SIGTERM)
    with pytest.raises(SystemExit) as ended:
        job.train(9)
    assert (ended.value.code, Job(tmp_path).restore().step) == (143, 7)


def test_pruning_spares_the_newest_whole_ones():
    chance = random.Random(1)
    for _ in range(200):
        keys = {
            Key(chance.randrange(2), chance.choice([9, 900, 1200, 10**9 + 1, 50]), 0)
            for _ in range(6)
        }
        whole, keep = sorted(key for key in keys if chance.random() < 0.6), chance.randint(1, 3)
        gone = obsolete([*(key.folder for key in keys), "step-notes", "model.pt"], whole, keep)
        assert len([key for key in whole if key.folder not in gone]) >= min(len(whole), keep)
        assert all(
            key < whole[-1] and key.step <= whole[-1].step for key in keys if key.folder in gone
        )
        assert all(key.folder in gone for key in whole[:-keep] if key.step <= whole[-1].step)
        assert not {"step-notes", "model.pt"} & set(gone)


def stored(bucket):
    return [
        each["Key"]
        for each in boto3.client("s3").list_objects_v2(Bucket=bucket).get("Contents", [])
    ]


def test_s3_keeps_the_last_and_restores_a_lost_disk(tmp_path, bucket, undisturbed):
    options = {"s3": f"s3://{bucket}/my run/", "s3_every": 10, "keep": 2}
    Job(tmp_path / "lost", **options).train(37).checkpoints.close()
    assert stored(bucket) == [
        f"my run/step-0000000{n}/rank-00000.{end}" for n in (20, 30) for end in ("json", "pt")
    ]
    boto3.client("s3").put_object(
        Bucket=bucket, Key="my run/step-000000030/rank-00000.pt", Body=b"torn"
    )
    job = Job(tmp_path / "fresh", **options).restore()
    assert (job.step, job.checkpoints.restored_from, job.train(40).weights()) == (
        20,
        "s3",
        undisturbed,
    )


def test_a_failed_upload_is_retried_and_reported(tmp_path, bucket, monkeypatch, capsys):
    monkeypatch.setattr(_s3, "_PAUSES", (0, 0))
    boto3.client("s3").delete_bucket(Bucket=bucket)
    with pytest.raises(CheckpointError, match="S3 could not be asked"):
        Job(tmp_path, s3=f"s3://{bucket}").restore()
    job = Job(tmp_path, s3=f"s3://{bucket}", s3_every=10).train(10)
    assert "WARNING trainkit: Try 2 of 2 to upload step-000000010" in capsys.readouterr().err
    boto3.client("s3").create_bucket(Bucket=bucket)
    job.train(11)
    assert "step-000000010/rank-00000.json" in stored(bucket)
