"""The log filters on 500 MB of several kinds of log, against `grep -c`."""

import multiprocessing
import re
import statistics
import subprocess
import tempfile
import time
from collections.abc import Iterator
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path
from typing import Any

from ansible_collections.gpufleet.ops.plugins.filter.crash_cause import crash_cause
from ansible_collections.gpufleet.ops.plugins.filter.nccl_verdict import nccl_verdict
from tests.benchmarks.measure import Ratio
from tests.support import long_logs

_PIECE = 50_000_000  # characters; writing a log takes longer than reading it
_SIZE = 500_000_000  # bytes
_CRASH = "[rank3]: torch.OutOfMemoryError: CUDA out of memory. Tried to allocate 2.00 GiB"
_FAILURE = "gpu-7:9:9 [0] NCCL WARN NET/IB : Got completion from peer with error 12"
# grep's speed depends on the pattern, so the peer is the median of what people look for.
_CRASH_WORDS = ("Traceback", "Error", "out of memory")
_NCCL_WORDS = ("NCCL WARN", "NET/Socket", "error")
_COUNTER = re.compile(
    r"(?:step:? +|iteration +|\| (?=\d+/9000000 ))(?P<step>\d+)"
    r"|Epoch:? \[?(?P<epoch>\d+).*?(?P<done>\d+)/50000"
)


def measure_crash_cause() -> Iterator[Ratio]:
    for log in long_logs.TRAINING:
        piece = long_logs.text_of(log, _PIECE)
        result, ratios = _measure(crash_cause, log, piece, _CRASH, _CRASH_WORDS)
        _expect(result, {"cause": "cuda_oom", "evidence": _CRASH, "last_step": _last_step(piece)})
        yield from ratios


def measure_nccl_verdict() -> Iterator[Ratio]:
    for log in long_logs.NCCL:
        piece = long_logs.text_of(log, _PIECE)
        result, ratios = _measure(nccl_verdict, log, piece, _FAILURE, _NCCL_WORDS)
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
    log_filter: Any, log: long_logs.Log, piece: str, last_line: str, words: tuple[str, ...]
) -> tuple[Any, list[Ratio]]:
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder, "job.log")
        with path.open("w", encoding="utf-8", newline="") as file:
            file.writelines([piece] * _copies(piece))
            file.write(f"\n{last_line}\n")
        size = path.stat().st_size
        greps = sorted(_grep_seconds(word, path) for word in words)
        # A new process has no freed memory in which the filter's could hide.
        with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as process:
            result, seconds, extra_mb = process.submit(_run, log_filter, path).result()

    name = f"{log_filter.__name__} on {size / 1e6:.0f} MB of {log.__name__}"
    grep = statistics.median(greps)
    figures = f"{seconds:.2f} s against {grep:.2f} s (grep took {greps[0]:.2f} to {greps[-1]:.2f})"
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


def _run(log_filter: Any, path: Path) -> tuple[Any, float, float]:
    text = path.read_bytes().decode()
    Path("/proc/self/clear_refs").write_text("5")  # forgets the peak of reading the file
    before = _peak_mb()
    started = time.perf_counter()
    result = log_filter(text)
    return result, time.perf_counter() - started, _peak_mb() - before


def _peak_mb() -> float:
    status = Path("/proc/self/status").read_text()
    return int(status.partition("VmHWM:")[2].split()[0]) * 1024 / 1e6
