"""Reads a training log a line at a time: how far it got, and why it ended."""

from __future__ import annotations

import re
from collections.abc import Iterable

# What one rank's fault causes on the others.
ECHOES = ("network", "nccl_timeout", "rendezvous")

# The first ends a running attempt. The second only explains one that has failed, as healthy logs say such things too.
_NAN_DETECTED = r"(?<!\bno )(?<!\b0 )\bnan (?:or inf )?(?:was |is )?detected\b(?!\W{0,3}(?:false|0|no)\b)"
_NAN_MENTIONED = re.compile(
    r"\bnan encountered|\b(?:detected|found|encountered) nan\b|\bloss (?:is|became|=) ?(?:nan|-?inf)\b"
    r"|\bnon-finite (?:loss|state)(?!\W{0,3}(?:true|false))|returned nan values",
    re.IGNORECASE,
)
# The first that matches names the line.
_CAUSES = {
    "gpu_fault": (
        r"uncorrectable (?:ECC|NVLink) error|fallen off the bus|GPU is lost|GPU requires reset"
        r"|Xid \([^)]*\): (?:48|62|63|64|74|79|92|94|95|119|120|140)\b"
        r"|CUDA error: (?:unspecified launch failure|unknown error)"
        r"|CUDA-capable device\(s\) is/are busy or unavailable|cudaErrorECCUncorrectable|cudaErrorContained"
    ),
    "cuda_oom": r"CUDA (?:error: |failure (?:2 )?')?out of memory|OutOfMemoryError|CU\w+_STATUS_ALLOC_FAILED",
    "host_oom": (
        r"oom[-_]kill|OOMKilled|Out of memory: Kill|\bMemoryError\b|DefaultCPUAllocator: (?:can't|not enough)"
        r"|\[Errno 12\]|std::bad_alloc|out of shared memory|insufficient shared memory"
        r"|(?:/dev/shm|shared memory|</torch_).*No space left"
    ),
    "disk_full": (
        r"No space left on device|Disk quota exceeded|PytorchStreamWriter failed writing|unexpected pos \d+ vs \d+"
    ),
    "bad_checkpoint": (
        r"PytorchStreamReader failed|EOFError: Ran out of input|UnpicklingError|Error while deserializing header"
        r"|Error\(s\) in loading state_dict|CheckpointError|unexpected EOF, expected \d+ more bytes"
    ),
    "nccl_timeout": (
        r"Watchdog caught collective operation timeout|watchdog got stuck|Timed out waiting \d+ms for (?:send|recv)"
    ),
    "rendezvous": (
        r"Rendezvous\w*Error|DistStoreError|client socket has (?:timed out|failed to connect)|EADDRINUSE"
        r"|server socket has failed to (?:listen|bind)|Timed out after \d+ seconds waiting for clients"
    ),
    "network": (
        r"ncclRemoteError|ncclSystemError|NET/IB ?: Got completion .*(?:error|status)|DistNetworkError"
        r"|Connection (?:closed|reset) by (?:remote )?peer|remote process exited|gloo/transport/.*(?:error|Broken pipe)"
    ),
}
_PATTERNS = {cause: re.compile(pattern, re.IGNORECASE) for cause, pattern in _CAUSES.items()}
_EXCEPTION = re.compile(
    r"^(?:\S*\[\w+\]: ?|\d+: )*(?:[\w.]+\.)?(?!ChildFailedError|SignalException|DistBackendError|nccl)"
    r"(?:[A-Z]\w*)?(?:Error|Exception)(?::|\s*$)|can't open file|: No module named |^\S+: error: "
)
# A line that reports something survived is no cause. Loss scaling skips steps as a matter of course.
_SURVIVED = re.compile(
    r"(?<!NCCL )\bWARN(?:ING)?\b|Warning:|^\[?W\d{4} |\]:? ?\[W|\b[Rr]etrying\b|[Ss]kipping|will retry"
)
_HARMLESS_NAN = re.compile(r"skip|overflow|loss.scal|\bbest\b.*\binf\b", re.IGNORECASE)
_SOURCE_LINE = re.compile(r"^(?:\S*\[\w+\]: ?)*\s{2,}(?:raise |assert |except |File \"|[\w.]+\()")
_KILLED = re.compile(r"failed \(exitcode: -(\d+)\)|Signal (\d+) \(SIG\w+\) received by PID")
_STEP = re.compile(r"(?:\b(?:global_)?step|\biter(?:ation)?)['\"]?\s*[=:#]?\s*\[?\s*(\d+)\b(?!\.\d)", re.IGNORECASE)
_RESUMING = re.compile(r"\b(?:resum|restor)(?:ed|ing)\b|\bload(?:ed|ing)\b.*(?:checkpoint|ckpt)", re.IGNORECASE)
_STEPS_TO_FORGET = 3


