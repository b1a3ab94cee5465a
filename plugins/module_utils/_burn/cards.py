"""What nvidia-smi and sysfs say of the GPUs, before the load and under it."""

from __future__ import annotations

import threading
from collections import defaultdict
from contextlib import suppress
from pathlib import Path

from .._common.findings import FleetError
from .._common.text import some
from .._gpu.hardware import Gpu
from .._gpu.smi import Smi
from .._gpu.smi_sample import address_in, compute_pids, sample_gpus
from .._gpu.sysfs import read
from .events import Card, Fault, Sensors

_SAMPLE_SECONDS = 2
_PCIE_GENERATIONS = {"2.5": 1, "5": 2, "8": 3, "16": 4, "32": 5, "64": 6}  # by GT/s


def card_of(
    gpu: Gpu, driver: str | None, *, is_numa_local: bool, sysfs: Path = Path("/sys")
) -> Card:
    """nvidia-smi knows only the GPU's own link. A PCIe switch may have a slower one to the CPU."""
    generations = [gpu.get("pcie_max_generation")]
    widths = [gpu["pcie_max_width"]]
    for bridge in _folder_of(gpu, sysfs).resolve().parents:
        speed = (read(bridge / "max_link_speed") or "").partition(" ")[0]  # as "16.0 GT/s PCIe"
        generations.append(_PCIE_GENERATIONS.get(speed.removesuffix(".0")))
        widths.append(int(read(bridge / "max_link_width") or 0))
    return Card(
        index=gpu["index"],
        pci_bus_id=gpu["pci_bus_id"],
        driver=driver,
        power_limit_w=gpu["power_limit_w"],
        pcie_generation=min(filter(None, generations), default=None),
        pcie_max_width=min(filter(None, widths), default=None),
        is_numa_local=is_numa_local,
    )


def obstacle(gpu: Gpu) -> Fault | None:
    """Why the GPU is to be left alone, if it is."""
    if gpu["mig_enabled"]:
        return Fault(kind="mig", detail="it is in MIG mode")
    if gpu["processes"]:
        users = some(f"{user['name']} (pid {user['pid']})" for user in gpu["processes"])
        return Fault(kind="busy", detail=f"it is in use by {users}")
    if gpu["uuid"] is None:
        return Fault(kind="not_started", detail="the driver gives no UUID for it")
    return None


def local_cpus(gpu: Gpu, allowed: set[int], sysfs: Path = Path("/sys")) -> set[int]:
    """The allowed CPUs on the GPU's NUMA node. Empty if there are none, or nothing says which."""
    if len(list(sysfs.glob("devices/system/node/node[0-9]*"))) <= 1:
        return allowed
    device = _folder_of(gpu, sysfs)
    if read(device / "numa_node") in (None, "-1"):
        return set()
    cpus: set[int] = set()
    for span in (read(device / "local_cpulist") or "").replace(",", " ").split():
        first, _dash, last = span.partition("-")
        cpus.update(range(int(first), int(last or first) + 1))
    return cpus & allowed


def _folder_of(gpu: Gpu, sysfs: Path) -> Path:
    return sysfs / "bus/pci/devices" / f"{address_in(gpu['pci_bus_id'])}.0"


class Sampler:
    """Asks nvidia-smi in a thread, so that one that hangs does not hold up the burn."""

    def __init__(self) -> None:
        self._samples: dict[str | None, list[Gpu]] = defaultdict(list)
        self.shared: set[str | None] = set()  # the UUIDs to which another process has come
        self._stopped = threading.Event()

    def start(self, smi: Smi) -> None:
        threading.Thread(target=self._sample, args=(smi,), daemon=True).start()

    def stop(self) -> None:
        self._stopped.set()

    def sensors(self, uuid: str) -> Sensors | None:
        samples = list(self._samples[uuid])
        if not samples:
            return None
        slowdowns = set()
        for sample in samples:
            slowdowns.update(sample["slowdowns"])
        temperatures = [sample["temperature_c"] for sample in samples]
        clocks = [sample.get("sm_clock_mhz") for sample in samples]
        powers = [sample["power_draw_w"] for sample in samples]
        return Sensors(
            max_temperature_c=max(filter(None, temperatures), default=None),
            min_sm_clock_mhz=min(filter(None, clocks), default=None),
            max_power_w=max(filter(None, powers), default=None),
            slowdowns=sorted(slowdowns),
        )

    def _sample(self, smi: Smi) -> None:
        # After a failure it asks no more: each call to a hung driver leaves a process behind.
        with suppress(FleetError):
            while not self._stopped.wait(_SAMPLE_SECONDS):
                pids = compute_pids(smi)
                for gpu in sample_gpus(smi).gpus:
                    self._samples[gpu["uuid"]].append(gpu)
                    if len(pids.get(address_in(gpu["pci_bus_id"]) or "", ())) > 1:
                        self.shared.add(gpu["uuid"])
