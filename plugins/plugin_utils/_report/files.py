"""The audit's folder on the controller."""

from __future__ import annotations

from pathlib import Path

from ...module_utils._common import prometheus, state
from ...module_utils._common.findings import FleetError
from . import metrics, page
from .results import FORMAT, AuditedHosts, Report

_READABLE_BY_ALL = 0o644


class ReportFiles:
    """Making one writes nothing."""

    def __init__(self, output_dir: str | None) -> None:
        self._folder = Path(output_dir or state.state_home() / "audit").absolute()
        self.json = self._folder / "report.json"
        self.html = self._folder / "report.html"
        self.metrics = self._folder / "metrics.prom"

    def earlier(self) -> AuditedHosts | None:
        """The report that the next one replaces; None if there is none that can be understood."""
        try:
            return state.load(self.json, FORMAT, AuditedHosts)
        except FleetError:
            return None

    def write(self, report: Report) -> None:
        self._folder.mkdir(parents=True, exist_ok=True)
        state.save(self.json, FORMAT, report, mode=_READABLE_BY_ALL)
        prometheus.write(self.metrics, metrics.render(report))
        html = page.render(report).encode(errors="replace")
        state.write_atomically(self.html, html, mode=_READABLE_BY_ALL)
