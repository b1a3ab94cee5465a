"""One huge file or archive to six nodes behind a slow origin, against the same bytes as shards."""

import filecmp
import hashlib
import json
import os
import tarfile
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import NamedTuple

from tests.benchmarks import throttle
from tests.benchmarks.datasets import _RCLONE, _prepare, _publish, _stage
from tests.benchmarks.measure import Lab, Ratio, fresh_lab
from tests.lab.shape import HUB_IP

_NODES = [f"node{number}" for number in range(1, 7)]
_SIZE = 2 << 30
_SHARDS = 64
_SLOW_ORIGIN = 50e6  # bytes a second
_ENDPOINT = f"http://{HUB_IP}:{throttle.PORT}"


class _Run(NamedTuple):
    seconds: float
    drawn: int  # the bytes that the origin sent, by its own count


def measure() -> Iterator[Ratio]:
    with _lab_with_slow_origin() as lab:
        shards = _from_bucket(lab, "parts", _SHARDS)
        one_file = _from_bucket(lab, "whole", 1)
    yield from _ratios("one huge file", one_file, shards)


def measure_archive() -> Iterator[Ratio]:
    with _lab_with_slow_origin() as lab:
        shards = _from_bucket(lab, "parts", _SHARDS)
        archive = _from_archive(lab, "packed")
    yield from _ratios("one huge archive", archive, shards)


def _ratios(subject: str, run: _Run, shards: _Run) -> Iterator[Ratio]:
    yield Ratio(
        f"{subject} to six nodes, times its bytes drawn",
        run.drawn / _SIZE,
        f"{run.drawn / 1e6:.0f} MB",
        at_most=1.1,
    )
    yield Ratio(
        f"{subject} to six nodes, times as long as shards",
        run.seconds / shards.seconds,
        f"{run.seconds:.0f} s against {shards.seconds:.0f} s; "
        f"the origin alone needs {_SIZE / _SLOW_ORIGIN:.0f} s",
        at_most=1.3,
    )


@contextmanager
def _lab_with_slow_origin() -> Iterator[Lab]:
    with fresh_lab("--nodes", str(len(_NODES)), "--ssh-only") as lab:
        _prepare(lab, "gpu_nodes")
        counter = lab.folder / "sent"
        counter.write_text("0")
        slow_origin = f"python3 -m {throttle.__name__} {_SLOW_ORIGIN} {counter}"
        lab("exec", "--", "sh", "-c", f"setsid {slow_origin} >/dev/null 2>&1 &")
        yield lab


def _from_bucket(lab: Lab, name: str, files: int) -> _Run:
    """Stages _SIZE bytes as so many objects."""
    _publish(lab, name, files, _SIZE // files)
    return _run(lab, name, files, lambda: _stage(lab, "gpu_nodes", name, _ENDPOINT))


def _from_archive(lab: Lab, name: str) -> _Run:
    """Stages a tar of the shards that were published last, from a presigned address."""
    archive = lab.folder / f"{name}.tar"
    with tarfile.open(archive, "w") as tar:
        for number in range(_SHARDS):
            tar.add(lab.folder / "object", f"{name}/000/{number:06}.bin")
    with archive.open("rb") as file:
        checksum = "sha256:" + hashlib.file_digest(file, "sha256").hexdigest()
    key = f":s3:datasets/{archive.name}"
    lab("exec", "--", "sh", "-c", f"{_RCLONE} moveto {archive} {key}")
    presign = f"AWS_ENDPOINT_URL={_ENDPOINT}; {_RCLONE} link --expire 1h {key}"
    url = lab("exec", "--", "sh", "-c", presign).strip()
    os.sync()

    options = {"src": url, "checksum": checksum, "dest": f"/mnt/nvme/{name}"}
    command = ["ansible", "gpu_nodes", "-m", "dataset_stage", "-a", json.dumps(options)]
    return _run(lab, name, _SHARDS, lambda: lab.seconds(command))


def _run(lab: Lab, name: str, files: int, stage: Callable[[], float]) -> _Run:
    """Stages the files, checks every node's copy, and removes them."""
    counter = lab.folder / "sent"
    sent_before = int(counter.read_text())
    seconds = stage()
    drawn = int(counter.read_text()) - sent_before

    for node in _NODES:
        copies = list(lab.folder.glob(f"state/nodes/{node}/nvme/{name}/*/*"))
        right = [copy for copy in copies if filecmp.cmp(copy, lab.folder / "object", shallow=False)]
        if len(right) != files:
            raise SystemExit(f"bench: {node} has {len(right)} of the {files} files of {name}")
        lab("ssh", node, f"rm -rf /mnt/nvme/{name} /mnt/nvme/.{name}.gpufleet")
    os.sync()
    return _Run(seconds, drawn)
