"""Runs the probe, or the burn, straight on this host, for the ssh launcher."""

from __future__ import annotations

import base64
import json
import os
import re
import shutil
import subprocess
import sys
import tempfile
from collections.abc import Mapping
from pathlib import Path
from typing import TypedDict

from .._common.findings import FleetError
from .._gpu.driver_container import DriverContainer
from .host_lock import host_lock
from .probe.settings import OUT_OF_TIME, SETTINGS, ProbeSettings

_MOST_LOG_BYTES = 16 << 20
_NO_CUDA = re.compile("Found no NVIDIA driver|No CUDA GPUs are available")  # PyTorch's words


class ProbeReply(TypedDict):
    busy: bool  # another check is probing this host, so nothing was started
    log: str  # all that the probe printed, up to 16 MiB
    exit_code: int | None  # None if it ran out of time, or was not started


def run_probe(program: str, settings: ProbeSettings, env: dict[str, str]) -> ProbeReply:
    launcher = settings["torchrun"]
    if settings["command"]:
        launcher = settings["command"][0]
    require_on_path(launcher, env)
    return run_bundle(program, settings, env)


def run_bundle(program: str, settings: Mapping[str, object], env: dict[str, str]) -> ProbeReply:
    """Runs `program`, a bundle in base64, and waits for it.

    It ends itself at the deadline in its settings, whatever becomes of this task.
    """
    driver = DriverContainer()
    with host_lock() as lock, tempfile.TemporaryDirectory() as folder:
        if lock is None:
            return ProbeReply(busy=True, log="", exit_code=None)
        env = driver.lend_libraries(env, Path(folder, "driver"))
        archive = Path(folder, "probe.pyz")
        archive.write_bytes(base64.b64decode(program))
        with open(Path(folder, "log"), "w+b") as output:
            exit_code = subprocess.call(
                [sys.executable, str(archive)],
                env={**os.environ, **env, SETTINGS: json.dumps(settings)},
                stdin=subprocess.DEVNULL,
                stdout=output,
                stderr=output,
                pass_fds=[lock],  # so that the lock lasts as long as the probe
            )
            output.seek(0)
            log = output.read(_MOST_LOG_BYTES).decode(errors="replace")
    if exit_code and driver.exists() and _NO_CUDA.search(log):
        message = "The probe's PyTorch finds no CUDA."
        raise FleetError("probe_not_started", message, driver.advice(has_wrapper=False))
    if exit_code == OUT_OF_TIME:
        return ProbeReply(busy=False, log=log, exit_code=None)
    return ProbeReply(busy=False, log=log, exit_code=exit_code)


def require_on_path(launcher: str | None, env: dict[str, str]) -> None:
    if launcher is not None and not shutil.which(launcher, path=env.get("PATH")):
        message = f"{launcher} is not on the PATH of an SSH command."
        raise FleetError("probe_not_started", message, "Install it there, or give its full path.")
