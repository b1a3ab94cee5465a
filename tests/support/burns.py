"""Burns of GPUs that are not there, for the tests of the judge and the check."""

import json

from ansible_collections.gpufleet.ops.plugins.module_utils._burn.events import MARK

H100_RATES = {"matmul_tflops": 660, "memory_gbs": 2900, "to_gpu_gbs": 55, "to_host_gbs": 54}
_CARD = {
    "index": 0,
    "pci_bus_id": "00000000:18:00.0",
    "driver": "570.86.15",
    "power_limit_w": 700.0,
    "pcie_generation": 5,
    "pcie_max_width": 16,
    "is_numa_local": True,
}
_SETUP = {
    "model": "NVIDIA H100 80GB HBM3",
    "memory_mib": 81090,
    "host_cpu": "Intel(R) Xeon(R) Platinum 8480C",
    "side": 8192,
    "dtype": "bfloat16",
    "software": "PyTorch 2.13.0, CUDA 12.8, 132 SMs, libraries 0123456789abcdef",
}


def gpu(uuid="GPU-0", *, speed=1.0, digests=None, fault=None, slowdowns=(), **changes):
    """A healthy H100's GpuBurn. `changes` are keys of its card, its setup or its rates."""
    rates = {test: rate * speed for test, rate in H100_RATES.items()}
    card, setup = dict(_CARD), dict(_SETUP)
    for key, value in changes.items():
        (holder,) = [part for part in (rates, card, setup) if key in part]
        holder[key] = value
    record = {
        "event": "gpu",
        "uuid": uuid,
        "device": "cuda",
        "card": card,
        "setup": setup,
        "rates": {test: [rate * 0.995, rate, rate * 1.005] for test, rate in rates.items()},
        "digests": digests or {"right": 1000},
        "sensors": {
            "max_temperature_c": 70,
            "min_sm_clock_mhz": 1500,
            "max_power_w": 695.0,
            "slowdowns": list(slowdowns),
        },
        "fault": fault and {"kind": fault, "detail": "as the test asked"},
    }
    if fault:
        record["rates"] = {}
    if fault in ("busy", "mig", "not_started"):
        record.update(setup=None, digests={}, sensors=None)
    return record


def cpu(samples):
    record = gpu("cpu", model="AMD EPYC", memory_mib=0, side=256, dtype="float32")
    record.update(device="cpu", card=None, sensors=None, rates={"matmul_tflops": samples})
    return record


def log_of(gpus):
    events = [*gpus, {"event": "finished", "gpus": len(gpus)}]
    return "".join(f"{MARK}{json.dumps(event)}\n" for event in events)
