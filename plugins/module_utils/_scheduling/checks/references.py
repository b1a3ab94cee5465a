"""Whether the objects that a gang's pods name exist."""

from __future__ import annotations

import json
from collections.abc import Collection, Iterator

from ..._common.findings import Finding, FleetError, Json
from ..._kube.kinds import (
    CLAIM,
    CONFIG_MAP,
    NETWORK_ATTACHMENT,
    PRIORITY_CLASS,
    RUNTIME_CLASS,
    SECRET,
    Kind,
)
from ..cluster import Cluster
from ..gang import Gang

Reference = tuple[Kind, str, "str | None"]

_CODES = {
    SECRET: "secret_missing",
    CONFIG_MAP: "config_map_missing",
    CLAIM: "claim_missing",
    NETWORK_ATTACHMENT: "network_attachment_missing",
    PRIORITY_CLASS: "priority_class_missing",
    RUNTIME_CLASS: "runtime_class_missing",
}
_SOURCES = {
    "secretRef": SECRET,
    "secretKeyRef": SECRET,
    "configMapRef": CONFIG_MAP,
    "configMapKeyRef": CONFIG_MAP,
}


def reference_findings(
    gang: Gang, cluster: Cluster, coming: Collection[Reference] = ()
) -> Iterator[Finding]:
    """`coming` is what is made together with the job."""
    named = dict.fromkeys(
        each for role in gang.roles for each in references(role.template, gang.namespace)
    )
    for kind, name, namespace in (each for each in named if each not in coming):
        where = f"{kind.name} {name}{f' in the namespace {namespace}' if namespace else ''}"
        try:
            if not cluster.has(kind, name, namespace):
                yield Finding(
                    _CODES[kind],  # type: ignore[arg-type]
                    f"There is no {where}.",
                    f"Create it, or correct the name. {kind.install}".strip(),
                )
        except FleetError as error:
            if error.finding.code != "api_forbidden":
                raise
            yield Finding(
                "not_checked", f"This account may not look for the {where}.", "None needed.", "info"
            )


def references(template: Json, namespace: str) -> Iterator[Reference]:
    spec = template["spec"]
    for volume in spec.get("volumes", []):
        for field, key, kind in (
            ("secret", "secretName", SECRET),
            ("configMap", "name", CONFIG_MAP),
            ("persistentVolumeClaim", "claimName", CLAIM),
        ):
            if field in volume and not volume[field].get("optional"):
                yield kind, volume[field][key], namespace
    for container in (*spec.get("initContainers", []), *spec["containers"]):
        for source in (
            *container.get("envFrom", []),
            *(each.get("valueFrom", {}) for each in container.get("env", [])),
        ):
            for field, kind in _SOURCES.items():
                if field in source and not source[field].get("optional"):
                    yield kind, source[field]["name"], namespace
    yield from ((SECRET, each["name"], namespace) for each in spec.get("imagePullSecrets", []))
    for field, kind in (("priorityClassName", PRIORITY_CLASS), ("runtimeClassName", RUNTIME_CLASS)):
        if spec.get(field):
            yield kind, spec[field], None
    networks = (template.get("metadata", {}).get("annotations") or {}).get(
        "k8s.v1.cni.cncf.io/networks", ""
    )
    for name, own_namespace in _networks(networks):
        yield NETWORK_ATTACHMENT, name, own_namespace or namespace


def _networks(annotation: str) -> list[tuple[str, str]]:
    """Multus takes a JSON list, or `namespace/name@interface` with commas between."""
    if annotation.lstrip().startswith("["):
        try:
            return [(each["name"], each.get("namespace", "")) for each in json.loads(annotation)]
        except (ValueError, KeyError, TypeError):
            raise FleetError(
                "bad_option", f"The network attachment {annotation} is unreadable.", "Correct it."
            ) from None
    parts = [
        word.strip().partition("@")[0].rpartition("/")
        for word in annotation.split(",")
        if word.strip()
    ]
    return [(name, namespace) for namespace, _slash, name in parts]
