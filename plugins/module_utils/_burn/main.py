"""The burn's entry point on a host. It starts itself again, in the Python that has PyTorch."""

from __future__ import annotations

import json
import os
import re
import secrets
import shutil
import signal
import subprocess
import sys

from .._common import processes
from .._common.findings import FleetError
from .._common.network import SPARE_PORTS
from .._common.torchrun import torchrun_flags
from .._nccl.probe.settings import OUT_OF_TIME, SETTINGS
from .burn import burn
from .events import Finished, emit
from .settings import BurnSettings

_BURN_ARGUMENT = "burn"
_KILL_SECONDS = 10
_SCRIPT_HEAD_BYTES = 1024
# The two ways in which pip and conda name the Python of a script.
_INTERPRETER = re.compile(rb"""#!(?:/bin/sh\n'''exec' )?"?(/\S*/python[\d.]*)"?(?:\n| "\$0")""")


def main() -> int:
    settings: BurnSettings = json.loads(os.environ[SETTINGS])
    if sys.argv[1:] == [_BURN_ARGUMENT]:
        # A normal exit would wait for workers that are stuck in the driver.
        os._exit(_burn_and_report(settings))

    signal.signal(signal.SIGTERM, lambda *_: sys.exit(OUT_OF_TIME))
    signal.signal(signal.SIGHUP, lambda *_: sys.exit(OUT_OF_TIME))
    mark = secrets.token_hex(8)
    command = [*_python_of(settings["torchrun"]), sys.argv[0], _BURN_ARGUMENT]
    try:
        job = subprocess.Popen(command, env={**os.environ, processes.MARK: mark})
        return job.wait(settings["deadline"])
    except subprocess.TimeoutExpired:
        return OUT_OF_TIME
    except OSError as error:
        return _give_up(f"{command[0]} does not start: {error.strerror}.")
    finally:
        processes.kill_all(mark, spare=None, patience=_KILL_SECONDS)


def _burn_and_report(settings: BurnSettings) -> int:
    processes.die_with_parent()
    try:
        gpus = burn(settings)
    except FleetError as error:
        return _give_up(error.finding.message)
    for gpu in gpus:
        emit(gpu)
    emit(Finished(event="finished", gpus=len(gpus)))
    return 0


def _give_up(reason: str) -> int:
    os.write(2, f"{reason}\n".encode())
    return 1


def _python_of(torchrun: str | None) -> list[str]:
    """The command that runs a script as the job's are run.

    torchrun itself takes seconds to start, so it is used only if it is somebody's wrapper.
    """
    if torchrun is None:
        return [sys.executable]
    path = shutil.which(torchrun)
    if path:
        with open(path, "rb") as script:
            interpreter = _INTERPRETER.match(script.read(_SCRIPT_HEAD_BYTES))
        if interpreter:
            return [os.fsdecode(interpreter[1])]
    flags = torchrun_flags(
        nodes=1,
        node_rank=0,
        ranks_per_node=1,
        master_address="127.0.0.1",
        master_port=secrets.choice(SPARE_PORTS),
    )
    return [torchrun, *flags]
