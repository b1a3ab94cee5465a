"""Gives a run a supervisor of the controller's release. An earlier one knows nothing of moves."""

from __future__ import annotations

import base64
from typing import TypedDict, cast

from ..._common import state
from ..._common.foreign import AnsibleData
from ..._gpu.health.protocol import HealthOptions
from .. import process
from ..run_folder import RunFolder
from ..settings import Settings
from ..systemd import Unit


class Release(TypedDict):
    """What a run needs of the controller's release, if an earlier one started it."""

    bundle: str
    health: AnsibleData  # the defaults of gpu_health_info
    identities: dict[str, str]  # by host


def of_release(settings: Settings, release: Release) -> Settings:
    health = {}
    for host, options in settings["health"].items():
        health[host] = cast(HealthOptions, {**release["health"], **options})
    identities = dict(settings["identities"])
    for host in settings["routes"].keys() & release["identities"].keys():
        identities.setdefault(host, release["identities"][host])
    return {**settings, "bundle": release["bundle"], "health": health, "identities": identities}


def supervise_with(release: Release, folder: RunFolder) -> bool:
    """Returns whether a supervisor had to be started. The ranks do not notice."""
    bundle = base64.b64decode(release["bundle"])
    program = folder.program_of(bundle)
    with state.locked(folder.control_lock):
        settings = of_release(folder.settings(), release)
        process.dismiss(folder, unless_it_runs=program)
        if folder.is_supervised() or folder.existing_journal().status != "running":
            return False
        folder.write_settings(settings)
        folder.install(bundle)
        if settings["systemd"]:
            Unit(folder).install()
        process.spawn_unless_supervised(folder)
    return True
