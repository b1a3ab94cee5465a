"""Decides from the burns which hosts to try again, and then what to say of each GPU and host."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping
from itertools import chain

from ...module_utils._common.findings import Finding, worst_first
from .bits import Vote, bit_remarks, votes_of
from .faults import NOT_RUN_FIX, deserves_second_try, fault_remarks
from .judgement import GpuResult, HostJudgement, Verdict
from .reading import Burn
from .speed import rate_of, slow_at_first, speed_remarks, without_like_gpu
from .tries import Remark, TriedGpu, tried_gpus

_WORST_GPU_FIRST: tuple[Verdict, ...] = ("fail", "inconclusive", "pass", "skipped")
_WORST_REMARK_FIRST: tuple[Verdict, ...] = ("fail", "inconclusive", "skipped", "pass")


def hosts_to_try_again(first: Mapping[str, Burn]) -> list[str]:
    """Each is to load all its GPUs again, as one may be slow only in its neighbours' heat.

    Wrong bits need no second try: it could only repeat them, or show the GPU to be unstable.
    """
    gpus = tried_gpus(first, {})
    slow = slow_at_first(gpus)
    if any(gpu.last["device"] == "cpu" for gpu in slow):
        return list(first)  # a CPU's rate compares only with those of the same moment
    hosts = {gpu.host for gpu in slow}
    hosts.update(gpu.host for gpu in gpus if deserves_second_try(gpu.last))
    hosts.update(gpu.host for gpu, vote in votes_of(gpus).items() if vote.bits == "disputed")
    return [host for host in first if host in hosts]


def judge(first: Mapping[str, Burn], second: Mapping[str, Burn]) -> dict[str, HostJudgement]:
    """For each host of `first`. A second try that is missing or broke off clears nobody."""
    gpus = tried_gpus(first, second)
    votes = votes_of(gpus)
    remarks = defaultdict(list)
    for remark in chain(
        bit_remarks(votes), fault_remarks(gpus), speed_remarks(gpus), _not_compared(gpus, votes)
    ):
        remarks[remark.gpu].append(remark)

    results = defaultdict(list)
    findings: dict[str, list[Finding]] = defaultdict(list)
    for gpu in gpus:
        verdicts: list[Verdict] = ["pass", *(remark.verdict for remark in remarks[gpu])]
        verdict = min(verdicts, key=_WORST_REMARK_FIRST.index)
        results[gpu.host].append(_result(gpu, verdict, votes.get(gpu)))
        findings[gpu.host] += [remark.finding for remark in remarks[gpu]]
    return {host: _of_host(host, first[host], results[host], findings[host]) for host in first}


def _not_compared(gpus: list[TriedGpu], votes: dict[TriedGpu, Vote]) -> Iterator[Remark]:
    alone_in_speed = without_like_gpu(gpus)
    for gpu in gpus:
        aspects = []
        if gpu in alone_in_speed:
            aspects.append("speed")
        if gpu in votes and votes[gpu].bits == "repeatable":
            aspects.append("bits")
        if aspects:
            message = f"{gpu.name} has none like it to compare its {' and '.join(aspects)} with."
            fix = "Check it together with others of the same model, software and power limit."
            yield Remark(gpu, "pass", Finding("burn_not_compared", message, fix, "info"))


def _of_host(
    host: str, first: Burn, gpus: list[GpuResult], findings: Iterable[Finding]
) -> HostJudgement:
    verdicts = [gpu["verdict"] for gpu in gpus]
    if first.broke_off or not gpus:
        message = f"The burn on {host} gave no whole result, as {first.broke_off}"
        findings = [*findings, Finding("burn_not_run", f"{message.rstrip('.')}.", NOT_RUN_FIX)]
        verdicts.append("inconclusive")
    verdict = min(verdicts, key=_WORST_GPU_FIRST.index)
    return HostJudgement(verdict, gpus, worst_first(finding.on(host) for finding in findings))


def _result(gpu: TriedGpu, verdict: Verdict, vote: Vote | None) -> GpuResult:
    last = gpu.last
    card, setup, sensors = last["card"], last["setup"], last["sensors"]
    return GpuResult(
        uuid=last["uuid"],
        index=card["index"] if card else None,
        pci_bus_id=card["pci_bus_id"] if card else None,
        model=setup["model"] if setup else None,
        verdict=verdict,
        tries=len(gpu.tries),
        matmul_tflops=rate_of(last, "matmul_tflops"),
        memory_gbs=rate_of(last, "memory_gbs"),
        to_gpu_gbs=rate_of(last, "to_gpu_gbs"),
        to_host_gbs=rate_of(last, "to_host_gbs"),
        bits=vote.bits if vote else None,
        digest=vote.digests.most_common(1)[0][0] if vote else None,
        max_temperature_c=sensors["max_temperature_c"] if sensors else None,
        min_sm_clock_mhz=sensors["min_sm_clock_mhz"] if sensors else None,
        max_power_w=sensors["max_power_w"] if sensors else None,
        slowdowns=sensors["slowdowns"] if sensors else [],
    )
