"""Loads this host's GPUs together, and notes what each one does."""

from __future__ import annotations

import os
import time

from .._common.findings import FleetError
from .._common.text import some
from .._gpu.driver import Driver, read_driver
from .._gpu.smi import candidates
from . import cards, schedule
from .events import Fault, GpuBurn
from .settings import HANG_SECONDS, START_SECONDS, BurnSettings, Device
from .worker import Worker

_SMI_SECONDS = 30
_RELEASE_SECONDS = 10


def burn(settings: BurnSettings) -> list[GpuBurn]:
    """Raises FleetError if it finds no GPU to report on."""
    driver = _driver(settings)
    if driver:
        chosen = _chosen_gpus(driver, settings["gpus"])
    else:
        names = settings["gpus"] or ["cpu"]
        chosen = [(_record(name, settings["device"]), set()) for name in names]

    workers = {}
    for record, cpus in chosen:
        if record["fault"] is None:
            workers[record["uuid"]] = Worker(record, cpus)
    try:
        _wait_until_ready(workers)
        if settings["device"] == "cpu":
            _load_cpus(workers, settings)
        else:
            _load_gpus(workers, settings, driver)
    finally:
        _end(workers)
    return [record for record, _cpus in chosen]


def _driver(settings: BurnSettings) -> Driver | None:
    """None on CPUs, and in a pod that has no nvidia-smi but was told its GPUs."""
    if settings["device"] == "cpu":
        return None
    try:
        programs = candidates(settings["nvidia_smi"], _SMI_SECONDS)
    except FleetError:
        if settings["gpus"]:
            return None
        raise
    return read_driver(programs)


def _chosen_gpus(driver: Driver, uuids: list[str] | None) -> list[tuple[GpuBurn, set[int]]]:
    """Each with the CPUs that are near it."""
    chosen = []
    for gpu in driver.facts["gpus"] or []:
        if uuids is not None and gpu["uuid"] not in uuids:
            continue
        cpus = cards.local_cpus(gpu, os.sched_getaffinity(0))
        version = driver.facts["driver_version"]
        record = _record(gpu["uuid"] or f"index {gpu['index']}", "cuda")
        record["card"] = cards.card_of(gpu, version, is_numa_local=bool(cpus))
        record["fault"] = cards.obstacle(gpu)
        chosen.append((record, cpus))
    if not chosen:
        message = f"nvidia-smi shows none of the GPUs {some(uuids or [])}."
        raise FleetError("no_gpus", message, "Check the host's health.")
    return chosen


def _record(uuid: str, device: Device) -> GpuBurn:
    return GpuBurn(
        event="gpu",
        uuid=uuid,
        device=device,
        card=None,
        setup=None,
        rates={},
        digests={},
        sensors=None,
        fault=None,
    )


def _wait_until_ready(workers: dict[str, Worker]) -> None:
    deadline = time.monotonic() + START_SECONDS
    late = Fault(kind="not_started", detail=f"PyTorch was not ready on it in {START_SECONDS} s")
    for worker in workers.values():
        worker.collect(deadline, if_late=late)


def _end(workers: dict[str, Worker]) -> None:
    """The driver lists a process until it has freed its memory. The next check must not see it."""
    for worker in workers.values():
        worker.end()
    deadline = time.monotonic() + _RELEASE_SECONDS
    for worker in workers.values():
        worker.wait_until_gone(deadline)


def _load_gpus(workers: dict[str, Worker], settings: BurnSettings, driver: Driver | None) -> None:
    sampler = cards.Sampler()
    if driver and driver.smi:
        sampler.start(driver.smi)
    ready = [uuid for uuid, worker in workers.items() if worker.works]
    due = time.monotonic()
    for stage in schedule.gpu_stages(ready, settings["seconds"]):
        _run(schedule.shortened(stage, by=time.monotonic() - due), workers)
        due += max((step.seconds for step in stage.values()), default=0)
        for uuid, worker in workers.items():
            if worker.works and uuid in sampler.shared:
                worker.give_up(Fault(kind="busy", detail="another process began to use it"))
    sampler.stop()
    for uuid in ready:
        workers[uuid].record["sensors"] = sampler.sensors(uuid)


def _load_cpus(workers: dict[str, Worker], settings: BurnSettings) -> None:
    hosts = settings["hosts"]
    for stages in schedule.cpu_turns(list(workers), settings["seconds"], hosts):
        if not any(worker.works for worker in workers.values()):
            return
        time.sleep(schedule.seconds_until_turn(time.time(), settings["place"], hosts))
        for stage in stages:
            _run(stage, workers)


def _run(stage: schedule.Stage, workers: dict[str, Worker]) -> None:
    steps = {uuid: step for uuid, step in stage.items() if workers[uuid].works}
    began = time.monotonic()
    for uuid, step in steps.items():
        workers[uuid].begin(step)
    for uuid, step in steps.items():
        hung = Fault(kind="hung", detail=f"its work on {step.test} was {HANG_SECONDS} s overdue")
        workers[uuid].collect(began + step.seconds + HANG_SECONDS, if_late=hung)
