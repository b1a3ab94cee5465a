"""The options of gpu_burn_check. The module's documentation says what each means."""

from __future__ import annotations

from typing import Final, cast

from ...module_utils._burn.settings import Device
from ...module_utils._common.findings import FleetError
from ...module_utils._common.foreign import AnsibleData
from ...module_utils._kube.networks import HOST_DEVICE, NETWORKS
from ...module_utils._kube.pods import FabricOptions, PlainPodOptions
from .._common.fleet import Fleet
from .._nccl.options import CheckOptions, LaunchOptions

_AT_LEAST_ONE: Final = ("seconds", "timeout", "pull_timeout", "max_parallel")
_PERCENTAGES: Final = ("min_coverage_percent", "max_quarantine_percent")
_MOST_SECONDS = 12 * 3600  # all samples come in one log, and a kubelet keeps 10 MiB of that

# What gpufleet_pod and gpufleet_nccl say of getting PyTorch onto a host holds here too.
_INHERITED = (
    "annotations",
    "env",
    "host_mounts",
    "image",
    "image_pull_secrets",
    "launcher",
    "namespace",
    "priority_class",
    "privileged",
    "pull_timeout",
    "queue",
    "resource_claims",
    "runtime_class",
    "tolerations",
    "torchrun",
)
_FABRIC_ANNOTATIONS = (NETWORKS, "networking.gke.io/")

_NO_FABRIC = FabricOptions(
    network_attachment=None,
    rdma_resource=HOST_DEVICE,
    rdma_per_node=0,
    host_network=False,
    huge_pages=None,
    extra_resources={},
    nccl_topo_file=None,
    nccl_topo_config_map=None,
)


class BurnOptions(CheckOptions, PlainPodOptions):
    seconds: int
    device: Device


def require_in_range(options: BurnOptions) -> None:
    """Raises FleetError for what the argument spec cannot refuse."""
    for name in _AT_LEAST_ONE:
        if options[name] < 1:
            raise FleetError("bad_option", f"{name} is {options[name]}.", "Give 1 or more.")
    if options["seconds"] > _MOST_SECONDS:
        fix = f"Give at most {_MOST_SECONDS}. For a longer burn, run the check again."
        raise FleetError("bad_option", f"seconds is {options['seconds']}.", fix)
    for share in _PERCENTAGES:
        if not 0 <= options[share] <= 100:
            raise FleetError("bad_option", f"{share} is {options[share]:g}.", "Give 0 to 100.")


def for_launchers(options: BurnOptions) -> LaunchOptions:
    timeout = options["timeout"] + options["seconds"]
    return cast(LaunchOptions, {**options, **_NO_FABRIC, "timeout": timeout})


def from_inventory(fleet: Fleet) -> AnsibleData:
    """The options that a task gets unless it gives them. They are not checked yet."""
    options: AnsibleData = dict(fleet.output_dir("burn"))
    if not fleet.has_kubernetes():
        options["launcher"] = "ssh"
    shared = {**fleet.settings("gpufleet_pod"), **fleet.settings("gpufleet_nccl")}
    options.update({name: shared[name] for name in _INHERITED if name in shared})
    _leave_out_the_fabric(options)
    return {**options, **fleet.settings("gpufleet_burn")}


def _leave_out_the_fabric(options: AnsibleData) -> None:
    """A value of the wrong type stays, for the validation to name."""
    annotations = options.get("annotations")
    if isinstance(annotations, dict):
        kept = [key for key in annotations if not str(key).startswith(_FABRIC_ANNOTATIONS)]
        options["annotations"] = {key: annotations[key] for key in kept}
    claims = options.get("resource_claims")
    if isinstance(claims, list) and all(isinstance(claim, dict) for claim in claims):
        options["resource_claims"] = [claim for claim in claims if claim.get("gpus")]
