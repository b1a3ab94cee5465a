"""One huge file to six nodes behind a slow origin, against the same bytes as shards."""

import filecmp
import os
from collections.abc import Iterator
from typing import NamedTuple

from tests.benchmarks import throttle
from tests.benchmarks.datasets import _prepare, _publish, _stage
from tests.benchmarks.measure import Lab, Ratio, fresh_lab
from tests.lab.shape import HUB_IP

_NODES = [f"node{number}" for number in range(1, 7)]
_SIZE = 2 << 30
_SHARDS = 64
_SLOW_ORIGIN = 50e6  # bytes a second


class _Run(NamedTuple):
    seconds: float
    drawn: int  # the bytes that the origin sent, by its own count


def measure() -> Iterator[Ratio]:
    with fresh_lab("--nodes", str(len(_NODES)), "--ssh-only") as lab:
        _prepare(lab, "gpu_nodes")
        counter = lab.folder / "sent"
        counter.write_text("0")
        slow_origin = f"python3 -m {throttle.__name__} {_SLOW_ORIGIN} {counter}"
        lab("exec", "--", "sh", "-c", f"setsid {slow_origin} >/dev/null 2>&1 &")
        shards = _run(lab, "parts", _SHARDS)
        one_file = _run(lab, "whole", 1)
    yield Ratio(
        "one huge file to six nodes, times its bytes drawn",
        one_file.drawn / _SIZE,
        f"{one_file.drawn / 1e6:.0f} MB",
        at_most=1.1,
    )
    yield Ratio(
        "one huge file to six nodes, times as long as shards",
        one_file.seconds / shards.seconds,
        f"{one_file.seconds:.0f} s against {shards.seconds:.0f} s; "
        f"the origin alone needs {_SIZE / _SLOW_ORIGIN:.0f} s",
        at_most=1.3,
    )


def _run(lab: Lab, name: str, files: int) -> _Run:
    """Stages _SIZE bytes as so many files, checks every node's copy, and removes them."""
    _publish(lab, name, files, _SIZE // files)
    counter = lab.folder / "sent"
    sent_before = int(counter.read_text())
    seconds = _stage(lab, "gpu_nodes", name, f"http://{HUB_IP}:{throttle.PORT}")
    drawn = int(counter.read_text()) - sent_before

    for node in _NODES:
        copies = list(lab.folder.glob(f"state/nodes/{node}/nvme/{name}/*/*"))
        right = [copy for copy in copies if filecmp.cmp(copy, lab.folder / "object", shallow=False)]
        if len(right) != files:
            raise SystemExit(f"bench: {node} has {len(right)} of the {files} files of {name}")
        lab("ssh", node, f"rm -rf /mnt/nvme/{name} /mnt/nvme/.{name}.gpufleet")
    os.sync()
    return _Run(seconds, drawn)
