"""Removes from Kubernetes what the collection made."""

from __future__ import annotations

from collections.abc import Collection

from .._common.findings import Finding, Json
from .._common.text import some
from .._gpu.mig import rollout
from .._kube import kinds
from .._kube.api import MANAGED_BY, MANAGER, Api, all_if_installed, in_parallel
from .._kube.kinds import Kind, title_of
from .._kube.label_plan import manager_of
from .._kube.labels import label_nodes
from .._kube.reconcile import ADOPTED
from .._nccl import quarantine
from .._scheduling import scheduler_config
from .._scheduling.jobs.status import KINDS
from .._scheduling.jobs.submission import delete_job
from .._scheduling.queue import gangs_in
from .._scheduling.runtime import jobs_using
from .._supervisor.placeholder import LABEL as PLACEHOLDER

_OURS = f"{MANAGED_BY}={MANAGER},!{ADOPTED}"
_PLAIN = (kinds.JOB, kinds.SERVICE, kinds.POD_GROUP, kinds.COMMAND, kinds.HYPERNODE, kinds.SECRET, kinds.PRIORITY_CLASS)


class ClusterTeardown:
    def __init__(self, api: Api, options: Json, *, check_mode: bool) -> None:
        self._api, self._options, self._check_mode = api, options, check_mode
        self.removed: list[str] = []
        self.findings: list[Finding] = []
        self._gone: set[str] = set()  # the jobs and gangs, which a dry run still finds

    def remove_objects(self) -> None:
        for kind in KINDS.values():
            for job in self._ours(kind):
                self._note(kind, job)
                self._gone.add(title_of(job))
                if not self._check_mode:
                    delete_job(self._api, kind, job)
        mounted = ""
        for kind in (kinds.CLUSTER_RUNTIME, kinds.RUNTIME):
            for runtime in self._ours(kind):
                if not self._remove_unless_used(kind, runtime, jobs_using(self._api, runtime)):
                    mounted += str(runtime["spec"])
        for config_map in self._ours(kinds.CONFIG_MAP):
            if repr(config_map["metadata"]["name"]) not in mounted:
                self._remove(kinds.CONFIG_MAP, config_map)
        for kind in (*_PLAIN, *([kinds.CLAIM] if self._options["checkpoints"] else [])):
            for each in self._ours(kind):
                self._remove(kind, each)
        self._remove_queues()
        restored = scheduler_config.restore(self._api, self._options, check_mode=self._check_mode)
        self.removed += ["the changes to Volcano's configuration"] * restored["changed"]
        self.findings += restored["findings"]

    def clear_nodes(self, names: Collection[str]) -> None:
        """The MIG layout stays, as removing its label would repartition the GPUs."""
        for pod in self._api.each(kinds.POD, labelSelector=f"{_OURS},{PLACEHOLDER}"):
            if pod["spec"]["nodeName"] in names:
                self._remove(kinds.POD, pod)
        nodes = [node for node in self._api.each(kinds.NODE) if node["metadata"]["name"] in names]
        by_scope: dict[str, Json] = {}
        for node in nodes:
            for entry in node["metadata"].get("managedFields", []):
                if entry["manager"].startswith(manager_of("")):
                    by_scope.setdefault(entry["manager"][len(manager_of("")) :], {})[node["metadata"]["name"]] = {}
        for scope, own in sorted(by_scope.items()):
            if scope != rollout.SCOPE and (self._options["datasets"] or not scope.startswith("gpu-dataset-")):
                done = label_nodes(self._api, own, scope, adopt=False, check_mode=self._check_mode)
                self.removed += [f"the {scope} labels of {some(done['changed_nodes'], 4)}"] * done["changed"]
                self.findings += done["findings"]
        if held := [node["metadata"]["name"] for node in nodes if quarantine.failed_requirement(node) is not None]:
            in_parallel(
                lambda name: quarantine.move(self._api, name, "", inside=False), [] if self._check_mode else held
            )
            self.removed.append(f"the quarantine of {some(held)}")
            message = f"{some(held)} failed an NCCL check, and will take pods again."
            self.findings.append(Finding("quarantine_lifted", message, "Cordon them if they should not.", "warning"))

    def _remove_queues(self) -> None:
        ours = {queue["metadata"]["name"]: queue for queue in self._ours(kinds.QUEUE)}
        parents = (
            {each["metadata"]["name"]: each["spec"].get("parent") for each in self._api.each(kinds.QUEUE)}
            if ours
            else {}
        )
        while ours:  # the children first
            name = next((each for each in ours if each not in map(parents.get, ours)), next(iter(ours)))
            users = [*gangs_in(self._api, name), *(child for child, parent in parents.items() if parent == name)]
            if self._remove_unless_used(kinds.QUEUE, ours.pop(name), users):
                del parents[name]

    def _remove_unless_used(self, kind: Kind, thing: Json, users: list[str]) -> bool:
        if others := [user for user in users if user not in self._gone]:
            message = f"The {kind.name} {title_of(thing)} stays, as {some(others, 3)} uses it."
            self.findings.append(Finding("left_in_place", message, "Run again when that has ended.", "warning"))
        else:
            self._remove(kind, thing)
        return not others

    def _remove(self, kind: Kind, thing: Json) -> None:
        if not thing["metadata"].get("deletionTimestamp"):
            self._note(kind, thing)
            if not self._check_mode:
                self._api.delete(kind, thing["metadata"]["name"], thing["metadata"].get("namespace"))

    def _note(self, kind: Kind, thing: Json) -> None:
        self.removed.append(f"{kind.name} {title_of(thing)}")

    def _ours(self, kind: Kind) -> list[Json]:
        metadata_only = kind in (kinds.SECRET, kinds.CONFIG_MAP)
        return all_if_installed(self._api, kind, labelSelector=_OURS, metadata_only=metadata_only)
