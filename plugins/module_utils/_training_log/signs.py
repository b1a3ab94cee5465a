"""The words by which libraries name each fault.

All of it is in lower case, as are the lines that it is tried on. A phrase is many times cheaper to
look for than a pattern, and a pattern is cheapest when it begins with a word.
"""

from __future__ import annotations

import re
from functools import lru_cache
from typing import Final, Literal, Union

from .._common.codes import crashes
from .._common.log_lines import text_shape

# Why a log ended. `killed` is a rank that a signal ended without a word, and `none` a log that
# names no cause. Every other cause is also a finding's code.
Cause = Union[crashes.Code, Literal["killed", "none"]]

# What a single line can show. PEER_MEMORY becomes a cause once the whole log is known.
LineCause = Union[Cause, Literal["peer_memory"]]

# Every sign has one of these in it, and a line of a healthy log seldom does.
ALARM = re.compile(
    r"err|fail|kill|timed|timeout|memory|alloc|gpu|cuda|xid|device|space|quota|file|checkpoint"
    r"|connect|unexpected|needs|endpoint|yet|watchdog|eaddr|nccl|exited|route|unreachable|exceeded"
    r"|incomplete|net/ib|gloo/|fallen"
)


class Signs:
    def __init__(self, *phrases: str, patterns: tuple[str, ...] = ()) -> None:
        self.phrases = phrases
        self.patterns = [re.compile(pattern) for pattern in patterns]

    def show_in(self, line: str) -> bool:
        for phrase in self.phrases:
            if phrase in line:
                return True
        return any(pattern.search(line) for pattern in self.patterns)

    def for_shapes(self) -> Signs:
        """These signs with a 9 for each digit. So a pattern must not count, as in x{2}."""
        phrases = [text_shape(phrase) for phrase in self.phrases]
        patterns = [text_shape(pattern.pattern) for pattern in self.patterns]
        return Signs(*phrases, patterns=tuple(patterns))


# A broken GPU, but also what a dead rank's NVLink peers print.
PEER_MEMORY: Final = "peer_memory"

# How frameworks give up on a loss or a gradient that is no number.
DIVERGED = (
    "loss scale already at minimum",
    "minimum loss scale reached",
    "infinite or nan",
    "loss is not finite",
    "invalid loss, terminating training",
    "found inf in local",
    "nanlossduringtraining",
)

