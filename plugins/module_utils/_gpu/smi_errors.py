"""What nvidia-smi's error messages mean."""

from __future__ import annotations

import re
from typing import NamedTuple

from .._common.codes.every import Code
from .._common.findings import FleetError
from .._common.text import last_line
from .smi import Answer

NO_GPUS_FIX = (
    "Compare `lspci -d 10de:` with the NVRM lines in `dmesg`; "
    "the driver may be too old for the cards."
)
GPU_LOST_FIX = (
    "Drain the host and power-cycle it; if the GPU stays away, have it reseated or replaced."
)
_LONGEST_QUOTE = 300


class _KnownError(NamedTuple):
    code: Code
    pattern: str
    fix: str


# The first that shows counts.
_KNOWN_ERRORS = (
    _KnownError(
        "driver_not_loaded",
        r"couldn't communicate with the NVIDIA driver|Driver Not Loaded",
        "Load it with `modprobe nvidia`; after a kernel upgrade, rebuild or reinstall it first.",
    ),
    _KnownError(
        "driver_mismatch",
        r"Driver/library version mismatch|RM has detected an NVML/RM version mismatch",
        "The driver was upgraded under the running kernel. Drain the host and reboot it.",
    ),
    _KnownError(
        "driver_library_missing",
        r"couldn't find libnvidia-ml|error while loading shared libraries"
        r"|NVML Shared Library Not Found",
        "Reinstall the driver's user-space libraries, then run `ldconfig`.",
    ),
    _KnownError(
        "gpu_lost",
        r"Unable to determine the device handle|GPU is lost|fallen off the bus|GPU requires reset",
        GPU_LOST_FIX,
    ),
    _KnownError("no_gpus", r"No devices were found", NO_GPUS_FIX),
    _KnownError(
        "driver_no_permission",
        r"Failed to initialize NVML: (?:Insufficient Permissions|GPU access blocked)",
        "Give this user access to /dev/nvidia*, or use become.",
    ),
    _KnownError(
        "driver_nvml_error",
        r"Failed to initialize NVML: Unknown Error",
        "If this is a container that lost its GPUs to a `systemctl daemon-reload`, restart it; "
        "else reboot the host.",
    ),
)


def known_error(output: str) -> FleetError | None:
    """The error that the output names, with its line quoted; None if it names none that we know."""
    for known in _KNOWN_ERRORS:
        line = re.search(f"^.*(?:{known.pattern}).*$", output, re.MULTILINE)
        if line:
            quote = line[0].strip()[:_LONGEST_QUOTE].rstrip(".")
            return FleetError(known.code, f"nvidia-smi says: {quote}.", known.fix)
    return None


def error_of(answer: Answer) -> FleetError:
    """Why a call has failed, as well as its output tells."""
    error = known_error(answer.text)
    if error:
        return error
    said = last_line(answer.text) or "it printed nothing"
    message = f"nvidia-smi exited with {answer.exit_code}: {said}"
    fix = "Look for NVRM lines in `dmesg`; reload or reinstall the driver, or reboot the host."
    return FleetError("driver_broken", message, fix)
