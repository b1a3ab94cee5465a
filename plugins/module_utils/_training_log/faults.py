"""Finds the faults in a training log, and tells the first from its echoes."""

from __future__ import annotations

import re
from enum import Enum
from functools import lru_cache

from .._common.log_lines import text_shape
from .nans import detects_nan, explains_by_nan
from .signs import PEER_MEMORY, Cause, LineCause, Signs, cause_named_in, may_name_a_cause

# What one rank's fault causes on the others.
ECHOES = ("network", "nccl_timeout", "rendezvous")

_PRECEDENCE = {"nan": 0, "user_error": 2, "killed": 3, **dict.fromkeys(ECHOES, 4), "none": 5}
_LONGEST_EVIDENCE = 400

_EXCEPTION = re.compile(
    r"(?:\S*\[\w+\]:)?\s*"  # a launcher's tag that we do not know
    r"(?:[\w.]+\.)?(?:[A-Z]\w*)?(?:Error|Exception)(?::|\s*$)"
)
# Right after a frame, a class needs no Error in its name.
_ANY_CLASS = re.compile(r"(?:[\w.]+\.[A-Z]\w+|StopIteration|socket\.\w+)(?::|\s*$)")
# These only say that some other code has failed.
_WRAPPER = re.compile(
    r"ChildFailedError|SignalException|DistBackendError|ProcessRaisedException"
    r"|NCCL [Ee]rror(?!.*invalid (?:usage|argument))"
    r"|CheckpointException|CalledProcessError: Command '\['[^']*(?:python|torchrun|deepspeed)"
)
_USAGE_ERROR = re.compile(r"(?!srun|slurm|sbatch|salloc|\[)\S+: error: ")
_FRAME = re.compile(r'\s+File "')
_SOURCE_LINE = re.compile(r"\s{2,}(?:raise |assert |except |[\w.]+\((?!\): ))")
# Python prints the exception that follows one of these, and goes on.
_IGNORED_TRACEBACKS = ("Exception ignored ", "--- Logging error ---", "Error in atexit")
# So do multiprocessing's own threads. A data loader's worker fails in them when its rank is killed.
_IGNORED_FRAME = re.compile(r"in (?:_run_finalizers|_feed)$|/resource_sharer\.py.*in _serve$")
_NEVER_HARMLESS = ("nan", "gpu_fault", "cuda_oom", "host_oom", "disk_full")
# A file that ends too soon is a torn checkpoint only if a checkpoint was being read.
_READS_CHECKPOINT = re.compile(r"torch/serialization\.py|load\w*_checkpoint|load_from_json")
_TORN_FILE = ("JSONDecodeError", "EOFError", "BadZipFile")
# A line that reports something survived is no cause.
_SURVIVED = re.compile(
    r"(?<!NCCL )\bWARN(?:ING)?\b|Warning:|^W\d{4} |^\[W|\]:? ?\[W"
    r"|\b[Rr]etrying\b|[Ss]kipping|will retry|resource busy: '\S*\.nfs"
)
_KILLED = re.compile(
    r"failed \(exitcode: -(?P<first>\d+)\)|Signal (?P<any>\d+) \(SIG\w+\) received by PID"
    r"|terminated with signal SIG(?:KILL|SEGV)|died with <Signals\.SIG(?:KILL|SEGV)"
)
_SIGABRT = "6"
_SIGTERM = "15"

# In lower case and with its newline, every line that Faults heeds outside a traceback has one of
# these in it, or a sign of a cause, or a hint of a NaN.
FAULT_HINTS = Signs(
    *(start.lower() for start in _IGNORED_TRACEBACKS),
    'file "',
    "the above exception",
    "anotherrankfailed",
    "failed (exitcode: -",
    "received by pid",
    "terminated with signal",
    "died with <signals",
    "can't open file",
    ": no module named ",
    patterns=(r"error(?::| *[^\S ])", r"exception(?::| *[^\S ])"),
)


class _Link(Enum):
    """How the next exception relates to the one before it."""

    NONE = "it stands alone"
    IGNORED = "Python only prints it"
    RAISED_FROM = "it is the earlier one in other words"
    DURING_HANDLING = "it came while the earlier one was handled"


class _Traceback:
    """Where one rank is in printing an exception."""

    def __init__(self) -> None:
        self.link = _Link.NONE
        self.is_in_frames = False
        self.reads_checkpoint = False
        self.last_cause: LineCause | None = None
        self.last_evidence = ""


def precedence(cause: str) -> int:
    """Lower is likelier to be the first fault. Among equals, the earlier one is."""
    return _PRECEDENCE.get(cause, 1)


