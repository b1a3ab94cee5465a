"""The training pod that runtimes and TFJobs share."""

from __future__ import annotations

import posixpath
import re

from .._common.findings import FleetError, Json
from .._gpu.labels import legal_value
from .._kube.label_plan import label_text
from .._kube.placement import selects
from .._kube.pods import GPU, mount, pod_template, without_empty
from . import mig
from .cluster import Cluster

DATASET_LABEL = "dataset.gpufleet.ops/"
DATASET_SCOPE = "gpu-dataset-"  # with its name, whose labels a dataset's are
FREE_COUNT = "gpu.nvidia.com/free-count"
PACKED = "gpufleet.ops/packed"


def training_pod(options: Json, container: Json, gpus: int, env: Json, cluster: Cluster) -> Json:
    """`pod_patch` is left to the caller, as it comes last."""
    selector = label_values(options["node_selector"])
    resource, products = options["gpu_resource"] or GPU, list[str]()
    if options["mig_profile"] and not options["gpu_resource"]:
        nodes = [node for node in cluster.nodes if selects({"nodeSelector": selector}, node)]
        resource, products = mig.resource_for(options["mig_profile"], nodes)
    resources = {
        "cpu": options["cpu"],
        "memory": options["memory"],
        **({resource: gpus} if gpus else {}),
    }
    if options["mig_profile"] or "/mig-" in resource:
        env = {**env, "TRAINKIT_COLLECTIVES": "ring"}  # NCCL does not run on MIG
    template = pod_template(options, container, resources, env)
    required = [{"key": mig.PRODUCT, "operator": "In", "values": products}] if products else []
    for number, dataset in enumerate(options["datasets"]):
        dest = posixpath.normpath(dataset["dest"])
        source = {"hostPath": {"path": dest, "type": "Directory"}}
        mount(template, f"dataset-{number}", source, dataset["mount_path"] or dest, read_only=True)
        label = DATASET_LABEL + legal_value(dataset["name"] or posixpath.basename(dest))
        required.append({"key": label, "operator": "Exists"})
    packs = options["pack"] and gpus > 0
    affinity = _packing() if packs else {}
    if required:
        terms = {"nodeSelectorTerms": [{"matchExpressions": required}]}
        affinity.setdefault("nodeAffinity", {})[
            "requiredDuringSchedulingIgnoredDuringExecution"
        ] = terms
    metadata = without_empty(
        {**template["metadata"], "labels": {PACKED: "true"} if packs else None}
    )
    spec = without_empty({**template["spec"], "nodeSelector": selector, "affinity": affinity})
    return without_empty({"metadata": metadata, "spec": spec})


def label_values(selector: Json) -> dict[str, str]:
    return {key: label_text(value) for key, value in selector.items()}


def script_files(scripts: Json) -> dict[str, str]:
    if bad := [name for name in scripts if not re.fullmatch(r"[-._a-zA-Z0-9]+", name)]:
        raise FleetError(
            "bad_option",
            f"A script is named {bad[0]!r}.",
            "Use a plain file name, without folders.",
        )
    if bad := [name for name, content in scripts.items() if not isinstance(content, str)]:
        raise FleetError(
            "bad_option",
            f"The script {bad[0]} is no text.",
            "Give each file's content as a string.",
        )
    if (size := sum(len(content.encode()) for content in scripts.values())) > 1 << 20:
        raise FleetError(
            "too_large",
            f"The scripts have {size:,} bytes, and may have 1 MiB.",
            "Put them in the image.",
        )
    return dict(scripts)


def require_given(options: Json, *names: str) -> None:
    if options["state"] == "present" and (missing := [name for name in names if not options[name]]):
        raise FleetError(
            "bad_option", f"{options['name']} has no {' and no '.join(missing)}.", "Give it one."
        )


def require_at_least(options: Json, **least: int) -> None:
    for name, bound in least.items():
        if options[name] is not None and options[name] < bound:
            raise FleetError("bad_option", f"{name} is {options[name]}.", f"Give {bound} or more.")


def _packing() -> Json:
    """Only preferences: a required affinity would leave the first pod with nowhere to go."""
    neighbours = {"labelSelector": {"matchLabels": {PACKED: "true"}}, "namespaceSelector": {}}
    beside_others = {
        "weight": 100,
        "podAffinityTerm": {**neighbours, "topologyKey": "kubernetes.io/hostname"},
    }
    fuller = [
        {
            "weight": 30,
            "preference": {
                "matchExpressions": [{"key": FREE_COUNT, "operator": "Lt", "values": [below]}]
            },
        }
        for below in ("3", "5", "8")
    ]
    preferred = "preferredDuringSchedulingIgnoredDuringExecution"
    return {"podAffinity": {preferred: [beside_others]}, "nodeAffinity": {preferred: fuller}}
