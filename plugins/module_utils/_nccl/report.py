"""A check's results, for people."""

from __future__ import annotations

from .._common.findings import Json
from .._common.text import table


def verdict_table(results: dict[str, Json]) -> list[str]:
    rows = [("HOST", "VERDICT", "TRANSPORT", "BUS GB/S", "WHY")]
    for host, result in results.items():
        bandwidth = "-" if result["busbw_gbs"] is None else f"{result['busbw_gbs']:.3g}"
        transport = "-" if result["transport"] == "unknown" else result["transport"]
        why = ", ".join(dict.fromkeys(finding["code"] for finding in result["findings"]))
        rows.append((host, result["verdict"], transport, bandwidth, why))
    return table(rows)
