"""The probe's entry point on a node. It starts torchrun, which starts this program again as each rank."""

from __future__ import annotations

import json
import os
import signal
import subprocess
import sys
import tempfile
from pathlib import Path

from ..._common.findings import Json
from .environment import probe_interface, probe_ports, variables
from .events import emit

SETTINGS = "GPUFLEET_PROBE_SETTINGS"


def main() -> int:
    settings = json.loads(os.environ[SETTINGS])
    if sys.argv[1:] == ["rank"]:
        from .rank import run_rank  # the only part that needs PyTorch

        run_rank(settings)
        return 0
    with tempfile.TemporaryDirectory() as log_folder:
        return _run_torchrun(settings, log_folder)


def _run_torchrun(settings: Json, log_folder: str) -> int:
    ports, interface = probe_ports(settings), probe_interface(settings)
    emit("started", ports=ports, interface=interface, ranks=settings["ranks"])
    command = [
        *(sys.executable, "-m", "torch.distributed.run"),
        f"--nnodes={settings['nodes']}",
        f"--node_rank={settings['node_rank']}",
        f"--nproc_per_node={settings['ranks']}",
        f"--master_addr={settings['master_address']}",
        f"--master_port={settings['master_port']}",
        f"--rdzv_conf=timeout={settings['patience']}",
        *(sys.argv[0], "rank"),
    ]
    torchrun = subprocess.Popen(command, env=variables(settings, ports, interface, log_folder))
    signal.signal(signal.SIGTERM, lambda *_: torchrun.terminate())
    relayed: dict[Path, int] = {}
    while True:
        try:
            return torchrun.wait(0.5)
        except subprocess.TimeoutExpired:
            continue
        finally:
            _relay(Path(log_folder), relayed)


def _relay(folder: Path, relayed: dict[Path, int]) -> None:
    """Print the new, whole lines of each rank's NCCL log. Ranks that wrote to one pipe would tear each other's."""
    for path in sorted(folder.iterdir()):
        with open(path, "rb") as file:
            file.seek(relayed.get(path, 0))
            for line in file:
                if line.endswith(b"\n"):
                    os.write(1, line)
                    relayed[path] = relayed.get(path, 0) + len(line)