class CrashLog:
    def __init__(self, nan_pattern: str | None = None, progress_pattern: str | None = None) -> None:
        self.step: int | None = None
        self.first_step: int | None = None
        self.resumed_step: int | None = None
        self.loss: float | None = None
        self.progress: str | None = None  # changes whenever training moves on
        self.advances = 0
        self.reports_nan = False
        self._progress_pattern = re.compile(progress_pattern) if progress_pattern else _STEP
        self._nan = re.compile(nan_pattern) if nan_pattern else re.compile(_NAN_DETECTED, re.IGNORECASE)
        self._nan_is_users = bool(nan_pattern)
        self._evidence: dict[str, str] = {}  # the first line of each cause, in order of appearance
        self._steps_since = 0

    @classmethod
    def of(cls, lines: Iterable[str], nan_pattern: str | None = None) -> CrashLog:
        log = cls(nan_pattern)
        for line in lines:
            log.read(line)
        return log

    def read(self, line: str) -> None:
        line = line[:2000]
        if cause := self._cause_of(line):
            self._evidence.setdefault(cause, line.strip()[:400])
            self._steps_since = 0
        elif (found := self._progress_pattern.search(line)) and "WARNING trainkit" not in line:
            self._note_progress(found[1] if found.re.groups else None, line)

    def cause(self) -> tuple[str, str]:
        """The first fault, and its line. `killed` is a rank that a signal ended without a word."""
        cause = min(self._evidence, key=precedence, default="none")
        return cause, self._evidence.get(cause, "")

    def _note_progress(self, counter: str | None, line: str) -> None:
        step = int(counter) if counter and counter.isdecimal() else None
        if step is not None and step == self.step:
            return
        if self.advances == 1 and _RESUMING.search(line):  # still the start, however many lines tell of it
            self.step = step
            return
        if self.first_step is None:
            self.first_step = step
        self.advances += 1
        self.step, self.progress = step, f"line {self.advances}" if step is None else f"step {step}"
        self._steps_since += 1
        if self._steps_since >= _STEPS_TO_FORGET:  # training went on, so those faults were handled
            self._evidence = {
                cause: seen for cause, seen in self._evidence.items() if cause == "nan" and self.reports_nan
            }

    def _cause_of(self, line: str) -> str | None:
        if _SOURCE_LINE.match(line):
            return None
        if "NonFiniteError: " in line or (
            self._nan.search(line) and (self._nan_is_users or not _HARMLESS_NAN.search(line))
        ):
            self.reports_nan = True
            return "nan"
        if killed := _KILLED.search(line):
            # The NCCL watchdog aborts its rank, and torchrun ends the ranks that are left.
            return None if (killed[1] or killed[2]) == "6" or (killed[2] == "15") else "killed"
        if _SURVIVED.search(line):
            return None
        if not self._nan_is_users and _NAN_MENTIONED.search(line) and not _HARMLESS_NAN.search(line):
            return "nan"
        named = next((cause for cause, pattern in _PATTERNS.items() if pattern.search(line)), None)
        return named or ("user_error" if _EXCEPTION.search(line) else None)


def precedence(cause: str) -> int:
    """Lower is likelier to be the first fault. Among equals, the earlier one is."""
    return {"nan": 0, "user_error": 2, "killed": 3, **dict.fromkeys(ECHOES, 4), "none": 5}.get(cause, 1)
