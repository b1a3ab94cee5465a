"""The resource under which nodes offer a MIG profile, which depends on their strategy.

With the mixed strategy it is nvidia.com/mig-PROFILE. With the single one it is nvidia.com/gpu, and
only a label tells the slices from whole GPUs.
"""

from __future__ import annotations

import re
from typing import NamedTuple

from .._common.findings import FleetError
from .._common.foreign import KubeObject
from .._common.text import some
from .._kube.placement import allocatable_of, labels_of
from .._kube.pods import GPU

PRODUCT = "nvidia.com/gpu.product"

_MIXED_PREFIX = "nvidia.com/mig-"
_SHARED = ".shared"  # ends the name of a resource that is time-sliced
_PROFILE_IN_PRODUCT = re.compile(r"-MIG-(\d.*?)(?:-SHARED)?$")


class GpuResource(NamedTuple):
    name: str
    # The values of the PRODUCT label that a pod must select, so as not to get a whole GPU.
    products: list[str]


def is_slice(resource: str) -> bool:
    """Whether the resource's own name says so, as under the mixed strategy."""
    return "/mig-" in resource


def offers(node: KubeObject) -> dict[str, str]:
    """The node's profiles, each with its resource."""
    advertised = [name for name, amount in allocatable_of(node).items() if amount]
    resources = {}
    for resource in filter(is_slice, advertised):
        profile = resource[len(_MIXED_PREFIX) :].removesuffix(_SHARED)
        resources[profile] = resource

    # The labels stay while the device plugin is down, and so does this offer.
    single_profile = _single_profile(labels_of(node))
    if single_profile:
        resources[single_profile] = GPU
        if GPU + _SHARED in advertised:
            resources[single_profile] = GPU + _SHARED
    return resources


def resource_for(profile: str, nodes: list[KubeObject]) -> GpuResource:
    """What to ask these nodes for. Raises FleetError if their strategies differ."""
    profile = profile.replace("+", ".")
    resources = set()
    products = set()
    for node in nodes:
        resource = offers(node).get(profile)
        if resource is None:
            continue
        resources.add(resource)
        product = labels_of(node).get(PRODUCT)
        if product:
            products.add(product)

    if not resources:
        return GpuResource(_MIXED_PREFIX + profile, [])  # the checks say what is offered instead
    if len(resources) > 1:
        message = (
            f"The selected nodes offer {profile} both as {some(sorted(resources))}, "
            "as their MIG strategies differ."
        )
        raise FleetError("mig_strategy", message, "Select on nvidia.com/mig.strategy.")
    (resource,) = resources
    if resource.startswith(GPU):
        return GpuResource(resource, sorted(products))
    return GpuResource(resource, [])


def _single_profile(labels: dict[str, str]) -> str | None:
    """The profile of a node with the single strategy: by NVIDIA's label, or else by ours."""
    in_product = _PROFILE_IN_PRODUCT.search(labels.get(PRODUCT, ""))
    if in_product:
        return in_product[1]
    if labels.get("nvidia.com/mig.strategy") == "single":
        return labels.get("gpu.mig.profile")
    return None
