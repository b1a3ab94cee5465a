"""Runs a filter on a log. Prints its result, its seconds, and the MB it took beyond the text."""

import json
import sys
import time
from pathlib import Path

from ansible_collections.gpufleet.ops.plugins.filter.crash_cause import crash_cause
from ansible_collections.gpufleet.ops.plugins.filter.nccl_verdict import nccl_verdict


def main(name: str, path: str) -> None:
    log_filter = crash_cause if name == "crash_cause" else nccl_verdict
    text = Path(path).read_bytes().decode()
    Path("/proc/self/clear_refs").write_text("5")  # forgets the peak of reading the file
    before = _peak_mb()
    started = time.perf_counter()
    result = log_filter(text)
    seconds = time.perf_counter() - started
    print(json.dumps([result, seconds, _peak_mb() - before]))


def _peak_mb() -> float:
    status = Path("/proc/self/status").read_text()
    return int(status.partition("VmHWM:")[2].split()[0]) * 1024 / 1e6


if __name__ == "__main__":
    main(*sys.argv[1:])
