"""The two things that the RDMA check asks of a host: to describe itself, and to run its jobs."""

from __future__ import annotations

import os
import time
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from pathlib import Path

from .._common.findings import FleetError
from .._gpu.driver import read_driver
from .._gpu.gids import gid_table
from .._gpu.hardware import HardwareOptions
from .._gpu.health.check import check
from .._gpu.health.protocol import HealthOptions
from .._gpu.ports import full_name
from .._gpu.smi import candidates
from .._gpu.smi_output import gpu_processes
from .._gpu.sysfs import LINK_ERROR_COUNTERS, port_counter, read
from .._nccl.host_lock import host_lock
from .perftest import find_perftest, run_with_partner
from .protocol import HostSurvey, Job, JobReply, JobsReply, Limits


def survey_host(program: str, options: HealthOptions) -> HostSurvey:
    health = check(options)
    sysfs = Path(options["sysfs_root"])
    gids = {}
    for port in health["hardware"]["nics"]:
        gids[full_name(port)] = gid_table(sysfs, port["name"], port["port"])
    return HostSurvey(
        health=health,
        has_driver=_has_driver(options),
        gids=gids,
        perftest=find_perftest(program, options["timeout"]),
    )


def run_jobs(
    turns: list[list[Job]], limits: Limits, hardware: HardwareOptions, has_gpus: bool
) -> JobsReply:
    """Runs the jobs of each turn together, and the turns one after another."""
    with host_lock() as lock:
        if lock is None:
            return JobsReply(busy_with=["another check"], turns=[])
        if has_gpus:  # work may have begun since the survey
            driver = read_driver(candidates(hardware["nvidia_smi"], hardware["timeout"]))
            users = gpu_processes(driver.facts)
            if users:
                return JobsReply(busy_with=users, turns=[])

        sysfs = Path(hardware["sysfs_root"])
        began = time.monotonic()
        replies = []
        for number, jobs in enumerate(turns):
            # A partner may spend each earlier turn waiting for a host that never comes.
            due = max(began + number * turn_seconds(limits), time.monotonic())
            run = partial(_run_job, due=due, limits=limits, sysfs=sysfs, lock=lock)
            with ThreadPoolExecutor(max(len(jobs), 1)) as threads:
                replies.append(list(threads.map(run, jobs)))
        return JobsReply(busy_with=[], turns=replies)


def turn_seconds(limits: Limits) -> int:
    return limits["timeout"] + 2 * limits["seconds"]


def _has_driver(hardware: HardwareOptions) -> bool:
    try:
        candidates(hardware["nvidia_smi"], hardware["timeout"])
    except FleetError:
        return False
    return True


def _run_job(job: Job, due: float, limits: Limits, sysfs: Path, lock: int) -> JobReply:
    _stay_near(sysfs / "class/infiniband" / job["device"])
    before = _error_counts(sysfs, job)
    runs = []
    for command in job["commands"]:
        run = run_with_partner(command, due + limits["timeout"], limits, lock)
        runs.append(run)
        if run["exit_code"] != 0:
            break
        due = time.monotonic()

    risen = {}
    for name, count in _error_counts(sysfs, job).items():
        if name in before and count > before[name]:
            risen[name] = count - before[name]
    return JobReply(runs=runs, errors=risen)


def _stay_near(adapter: Path) -> None:
    """Binds this thread and its children to the adapter's socket, as the other one is slower."""
    mask = int((read(adapter / "device/local_cpus") or "0").replace(",", ""), 16)
    near = {cpu for cpu in os.sched_getaffinity(0) if mask >> cpu & 1}
    if near:
        os.sched_setaffinity(0, near)


def _error_counts(sysfs: Path, job: Job) -> dict[str, int]:
    counts = {}
    for name in LINK_ERROR_COUNTERS:
        count = port_counter(sysfs, job["device"], job["port"], name)
        if count is not None:
            counts[name] = count
    return counts
