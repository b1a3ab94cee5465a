"""The two things that the burn check asks of a host: how it is, and to burn over SSH."""

from __future__ import annotations

import time
from typing import TypedDict

from .._common import state
from .._gpu.health.check import check
from .._gpu.health.protocol import HealthOptions, HealthResult
from .._nccl.on_host import ProbeReply, require_on_path, run_bundle
from .._supervisor.node.files import NodeFiles
from .settings import BurnSettings

_SECONDS_IN_AN_HOUR = 3600


class HostState(TypedDict):
    time: float  # by the host's clock, just before it looked
    health: HealthResult
    runs: list[str]  # the supervised runs that train here, or are between two attempts


def read_host(options: HealthOptions, xids_since: float | None) -> HostState:
    """With `xids_since`, an earlier `time` of this host, older Xids are left out."""
    now = time.time()
    if xids_since is not None:
        options = {**options, "xid_hours": (now - xids_since) / _SECONDS_IN_AN_HOUR}
    return HostState(time=now, health=check(options), runs=_runs())


def run_burn(program: str, settings: BurnSettings, env: dict[str, str]) -> ProbeReply:
    require_on_path(settings["torchrun"], env)
    if _runs():  # one may have begun since the survey
        return ProbeReply(busy=True, log="", exit_code=None)
    return run_bundle(program, settings, env)


def _runs() -> list[str]:
    names = []
    for folder in state.state_home().glob("ranks/*/"):
        files = NodeFiles(folder.name)
        if files.is_kept() or files.is_claimed():
            names.append(files.run)
    return sorted(names)
