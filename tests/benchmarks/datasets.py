"""Staging from MinIO.

One node against rclone and the AWS CLI, six behind a slow origin, and very many files.
"""

import json
import os
import random
import shutil
import threading
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from pathlib import Path
from statistics import median

from tests.benchmarks import throttle
from tests.benchmarks.measure import PEERS, Lab, Ratio, fresh_lab
from tests.lab.shape import HUB_IP

_RCLONE = "/opt/lab/bin/rclone -q --s3-provider Other --s3-env-auth --s3-endpoint $AWS_ENDPOINT_URL"
_BARE = f"{_RCLONE} --transfers 32 --fast-list --use-server-modtime --s3-no-head-object copy"
_SLOW_ORIGIN = 1.8e6  # bytes a second


def measure_one_node() -> Iterator[Ratio]:
    with fresh_lab("--nodes", "1", "--ssh-only") as lab:
        start_up = _prepare(lab, "node1")
        _publish(lab, "small", 10_000, 50_000)
        _publish(lab, "large", 8, 256 << 20)
        ours = {}
        for name in ("small", "large"):
            rounds = [_round(lab, name, number) for number in range(3)]
            bare, ours[name], pinned = map(median, zip(*rounds, strict=True))
            for proof, seconds in (("the origin's MD5s", ours[name]), ("a checksum", pinned)):
                figures = f"ours {seconds:.1f} s less {start_up:.1f}; rclone {bare:.1f} s"
                title = f"{name} files, proved by {proof}, times as long as rclone"
                yield Ratio(title, (seconds - start_up) / bare, figures, at_most=1.3)
        shutil.copytree(PEERS / "node", lab.folder / "state/nodes/node1/nvme/peers")
        sync = "python3 -m awscli s3 sync --quiet s3://datasets/small /mnt/nvme/aws"
        aws = _on_nodes(lab, ["node1"], f"PYTHONPATH=/mnt/nvme/peers {sync}")
        yield Ratio(
            "small files, times faster than aws s3 sync",
            aws / ours["small"],
            f"aws {aws:.0f} s",
            at_least=3,
        )


def measure_six_nodes() -> Iterator[Ratio]:
    nodes = [f"node{number}" for number in range(1, 7)]
    files = 240
    size = 250_000
    with fresh_lab("--nodes", "6", "--ssh-only") as lab:
        _prepare(lab, "gpu_nodes")
        _publish(lab, "shared", files, size)
        counter = lab.folder / "sent"
        endpoint = f"http://{HUB_IP}:{throttle.PORT}"
        slow_origin = f"python3 -m {throttle.__name__} {_SLOW_ORIGIN} {counter}"
        lab("exec", "--", "sh", "-c", f"setsid {slow_origin} >/dev/null 2>&1 &")
        ours = _stage(lab, "gpu_nodes", "shared", endpoint)
        sent = int(counter.read_text())
        yield Ratio(
            "six nodes, times the dataset drawn",
            sent / (files * size),
            f"{sent / 1e6:.1f} MB",
            at_most=1.1,
        )
        apart = _on_nodes(
            lab, nodes, f"AWS_ENDPOINT_URL={endpoint}; {_BARE} :s3:datasets/shared /mnt/nvme/bare"
        )
        yield Ratio(
            "six nodes, times sooner than six pulls",
            apart / ours,
            f"{ours:.0f} s against {apart:.0f} s",
            at_least=4,
        )


def measure_many_files() -> Iterator[Ratio]:
    with fresh_lab("--nodes", "1", "--ssh-only") as lab:
        _prepare(lab, "node1")
        _publish(lab, "many", 100_000, 100)
        peaks = [0.0]
        done = threading.Event()

        def watch() -> None:
            while not done.wait(0.5):
                peaks.append(_staging_mb())

        threading.Thread(target=watch, daemon=True).start()
        first = _stage(lab, "node1", "many")
        done.set()
        yield Ratio(
            "100,000 files, peak MB on the node",
            max(peaks),
            f"staged in {first:.0f} s",
            at_most=300,
        )
        pinned = _stage(lab, "node1", "many", checksum=_digest(lab, "many"))
        yield Ratio(
            "100,000 files, seconds to rerun with a checksum",
            pinned,
            "the origin is not asked",
            at_most=15,
        )
        yield Ratio(
            "100,000 files, seconds to rerun without",
            _stage(lab, "node1", "many"),
            "it is listed",
            at_most=15,
        )


