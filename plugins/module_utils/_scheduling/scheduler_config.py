"""Volcano's scheduler configuration: what it lacks, and how to add that without disturbing the rest."""

from __future__ import annotations

import copy
from collections.abc import Iterable
from itertools import permutations

from .._common.findings import Finding, FleetError, Json, Severity
from .._kube.api import Api
from .._kube.kinds import CONFIG_MAP, QUEUE
from .._kube.pods import GPU
from .options import VolcanoOptions

ORIGINAL = "gpufleet.ops/original-configuration"

_KEY = "volcano-scheduler.conf"
# What each feature needs, and what happens without it.
_FEATURES = {
    "gang": ("the gang plugin", "a part of a gang can start and hold its GPUs"),
    "reclaim": ("the reclaim action", "no queue gets back what others have borrowed"),
    "topology": ("the network-topology-aware plugin", "a gang is placed across racks"),
    "gpu_packing": ("binpack for GPUs", "small jobs may spread over whole nodes"),
    "hierarchy": ("the capacity plugin with enableHierarchy", "its parent has no effect"),
}


def has(config: Json, feature: str, resource: str = GPU) -> bool:
    plugins = _plugins(config)
    if feature == "reclaim":
        return "reclaim" in _words(config.get("actions"))
    if feature == "gpu_packing":
        arguments = plugins.get("binpack", {}).get("arguments") or {}
        weights = (
            arguments.get(name, 1) for name in ("binpack.weight", f"binpack.resources.{resource}")
        )
        return resource in _words(arguments.get("binpack.resources")) and all(weights)
    if feature == "hierarchy":
        return bool(plugins.get("capacity", {}).get("enableHierarchy"))
    if feature == "gang":
        return "gang" in plugins and plugins["gang"].get("enableJobReady") is not False
    return "network-topology-aware" in plugins


def with_features(config: Json, features: Iterable[str], resources: list[str]) -> Json:
    config = copy.deepcopy(config)
    for feature in features:
        if feature == "gpu_packing":
            _pack(config, [name for name in resources if not has(config, feature, name)])
        elif has(config, feature):
            continue
        elif feature == "reclaim":
            config["actions"] = ", ".join([*_words(config.get("actions")), "reclaim"])
        elif feature == "gang":
            _plugin(config, "gang", tier=0).pop("enableJobReady", None)
        elif feature == "topology":
            _plugin(config, "network-topology-aware")
        else:
            _use_capacity(config)
    return config


def lacking(
    config: Json | None, needs: dict[str, Severity], subject: str, resource: str = GPU
) -> list[Finding]:
    if config is None:
        message = f"Volcano's configuration could not be read, so it is not known to have what {subject} relies on."
        return (
            [
                Finding(
                    "not_checked", message, "Set volcano_namespace and volcano_config_map.", "info"
                )
            ]
            if needs
            else []
        )
    return [
        Finding(
            f"volcano_lacks_{feature}",  # type: ignore[arg-type]
            f"Volcano's scheduler lacks {_FEATURES[feature][0]}, on which {subject} relies: {_FEATURES[feature][1]}.",
            f"Set gpufleet_volcano: {{{feature}: true}}, or use the volcano_scheduler module.",
            severity,
        )
        for feature, severity in needs.items()
        if not has(config, feature, resource)
    ]


def read(api: Api, options: Json) -> Json | None:
    """None where it cannot be had, which stops nothing."""
    try:
        return _parsed(
            api.get(CONFIG_MAP, options["volcano_config_map"], options["volcano_namespace"]),
            options,
        )
    except FleetError:
        return None


def ensure_features(api: Api, options: Json, *, check_mode: bool) -> Json:
    import yaml

    name, namespace = options["volcano_config_map"], options["volcano_namespace"]
    live = api.get(CONFIG_MAP, name, namespace)
    before = _parsed(live, options)
    after = with_features(
        before, [each for each in _FEATURES if options[each]], options["gpu_resources"]
    )
    if not live or after == before:
        return {"changed": False, "configuration": after}
    old, new = live["data"][_KEY], yaml.safe_dump(after, sort_keys=False)
    # The version makes the write fail if someone else has written since. The first text keeps the site's comments.
    kept = {ORIGINAL: (live["metadata"].get("annotations") or {}).get(ORIGINAL, old)}
    metadata = {"resourceVersion": live["metadata"]["resourceVersion"], "annotations": kept}
    if not check_mode:
        api.merge(CONFIG_MAP, name, {"metadata": metadata, "data": {_KEY: new}}, namespace)
    return {
        "changed": True,
        "configuration": after,
        "diff": {"before": old, "after": new, "after_header": name},
    }


