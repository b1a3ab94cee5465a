"""Joins the judgement of a host's burn with how the host was before and after it."""

from __future__ import annotations

from dataclasses import dataclass, field, replace

from ...module_utils._burn.on_host import HostState
from ...module_utils._burn.settings import Device
from ...module_utils._common.findings import Finding, errors, from_dicts, worst_first
from ...module_utils._common.text import count
from ...module_utils._gpu.hardware import Gpu
from .._nccl.results import Verdict
from .judgement import GpuResult, HostJudgement
from .survey import Load, Survey

# The health check's findings that a load can bring out.
_OF_GPUS = (
    "ecc_uncorrectable",
    "gpu_lost",
    "gpu_reset_required",
    "gpus_missing",
    "memory_repair_failed",
    "nvlink_inactive",
    "row_remap_pending",
    "xid",
)
_XIDS_UNREAD = "Xids could not"  # how the health check's `not_checked` starts


@dataclass
class Conclusion:
    """What the check says of one host. Unless it passed, it has at least one finding."""

    verdict: Verdict
    findings: list[Finding]
    gpus: list[GpuResult] = field(default_factory=list)
    hardware_at_fault: bool = False  # it was loaded, and failed
    is_whole: bool = False  # it was loaded, and no GPU was left out, except for MIG

    @classmethod
    def left_out(cls, obstacle: Finding) -> Conclusion:
        """The survey has found the host busy, or broken."""
        return cls("fail" if obstacle.severity == "error" else "skipped", [obstacle])

    @classmethod
    def not_launched(cls, obstacle: Finding) -> Conclusion:
        """A missing image or a full quota says nothing of a host. One that has gone dark fails."""
        if obstacle.severity == "error" and obstacle.code != "unreachable":
            return cls("inconclusive", [obstacle])
        return cls.left_out(obstacle)


def conclude(judgement: HostJudgement, load: Load, before: HostState, device: Device) -> Conclusion:
    """Of a host that was loaded. GPUs that were left out get an entry too."""
    findings = [*judgement.findings, *load.notes]
    gpus = list(judgement.gpus)
    is_whole = load.is_whole and all(gpu["verdict"] != "skipped" for gpu in gpus)
    if device == "cuda" and gpus:
        reported = {gpu["uuid"] for gpu in gpus}
        for gpu in before["health"]["hardware"]["gpus"] or []:
            if gpu["uuid"] not in reported:
                gpus.append(_left_out(gpu))
        gpus.sort(key=lambda gpu: gpu["index"] or 0)
        if load.is_whole and len(reported) < len(load.idle):
            findings.append(_not_offered(load, len(reported)))
            is_whole = False
    verdict = judgement.verdict
    standing = _standing_faults(before)
    if verdict == "pass" and standing:  # a pass would lift what the burn that caused them has set
        verdict = "inconclusive"
        findings += standing
    return Conclusion(verdict, findings, gpus, verdict == "fail", is_whole)


def add_aftermath(conclusion: Conclusion, host: str, before: HostState, after: Survey) -> None:
    """Adds what the host shows after the load, and did not before."""
    state = after.states.get(host)
    harm = _new_faults(before, state) if state else []
    conclusion.findings += harm
    if errors(harm):
        conclusion.verdict = "fail"
        conclusion.hardware_at_fault = True
    elif state is None or not state["health"]["hardware"]["gpus"]:
        unread = _after_the_load(after.obstacles[host])
        if conclusion.verdict == "fail":
            conclusion.findings.append(unread.as_warning())  # it is not why the host failed
        else:
            conclusion.findings.append(unread)
            conclusion.verdict = "inconclusive"
    conclusion.findings = worst_first(dict.fromkeys(conclusion.findings))


def _standing_faults(before: HostState) -> list[Finding]:
    """An old Xid is left out: it is an event, and may say nothing of the GPU as it is now."""
    standing = []
    for finding in errors(from_dicts(before["health"]["findings"])):
        if finding.code in _OF_GPUS and finding.code != "xid":
            standing.append(replace(finding, message=f"Before the load: {finding.message}"))
    return standing


def _new_faults(before: HostState, after: HostState) -> list[Finding]:
    """`after` has only the Xids since `before`."""
    known = from_dicts(before["health"]["findings"])
    new = []
    for finding in from_dicts(after["health"]["findings"]):
        if finding.code == "xid" or (finding.code in _OF_GPUS and finding not in known):
            new.append(_after_the_load(finding))
        elif finding.code == "not_checked" and finding.message.startswith(_XIDS_UNREAD):
            new.append(finding)
    return new


def _after_the_load(finding: Finding) -> Finding:
    return replace(finding, message=f"After the load: {finding.message}")


def _not_offered(load: Load, loaded: int) -> Finding:
    idle = count(len(load.idle), "idle GPU")
    message = f"{load.target.host} has {idle}, and the burn was given {loaded}."
    fix = "Check the device plugin's log on it, as that holds back a GPU which it thinks unhealthy."
    return Finding("burn_gpu_not_offered", message, fix, "warning")


def _left_out(gpu: Gpu) -> GpuResult:
    return GpuResult(
        uuid=str(gpu["uuid"]),
        index=gpu["index"],
        pci_bus_id=gpu["pci_bus_id"],
        model=gpu["name"],
        verdict="skipped",
        tries=0,
        matmul_tflops=None,
        memory_gbs=None,
        to_gpu_gbs=None,
        to_host_gbs=None,
        bits=None,
        digest=None,
        max_temperature_c=None,
        min_sm_clock_mhz=None,
        max_power_w=None,
        slowdowns=[],
    )
