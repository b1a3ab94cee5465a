"""What NCCL's warnings and errors mean, and what to do about each."""

from __future__ import annotations

import re
from typing import NamedTuple

from ...module_utils._common.codes.every import Code
from ...module_utils._common.findings import Finding

# What NCCL warns of and then lives with.
_HARMLESS = re.compile(
    r"Failed to open libibverbs|Got non-fatal async"
    r"|Got async event ?: (?:port active|client reregistration|.*GID)"
    r"|Only EFA provider|aws-ofi-nccl initialization failed|No .* providers? found"
    r"|Unable to find a protocol|Could not (?:find real path|open|get speed)"
    r"|Failed to find ncclCollNet|TUNER/|RAS |Accept failed Resource temporarily"
    r"|Cuda failure 'invalid device context'|NUMA|deprecated|GID table changed",
    re.IGNORECASE,
)


class _KnownError(NamedTuple):
    pattern: str
    code: Code
    fix: str


# The first that matches counts.
_KNOWN_ERRORS = (
    _KnownError(
        r"no socket interface found",
        "nccl_no_interface",
        "Set the interface (NCCL_SOCKET_IFNAME) to one that exists where NCCL runs.",
    ),
    _KnownError(
        r"shared memory segment|posix_fallocate",
        "nccl_shm_too_small",
        "Enlarge /dev/shm; in a pod, raise shm_size.",
    ),
    _KnownError(
        r"ibv_reg_(?:dmabuf_)?mr|register memory|ibv_create_(?:cq|qp)",
        "nccl_memory_registration",
        "Allow unlimited locked memory (IPC_LOCK, `ulimit -l`), "
        "and load nvidia-peermem or use DMA-BUF.",
    ),
    _KnownError(
        r"MNNVL .* is available but not",
        "nccl_imex",
        "Check `nvidia-imex-ctl -N`, and give the job an IMEX channel "
        "(in a pod, a ComputeDomain's claim); or set NCCL_MNNVL_ENABLE=0.",
    ),
    _KnownError(
        r"ibv_modify_qp|Got completion .*(?:error|status)|NET/OFI Request .*completed with error",
        "nccl_fabric_error",
        "Check the port, cable and switch towards the peer named; "
        "on RoCE, also the GID index and PFC.",
    ),
    _KnownError(
        r"Watchdog caught",
        "nccl_timeout",
        "Look for a rank that died or fell behind, then check the network.",
    ),
    _KnownError(
        r"Duplicate GPU",
        "nccl_duplicate_gpu",
        "Start no more ranks on a node than it has GPUs.",
    ),
    _KnownError(
        r"Cuda failure",
        "nccl_cuda_error",
        "Check the GPU with `nvidia-smi` and `dmesg`, "
        "and that the driver is new enough for the image.",
    ),
    _KnownError(
        r"socket|Connect",
        "nccl_connection",
        "Check that the nodes reach each other on the chosen interface, "
        "and that no peer died first.",
    ),
)


def problem(said: str) -> Finding:
    if _HARMLESS.search(said):
        fix = "None, unless the run also failed."
        return Finding("nccl_warning", f"NCCL warned: {said}", fix, "info")
    message = f"NCCL reported: {said}"
    for known in _KNOWN_ERRORS:
        if re.search(known.pattern, said):
            return Finding(known.code, message, known.fix)
    fix = "Read the log before this line; the first warning is usually the cause."
    return Finding("nccl_error", message, fix)
