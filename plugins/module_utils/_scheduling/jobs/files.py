"""What a job brings to its pods in ConfigMaps: its scripts, and trainkit."""

from __future__ import annotations

from collections.abc import Iterator
from typing import NamedTuple

from ..._common.foreign import KubeObject
from ..._kube.kinds import CONFIG_MAP
from ..options import Environment, JobOptions
from ..workload import mount_config_map, script_files
from .plan import Companion

_TRAINKIT_FOLDER = "/opt/trainkit"
_TRAINKIT_ARCHIVE = "trainkit.zip"


class _Folder(NamedTuple):
    volume: str
    path: str  # in the pods
    config_map: Companion


def mount_files(template: KubeObject, options: JobOptions) -> None:
    """Mounts the job's ConfigMaps in the template's first container."""
    for folder in _folders(options):
        mount_config_map(template, folder.volume, folder.config_map.name, folder.path)


def config_maps(options: JobOptions) -> list[Companion]:
    return [folder.config_map for folder in _folders(options)]


def with_trainkit(
    env: Environment, options: JobOptions, inherited_path: str | None = None
) -> Environment:
    """If the job uses trainkit, adds it to the PYTHONPATH of `env`, or else of the runtime."""
    if not _uses_trainkit(options):
        return env
    path = f"{_TRAINKIT_FOLDER}/{_TRAINKIT_ARCHIVE}"
    if env.get("PYTHONPATH"):
        path = f"{env['PYTHONPATH']}:{path}"
    elif inherited_path:
        path = f"{inherited_path}:{path}"
    return {**env, "PYTHONPATH": path}


def _uses_trainkit(options: JobOptions) -> bool:
    if options["trainkit"] is not None:
        return options["trainkit"]
    command = options["command"] or []
    texts = [*command, *options["scripts"].values()]
    return any("trainkit" in str(text) for text in texts)


def _folders(options: JobOptions) -> Iterator[_Folder]:
    if options["scripts"]:
        scripts = script_files(options["scripts"])
        yield _folder(options, "job-scripts", options["scripts_path"], data=scripts)
    if _uses_trainkit(options):
        archive = {_TRAINKIT_ARCHIVE: options["trainkit_archive"]}
        yield _folder(options, "job-trainkit", _TRAINKIT_FOLDER, binaryData=archive)


def _folder(options: JobOptions, volume: str, path: str, **content: object) -> _Folder:
    metadata = {"name": f"{options['name']}-{volume}", "namespace": options["namespace"]}
    config_map = Companion(CONFIG_MAP, CONFIG_MAP.manifest(metadata, **content))
    return _Folder(volume, path, config_map)
