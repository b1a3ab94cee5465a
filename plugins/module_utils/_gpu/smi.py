"""Finds and runs nvidia-smi."""

from __future__ import annotations

import os
import shutil
import signal
import subprocess
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple

from .._common.findings import FleetError

DRIVER_CONTAINER = Path(
    "/run/nvidia/driver"
)  # where the GPU Operator mounts its driver container's root
_OFF_PATH = ("/usr/local/nvidia/bin", "/home/kubernetes/bin/nvidia/bin", "/opt/nvidia/bin")


class Answer(NamedTuple):
    exit_code: int
    text: str


@dataclass(frozen=True)
class Smi:
    command: tuple[str, ...]
    timeout: float
    in_container: bool = False

    def ask(self, *arguments: str) -> Answer:
        try:
            process = subprocess.Popen(
                [*self.command, *arguments],
                stdin=subprocess.DEVNULL,
                stdout=subprocess.PIPE,
                stderr=subprocess.PIPE,
                encoding="utf-8",
                errors="replace",
                start_new_session=True,
            )
        except OSError as error:
            return Answer(126, str(error))
        try:
            stdout, stderr = process.communicate(timeout=self.timeout)
        except subprocess.TimeoutExpired:
            # No wait after the kill: a process stuck in the driver cannot die.
            with suppress(ProcessLookupError):
                os.killpg(process.pid, signal.SIGKILL)
            raise FleetError(
                "smi_timeout",
                f"nvidia-smi gave no answer in {self.timeout:g} s, which usually means a hung GPU or driver.",
                "Look for Xid lines in `dmesg`, then drain and reboot the host.",
            ) from None
        return Answer(process.returncode, f"{stdout}\n{stderr}")


def candidates(path: str | None, timeout: float, container: Path = DRIVER_CONTAINER) -> list[Smi]:
    """Each nvidia-smi worth trying. A host may keep a stale one beside the driver container's."""
    search = os.pathsep.join([os.environ.get("PATH", os.defpath), *_OFF_PATH])
    on_host = shutil.which(path or "nvidia-smi", path=search)
    found = [Smi((on_host,), timeout)] if on_host else []
    if not path and (container / "usr/bin/nvidia-smi").exists():
        found.append(Smi(_in_container(container), timeout, in_container=True))
    if found:
        return found
    where = (
        f"{path} is not a program"
        if path
        else f"nvidia-smi is neither on PATH nor under {container}"
    )
    raise FleetError(
        "driver_missing",
        f"No NVIDIA driver was found: {where}.",
        "Install the NVIDIA driver, set gpu_nvidia_smi to the program's path, or take this host out of gpu_nodes.",
    )


def _in_container(root: Path) -> tuple[str, ...]:
    if os.geteuid() == 0:
        return (shutil.which("chroot") or "/usr/sbin/chroot", str(root), "/usr/bin/nvidia-smi")
    # Only this library: the container's whole library path would bring in its libc.
    libraries = [
        *root.glob("usr/lib*/libnvidia-ml.so.1"),
        *root.glob("usr/lib/*-linux-gnu/libnvidia-ml.so.1"),
    ]
    return (
        "env",
        *(f"LD_PRELOAD={library}" for library in libraries[-1:]),
        str(root / "usr/bin/nvidia-smi"),
    )
