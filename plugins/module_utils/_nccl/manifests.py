"""The Kubernetes objects of one probe: a Job pinned to each node, and a headless Service to find rank 0 by."""

from __future__ import annotations

import json

from .._common.findings import Json
from .._kube.api import MANAGED_BY, MANAGER
from .._kube.kinds import JOB, SERVICE
from .._kube.pods import GPU, pod_template
from .outcome import Target
from .probe.main import SETTINGS

PROBE_LABEL = "gpufleet.ops/probe"
MASTER_PORT = 29500

_PROGRAM = "GPUFLEET_PROBE_PROGRAM"
_UNPACK_AND_RUN = (
    "import base64, os, sys; path = '/dev/shm/probe.pyz'; "
    f"file = open(path, 'wb'); file.write(base64.b64decode(os.environ.pop('{_PROGRAM}'))); file.close(); "
    "os.execv(sys.executable, [sys.executable, path])"
)


def job(probe: str, name: str, target: Target, settings: Json, program: str, options: Json) -> Json:
    container = {"name": "probe", "image": options["image"], "command": ["python3", "-c", _UNPACK_AND_RUN]}
    cordoned = {"key": "node.kubernetes.io/unschedulable", "operator": "Exists"}  # suspects often are
    template = pod_template(
        {**options, "rdma_per_node": target.rdma, "tolerations": [cordoned, *options["tolerations"]]},
        container,
        {GPU: target.gpus},
        {SETTINGS: json.dumps(settings), _PROGRAM: program},
    )
    template["metadata"]["labels"] = _labels(probe)
    # Through the scheduler, unlike nodeName, so that the GPUs are accounted for.
    on_node = {"matchFields": [{"key": "metadata.name", "operator": "In", "values": [target.node]}]}
    template["spec"].update(
        hostname=name,
        subdomain=probe,
        affinity={"nodeAffinity": {"requiredDuringSchedulingIgnoredDuringExecution": {"nodeSelectorTerms": [on_node]}}},
        automountServiceAccountToken=False,
        enableServiceLinks=False,
        terminationGracePeriodSeconds=2,
    )
    spec = {"backoffLimit": 0, "ttlSecondsAfterFinished": 120, "template": template}
    return JOB.manifest({"name": name, "namespace": options["namespace"], "labels": _labels(probe)}, spec=spec)


def with_deadline(manifest: Json, seconds: float) -> Json:
    """Kubernetes itself ends the Job then, whatever has become of the controller."""
    return {**manifest, "spec": {**manifest["spec"], "activeDeadlineSeconds": int(seconds)}}


def service(probe: str, namespace: str, jobs: list[Json]) -> Json:
    owners = [
        {"apiVersion": JOB.api_version, "kind": JOB.name, "name": each["name"], "uid": each["uid"]}
        for each in (job["metadata"] for job in jobs)
    ]
    return SERVICE.manifest(
        {"name": probe, "namespace": namespace, "labels": _labels(probe), "ownerReferences": owners},
        spec={"clusterIP": "None", "publishNotReadyAddresses": True, "selector": {PROBE_LABEL: probe}},
    )


def _labels(probe: str) -> Json:
    return {MANAGED_BY: MANAGER, PROBE_LABEL: probe}
