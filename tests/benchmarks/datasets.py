"""Staging from MinIO.

One node against rclone and the AWS CLI, six behind a slow origin, very many files,
and multipart objects at a distance.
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
from typing import Any, NamedTuple

from tests.benchmarks import latency, throttle
from tests.benchmarks.measure import PEERS, Lab, Ratio, fresh_lab
from tests.lab.shape import HUB_IP

_RCLONE = "/opt/lab/bin/rclone -q --s3-provider Other --s3-env-auth --s3-endpoint $AWS_ENDPOINT_URL"
_BARE = f"{_RCLONE} --transfers 32 --fast-list --use-server-modtime --s3-no-head-object copy"
_ROUNDS = {"small": 3, "large": 5}  # what the kernel takes to write large files varies most
_SLOW_ORIGIN = 1.8e6  # bytes a second
_LATENCY = 0.02  # seconds
_DIGEST = "find . -type f -printf '%P\\0' | LC_ALL=C sort -z | xargs -0 sha256sum -- | sha256sum"
# Always in parts, and with no MD5 in the metadata, as the AWS CLI uploads a large file.
_IN_PARTS = "--s3-upload-cutoff 0 --s3-disable-checksum"


class _Round(NamedTuple):
    """Seconds."""

    bare: float  # rclone
    by_hand: float  # rclone, sha256sum and sync
    plain: float  # ours
    pinned: float  # ours with a checksum


def measure_one_node() -> Iterator[Ratio]:
    with fresh_lab("--nodes", "1", "--ssh-only") as lab:
        start_up = _prepare(lab, "node1")
        _publish(lab, "small", 10_000, 50_000)
        _publish(lab, "large", 8, 256 << 20)
        ours = {}
        for name in ("small", "large"):
            rounds = [_round(lab, name, number) for number in range(_ROUNDS[name])]
            medians = _Round(*map(median, zip(*rounds, strict=True)))
            ours[name] = medians.plain
            yield from _against_rclone(name, medians, start_up)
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


def measure_multipart() -> Iterator[Ratio]:
    objects = 10_000
    size = 1_000
    with fresh_lab("--nodes", "1", "--ssh-only") as lab:
        start_up = _prepare(lab, "node1")
        _publish(lab, "parts", objects, size, _IN_PARTS)
        counter = lab.folder / "heads"
        endpoint = f"http://{HUB_IP}:{latency.PORT}"
        distant_origin = f"python3 -m {latency.__name__} {_LATENCY} {counter}"
        lab("exec", "--", "sh", "-c", f"setsid {distant_origin} >/dev/null 2>&1 &")

        first = _stage(lab, "node1", "parts", endpoint)
        manifest = _manifest(lab, "parts")
        tags = [tag for _size, _sha256, _time, tag in manifest["files"].values()]
        assert [tag[:5] for tag in tags] == ["time:"] * objects, "not all are multipart objects"
        one_after_another = objects * _LATENCY
        heads = int(counter.read_text())
        yield Ratio(
            "multipart objects, first staging, times as long as a HEAD for each in turn",
            first / one_after_another,
            f"{first:.0f} s against {one_after_another:.0f} s; {heads:,} HEADs",
            at_most=0.5,
        )

        listing = f"{_RCLONE} lsjson -R --files-only --no-mimetype --use-server-modtime"
        listing = f"AWS_ENDPOINT_URL={endpoint}; {listing} :s3:datasets/parts/ >/dev/null"
        bare = []
        reruns = []
        for _ in range(5):
            bare.append(_on_nodes(lab, ["node1"], listing))
            reruns.append(_stage(lab, "node1", "parts", endpoint))
        assert _manifest(lab, "parts") == manifest, "a rerun staged something"
        yield Ratio(
            "multipart objects, unchanged rerun, times as long as a listing",
            (median(reruns) - start_up) / median(bare),
            f"ours {median(reruns):.1f} s less {start_up:.1f}; rclone {median(bare):.1f} s; "
            f"{int(counter.read_text()) - heads} HEADs",
            at_most=2,
        )

        _upload(lab, "parts/000/000000.bin", size, _IN_PARTS)
        _stage(lab, "node1", "parts", endpoint)
        assert _digest(lab, "parts") != manifest["digest"], "a change of the same size was missed"


def _against_rclone(name: str, medians: _Round, start_up: float) -> Iterator[Ratio]:
    for proof, seconds in (("the origin's MD5s", medians.plain), ("a checksum", medians.pinned)):
        title = f"{name} files, proved by {proof}, times as long as rclone"
        ours = f"ours {seconds:.1f} s less {start_up:.1f}"
        net = seconds - start_up
        yield Ratio(title, net / medians.bare, f"{ours}; rclone {medians.bare:.1f} s", at_most=1.3)
        yield Ratio(
            f"{title}, sha256sum and sync",
            net / medians.by_hand,
            f"{ours}; those {medians.by_hand:.1f} s",
            at_most=1,
        )


def _round(lab: Lab, name: str, number: int) -> _Round:
    """Each gets a new folder and a disk at rest. All must come to the same digest."""
    folder = f"/mnt/nvme/{name}-bare{number}"
    bare = _on_nodes(lab, ["node1"], f"{_BARE} :s3:datasets/{name} {folder}")
    checking = _on_nodes(lab, ["node1"], f"cd {folder}; {_DIGEST} >../digest; sync")
    checksum = "sha256:" + (lab.folder / "state/nodes/node1/nvme/digest").read_text().split()[0]
    _make_room(lab)
    plain = _stage(lab, "node1", name, dest=f"/mnt/nvme/{name}-plain{number}")
    assert _digest(lab, f"{name}-plain{number}") == checksum
    _make_room(lab)
    pinned = _stage(lab, "node1", name, dest=f"/mnt/nvme/{name}-pinned{number}", checksum=checksum)
    _make_room(lab)
    return _Round(bare, bare + checking, plain, pinned)


def _make_room(lab: Lab) -> None:
    """So that each finds as much memory just freed, which a virtual machine fills sooner."""
    # The small files stay, as ext4 is slow to reuse many inodes.
    lab("ssh", "node1", "rm -rf /mnt/nvme/large-* /mnt/nvme/.large-*")
    os.sync()


def _manifest(lab: Lab, name: str) -> dict[str, Any]:
    """That of the current version."""
    version = (lab.folder / "state/nodes/node1/nvme" / name).resolve()
    return dict(json.loads(Path(f"{version}.json").read_text()))


def _digest(lab: Lab, name: str) -> str:
    return str(_manifest(lab, name)["digest"])


def _prepare(lab: Lab, hosts: str) -> float:
    """Puts rclone on the nodes. Returns Ansible's start-up: the time of a ping."""
    _stage(lab, hosts, "shards")
    return median(lab.seconds(["ansible", hosts, "-m", "ping"]) for _ in range(3))


def _publish(lab: Lab, name: str, files: int, size: int, flags: str = "") -> None:
    """Uploads one object and links MinIO's files for it under the other names.

    That takes seconds, not minutes.
    """
    _upload(lab, f"model/{name}", size, flags)
    bucket = lab.folder / "state/minio/datasets"
    for number in range(files):
        copy = bucket / name / f"{number // 1000:03}" / f"{number:06}.bin"
        try:
            shutil.copytree(bucket / "model" / name, copy, copy_function=os.link)
        except shutil.Error:  # too many links to one file
            shutil.copytree(bucket / "model" / name, copy, dirs_exist_ok=True)
    os.sync()


def _upload(lab: Lab, key: str, size: int, flags: str) -> None:
    with (lab.folder / "object").open("wb") as file:
        for start in range(0, size, 1 << 20):
            file.write(random.randbytes(min(size - start, 1 << 20)))
    upload = f"{_RCLONE} copyto {flags} {lab.folder}/object :s3:datasets/{key}"
    lab("exec", "--", "sh", "-c", upload)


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
