"""The resource under which nodes offer a MIG profile, which depends on their strategy."""

from __future__ import annotations

import re

from .._common.findings import FleetError, Json
from .._common.text import some
from .._kube.placement import allocatable_of, labels_of
from .._kube.pods import GPU

PRODUCT = "nvidia.com/gpu.product"

_IN_PRODUCT = re.compile(r"-MIG-(\d.*?)(?:-SHARED)?$")


def offers(node: Json) -> dict[str, str]:
    """The node's profiles, each with its resource."""
    labels, present = (
        labels_of(node),
        [name for name, number in allocatable_of(node).items() if number],
    )
    found = {
        name[len("nvidia.com/mig-") :].removesuffix(".shared"): name
        for name in present
        if "/mig-" in name
    }
    in_product = _IN_PRODUCT.search(labels.get(PRODUCT, ""))
    by_our_label = (
        labels.get("gpu.mig.profile") if labels.get("nvidia.com/mig.strategy") == "single" else None
    )
    if profile := (in_product[1] if in_product else by_our_label):
        found[profile] = (
            f"{GPU}.shared" if f"{GPU}.shared" in present else GPU
        )  # also while its device plugin is down
    return found


def resource_for(profile: str, nodes: list[Json]) -> tuple[str, list[str]]:
    """For these nodes: the resource, and if it is also that of whole GPUs, the products that tell the slices apart."""
    profile = profile.replace("+", ".")
    offering = [node for node in nodes if profile in offers(node)]
    resources = sorted({offers(node)[profile] for node in offering})
    if len(resources) > 1:
        message = f"The selected nodes offer {profile} both as {some(resources)}, as their MIG strategies differ."
        raise FleetError("mig_strategy", message, "Select on nvidia.com/mig.strategy.")
    if not resources:
        return f"nvidia.com/mig-{profile}", []  # the checks say what is offered instead
    products = sorted({labels_of(node).get(PRODUCT, "") for node in offering} - {""})
    return resources[0], products if resources[0].startswith(GPU) else []
