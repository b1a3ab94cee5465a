"""The Kubernetes objects of one probe.

A Job is pinned to each node, a Service lets the pods find rank 0, and a PodGroup makes them a gang.
"""

from __future__ import annotations

import copy
import json
from collections.abc import Mapping
from dataclasses import dataclass

from ...module_utils._common.foreign import KubeObject
from ...module_utils._kube.api import MANAGED_BY, MANAGER
from ...module_utils._kube.kinds import JOB, POD_GROUP, SERVICE
from ...module_utils._kube.pods import literal
from ...module_utils._kube.quantity import shown
from ...module_utils._kube.requests import requests_of, total
from ...module_utils._nccl.probe.settings import SETTINGS
from ...module_utils._scheduling.gang import GROUP_NAME
from .options import LaunchOptions
from .outcome import Target, Trial
from .probe_pod import PROGRAM, container_of

CHECK_LABEL = "gpufleet.ops/check"

_PROBE_LABEL = "gpufleet.ops/probe"


@dataclass(frozen=True)
class Probe:
    check: str  # the value of CHECK_LABEL, which all probes of one check share
    name: str  # of its Service and its PodGroup
    options: LaunchOptions
    templates: Mapping[str, KubeObject]  # by host, from probe_template

    def job(
        self, name: str, target: Target, settings: Mapping[str, object], program: str
    ) -> KubeObject:
        """Its one pod has `name` as its name in the Service."""
        template = copy.deepcopy(self.templates[target.host])
        env = container_of(template["spec"]).setdefault("env", [])
        env.append({"name": SETTINGS, "value": literal(json.dumps(settings))})
        env.append({"name": PROGRAM, "value": program})
        metadata = template["metadata"]
        metadata.setdefault("labels", {}).update(self._labels())
        template["spec"].update(
            hostname=name, subdomain=self.name, priorityClassName=self.options["priority_class"]
        )
        if self.options["queue"]:
            template["spec"]["schedulerName"] = "volcano"
            metadata.setdefault("annotations", {})[GROUP_NAME] = self.name
        spec = {
            "backoffLimit": 0,
            "ttlSecondsAfterFinished": self.options["timeout"],
            "template": template,
        }
        return JOB.manifest(self._metadata(name), spec=spec)

    def service(self, jobs: list[KubeObject]) -> KubeObject:
        """`jobs` are as the API server returned them. The Service goes when they do."""
        spec = {
            "clusterIP": "None",
            "publishNotReadyAddresses": True,
            "selector": {_PROBE_LABEL: self.name},
        }
        return SERVICE.manifest(self._metadata_owned_by(jobs), spec=spec)

    def pod_group(self, jobs: list[KubeObject], trial: Trial) -> KubeObject:
        needs = total(requests_of(self.templates[host]["spec"]) for host in trial.hosts)
        spec = {
            "queue": self.options["queue"],
            "minMember": len(jobs),
            "minResources": {resource: shown(amount) for resource, amount in needs.items()},
            "priorityClassName": self.options["priority_class"],
        }
        return POD_GROUP.manifest(self._metadata_owned_by(jobs), spec=spec)

    def _metadata(self, name: str) -> KubeObject:
        return {"name": name, "namespace": self.options["namespace"], "labels": self._labels()}

    def _metadata_owned_by(self, jobs: list[KubeObject]) -> KubeObject:
        metadata = self._metadata(self.name)
        metadata["ownerReferences"] = [_reference_to(job) for job in jobs]
        return metadata

    def _labels(self) -> dict[str, str]:
        return {MANAGED_BY: MANAGER, CHECK_LABEL: self.check, _PROBE_LABEL: self.name}


def with_deadline(job: KubeObject, seconds: float) -> KubeObject:
    """Kubernetes itself ends the Job then, whatever has become of the controller."""
    spec = {**job["spec"], "activeDeadlineSeconds": int(seconds)}
    return {**job, "spec": spec}


def _reference_to(job: KubeObject) -> KubeObject:
    return {
        "apiVersion": JOB.api_version,
        "kind": JOB.name,
        "name": job["metadata"]["name"],
        "uid": job["metadata"]["uid"],
    }
