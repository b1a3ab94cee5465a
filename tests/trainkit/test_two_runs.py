"""Runs with different names, in one folder or S3 prefix."""

import errno
import fcntl
import multiprocessing
import os
import time
from contextlib import contextmanager

import boto3
import pytest

from tests.trainkit.training import Cluster, Job, files_in, steps_in
from trainkit.checkpoint import AnotherRankFailed, CheckpointError, _lease, _s3


@pytest.fixture(autouse=True)
def _short_leases(monkeypatch):
    monkeypatch.setattr(_lease, "_RENEW_SECONDS", 0.2)
    monkeypatch.setattr(_lease, "_EXPIRY_SECONDS", 3)


@pytest.fixture
def run(monkeypatch):
    def job(name, folder, **options):
        monkeypatch.setenv("GPUFLEET_RUN", name)
        return Job(folder, **options)

    return job


@contextmanager
def alive(work):
    """In another process, which is killed at the end."""
    context = multiprocessing.get_context("fork")
    ready = context.Event()
    process = context.Process(target=lambda: (work(), ready.set(), time.sleep(120)))
    process.start()
    try:
        assert ready.wait(60)
        yield
    finally:
        process.kill()
        process.join()


def objects(bucket):
    listing = boto3.client("s3").list_objects_v2(Bucket=bucket)["Contents"]
    return {each["Key"]: each["ETag"] for each in listing if "step-" in each["Key"]}


def test_a_second_run_resumes_with_a_warning_and_each_keeps_its_own(tmp_path, run, capsys):
    undisturbed = Job(tmp_path / "calm").train(40).weights()
    run("first", tmp_path, keep=2).train(15)
    firsts = files_in(tmp_path)
    second = run("second", tmp_path, keep=2).restore()
    warning = "WARNING trainkit: Resuming from step-000000015, which the run first saved"
    assert warning in capsys.readouterr().err
    assert second.train(40).weights() == undisturbed
    assert steps_in(tmp_path) == ["10", "15", "35-branch-1", "40-branch-1"]
    assert firsts.items() <= files_in(tmp_path).items()

    first = run("first", tmp_path, keep=2).restore()
    assert first.step == 15
    first.train(50)
    assert steps_in(tmp_path) == ["35-branch-1", "40-branch-1", "45", "50"]
    assert run("second", tmp_path).restore().step == 40
    assert capsys.readouterr().err == ""


def test_a_run_that_never_restores_overwrites_nothing(tmp_path, run):
    run("first", tmp_path, max_overhead=1, every=10**6).train(3).checkpoints.save(3)
    firsts = files_in(tmp_path)
    second = run("second", tmp_path, max_overhead=1, every=1, keep=1).train(5)
    second.checkpoints.close()
    assert steps_in(tmp_path) == ["3", "5-branch-1"]
    assert firsts.items() <= files_in(tmp_path).items()
    assert run("first", tmp_path, max_overhead=1).restore().checkpoints.restored_from == "memory"


def test_a_run_that_lost_its_own_does_not_go_back_to_the_others(tmp_path, run):
    run("first", tmp_path).train(5)
    run("second", tmp_path, keep=1).restore().train(20)
    (tmp_path / "step-000000020-branch-1/rank-00000.pt").write_bytes(b"")
    with pytest.raises(CheckpointError, match="None of the steps"):
        run("second", tmp_path).restore()


def test_what_another_run_saved_meanwhile_is_not_overwritten(tmp_path, run, bucket, monkeypatch):
    monkeypatch.setattr(_s3, "_PAUSES", (0,))
    monkeypatch.setattr(_lease.Lease, "take", lambda _self: True)  # as if it had expired
    options = {"s3": f"s3://{bucket}", "s3_every": 5}
    same_folder = run("late", tmp_path / "a").restore()
    same_prefix = run("late", tmp_path / "b", **options).restore()
    run("first", tmp_path / "a", **options).train(5)
    before = files_in(tmp_path / "a"), objects(bucket)
    with pytest.raises(CheckpointError, match="another run's checkpoint is there"):
        same_folder.train(5)
    same_prefix.train(5)
    assert (files_in(tmp_path / "a"), objects(bucket)) == before


def test_a_second_run_leaves_the_first_ones_objects_in_s3(tmp_path, run, bucket):
    options = {"s3": f"s3://{bucket}/both", "s3_every": 5, "keep": 1}
    run("first", tmp_path / "a", **options).train(10).checkpoints.close()
    firsts = objects(bucket)
    second = run("second", tmp_path / "b", **options).restore()
    assert second.step == 10
    second.train(20).checkpoints.close()
    assert firsts.items() <= objects(bucket).items()
    assert len(objects(bucket)) == 2 * len(firsts)


@pytest.mark.parametrize("has_locks", [True, False])
def test_a_live_run_keeps_others_out_until_it_dies(tmp_path, run, monkeypatch, has_locks):
    def no_locks(*_arguments):
        raise OSError(errno.ENOLCK, os.strerror(errno.ENOLCK))

    if not has_locks:
        monkeypatch.setattr(fcntl, "lockf", no_locks)
    with alive(lambda: run("first", tmp_path).train(5)):
        for name in ("second", ""):
            with pytest.raises(CheckpointError, match="is in use by the run first"):
                run(name, tmp_path)
        assert len(list(tmp_path.glob("trainkit.live-*"))) == 1
    if has_locks:
        monkeypatch.setattr(_lease, "_EXPIRY_SECONDS", 600)  # nothing is waited for
    second = run("second", tmp_path).restore()
    second.checkpoints.close()
    assert (second.step, list(tmp_path.glob("trainkit.live-*"))) == (5, [])


def test_a_relaunch_does_not_wait_for_its_own_dying_ranks(tmp_path, run):
    with alive(lambda: run("first", tmp_path).train(5)):
        assert run("first", tmp_path).restore().step == 5


def test_a_live_run_keeps_others_out_of_its_prefix(tmp_path, run, bucket):
    s3 = f"s3://{bucket}/both"
    first = alive(lambda: run("first", tmp_path / "a", s3=s3).train(1))
    with first, pytest.raises(CheckpointError, match=f"{s3} is in use by the run first"):
        run("second", tmp_path / "b", s3=s3)
    run("second", tmp_path / "b", s3=s3).checkpoints.close()
    assert boto3.client("s3").list_objects_v2(Bucket=bucket)["KeyCount"] == 0


def test_one_host_in_use_refuses_all_ranks(tmp_path, memory, run):
    cluster = Cluster(tmp_path, memory, 2)
    with alive(lambda: run("first", cluster.disk(1))):
        errors = cluster.run(lambda folder: run("second", folder))
    assert list(map(type, errors)) == [AnotherRankFailed, CheckpointError]
    assert list(tmp_path.glob("*/trainkit.live-*-second")) == []