def _round(lab: Lab, name: str, number: int) -> tuple[float, float, float]:
    """Seconds for rclone, for us, and for us with a checksum.

    Each gets a new folder and a disk at rest.
    """
    bare = _on_nodes(lab, ["node1"], f"{_BARE} :s3:datasets/{name} /mnt/nvme/{name}-bare{number}")
    os.sync()
    plain = _stage(lab, "node1", name, dest=f"/mnt/nvme/{name}-plain{number}")
    checksum = _digest(lab, f"{name}-plain{number}")
    pinned = _stage(lab, "node1", name, dest=f"/mnt/nvme/{name}-pinned{number}", checksum=checksum)
    # The small files stay, as ext4 is slow to reuse many inodes.
    lab("ssh", "node1", "rm -rf /mnt/nvme/large-* /mnt/nvme/.large-*")
    os.sync()
    return bare, plain, pinned


def _digest(lab: Lab, name: str) -> str:
    (manifest,) = lab.folder.glob(f"state/nodes/node1/nvme/.{name}.gpufleet/versions/*.json")
    return str(json.loads(manifest.read_text())["digest"])


def _prepare(lab: Lab, hosts: str) -> float:
    """Puts rclone on the nodes. Returns Ansible's start-up: the time of a ping."""
    _stage(lab, hosts, "shards")
    return median(lab.seconds(["ansible", hosts, "-m", "ping"]) for _ in range(3))


def _publish(lab: Lab, name: str, files: int, size: int) -> None:
    """Uploads one object and links MinIO's files for it under the other names.

    That takes seconds, not minutes.
    """
    with (lab.folder / "object").open("wb") as file:
        for start in range(0, size, 1 << 20):
            file.write(random.randbytes(min(size - start, 1 << 20)))
    lab("exec", "--", "sh", "-c", f"{_RCLONE} copyto {lab.folder}/object :s3:datasets/model/{name}")
    bucket = lab.folder / "state/minio/datasets"
    for number in range(files):
        copy = bucket / name / f"{number // 1000:03}" / f"{number:06}.bin"
        try:
            shutil.copytree(bucket / "model" / name, copy, copy_function=os.link)
        except shutil.Error:  # too many links to one file
            shutil.copytree(bucket / "model" / name, copy, dirs_exist_ok=True)
    os.sync()


def _stage(lab: Lab, hosts: str, name: str, endpoint: str | None = None, **more: str) -> float:
    keys = json.loads((lab.folder / "state/s3.json").read_text())
    s3 = {
        "endpoint": endpoint or keys["AWS_ENDPOINT_URL"],
        "access_key": keys["AWS_ACCESS_KEY_ID"],
        "secret_key": keys["AWS_SECRET_ACCESS_KEY"],
    }
    options = {"src": f"s3://datasets/{name}", "dest": f"/mnt/nvme/{name}", "s3": s3, **more}
    return lab.seconds(["ansible", hosts, "-m", "dataset_stage", "-a", json.dumps(options)])


def _on_nodes(lab: Lab, nodes: list[str], script: str) -> float:
    """Seconds from the first start to the last end, by the nodes' own clock."""
    keys = json.loads((lab.folder / "state/s3.json").read_text())
    keys["AWS_EC2_METADATA_DISABLED"] = "true"
    exports = " ".join(f"{name}={value}" for name, value in keys.items())
    timed = f"set -e; export {exports}; date +%s.%N; {script}; date +%s.%N"
    times = []
    with ThreadPoolExecutor(len(nodes)) as threads:
        for output in threads.map(lambda node: lab("ssh", node, timed), nodes):
            times += [float(word) for word in output.split()]
    return max(times) - min(times)


def _staging_mb() -> float:
    """The resident memory of the worker, the module and rclone together."""
    total = 0
    for process in Path("/proc").glob("[0-9]*"):
        with suppress(OSError):
            if b"SSH_CONNECTION=10.200." in (process / "environ").read_bytes():
                pages = int((process / "statm").read_text().split()[1])
                total += pages * os.sysconf("SC_PAGE_SIZE")
    return total / 1e6
