"""What train_job and tf_job make of their options, before anything is submitted."""

from __future__ import annotations

from dataclasses import dataclass, field
from typing import NamedTuple

from ..._common.findings import Finding
from ..._common.foreign import KubeObject
from ..._kube.kinds import Kind
from ..gang import Gang


class Companion(NamedTuple):
    """An object that is made for a job, in its namespace."""

    kind: Kind
    manifest: KubeObject

    @property
    def name(self) -> str:
        name: str = self.manifest["metadata"]["name"]
        return name

    @property
    def namespace(self) -> str:
        namespace: str = self.manifest["metadata"]["namespace"]
        return namespace


@dataclass
class JobPlan:
    manifest: KubeObject
    gang: Gang | None  # None if the job's runtime is missing, so that its pods are not known
    longest_suffix: int  # the characters that the controllers add to the name, to name a pod
    owned: list[Companion] = field(default_factory=list)  # made after the job, and removed with it
    findings: list[Finding] = field(default_factory=list)
