"""The probe's pod for one Node: its devices, its size, and the user's patch."""

from __future__ import annotations

from ...module_utils._common.findings import FleetError
from ...module_utils._common.foreign import KubeObject
from ...module_utils._kube.networks import EFA, HOST_DEVICE, Definitions, attachments_in, is_rdma
from ...module_utils._kube.patch import merged
from ...module_utils._kube.placement import REQUIRED, allocatable_of
from ...module_utils._kube.pods import GPU, pod_template, rdma_request, without_empty
from ...module_utils._kube.quantity import MILLI, shown
from ...module_utils._kube.requests import Amounts
from ...module_utils._kube.wiring import Wiring, attachments_by_resource, wire
from . import quarantine
from .options import LaunchOptions
from .outcome import Target
from .settings import image_for

CONTAINER = "probe"
PROGRAM = "GPUFLEET_PROBE_PROGRAM"  # the variable that has the bundle

_UNPACK_AND_RUN = (
    "import base64, os, sys; "
    "path = '/dev/shm/probe.pyz'; "
    "file = open(path, 'wb'); "
    f"file.write(base64.b64decode(os.environ.pop('{PROGRAM}'))); "
    "file.close(); "
    "os.execv(sys.executable, [sys.executable, path])"
)
# Suspects are often out of service already.
_TOLERATED = (
    {"key": "node.kubernetes.io/unschedulable", "operator": "Exists"},
    {"key": quarantine.TAINT, "operator": "Exists"},
)

_GIB = 2**30 * MILLI
_REQUEST_OF_A_RANK: Amounts = {"cpu": MILLI // 2, "memory": 2 * _GIB}
_LIMIT_OF_A_RANK: Amounts = {"cpu": 3 * MILLI, "memory": 8 * _GIB}
_REQUESTS_TO_A_NODE = 4  # so that it fits on a small Node, beside its DaemonSets


def probe_template(
    target: Target,
    node: KubeObject,
    options: LaunchOptions,
    definitions: Definitions,
    *,
    with_limits: bool,
) -> KubeObject:
    """All but what differs between probes. Limits can slow it, so only some namespaces get them."""
    allocatable = allocatable_of(node)
    wiring = _wiring(target, allocatable, options, definitions)
    env = {}
    if EFA in wiring.devices and not options["huge_pages"]:
        env["FI_EFA_USE_HUGE_PAGE"] = "0"  # a pod may use only the huge pages that it requests
    container = {
        "name": CONTAINER,
        "image": image_for(target, options),
        "command": ["python3", "-c", _UNPACK_AND_RUN],
    }
    size = without_empty({"cpu": options["cpu"], "memory": options["memory"]})
    template = pod_template(options, container, {GPU: target.gpus, **size}, env, wiring)

    resources = template["spec"]["containers"][0]["resources"]
    for resource, of_a_rank in _REQUEST_OF_A_RANK.items():
        on_node = allocatable.get(resource, 0)
        request = min(of_a_rank * target.ranks, on_node // _REQUESTS_TO_A_NODE)
        resources["requests"].setdefault(resource, _quantity(resource, request))
        if with_limits:
            limit = min(_LIMIT_OF_A_RANK[resource] * target.ranks, on_node)
            resources["limits"].setdefault(resource, _quantity(resource, limit))

    template["spec"].update(automountServiceAccountToken=False, enableServiceLinks=False)
    template = {"metadata": {}, "spec": {}, **merged(template, options["pod_patch"])}
    container_of(template["spec"])  # a patch may have replaced it
    _pin(template["spec"], target.node)
    return template


def container_of(spec: KubeObject) -> KubeObject:
    """The probe's own, wherever a patch or a webhook has put its sidecars."""
    containers: list[KubeObject] = spec.get("containers", [])
    for container in containers:
        if isinstance(container, dict) and container.get("name") == CONTAINER:
            return container
    message = f"After pod_patch, the pod has no container named {CONTAINER}."
    raise FleetError("bad_option", message, "Give each container in it a name of its own.")


def _wiring(
    target: Target, allocatable: Amounts, options: LaunchOptions, definitions: Definitions
) -> Wiring:
    """What the options leave open follows the Node."""
    request = rdma_request(options)
    if request.resource == HOST_DEVICE and HOST_DEVICE not in allocatable:
        attached = attachments_by_resource(attachments_in(request.networks), definitions)
        candidates = list(attached) or list(filter(is_rdma, allocatable))
        if len(candidates) == 1:
            request = request._replace(resource=candidates[0])

    if options["rdma_per_node"] is None:
        devices = allocatable.get(request.resource, 0) // MILLI
        if request.resource != EFA:
            # A plugin that shares adapters among many pods advertises hundreds.
            devices = min(devices, max(target.gpus, len(target.ports)))
        request = request._replace(devices=devices)
    return wire(request, definitions, lambda resource: resource in allocatable)


def _quantity(resource: str, thousandths: int) -> str:
    if resource == "memory":
        thousandths -= thousandths % (2**20 * MILLI)  # to whole MiB
    return shown(thousandths)


def _pin(spec: KubeObject, node: str) -> None:
    """To the Node that it is to judge, for one try, whatever a patch says."""
    # Unlike nodeName, an affinity goes through the scheduler, which accounts for the GPUs.
    is_the_node = {"key": "metadata.name", "operator": "In", "values": [node]}
    selector = {"nodeSelectorTerms": [{"matchFields": [is_the_node]}]}
    spec["affinity"] = {"nodeAffinity": {REQUIRED: selector}}
    spec.pop("nodeSelector", None)
    spec.pop("nodeName", None)
    spec["tolerations"] = [*spec.get("tolerations", []), *_TOLERATED]
    spec.update(restartPolicy="Never", terminationGracePeriodSeconds=2)
