"""Runs the probe straight on this host, for the ssh launcher."""

from __future__ import annotations

import base64
import json
import os
import shutil
import socket
import subprocess
import sys
import tempfile
from pathlib import Path

from .._common.findings import FleetError, Json
from .probe.main import OUT_OF_TIME, SETTINGS

_MOST_LOG_BYTES = 16 << 20


def run_probe(program: str, settings: Json, env: dict[str, str]) -> Json:
    """The probe ends itself at its deadline, whatever becomes of this task."""
    needed = (settings["command"] or [settings["torchrun"]])[0]
    if not shutil.which(needed, path=env.get("PATH")):
        fix = "Install it there, or give its full path."
        raise FleetError(
            "probe_not_started", f"{needed} is not on the PATH of an SSH command.", fix
        )
    with socket.socket(socket.AF_UNIX) as claim, tempfile.TemporaryDirectory() as folder:
        try:
            claim.bind("\0gpufleet-nccl-probe")  # a lock across all users, which leaves no file
        except OSError:
            return {"busy": True}
        pyz, log = Path(folder, "probe.pyz"), Path(folder, "log")
        pyz.write_bytes(base64.b64decode(program))
        with open(log, "w+b") as output:
            exit_code = subprocess.call(
                [sys.executable, str(pyz)],
                env={**os.environ, **env, SETTINGS: json.dumps(settings)},
                stdin=subprocess.DEVNULL,
                stdout=output,
                stderr=output,
                pass_fds=[claim.fileno()],
            )
            output.seek(0)
            text = output.read(_MOST_LOG_BYTES).decode(errors="replace")
    return {"log": text, "exit_code": None if exit_code == OUT_OF_TIME else exit_code}
