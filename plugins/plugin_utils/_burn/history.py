"""Each host's last verdict. A failure stands until a pass that would have shown the same fault."""

from __future__ import annotations

from collections.abc import Mapping

from ...module_utils._common import state
from ...module_utils._common.findings import Finding
from ...module_utils._common.text import count
from ...module_utils._gpu.hardware import HardwareFacts
from .._nccl.check_folder import FORMAT
from .._nccl.gate import history_path
from .._nccl.quarantine import is_as_strict
from .._nccl.records import machine_of
from .results import History, LastVerdict, Record


def records() -> dict[str, Record]:
    """By Fleet.identity. Raises FleetError if the file cannot be understood."""
    history = state.load(history_path("burn"), FORMAT, History)
    if history is None:
        return {}
    return history["records"]


def remember(news: Mapping[str, Record]) -> dict[str, Record]:
    """Adds these, and returns all. Raises FleetError, and leaves the file, if it is damaged."""
    path = history_path("burn")
    path.parent.mkdir(parents=True, exist_ok=True)
    with state.locked(path.with_suffix(".lock")):
        known = records()
        for identity, new in news.items():
            known[identity] = _what_stands(known.get(identity), new)
        failures = {}
        for identity, record in known.items():
            if record["verdict"] == "fail":
                failures[identity] = record["time"]
        state.save(path, FORMAT, History(failures=failures, records=known))
    return known


def holds_for(record: Record, facts: HardwareFacts | None) -> bool:
    """A pass holds only for its machine and GPUs, as far as those are known now."""
    if record["verdict"] == "fail" or not facts or not facts["gpus"]:
        return True
    return record["machine"] == machine_of(facts)


def last_verdict(record: Record) -> LastVerdict:
    return LastVerdict(
        verdict=record["verdict"],
        time=record["time"],
        device=record["device"],
        seconds=record["seconds"],
    )


def failed_earlier(host: str, failure: Record, weaker_pass: Record | None) -> Finding:
    message = f"{host} failed its burn check at {failure['time']}, and gets no new launch."
    fix = "Mend it, and check it again."
    if weaker_pass:
        message += " This pass does not clear that."
        fix = f"Check it again {' and '.join(_shortfalls(weaker_pass, failure))}."
    return Finding("burn_failed_earlier", message, fix, "warning", host)


def _what_stands(earlier: Record | None, new: Record) -> Record:
    if earlier is None or earlier["verdict"] == "pass":
        return new
    if new["verdict"] == "pass":
        return earlier if _shortfalls(new, earlier) else new
    if not is_as_strict(new["device"], earlier["device"]):
        return earlier
    if new["machine"] != earlier["machine"]:
        return {**new, "gpus": max(new["gpus"], earlier["gpus"])}
    # A second failure must not lower what it takes to clear the first.
    seconds = max(new["seconds"], earlier["seconds"])
    return {**new, "seconds": seconds, "had_peer": new["had_peer"] or earlier["had_peer"]}


def _shortfalls(passed: Record, failed: Record) -> list[str]:
    """What the pass lacks to clear the failure, each in words that follow "Check it again"."""
    lacks = []
    if not is_as_strict(passed["device"], failed["device"]):
        lacks.append(f"with device: {failed['device']}")
    if not passed["is_whole"]:
        lacks.append("when all of its GPUs are idle")
    if passed["gpus"] < failed["gpus"]:
        lacks.append(f"when it has {count(failed['gpus'], 'GPU')} again")
    if passed["machine"] == failed["machine"]:  # else parts were replaced
        if passed["seconds"] < failed["seconds"]:
            lacks.append(f"with seconds: {failed['seconds']}")
        if failed["had_peer"] and not passed["had_peer"]:
            lacks.append("together with a like host")
    return lacks
