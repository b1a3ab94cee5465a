"""The NCCL check: its memory on a huge log, and whether noise makes it accuse a healthy node."""

import json
import os
import subprocess
import sys
import tempfile
from collections.abc import Iterator
from pathlib import Path

from tests.benchmarks.measure import Ratio, fresh_lab
from tests.lab.paths import CHECKOUT

_HEALTHY_RUNS = 10
_CHANNEL = "gpu1:41:45 [0] NCCL INFO Channel 00/0 : 7[7] -> 8[0] [send] via NET/IB/0/GDRDMA\n"
_COLLECTIVE = (
    "gpu1:41:45 [0] NCCL INFO AllReduce: opCount 0 "
    "sendbuff 0x720000000 recvbuff 0x920000000 count 4194304\n"
)
_LINES = _CHANNEL + 9 * _COLLECTIVE


def measure_logs() -> Iterator[Ratio]:
    with tempfile.TemporaryDirectory() as folder:
        small = Path(folder, "small.log")
        huge = Path(folder, "huge.log")
        small.write_text(_LINES)
        with huge.open("w") as file:
            while file.tell() < 500e6:
                file.write(_LINES * 1000)
        base = _peak_mb(small)
        peak = _peak_mb(huge)
    yield Ratio(
        "judging a 500 MB log, extra MB",
        peak - base,
        f"{peak:.0f} MB against {base:.0f} MB",
        at_most=100,
    )


def measure_noise() -> Iterator[Ratio]:
    accused = further_rounds = 0
    with fresh_lab("--nodes", "6") as lab:
        for run in range(_HEALTHY_RUNS):
            options = f"launcher={('kubernetes', 'ssh')[run % 2]} output_dir={lab.folder}"
            lab("exec", "--", "sh", "-c", f"ansible gpu_nodes -m nccl_check -a '{options}' || true")
            report = json.loads((lab.folder / "latest/report.json").read_text())
            (lab.folder / "latest").unlink()
            accused += report["overall"] != "pass"
            further_rounds += report["rounds"] - 1
    runs = f"{_HEALTHY_RUNS} runs on 6 nodes, the launchers in turn"
    figures = f"{runs}; {further_rounds} rounds beyond the first"
    yield Ratio("healthy runs that did not pass", accused, figures, at_most=0)


def _peak_mb(log: Path) -> float:
    """That of Ansible's largest process."""
    program = str(Path(sys.executable).with_name("ansible"))
    command = [program, "localhost", "-m", "nccl_check", "-a", f"logs={log}"]
    ansible = subprocess.Popen(
        command, cwd=CHECKOUT, stdin=subprocess.DEVNULL, stdout=subprocess.DEVNULL
    )
    _, status, usage = os.wait4(ansible.pid, 0)
    if status:
        raise SystemExit(f"bench: {log} was not judged a pass")
    return usage.ru_maxrss * 1024 / 1e6
