"""What a job brings to its pods in ConfigMaps: its scripts, and trainkit."""

from __future__ import annotations

from ..._common.findings import Json
from ..._kube.kinds import CONFIG_MAP, Kind
from ..._kube.pods import mount
from ..workload import script_files

_TRAINKIT = "/opt/trainkit"


def add_files(template: Json, options: Json) -> list[tuple[Kind, Json]]:
    """Mounts them in the template's first container, and returns the ConfigMaps."""
    parts = []
    if options["scripts"]:
        parts.append(
            ("scripts", options["scripts_path"], {"data": script_files(options["scripts"])})
        )
    if uses_trainkit(options):
        parts.append(
            ("trainkit", _TRAINKIT, {"binaryData": {"trainkit.zip": options["trainkit_archive"]}})
        )
    config_maps = []
    for part, path, content in parts:
        metadata = {"name": f"{options['name']}-job-{part}", "namespace": options["namespace"]}
        mount(
            template,
            f"job-{part}",
            {"configMap": {"name": metadata["name"], "defaultMode": 0o755}},
            path,
            read_only=True,
        )
        config_maps.append((CONFIG_MAP, CONFIG_MAP.manifest(metadata, **content)))
    return config_maps


def uses_trainkit(options: Json) -> bool:
    named = any(
        "trainkit" in str(text)
        for text in (*(options["command"] or []), *options["scripts"].values())
    )
    return named if options["trainkit"] is None else bool(options["trainkit"])


def with_trainkit(env: Json, options: Json, inherited: str | None = None) -> Json:
    if not uses_trainkit(options):
        return env
    before = env.get("PYTHONPATH") or inherited
    return {**env, "PYTHONPATH": ":".join(filter(None, [before, f"{_TRAINKIT}/trainkit.zip"]))}
