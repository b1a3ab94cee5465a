"""Finds and runs nvidia-smi."""

from __future__ import annotations

import os
import shutil
import signal
import subprocess
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path
from typing import NamedTuple

from .._common.blocking import Background
from .._common.findings import FleetError

# Where the GPU Operator mounts its driver container's root.
DRIVER_CONTAINER = Path("/run/nvidia/driver")
_OFF_PATH = ("/usr/local/nvidia/bin", "/home/kubernetes/bin/nvidia/bin", "/opt/nvidia/bin")
_CANNOT_EXECUTE = 126  # the exit code that a shell would give
_KILL_SECONDS = 5  # for a call that has timed out to end its process


class Answer(NamedTuple):
    exit_code: int
    text: str  # the standard output, then the standard error


@dataclass(frozen=True)
class Smi:
    """One way to run nvidia-smi."""

    command: tuple[str, ...]
    timeout: float  # seconds for each call
    in_container: bool = False
    _begun: dict[tuple[str, ...], Background[Answer | None]] = field(
        default_factory=dict, compare=False, init=False
    )

    def begin(self, *arguments: str) -> None:
        """Starts a call, whose answer the next `ask` with these arguments gets."""
        self._begun[arguments] = Background(lambda: self._answer(arguments))
        self._begun[arguments].start()

    def ask(self, *arguments: str, pass_fds: tuple[int, ...] = ()) -> Answer:
        """Raises FleetError if it hangs. Any other failure is an Answer with an exit code."""
        begun = self._begun.pop(arguments, None)
        if begun:
            begun.wait(self.timeout + _KILL_SECONDS)
            answer = begun.latest
        else:
            answer = self._answer(arguments, pass_fds)
        if answer is None:
            raise no_answer(self.timeout)
        return answer

    def _answer(self, arguments: tuple[str, ...], pass_fds: tuple[int, ...] = ()) -> Answer | None:
        """None if it hangs."""
        try:
            process = subprocess.Popen(
                [*self.command, *arguments],
                stdin=subprocess.DEVNULL,
                stdout=subprocess.PIPE,
                stderr=subprocess.PIPE,
                encoding="utf-8",
                errors="replace",
                start_new_session=True,
                pass_fds=pass_fds,
            )
        except OSError as error:
            return Answer(_CANNOT_EXECUTE, str(error))
        try:
            stdout, stderr = process.communicate(timeout=self.timeout)
        except subprocess.TimeoutExpired:
            # No wait after the kill: a process stuck in the driver cannot die.
            with suppress(ProcessLookupError):
                os.killpg(process.pid, signal.SIGKILL)
            return None
        return Answer(process.returncode, f"{stdout}\n{stderr}")


def no_answer(seconds: float) -> FleetError:
    message = (
        f"nvidia-smi gave no answer in {seconds:g} s, which usually means a hung GPU or driver."
    )
    fix = "Look for Xid lines in `dmesg`, then drain and reboot the host."
    return FleetError("smi_timeout", message, fix)


def candidates(path: str | None, timeout: float, container: Path = DRIVER_CONTAINER) -> list[Smi]:
    """Each nvidia-smi worth trying. A host may keep a stale one beside the driver container's.

    Raises FleetError if there is none.
    """
    found = []
    search_path = os.pathsep.join([os.environ.get("PATH", os.defpath), *_OFF_PATH])
    on_host = shutil.which(path or "nvidia-smi", path=search_path)
    if on_host:
        found.append(Smi((on_host,), timeout))
    if not path and (container / "usr/bin/nvidia-smi").exists():
        found.append(Smi(_command_in(container), timeout, in_container=True))
    if found:
        return found

    if path:
        reason = f"{path} is not a program"
    else:
        reason = f"nvidia-smi is neither on PATH nor under {container}"
    fix = (
        "Install the NVIDIA driver, set gpu_nvidia_smi to the program's path, "
        "or take this host out of gpu_nodes."
    )
    raise FleetError("driver_missing", f"No NVIDIA driver was found: {reason}.", fix)


def _command_in(container: Path) -> tuple[str, ...]:
    if os.geteuid() == 0:
        chroot = shutil.which("chroot") or "/usr/sbin/chroot"
        return (chroot, str(container), "/usr/bin/nvidia-smi")

    program = str(container / "usr/bin/nvidia-smi")
    # Only this library: the container's whole library path would bring in its libc.
    libraries = [
        *container.glob("usr/lib*/libnvidia-ml.so.1"),
        *container.glob("usr/lib/*-linux-gnu/libnvidia-ml.so.1"),
    ]
    if not libraries:
        return ("env", program)
    return ("env", f"LD_PRELOAD={libraries[-1]}", program)
