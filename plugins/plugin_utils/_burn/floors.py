"""The least that a healthy GPU does. Only the floors can show a fleet that is slow throughout.

Memory is from NVIDIA DCGM's diagnostics, and host copies from Azure's node health checks.
"""

from __future__ import annotations

from typing import NamedTuple

from ...module_utils._burn.events import GpuBurn, Test

# The best rates are of short runs with the best shapes, so a sustained load stays well under them.
_SHARE_OF_BEST = 0.5
_FULL_WIDTH = 16


class _Model(NamedTuple):
    power_w: float  # the rates hold for this power limit, or a higher one
    pcie_generation: int
    best_tflops: float
    memory_gbs: float | None
    copy_gbs: float | None


# By the whole name: PCIe, NVL, export and Grace variants have other memory, clocks and links.
_MODELS = {
    "A100-SXM4-40GB": _Model(400, 4, best_tflops=271, memory_gbs=None, copy_gbs=21),
    "A100-SXM4-80GB": _Model(400, 4, best_tflops=271, memory_gbs=1173, copy_gbs=21),
    "H100 80GB HBM3": _Model(700, 5, best_tflops=795, memory_gbs=1905, copy_gbs=48),
    "H200": _Model(700, 5, best_tflops=795, memory_gbs=2333, copy_gbs=48),
    "B200": _Model(1000, 5, best_tflops=1745, memory_gbs=4072, copy_gbs=None),
}


def floor_of(gpu: GpuBurn, test: Test) -> float | None:
    """None unless a floor is known to hold for this GPU, as it is set up."""
    setup, card = gpu["setup"], gpu["card"]
    if setup is None or card is None:
        return None
    model = _MODELS.get(setup["model"].removeprefix("NVIDIA "))
    if model is None:
        return None

    if test in ("to_gpu_gbs", "to_host_gbs"):
        has_generation = (card["pcie_generation"] or 0) >= model.pcie_generation
        has_full_link = has_generation and card["pcie_max_width"] == _FULL_WIDTH
        return model.copy_gbs if has_full_link else None
    if (card["power_limit_w"] or 0) < model.power_w:
        return None
    if test == "memory_gbs":
        return model.memory_gbs
    return model.best_tflops * _SHARE_OF_BEST
