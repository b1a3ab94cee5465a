"""The burn check's results, for CI and for people."""

from __future__ import annotations

from collections.abc import Iterable

from .._nccl.junit import Case, suite_xml
from .._nccl.report import short_table
from .results import HostResult

_HEADER = ["HOST", "VERDICT", "GOOD GPUS", "TFLOPS", "MEMORY GB/S", "COPY GB/S", "°C", "WHY"]


def junit_xml(results: dict[str, HostResult], timestamp: str) -> str:
    cases = []
    for host, result in results.items():
        figures = zip(_HEADER[2:], _figures(result))
        cases.append(Case(host, result, ", ".join(f"{name} {value}" for name, value in figures)))
    return suite_xml("gpu_burn_check", cases, timestamp)


def verdict_table(results: dict[str, HostResult]) -> list[str]:
    """Each figure is that of the host's worst GPU."""
    rows = {}
    speed_of_passed = {}
    for host, result in results.items():
        rows[host] = [host, result["verdict"], *_figures(result), _why(result)]
        if result["verdict"] == "pass":
            speed_of_passed[host] = least_tflops([result]) or 0
    return short_table(_HEADER, rows, speed_of_passed)


def least_tflops(results: Iterable[HostResult]) -> float | None:
    rates = []
    for result in results:
        rates += _known(gpu["matmul_tflops"] for gpu in result["gpus"])
    return min(rates, default=None)


def shown(figure: float | None) -> str:
    if figure is None:
        return "-"
    if figure >= 100:
        return f"{figure:.0f}"
    return f"{figure:.3g}"


def _figures(result: HostResult) -> list[str]:
    gpus = result["gpus"]
    good = "-"
    if gpus:
        good = f"{sum(gpu['verdict'] == 'pass' for gpu in gpus)} of {len(gpus)}"
    memory = _known(gpu["memory_gbs"] for gpu in gpus)
    copies = _known(gpu["to_gpu_gbs"] for gpu in gpus) + _known(gpu["to_host_gbs"] for gpu in gpus)
    heat = _known(gpu["max_temperature_c"] for gpu in gpus)
    return [
        good,
        shown(least_tflops([result])),
        shown(min(memory, default=None)),
        shown(min(copies, default=None)),
        shown(max(heat, default=None)),
    ]


def _why(result: HostResult) -> str:
    if result["verdict"] == "pass":
        return ""
    return result["findings"][0]["message"]


def _known(figures: Iterable[float | None]) -> list[float]:
    return [figure for figure in figures if figure is not None]
