"""Whether a disk that the run writes to is about to fill."""

from __future__ import annotations

import os
import time
from typing import NamedTuple

from ...._common.findings import Finding
from ...._common.text import duration, size
from ...._gpu.health.evidence import percent_used
from ...._gpu.health.host_rules import too_full
from ...._gpu.health.protocol import HealthOptions
from .memory import Memory, Problem
from .source import Source, problem_with

_AHEAD = 600  # seconds: how far it looks back, and so how far ahead
_LATELY = 30  # seconds
_NEXT_TO_NOTHING = 1 << 30  # bytes, or a hundredth of a smaller disk
_FIX = "Free space now, or keep fewer checkpoints."


class Reading(NamedTuple):
    at: float
    free_bytes: int


class DiskSource(Source):
    """One for each folder, so that a dead mount hides no other disk."""

    every = 5

    def __init__(self, memory: Memory, options: HealthOptions, folder: str) -> None:
        super().__init__(memory, options)
        self.name = f"the disk of {folder}"
        self._folder = folder
        self._readings: list[Reading] = []

    def look(self) -> list[Problem]:
        try:
            mount = _mount_point(self._folder)
            stat = os.statvfs(mount)
        except OSError as error:
            message = f"The file system of {self._folder} fails: {error.strerror}."
            return self.without_tolerated([problem_with(self.name, _unresponsive(message))])
        if not stat.f_blocks or stat.f_flag & os.ST_RDONLY:  # some file systems tell no size
            return self.without_tolerated([])

        latest = Reading(time.monotonic(), stat.f_bavail * stat.f_frsize)
        recent = [each for each in self._readings if latest.at - each.at <= _AHEAD]
        self._readings = [*recent, latest]
        full = too_full(mount, percent_used(stat), self.options["max_nvme_percent"])
        problems = self.without_tolerated([problem_with(mount, full)] if full else [])
        # This is told even if the attempt began so, as its first save may fail.
        filling = about_to_fill(mount, stat.f_blocks * stat.f_frsize, self._readings)
        if filling:
            problems.insert(0, problem_with(mount, filling))
        return problems

    def silence(self, seconds: float) -> Finding:
        return _unresponsive(
            f"The file system of {self._folder} has not answered for {seconds:g} s."
        )


def about_to_fill(mount: str, total_bytes: int, readings: list[Reading]) -> Finding | None:
    """`readings` are those of the last ten minutes, the oldest first.

    A save is a short burst at a great rate, so the rate alone says little. The disk must also have
    less room left than it has lost in that time.
    """
    latest = readings[-1]
    free = latest.free_bytes
    if free < min(_NEXT_TO_NOTHING, total_bytes / 100):
        message = f"{mount} is all but full, with {size(free)} left."
        return Finding("disk_filling", message, _FIX, "error")

    lost = readings[0].free_bytes - free
    earlier = [each for each in readings if latest.at - each.at >= _LATELY]
    lately = earlier[-1] if earlier else readings[0]
    if lost < free or lately.free_bytes <= free:
        return None
    seconds_left = free * (latest.at - lately.at) / (lately.free_bytes - free)
    if seconds_left > _AHEAD:
        return None
    message = (
        f"{mount} has {size(free)} left, after {size(lost)} were written in "
        f"{duration(latest.at - readings[0].at)}. It may be full in {duration(seconds_left)}."
    )
    return Finding("disk_filling", message, _FIX, "warning")


def _mount_point(folder: str) -> str:
    """Also of a folder that the script has yet to make."""
    path = os.path.realpath(folder)
    while True:
        try:
            os.stat(path)  # ismount would pass over a stale mount in silence
        except (FileNotFoundError, NotADirectoryError, PermissionError):
            pass
        else:
            if os.path.ismount(path):
                return path
        path = os.path.dirname(path)


def _unresponsive(message: str) -> Finding:
    fix = "Check the mount and its server. A rank that touches it may hang."
    return Finding("disk_unresponsive", message, fix, "warning")
