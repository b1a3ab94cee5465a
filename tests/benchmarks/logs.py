"""The log filters on 500 MB of several kinds of log, against `grep -c`."""

import json
import os
import re
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from tests.benchmarks.measure import Ratio
from tests.lab.paths import CHECKOUT
from tests.support import long_logs

_PIECE = 50_000_000  # characters; writing a log takes longer than reading it
_SIZE = 500_000_000  # bytes
_CRASH = "[rank3]: torch.OutOfMemoryError: CUDA out of memory. Tried to allocate 2.00 GiB"
_FAILURE = "gpu-7:9:9 [0] NCCL WARN NET/IB : Got completion from peer with error 12"
_COUNTER = re.compile(
    r"(?:step:? +|iteration +|\| (?=\d+/9000000 ))(?P<step>\d+)"
    r"|Epoch:? \[?(?P<epoch>\d+).*?(?P<done>\d+)/50000"
)


def measure_crash_cause() -> Iterator[Ratio]:
    for log in long_logs.TRAINING:
        piece = long_logs.text_of(log, _PIECE)
        result, ratios = _measure("crash_cause", log, piece, _CRASH)
        _expect(result, {"cause": "cuda_oom", "evidence": _CRASH, "last_step": _last_step(piece)})
        yield from ratios


def measure_nccl_verdict() -> Iterator[Ratio]:
    for log in long_logs.NCCL:
        piece = long_logs.text_of(log, _PIECE)
        result, ratios = _measure("nccl_verdict", log, piece, _FAILURE)
        transport = "socket" if log is long_logs.sockets else "gdrdma"
        channels = {
            transport: piece.count(" via NET/") * _copies(piece),
            "intra_node": piece.count(" via P2P/") * _copies(piece),
        }
        _expect(result["channels"], channels)
        _expect((result["transport"], result["error"]), (transport, True))
        yield from ratios


def _expect(seen: object, expected: object) -> None:
    if seen != expected:
        raise SystemExit(f"bench: the filter gave {seen}, not {expected}")


def _last_step(log: str) -> int:
    *_earlier, last = _COUNTER.finditer(log[-20_000:])
    if last["step"]:
        return int(last["step"])
    return int(last["epoch"]) * 50_000 + int(last["done"])


def _copies(piece: str) -> int:
    return round(_SIZE / len(piece.encode()))


def _measure(
    log_filter: str, log: long_logs.Log, piece: str, last_line: str
) -> tuple[Any, list[Ratio]]:
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder, "job.log")
        with path.open("w", encoding="utf-8", newline="") as file:
            file.writelines([piece] * _copies(piece))
            file.write(f"\n{last_line}\n")
        size = path.stat().st_size
        grep = _grep_seconds("error", path)
        # grep leaps over text that lacks a letter of the word, so it is shown at its best too.
        quickest_grep = _grep_seconds("Traceback", path)
        # A new process has no freed memory in which the filter's could hide.
        command = [sys.executable, "-m", "tests.benchmarks.log_filter", log_filter, str(path)]
        variables = {**os.environ, "PYTHONPATH": str(CHECKOUT / ".collections")}
        result, seconds, extra_mb = json.loads(subprocess.check_output(command, env=variables))

    name = f"{log_filter} on {size / 1e6:.0f} MB of {log.__name__}"
    figures = f"{seconds:.2f} s against {grep:.2f} s for error, {quickest_grep:.2f} s for Traceback"
    return result, [
        Ratio(f"{name}, times grep -c", seconds / grep, figures, at_most=10),
        Ratio(f"{name}, MB beyond the text", extra_mb, "peak resident size", at_most=100),
    ]


def _grep_seconds(word: str, path: Path) -> float:
    """The best of three, so that the file is in the page cache."""
    times = []
    for _ in range(3):
        started = time.perf_counter()
        subprocess.run(["grep", "-c", word, path], stdout=subprocess.PIPE, check=False)
        times.append(time.perf_counter() - started)
    return min(times)
