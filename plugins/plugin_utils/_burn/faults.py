"""Judges GPUs that were left alone, did not get through their burn, or were held back in it."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterator

from ...module_utils._burn.events import Fault, GpuBurn
from ...module_utils._common.codes.burn import Code
from ...module_utils._common.findings import Finding
from .tries import LEFT_ALONE, Remark, TriedGpu

NOT_RUN_FIX = "Check that the job's PyTorch is there, and that it can use the GPUs."

_BREAKDOWNS: dict[str, Code] = {"crashed": "burn_crashed", "hung": "burn_hung"}
_OVERHEATED = "hw_thermal_slowdown"  # the health check's rules make this one an error too


def fault_remarks(gpus: list[TriedGpu]) -> Iterator[Remark]:
    broken_throughout = _models_that_all_broke(gpus)
    for gpu in gpus:
        faults = [attempt["fault"] for attempt in gpu.tries if attempt["fault"]]
        breakdowns = [fault for fault in faults if fault["kind"] in _BREAKDOWNS]
        if breakdowns:
            yield _breakdown(gpu, breakdowns[-1], _model(gpu) in broken_throughout)
        elif len(faults) == len(gpu.tries):
            yield _not_burnt(gpu, faults[0])
        yield from _slowdowns(gpu)
    yield from _lowered_power_limits(gpus)


def deserves_second_try(attempt: GpuBurn) -> bool:
    fault = attempt["fault"]
    if fault:
        return fault["kind"] in (*_BREAKDOWNS, "out_of_memory")
    return _OVERHEATED in _slowdowns_in(attempt)


def _breakdown(gpu: TriedGpu, fault: Fault, all_broke: bool) -> Remark:
    code = _BREAKDOWNS[fault["kind"]]
    message = f"{gpu.name} {fault['kind']} under load: {fault['detail'].rstrip('.')}."
    fix = "Look for Xid lines in `dmesg`, then drain and reboot the host, and check it again."
    if gpu.last["fault"] is None:
        message += " It got through its other try."
        return Remark(gpu, "inconclusive", Finding(code, message, fix, "warning"))
    if all_broke:
        message += " No GPU of its model got through, on any host."
        fix = (
            "Suspect the software first: check that PyTorch's build suits the GPUs and the driver."
        )
        return Remark(gpu, "inconclusive", Finding(code, message, fix))
    return Remark(gpu, "fail", Finding(code, message, fix))


def _not_burnt(gpu: TriedGpu, fault: Fault) -> Remark:
    detail = fault["detail"].rstrip(".")
    if fault["kind"] in LEFT_ALONE:
        message = f"{gpu.name} was left alone: {detail}."
        fix = "Check it again when it is idle, with MIG off."
        return Remark(gpu, "skipped", Finding("burn_gpu_skipped", message, fix, "info"))
    if fault["kind"] == "out_of_memory":
        message = f"{gpu.name} lacked the memory for the burn: {detail}."
        fix = "It needs 4 GiB on a GPU, and 2 GiB of RAM for each. Free them, or raise `memory`."
        return Remark(gpu, "inconclusive", Finding("burn_out_of_memory", message, fix))
    message = f"{gpu.name} could not be loaded: {detail}."
    return Remark(gpu, "inconclusive", Finding("burn_not_run", message, NOT_RUN_FIX))


def _models_that_all_broke(gpus: list[TriedGpu]) -> set[str]:
    """The software is then the likelier cause. The GPUs of one host can well break together."""
    broken_hosts = defaultdict(set)
    sound = set()
    for gpu in gpus:
        fault = gpu.last["fault"]
        if fault is None:
            sound.add(_model(gpu))
        elif fault["kind"] in _BREAKDOWNS:
            broken_hosts[_model(gpu)].add(gpu.host)
    return {model for model, hosts in broken_hosts.items() if len(hosts) > 1} - sound


def _model(gpu: TriedGpu) -> str:
    for attempt in gpu.tries:
        if attempt["setup"]:
            return attempt["setup"]["model"]
    return ""


def _slowdowns(gpu: TriedGpu) -> Iterator[Remark]:
    by_try = [_slowdowns_in(attempt) for attempt in gpu.tries]
    seen = sorted(set().union(*by_try))
    if not seen:
        return
    message = f"{gpu.name} was held back under load by {', '.join(seen)}; it should be by nothing."
    fix = "Check the fans or the coolant flow, the inlet temperature and the power supplies."
    if sum(_OVERHEATED in slowdowns for slowdowns in by_try) > 1:
        yield Remark(gpu, "fail", Finding("burn_throttled", message, fix))
    else:
        yield Remark(gpu, "pass", Finding("burn_throttled", message, fix, "warning"))


def _lowered_power_limits(gpus: list[TriedGpu]) -> Iterator[Remark]:
    """Such a GPU is not held against the others' speed, but a job waits for it all the same."""
    neighbours: dict[tuple[str, str], dict[TriedGpu, float]] = defaultdict(dict)
    for gpu in gpus:
        card = gpu.last["card"]
        if _model(gpu) and card and card["power_limit_w"]:
            neighbours[gpu.host, _model(gpu)][gpu] = card["power_limit_w"]
    for limits in neighbours.values():
        highest = max(limits.values())
        for gpu, limit in limits.items():
            if limit < highest:
                message = (
                    f"{gpu.name} has a power limit of {limit:g} W; "
                    f"others on its host have {highest:g} W."
                )
                fix = "Give them all one limit with `nvidia-smi --power-limit`."
                yield Remark(gpu, "pass", Finding("burn_throttled", message, fix, "warning"))


def _slowdowns_in(attempt: GpuBurn) -> list[str]:
    return attempt["sensors"]["slowdowns"] if attempt["sensors"] else []
