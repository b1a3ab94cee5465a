"""Takes over what the released trainkit wrote, by running that code from git's history."""

import importlib
import io
import subprocess
import sys
import tarfile
from pathlib import Path

import boto3
import pytest

from tests.trainkit import training
from tests.trainkit.training import Cluster, Job, files_in, steps_in

RELEASED = "c31b897"


@pytest.fixture(scope="module")
def released_job(tmp_path_factory):
    """Call it in a forked rank."""
    command = ["git", "archive", f"{RELEASED}:trainkit/src"]
    archive = subprocess.run(command, cwd=Path(__file__).parents[2], capture_output=True)
    if archive.returncode:
        pytest.skip("this checkout lacks the released commit")
    source = tmp_path_factory.mktemp("released")
    with tarfile.open(fileobj=io.BytesIO(archive.stdout)) as files:
        files.extractall(source, filter="data")

    def job(folder, **options):
        for name in [name for name in sys.modules if name.startswith("trainkit")]:
            del sys.modules[name]
        sys.path.insert(0, str(source))
        released = importlib.import_module("trainkit.checkpoint")
        assert not hasattr(released, "AnotherRankFailed")
        training.Checkpointer = released.Checkpointer
        return Job(folder, **options)

    return job


@pytest.fixture
def cluster(tmp_path, memory):
    return Cluster(tmp_path, memory, 2)


def become(monkeypatch, run, launch=1):
    if run:
        monkeypatch.setenv("GPUFLEET_RUN", run)
        monkeypatch.setenv("GPUFLEET_LAUNCH", f"journal{run}-{launch}")


def steps_in_s3(bucket):
    listing = boto3.client("s3").list_objects_v2(Bucket=bucket, Prefix="step-")["Contents"]
    return sorted({each["Key"].split("/")[0][5:].lstrip("0") for each in listing})


@pytest.mark.parametrize(
    ("run", "nodes", "source"),
    [
        ("old", [0, 1], "memory"),
        ("", [0, 1], "disk"),
        ("old", [1, 0], "rank 1"),
        ("old", [2, 1], "rank 1"),
        ("old", [2, 3], "s3"),
    ],
)
def test_its_run_resumes_and_prunes(cluster, released_job, bucket, monkeypatch, run, nodes, source):
    options = {"s3": f"s3://{bucket}", "s3_every": 5, "keep": 2}
    options["max_overhead"] = int(source != "disk")
    become(monkeypatch, run)
    cluster.run(lambda folder: released_job(folder, **options).train(10).step)
    become(monkeypatch, run, launch=2)

    def work(folder):
        job = Job(folder, **options).restore()
        resumed = job.step, job.checkpoints.restored_from
        weights = job.train(20).weights()
        return resumed, weights == Job(folder / "calm").train(20).weights()

    first, second = cluster.run(work, nodes)
    assert (first, second[1]) == (((10, source), True), True)
    assert steps_in(cluster.disk(nodes[1])) == steps_in_s3(bucket) == ["15", "20"]


def test_another_run_prunes_none_of_it(cluster, released_job, bucket, monkeypatch, capfd):
    options = {"s3": f"s3://{bucket}", "s3_every": 5, "keep": 1}
    become(monkeypatch, "old")
    cluster.run(lambda folder: released_job(folder, **options).train(10).step)
    before = files_in(cluster.disk(1))

    def work(folder):
        job = Job(folder, **options).restore()
        resumed = job.step
        job.train(20).checkpoints.close()
        return resumed

    become(monkeypatch, "new")
    assert cluster.run(work) == [10, 10]
    assert capfd.readouterr().err.count("which the run old saved") == 1
    assert before.items() <= files_in(cluster.disk(1)).items()
    assert steps_in_s3(bucket) == ["10", "20-branch-1"]
    become(monkeypatch, "old")
    assert cluster.run(work) == [10, 10]
    assert steps_in(cluster.disk(1)) == steps_in_s3(bucket) == ["20", "20-branch-1"]