class Faults:
    def __init__(self, *, looks_for_nan: bool) -> None:
        self.reports_nan = False
        self._looks_for_nan = looks_for_nan  # a user's own pattern replaces ours
        # The first line of each cause, in order of appearance.
        self._evidence: dict[LineCause, str] = {}
        self._tracebacks: dict[str, _Traceback] = {}  # ranks print theirs at the same time

    def read(self, line: str, rank_tag: str, *, is_users_nan: bool) -> bool:
        """Takes a clean line, and says whether it shows a fault."""
        if rank_tag not in self._tracebacks:
            self._tracebacks[rank_tag] = _Traceback()
        traceback = self._tracebacks[rank_tag]
        if not (is_users_nan or traceback.is_in_frames or may_tell_of_a_fault(text_shape(line))):
            return False
        if _is_traceback_frame(line, traceback):
            return False

        is_exception = _is_exception(line, traceback)
        if traceback.is_in_frames and not is_exception:  # such as KeyboardInterrupt
            traceback.link = _Link.NONE
        traceback.is_in_frames = False
        cause = self._cause_of(line, is_exception, is_users_nan)
        if cause is None and not is_exception:
            return False

        if cause == "user_error" and _is_torn_checkpoint(line, traceback):
            cause = "bad_checkpoint"
        evidence = (rank_tag + line.strip())[:_LONGEST_EVIDENCE]
        if is_exception:
            cause = self._follow_chain(cause, evidence, traceback)
        if cause is None:
            return False
        self._evidence.setdefault(cause, evidence)
        return True

    def ranks_in_frames(self) -> list[str]:
        """The tags of the ranks whose last line was a frame of a traceback."""
        return [tag for tag, traceback in self._tracebacks.items() if traceback.is_in_frames]

    def first(self) -> tuple[Cause, str]:
        if not self._evidence:
            return "none", ""
        cause = min(self._evidence, key=_precedence_in_one_log)
        evidence = self._evidence[cause]
        if cause == PEER_MEMORY:
            return "gpu_fault", evidence
        return cause, evidence

    def forget(self) -> None:
        """Training went on, so the faults so far were handled. A reported NaN stays."""
        nan = self._evidence.get("nan")
        self._evidence.clear()
        if nan and self.reports_nan:
            self._evidence["nan"] = nan

    def _follow_chain(
        self, cause: LineCause | None, evidence: str, traceback: _Traceback
    ) -> LineCause | None:
        """Chained exceptions are one fault, and the one that says most names it."""
        link = traceback.link
        earlier = traceback.last_cause
        traceback.link = _Link.NONE
        traceback.reads_checkpoint = False
        if link is _Link.IGNORED and cause not in _NEVER_HARMLESS:
            return None
        if link is not _Link.NONE and cause == "user_error" and earlier in ECHOES:
            return None
        is_vague = earlier in ("user_error", "network")
        if link is _Link.RAISED_FROM and cause in ECHOES and earlier and is_vague:
            self._withdraw(earlier, traceback.last_evidence)
        traceback.last_cause = cause
        traceback.last_evidence = evidence
        return cause

    def _withdraw(self, cause: LineCause, evidence: str) -> None:
        if self._evidence.get(cause) == evidence:
            del self._evidence[cause]

    def _cause_of(self, line: str, is_exception: bool, is_users_nan: bool) -> LineCause | None:
        if "AnotherRankFailed" in line:  # it may quote the other rank's fault
            return "network"
        lowered = line.lower()
        is_our_nan = self._looks_for_nan and detects_nan(lowered)
        if is_users_nan or is_our_nan or "NonFiniteError: " in line:
            self.reports_nan = True
            return "nan"
        if ("exitcode" in line or "SIG" in line) and (killed := _KILLED.search(line)):
            # The NCCL watchdog aborts its rank, and torchrun ends the ranks that are left.
            is_echo = killed["first"] == _SIGABRT or killed["any"] in (_SIGABRT, _SIGTERM)
            return None if is_echo else "killed"

        cause = cause_named_in(lowered)
        if self._looks_for_nan and explains_by_nan(lowered, is_exception and not cause):
            cause = "nan"
        if cause is None and _is_users_error(line, is_exception):
            cause = "user_error"
        if cause and _SURVIVED.search(line):
            return None
        return cause


@lru_cache(maxsize=2048)  # a healthy log repeats its shapes
def may_tell_of_a_fault(shape: str) -> bool:
    """False if no clean line of this shape means anything to Faults, outside a traceback."""
    traceback = _Traceback()
    if _is_traceback_frame(shape, traceback):
        return traceback.is_in_frames or traceback.link is not _Link.NONE
    if _is_exception(shape, traceback):
        return True
    if may_name_a_cause(shape.lower()) and not _SURVIVED.search(shape):
        return True  # the digits decide, as in an Xid
    faults = Faults(looks_for_nan=True)
    return faults._cause_of(shape, is_exception=False, is_users_nan=False) is not None


def _precedence_in_one_log(cause: str) -> float:
    if cause == PEER_MEMORY:  # after any rank's own fault, and before the echoes
        return precedence("killed") + 0.5
    return precedence(cause)


def _is_traceback_frame(line: str, traceback: _Traceback) -> bool:
    """Whether the line only leads up to an exception. Quoted source can say anything."""
    if line.startswith(_IGNORED_TRACEBACKS):
        traceback.link = _Link.IGNORED
    elif line.startswith("The above exception was the direct cause"):
        traceback.link = _Link.RAISED_FROM
    elif line.startswith("During handling of the above exception"):
        traceback.link = _Link.DURING_HANDLING
    elif not line[0].isspace():
        return False
    elif _FRAME.match(line):
        traceback.is_in_frames = True
        if _IGNORED_FRAME.search(line.rstrip()):
            traceback.link = _Link.IGNORED
        if _READS_CHECKPOINT.search(line):
            traceback.reads_checkpoint = True
    elif traceback.is_in_frames and line.startswith("   "):
        return not _EXCEPTION.match(line)
    else:
        return bool(_SOURCE_LINE.match(line))
    return True


def _is_exception(line: str, traceback: _Traceback) -> bool:
    if traceback.is_in_frames and _ANY_CLASS.match(line):
        return True
    return ("Error" in line or "Exception" in line) and bool(_EXCEPTION.match(line))


def _is_torn_checkpoint(line: str, traceback: _Traceback) -> bool:
    return traceback.reads_checkpoint and any(name in line for name in _TORN_FILE)


def _is_users_error(line: str, is_exception: bool) -> bool:
    if is_exception:
        return not _WRAPPER.search(line)
    if "can't open file" in line or ": No module named " in line:
        return True
    return ": error: " in line and bool(_USAGE_ERROR.match(line))
