"""The probe's entry point on a node. It starts torchrun, which starts it again as each rank."""

from __future__ import annotations

import json
import math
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
from ..._common.torchrun import torchrun_flags
from .environment import probe_interface, probe_ports, variables
from .events import Started, emit
from .settings import OUT_OF_TIME, SETTINGS, ProbeSettings

_RANK_ARGUMENT = "rank"
_RELAY_SECONDS = 0.5
_KILL_SECONDS = 10


def main() -> int:
    settings: ProbeSettings = json.loads(os.environ[SETTINGS])
    if sys.argv[1:] == [_RANK_ARGUMENT]:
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
            processes.kill_all(mark, spare=None, patience=_KILL_SECONDS)


def _run(settings: ProbeSettings, mark: str, log_folder: str) -> int:
    ports = probe_ports(settings)
    interface = probe_interface(settings)
    environment = variables(settings, ports, interface, log_folder)
    started = Started(event="started", ports=ports, interface=interface, ranks=settings["ranks"])
    started["algorithm"] = environment.get("NCCL_ALGO")
    emit(started)

    environment[processes.MARK] = mark
    job = subprocess.Popen(_command(settings), env=environment)

    deadline = math.inf
    if settings["deadline"]:
        deadline = time.monotonic() + settings["deadline"]
    relayed_bytes: dict[Path, int] = {}
    while job.returncode is None:
        if time.monotonic() >= deadline:
            return OUT_OF_TIME
        with suppress(subprocess.TimeoutExpired):
            job.wait(_RELAY_SECONDS)
        _relay(Path(log_folder), relayed_bytes)
    return job.returncode


def _command(settings: ProbeSettings) -> list[str]:
    if settings["command"]:
        return settings["command"]
    torchrun = [sys.executable, "-m", "torch.distributed.run"]
    if settings["torchrun"]:
        torchrun = [settings["torchrun"]]
    flags = torchrun_flags(
        nodes=settings["nodes"],
        node_rank=settings["node_rank"],
        ranks_per_node=settings["ranks"],
        master_address=settings["master_address"],
        master_port=settings["master_port"],
        rendezvous_timeout=settings["patience"],
    )
    return [*torchrun, *flags, sys.argv[0], _RANK_ARGUMENT]


def _relay(folder: Path, relayed_bytes: dict[Path, int]) -> None:
    """Prints the new, whole lines of each rank's NCCL log.

    Ranks that wrote to one pipe would tear each other's lines.
    """
    for path in sorted(folder.iterdir()):
        with open(path, "rb") as file:
            file.seek(relayed_bytes.setdefault(path, 0))
            for line in file:
                if line.endswith(b"\n"):
                    os.write(1, line)
                    relayed_bytes[path] += len(line)
