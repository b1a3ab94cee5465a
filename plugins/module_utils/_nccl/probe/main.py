"""The probe's entry point on a node. It starts torchrun, which starts this program again as each rank."""

from __future__ import annotations

import json
import os
import secrets
import signal
import subprocess
import sys
import tempfile
import time
from contextlib import suppress
from pathlib import Path

from ..._common import processes
from ..._common.findings import Json
from .environment import probe_interface, probe_ports, variables
from .events import emit

SETTINGS = "GPUFLEET_PROBE_SETTINGS"
OUT_OF_TIME = 124


def main() -> int:
    settings = json.loads(os.environ[SETTINGS])
    if sys.argv[1:] == ["rank"]:
        from .rank import run_rank  # the only part that needs PyTorch

        run_rank(settings)
        return 0
    for number in (signal.SIGTERM, signal.SIGHUP):
        signal.signal(number, lambda *_: sys.exit(OUT_OF_TIME))
    mark = secrets.token_hex(8)
    with tempfile.TemporaryDirectory() as log_folder:
        try:
            return _run(settings, mark, log_folder)
        finally:
            processes.ask_ranks_to_end(mark)
            processes.kill_all(mark, spare=None, patience=10)


def _run(settings: Json, mark: str, log_folder: str) -> int:
    ports, interface = probe_ports(settings), probe_interface(settings)
    emit("started", ports=ports, interface=interface, ranks=settings["ranks"])
    environment = {**variables(settings, ports, interface, log_folder), processes.MARK: mark}
    job = subprocess.Popen(settings["command"] or _torchrun(settings), env=environment)
    deadline = time.monotonic() + (settings["deadline"] or float("inf"))
    relayed: dict[Path, int] = {}
    while job.returncode is None and time.monotonic() < deadline:
        with suppress(subprocess.TimeoutExpired):
            job.wait(0.5)
        _relay(Path(log_folder), relayed)
    return OUT_OF_TIME if job.returncode is None else job.returncode


def _torchrun(settings: Json) -> list[str]:
    return [
        *(
            [settings["torchrun"]]
            if settings["torchrun"]
            else [sys.executable, "-m", "torch.distributed.run"]
        ),
        f"--nnodes={settings['nodes']}",
        f"--node_rank={settings['node_rank']}",
        f"--nproc_per_node={settings['ranks']}",
        f"--master_addr={settings['master_address']}",
        f"--master_port={settings['master_port']}",
        f"--rdzv_conf=timeout={settings['patience']}",
        *(sys.argv[0], "rank"),
    ]


def _relay(folder: Path, relayed: dict[Path, int]) -> None:
    """Print the new, whole lines of each rank's NCCL log. Ranks that wrote to one pipe would tear each other's."""
    for path in sorted(folder.iterdir()):
        with open(path, "rb") as file:
            file.seek(relayed.get(path, 0))
            for line in file:
                if line.endswith(b"\n"):
                    os.write(1, line)
                    relayed[path] = relayed.get(path, 0) + len(line)
