"""A job's shape, as a user asks about it: so many pods, each on a node of its own."""

from __future__ import annotations

from typing import TypedDict

from .._common.findings import FleetError
from .._common.foreign import AnsibleData, KubeObject
from .._common.text import count
from .._kube.label_plan import label_text
from .._kube.placement import ONE_POD
from .._kube.pods import GPU
from .._kube.quantity import MILLI, checked, milli
from .._kube.requests import Amounts
from .snapshot import Unit, unit_by_name

SHAPE_OPTIONS: AnsibleData = {
    "name": {"type": "str"},
    "nodes": {"type": "int", "default": 1},
    "gpus_per_node": {"type": "int", "required": True},
    "resource": {"type": "str", "default": GPU},
    "unit": {"type": "str", "choices": ["whole", "mig", "time_sliced"]},
    "cpu": {"type": "str", "default": "0"},
    "memory": {"type": "str", "default": "0"},
    "pool": {"type": "str"},
    "node_selector": {"type": "dict", "default": {}},
    "tolerations": {"type": "list", "elements": "dict", "default": []},
}


class JobShape(TypedDict):
    """An item of the option `fit`, which SHAPE_OPTIONS checks."""

    name: str | None
    nodes: int
    gpus_per_node: int  # of `resource`
    resource: str
    unit: Unit | None  # None for what the resource's name says
    cpu: str  # a quantity for each pod, as is the memory
    memory: str
    pool: str | None  # None for any
    node_selector: dict[str, object]
    tolerations: list[KubeObject]


def pod_request(shape: JobShape) -> Amounts:
    """What each of its pods requests. Raises FleetError for a shape that makes no sense."""
    if shape["nodes"] < 1 or shape["gpus_per_node"] < 1:
        message = "A shape has nodes or gpus_per_node below 1."
        raise FleetError("bad_option", message, "Give 1 or more of each.")
    request = {
        shape["resource"]: shape["gpus_per_node"] * MILLI,
        "cpu": milli(checked(shape["cpu"], "cpu")),
        "memory": milli(checked(shape["memory"], "memory")),
        **ONE_POD,
    }
    return {resource: amount for resource, amount in request.items() if amount}


def pod_placement(shape: JobShape, site_tolerations: list[KubeObject]) -> KubeObject:
    """The part of its pods' spec that says where they may go."""
    selector = {key: label_text(value) for key, value in shape["node_selector"].items()}
    if shape["pool"]:
        selector["gpu.pool"] = shape["pool"]
    return {"nodeSelector": selector, "tolerations": [*site_tolerations, *shape["tolerations"]]}


def unit_of(shape: JobShape) -> Unit:
    if shape["unit"]:
        return shape["unit"]
    return unit_by_name(shape["resource"])


def name_of(shape: JobShape) -> str:
    """Its own name, or one such as "2 nodes x 8 GPUs in train"."""
    if shape["name"]:
        return shape["name"]
    if shape["resource"] == GPU:
        each = count(shape["gpus_per_node"], "GPU")
    else:
        each = f"{shape['gpus_per_node']} {shape['resource']}"
    name = f"{count(shape['nodes'], 'node')} x {each}"
    if shape["pool"]:
        name += f" in {shape['pool']}"
    return name
