"""The report as one page, without scripts and without anything to fetch."""

from __future__ import annotations

import math
import re
import time
from collections import Counter, defaultdict
from pathlib import Path
from typing import TypedDict

import jinja2
from markupsafe import Markup, escape

from ...module_utils._common.findings import FindingDict
from ...module_utils._common.text import count, duration, some
from .findings import pods_in_no_gang
from .health import health_in
from .node_histories import node_histories
from .node_map import natural_order, pool_maps
from .results import NcclPair, NcclSection, Report
from .run_charts import attempt_rows, loss_chart, timeline
from .terminal import burn_line, unit_name

_MATRIX_SIDE = 24  # beyond so many hosts, a row stands for a group of them
_MOST_LARGE_TILES = 64  # a map of more nodes has small tiles
_MOST_CELLS = 16  # a node with more units gets a bar
_IN_BACKTICKS = re.compile(r"`([^`\n]+)`")


class Matrix(TypedDict):
    """The NCCL check's pairs, as a table with the same rows and columns."""

    names: list[str]  # of the rows
    cells: dict[tuple[int, int], NcclPair]  # by row and column, the worst of the pairs there
    size: int  # how many hosts a row stands for


def render(report: Report) -> str:
    """HTML in which all text from users, logs and the cluster is escaped."""
    by_health = health_in(report)
    pools = pool_maps(report, by_health)
    tiles = sum(len(pool.tiles) for pool in pools)
    template = _templates().get_template("page.html.j2")
    return template.render(
        report,
        severities=Counter(finding["severity"] for finding in report["findings"]),
        finding_groups=_finding_groups(report["findings"]),
        healthy_hosts=len(by_health["healthy"]),
        all_hosts=sum(map(len, by_health.values())),
        burn_line=burn_line(report) if report.get("burn") else None,
        histories=node_histories(report),
        pools=pools,
        roomy=tiles <= _MOST_LARGE_TILES,
        most_cells=_MOST_CELLS,
    )


def matrix(nccl: NcclSection) -> Matrix:
    hosts = sorted(nccl["hosts"], key=natural_order)
    size = max(math.ceil(len(hosts) / _MATRIX_SIDE), 1)
    names = []
    for start in range(0, len(hosts), size):
        group = hosts[start : start + size]
        if len(group) == 1:
            names.append(group[0])
        else:
            names.append(f"{group[0]} to {group[-1]}")

    row_of = {host: index // size for index, host in enumerate(hosts)}
    cells = {}
    # The best come first, so that a worse pair takes their cell.
    for pair in sorted(nccl["pairs"], key=_quality, reverse=True):
        one, other = pair["hosts"]
        cells[row_of[one], row_of[other]] = pair
        cells[row_of[other], row_of[one]] = pair
    return Matrix(names=names, cells=cells, size=size)


def with_code(text: str) -> Markup:
    """The text, escaped, with what stands between two backticks as code."""
    return Markup(_IN_BACKTICKS.sub(r"<code>\1</code>", str(escape(text))))


def _templates() -> jinja2.Environment:
    templates = jinja2.Environment(
        loader=jinja2.FileSystemLoader(Path(__file__).parent),
        autoescape=True,
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    templates.filters.update(
        amounts=_amounts,
        counted=count,
        duration=duration,
        loss=_loss,
        moment=_moment,
        money="{:,.2f}".format,
        number="{:,}".format,
        some=some,
        utc=_utc,
        with_code=with_code,
    )
    templates.globals.update(
        attempt_rows=attempt_rows,
        loss_chart=loss_chart,
        matrix=matrix,
        pods_in_no_gang=pods_in_no_gang,
        timeline=timeline,
        unit_name=unit_name,
    )
    return templates


def _quality(pair: NcclPair) -> tuple[bool, float]:
    return pair["passed"], pair["busbw_gbs"] or 0


def _finding_groups(findings: list[FindingDict]) -> list[list[FindingDict]]:
    groups = defaultdict(list)
    for finding in findings:
        groups[finding["severity"], finding["code"]].append(finding)
    return list(groups.values())


def _amounts(gpus: dict[str, int]) -> str:
    """As `8 gpu, 2 mig-1g.10gb`."""
    parts = []
    for resource, number in gpus.items():
        parts.append(f"{number} {resource.removeprefix('nvidia.com/')}")
    return ", ".join(parts)


def _loss(value: float | None) -> str:
    if value is None:
        return ""
    return f"{value:.4g}"


def _moment(seconds: float) -> str:
    return time.strftime("%Y-%m-%d %H:%M:%S", time.gmtime(seconds))


def _utc(iso_time: str) -> str:
    return iso_time.replace("T", " ").replace("Z", " UTC")
