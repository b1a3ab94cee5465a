"""Finds and runs nvidia-smi."""

from __future__ import annotations

import os
import shutil
import signal
import subprocess
from contextlib import suppress
from dataclasses import dataclass

from .._common.findings import FleetError
from .._common.text import last_line


@dataclass(frozen=True)
class Smi:
    command: tuple[str, ...]
    timeout: float

    @classmethod
    def find(cls, path: str | None, timeout: float) -> Smi:
        if found := shutil.which(path or "nvidia-smi"):
            return cls((found,), timeout)
        raise FleetError(
            "driver_missing",
            f"No NVIDIA driver was found: {path or 'nvidia-smi'} is not {'a program' if path else 'on PATH'}.",
            "Install the NVIDIA driver, set nvidia_smi to its path, or take this host out of gpu_nodes.",
        )

    def output(self, *arguments: str) -> str:
        process = subprocess.Popen(
            [*self.command, *arguments],
            stdin=subprocess.DEVNULL,
            stdout=subprocess.PIPE,
            stderr=subprocess.PIPE,
            encoding="utf-8",
            errors="replace",
            start_new_session=True,
        )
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
        if process.returncode:
            raise FleetError(
                "driver_broken",
                f"nvidia-smi exited with {process.returncode}: {last_line(stderr + stdout)}",
                "Look for NVRM lines in `dmesg`; reload or reinstall the driver, or reboot the host.",
            )
        return stdout
