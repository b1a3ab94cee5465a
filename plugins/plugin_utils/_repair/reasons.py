"""Why a repair does not go on with a host, where no check says so."""

from __future__ import annotations

from ...module_utils._common.findings import Finding
from .selection import Standing

# Without the kernel's driver, nothing can be running on a GPU.
_SURELY_IDLE = "driver_not_loaded"


def left_out(host: str, standing: Standing) -> Finding:
    message = f"An operator has taken {host} out ({standing.out_reason})."
    return Finding("repair_left_out", message, "Name it in --limit once that work is done.")


def still_held(host: str, standing: Standing) -> Finding:
    checks = " and the ".join(standing.failed_checks)
    message = f"{host} has failed the {checks} check, and has not passed it since."
    return Finding("repair_still_held", message, "See that check's last report.")


def not_unasked(offence: Finding) -> Finding:
    fix = "Give its archive to the vendor, or add -e repair_return_repeat_offenders=true."
    return Finding("repair_repeat_offender", offence.message, fix)


def taken_over(host: str) -> Finding:
    message = f"Another repair has taken {host} over, or teardown has run."
    return Finding("repair_under_way", message, "Let that one end.")


def maybe_busy(host: str, of_taking_out: list[Finding], health: list[Finding]) -> list[Finding]:
    """An error if its GPUs could not be seen idle. A broken nvidia-smi does not stop a job."""
    doubts = [finding for finding in of_taking_out if finding.code == "gpus_unverified"]
    if not doubts or any(finding.code == _SURELY_IDLE for finding in health):
        return []
    message = f"{host} is not rebooted. {doubts[0].message}"
    fix = "If nothing of value runs there, add -e repair_force=true."
    return [Finding("repair_maybe_busy", message, fix)]