def restore(api: Api, options: VolcanoOptions, *, check_mode: bool) -> Json:
    """Puts back the site's own text, unless the site has changed it since."""
    name, namespace = options["volcano_config_map"], options["volcano_namespace"]
    live = api.get(CONFIG_MAP, name, namespace)
    original = ((live or {}).get("metadata", {}).get("annotations") or {}).get(ORIGINAL)
    if not live or original is None:
        return {"changed": False, "findings": []}
    now, before = _parsed(live, options), _parsed({"data": {_KEY: original}}, options)
    packed = _words(
        (_plugins(now).get("binpack", {}).get("arguments") or {}).get("binpack.resources")
    )
    features = [each for each in _FEATURES if each == "gpu_packing" or has(now, each)]
    if not any(with_features(before, order, packed) == now for order in permutations(features)):
        message = (
            f"{namespace}/{name} was edited after gpufleet.ops changed it, so it stays as it is."
        )
        return {
            "changed": False,
            "findings": [
                Finding("left_in_place", message, f"Its first text is in {ORIGINAL}.", "warning")
            ],
        }
    if not check_mode:
        metadata = {
            "resourceVersion": live["metadata"]["resourceVersion"],
            "annotations": {ORIGINAL: None},
        }
        api.merge(CONFIG_MAP, name, {"metadata": metadata, "data": {_KEY: original}}, namespace)
    return {"changed": True, "findings": []}


def _parsed(config_map: Json | None, options: Json) -> Json:
    import yaml

    where = "{volcano_namespace}/{volcano_config_map}".format(**options)
    if config_map is None:
        fix = f"Set volcano_namespace and volcano_config_map. Or: {QUEUE.install}"
        raise FleetError(
            "volcano_missing", f"There is no ConfigMap {where} with Volcano's configuration.", fix
        )
    try:
        config: Json = yaml.safe_load(config_map["data"][_KEY])
        _plugins(config)
    except (yaml.YAMLError, KeyError, TypeError, AttributeError):
        raise FleetError(
            "volcano_unreadable", f"{where} holds no valid {_KEY}.", "Correct it."
        ) from None
    return config


def _plugins(config: Json) -> dict[str, Json]:
    return {
        plugin["name"]: plugin
        for tier in config.get("tiers") or []
        for plugin in tier.get("plugins") or []
    }


def _plugin(config: Json, name: str, tier: int = -1) -> Json:
    if name not in _plugins(config):
        config["tiers"] = config.get("tiers") or [{}]
        chosen = config["tiers"][tier]
        chosen["plugins"] = [*(chosen.get("plugins") or []), {"name": name}]
    return _plugins(config)[name]


def _pack(config: Json, resources: list[str]) -> None:
    for name in resources:
        plugin = _plugin(config, "binpack")
        arguments = plugin["arguments"] = plugin.get("arguments") or {}
        arguments["binpack.resources"] = ", ".join(
            dict.fromkeys([*_words(arguments.get("binpack.resources")), name])
        )
        for weight in (
            "binpack.weight",
            f"binpack.resources.{name}",
        ):  # to outweigh nodeorder, which spreads
            arguments[weight] = arguments.get(weight) or 10


def _use_capacity(config: Json) -> None:
    """It cannot run beside proportion."""
    plugins = _plugins(config)
    if "proportion" in plugins:
        plugins["proportion"]["name"] = "capacity" if "capacity" not in plugins else "proportion"
        for tier in config["tiers"]:
            tier["plugins"] = [
                each for each in tier.get("plugins") or [] if each["name"] != "proportion"
            ]
    _plugin(config, "capacity")["enableHierarchy"] = True


def _words(text: object) -> list[str]:
    return [word.strip() for word in str(text or "").split(",") if word.strip()]
