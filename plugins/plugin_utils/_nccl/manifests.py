"""The Kubernetes objects of one probe: a Job pinned to each node, a Service to find rank 0 by, and a gang."""

from __future__ import annotations

import json
from dataclasses import dataclass

from ...module_utils._common.findings import Json
from ...module_utils._kube.api import MANAGED_BY, MANAGER
from ...module_utils._kube.kinds import JOB, POD_GROUP, SERVICE
from ...module_utils._kube.pods import GPU, pod_template
from ...module_utils._nccl.probe.main import SETTINGS
from ...module_utils._scheduling.gang import GROUP_NAME
from . import quarantine
from .outcome import Target, Trial

CHECK_LABEL = "gpufleet.ops/check"
MASTER_PORT = 29500

_PROBE_LABEL = "gpufleet.ops/probe"
_PROGRAM = "GPUFLEET_PROBE_PROGRAM"
_UNPACK_AND_RUN = (
    "import base64, os, sys; path = '/dev/shm/probe.pyz'; "
    f"file = open(path, 'wb'); file.write(base64.b64decode(os.environ.pop('{_PROGRAM}'))); file.close(); "
    "os.execv(sys.executable, [sys.executable, path])"
)
# Suspects are often out of service already.
_TOLERATED = [
    {"key": key, "operator": "Exists"}
    for key in ("node.kubernetes.io/unschedulable", quarantine.TAINT)
]


@dataclass(frozen=True)
class Probe:
    check: str
    name: str
    options: Json

    def job(self, name: str, target: Target, settings: Json, program: str) -> Json:
        options = self.options
        template = pod_template(
            {
                **options,
                "rdma_per_node": target.rdma,
                "tolerations": [*_TOLERATED, *options["tolerations"]],
            },
            {
                "name": "probe",
                "image": options["image"],
                "command": ["python3", "-c", _UNPACK_AND_RUN],
            },
            {GPU: target.gpus},
            {SETTINGS: json.dumps(settings), _PROGRAM: program},
        )
        template["metadata"]["labels"] = self._labels()
        # Through the scheduler, unlike nodeName, so that the GPUs are accounted for.
        on_node = {
            "nodeSelectorTerms": [
                {
                    "matchFields": [
                        {"key": "metadata.name", "operator": "In", "values": [target.node]}
                    ]
                }
            ]
        }
        template["spec"].update(
            hostname=name,
            subdomain=self.name,
            affinity={"nodeAffinity": {"requiredDuringSchedulingIgnoredDuringExecution": on_node}},
            automountServiceAccountToken=False,
            enableServiceLinks=False,
            terminationGracePeriodSeconds=2,
        )
        if options["queue"]:
            template["spec"]["schedulerName"] = "volcano"
            template["metadata"]["annotations"][GROUP_NAME] = self.name
        spec = {
            "backoffLimit": 0,
            "ttlSecondsAfterFinished": options["timeout"],
            "template": template,
        }
        return JOB.manifest(
            {"name": name, "namespace": options["namespace"], "labels": self._labels()}, spec=spec
        )

    def service(self, jobs: list[Json]) -> Json:
        spec = {
            "clusterIP": "None",
            "publishNotReadyAddresses": True,
            "selector": {_PROBE_LABEL: self.name},
        }
        return SERVICE.manifest(self._owned_by(jobs), spec=spec)

    def pod_group(self, jobs: list[Json], trial: Trial) -> Json:
        needs = {
            GPU: sum(each.gpus for each in trial.targets),
            self.options["rdma_resource"]: sum(each.rdma for each in trial.targets),
        }
        spec = {
            "queue": self.options["queue"],
            "minMember": len(jobs),
            "minResources": {name: number for name, number in needs.items() if number},
            "priorityClassName": self.options["priority_class"],
        }
        return POD_GROUP.manifest(self._owned_by(jobs), spec=spec)

    def _owned_by(self, jobs: list[Json]) -> Json:
        owners = [
            {
                "apiVersion": JOB.api_version,
                "kind": JOB.name,
                "name": each["name"],
                "uid": each["uid"],
            }
            for each in (job["metadata"] for job in jobs)
        ]
        return {
            "name": self.name,
            "namespace": self.options["namespace"],
            "labels": self._labels(),
            "ownerReferences": owners,
        }

    def _labels(self) -> Json:
        return {MANAGED_BY: MANAGER, CHECK_LABEL: self.check, _PROBE_LABEL: self.name}


def with_deadline(job: Json, seconds: float) -> Json:
    """Kubernetes itself ends the Job then, whatever has become of the controller."""
    return {**job, "spec": {**job["spec"], "activeDeadlineSeconds": int(seconds)}}
