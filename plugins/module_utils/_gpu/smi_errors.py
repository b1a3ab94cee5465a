"""What nvidia-smi's error messages mean."""

from __future__ import annotations

import re

from .._common.findings import FleetError

NO_GPUS_FIX = "Compare `lspci -d 10de:` with the NVRM lines in `dmesg`; the driver may be too old for the cards."

_KNOWN = (
    (
        r"couldn't communicate with the NVIDIA driver|Driver Not Loaded",
        "driver_not_loaded",
        "Load it with `modprobe nvidia`; after a kernel upgrade, rebuild or reinstall it first.",
    ),
    (
        r"Driver/library version mismatch|RM has detected an NVML/RM version mismatch",
        "driver_mismatch",
        "The driver was upgraded under the running kernel. Drain the host and reboot it.",
    ),
    (
        r"couldn't find libnvidia-ml|error while loading shared libraries|NVML Shared Library Not Found",
        "driver_library_missing",
        "Reinstall the driver's user-space libraries, then run `ldconfig`.",
    ),
    (
        r"Unable to determine the device handle|GPU is lost|fallen off the bus|GPU requires reset",
        "gpu_lost",
        "Drain the host and power-cycle it; if the GPU stays away, have it reseated or replaced.",
    ),
    (
        r"No devices were found",
        "no_gpus",
        NO_GPUS_FIX,
    ),
    (
        r"Failed to initialize NVML: (?:Insufficient Permissions|GPU access blocked)",
        "driver_no_permission",
        "Give this user access to /dev/nvidia*, or use become.",
    ),
    (
        r"Failed to initialize NVML: Unknown Error",
        "driver_nvml_error",
        "If this is a container that lost its GPUs to a `systemctl daemon-reload`, restart it; else reboot the host.",
    ),
)


def known_error(output: str) -> FleetError | None:
    for pattern, code, fix in _KNOWN:
        if line := re.search(f"^.*(?:{pattern}).*$", output, re.MULTILINE):
            return FleetError(code, f"nvidia-smi says: {line[0].strip()[:300].rstrip('.')}.", fix)  # type: ignore[arg-type]
    return None
