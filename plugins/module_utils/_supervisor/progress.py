"""Whether an attempt is moving, from its nodes' reports. It compares no clocks: it notes when a report changed."""

from __future__ import annotations

from .._common.findings import Json
from .._common.text import duration

DEFAULT_STALL_TIMEOUT = 1800


class Progress:
    def __init__(self, began: float) -> None:
        self.advanced: float | None = None  # when a step or a heartbeat was last seen
        self._began = self._spoke = began
        self._reports: dict[str, Json] = {}
        self._beats: dict[str, float] = {}  # of the hosts that have a heartbeat
        self._advances = 0
        self._done = False

    def note(self, host: str, report: Json, now: float) -> None:
        before = self._reports.get(host)
        self._reports[host] = report
        self._done |= report["done_file"]
        if report["log_size"] != (before["log_size"] if before else 0):
            self._spoke = now
        stepped = report["progress"] != (before["progress"] if before else None)
        # The first report shows only what an earlier attempt left.
        beat = before is not None and report["heartbeat"] not in (None, before["heartbeat"])
        if beat or (stepped and host in self._beats):
            self._beats[host] = now
        if beat or stepped:
            self.advanced = now
            # A first step is often "resumed from step 100", with the warm-up still to come.
            self._advances = max(self._advances, 2 if beat or (before and before["progress"]) else 1)
        if not report["running"]:
            self._beats.pop(host, None)

    def stall(self, settings: Json, now: float) -> tuple[str | None, str] | None:
        """The host that stalled, if one stands out, and the evidence."""
        chosen = settings["stall_timeout"]
        limit = DEFAULT_STALL_TIMEOUT if chosen is None else chosen
        asked_for = chosen or settings["heartbeat_file"] or settings["progress_pattern"]
        if not limit or not (asked_for or self.advanced or self._done):
            return None  # nothing shows that this script speaks regularly
        started = self._advances > 1 or self._done
        if not started and now - self._began < settings["startup_timeout"]:
            return None
        if len(self._beats) > 1 and now - min(self._beats.values()) > limit:
            host = min(self._beats, key=self._beats.__getitem__)
            stands_out = now - max(self._beats.values()) < limit / 2
            return host if stands_out else None, f"No heartbeat for {duration(now - self._beats[host])}."
        # Steps are the only measure where the user asked for that; by default an evaluation's output counts too.
        strict = asked_for and (self.advanced or settings["progress_pattern"] or settings["heartbeat_file"])
        idle = now - ((self.advanced or self._began) if strict else max(self._spoke, self.advanced or 0))
        if idle <= limit and (started or self.advanced or not strict):
            return None
        return None, f"No progress for {duration(idle)}{'' if started else ', and none since the start'}."