_GPU_FAULT = Signs(
    "uncorrectable ecc error",
    "uncorrectable nvlink error",
    "fallen off the bus",
    "gpu is lost",
    "gpu requires reset",
    "unable to determine the device handle",
    "system not yet initialized",  # the fabric manager is down
    patterns=(
        r"xid \([^)]*\): (?:48|62|63|64|74|79|92|94|95|119|120|140)\b",
        r"cuda (?:error: |failure \d* ?')(?:unspecified launch failure|unknown error)",
        r"cuda(?: unknown error| driver initialization failed|errorcontained)",
        r"cuda_?error_?(?:ecc|nvlink)_?uncorrectable",
        r"cuda-capable device(?:\(s\) is/are|s are) busy or unavailable",
    ),
)
_CUDA_OOM = Signs(
    "_status_alloc_failed",
    "hip out of memory",
    "resource_exhausted: out of memory",
    "oom when allocating tensor",
    patterns=(
        r"cuda (?:runtime )?(?:error(?: \(2\) )?: |failure (?:2 )?'?)?out of memory",
        r"cuda(?:_error_out_of_memory|errormemoryallocation)",
        r"outofmemoryerror(?<!ray\.exceptions\.outofmemoryerror)",
    ),
)
_HOST_OOM = Signs(
    "out of memory: kill",
    "[errno 12]",
    "std::bad_alloc",
    "out of shared memory",
    "insufficient shared memory",
    "node running low on memory",
    "ray.exceptions.outofmemoryerror",
    "arraymemoryerror",
    # Little but the kernel picks out a data loader's worker.
    "is killed by signal: killed",
    "is killed by signal: bus error",
    patterns=(
        r"oom[-_]?kill",
        r"memoryerror\b(?<!\wmemoryerror)",
        r"defaultcpuallocator: (?:can't|not enough)",
        r"unable to mmap .*cannot allocate memory",
        r"srun: error: .*out of memory",
        r"/dev/shm.*no space left",
        r"shared memory(?:.*no space left| segment /dev/shm)",
        r"</torch_.*no space left",
    ),
)
_DISK_FULL = Signs(
    "no space left on device",
    "disk quota exceeded",
    "not enough disk space",
    "pytorchstreamwriter failed writing",
    patterns=(r"unexpected pos \d+ vs \d+",),
)
_STORAGE = Signs(
    "stale file handle",
    "stale nfs file handle",
    "input/output error",
    "remote i/o error",
    "structure needs cleaning",
    "cannot send after transport endpoint shutdown",  # Lustre has evicted the client
    "[errno 30] read-only file system",
    "read-only file system (os error 30)",
    "[errno 107] transport endpoint is not connected",  # a FUSE mount's daemon has died
    patterns=(
        r"nfs: server \S+ not responding, timed out",
        r"an error occurred \((?:slowdown|internalerror|serviceunavailable|50[03])\) when calling",
    ),
)
# These are tried before the checkpoint's signs, whose words they use of files that are whole.
_MISUSE = Signs(
    "torch.utils.checkpoint.checkpointerror",
    "unpicklingerror: weights only load failed",
    # These also come from the NCCL watchdog's thread, where there is no Python exception.
    "device-side assert triggered",
    "an illegal memory access was encountered",
    "duplicate gpu detected",
)
_BAD_CHECKPOINT = Signs(
    "pytorchstreamreader failed",
    "eoferror: ran out of input",
    "unpicklingerror",
    "error while deserializing header",
    "error(s) in loading state_dict",
    "checkpointerror",
    "missing key in checkpoint state_dict",
    "invalid magic number; corrupt file",
    "unable to load weights from pytorch checkpoint",
    "can't find a valid checkpoint at",
    patterns=(
        r"unexpected eof, expected \d+ more bytes",
        r"filenotfounderror: .*(?:checkpoint-\d+/|\.distcp'|/\.metadata')",
    ),
)
_NCCL_TIMEOUT = Signs(
    "watchdog caught collective operation timeout",
    "watchdog got stuck",
    "failed to pass monitoredbarrier",
    patterns=(
        r"timed out waiting \d+ms for (?:send|recv)",
        r"worknccl\(.* ran for \d+ milliseconds before timing out",
        r"received a dump signal due to a collective timeout",
    ),
)
_RENDEZVOUS = Signs(
    "diststoreerror",
    "eaddrinuse",
    "client socket has timed out",
    "client socket has failed to connect",
    "timed out initializing process group",
    "error: socket timeout",
    "error: address already in use",
    patterns=(
        r"rendezvous\w*error",
        r"server socket has failed to (?:listen|bind)",
        r"timed out after \d+ seconds waiting for clients",
        r"retrieving nccluniqueid from .* key-value store",
    ),
)
_NETWORK = Signs(
    "ncclremoteerror",
    "ncclsystemerror",
    "nccl communicator was aborted",
    "distnetworkerror",
    "remote process exited",
    "connectfullmesh failed",
    "no route to host",
    "network is unreachable",
    "temporary failure in name resolution",
    "max retries exceeded with url",
    "couldn't connect to 'http",
    "socket.gaierror",
    "incompleteread(",
    patterns=(
        r"net/ib ?: got completion .*(?:error|status)",
        r"net/ofi request .* completed with error",
        r"nccl error.*unhandled system error",
        r"connection (?:closed|reset) by (?:remote )?peer",
        r"connect(?:ion(?:refused|reset|aborted)?error|error|timeout(?:error)?):",
        r"readtimeout(?:error)?:",
        r"timeout(?:error)?: (?:\[errno 110\]|timed out|the read operation timed out)",
        r"httperror: (?:http error )?(?:429|50[0234])\b",
        r"gloo/transport/.*(?:error|broken pipe|socket (?:unexpectedly )?closed|is not connected)",
        r"gloo/transport/.*(?:connect|read|write) timeout",
    ),
)

# The first that shows names the line.
CAUSES: tuple[tuple[LineCause, Signs], ...] = (
    (PEER_MEMORY, Signs("invalid access of peer gpu memory")),
    ("gpu_fault", _GPU_FAULT),
    ("cuda_oom", _CUDA_OOM),
    ("host_oom", _HOST_OOM),
    ("disk_full", _DISK_FULL),
    ("storage", _STORAGE),
    ("user_error", _MISUSE),
    ("bad_checkpoint", _BAD_CHECKPOINT),
    ("nccl_timeout", _NCCL_TIMEOUT),
    ("rendezvous", _RENDEZVOUS),
    ("network", _NETWORK),
)


@lru_cache(maxsize=1)
def _signs_for_shapes() -> list[Signs]:
    return [signs.for_shapes() for _cause, signs in CAUSES]


def may_name_a_cause(shape: str) -> bool:
    """Whether any line of this shape can."""
    if not ALARM.search(shape):
        return False
    return any(signs.show_in(shape) for signs in _signs_for_shapes())


def cause_named_in(line: str) -> LineCause | None:
    if not ALARM.search(line):
        return None
    for cause, signs in CAUSES:
        if signs.show_in(line):
            return cause
    return None
