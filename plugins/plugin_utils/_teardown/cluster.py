"""Removes from Kubernetes what the collection made."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Collection

from ...module_utils._common.findings import Finding, Json
from ...module_utils._common.text import some
from ...module_utils._gpu.mig import rollout
from ...module_utils._kube import holds, kinds
from ...module_utils._kube.api import MANAGED_BY, MANAGER, Api, all_if_installed, in_parallel
from ...module_utils._kube.kinds import Kind, title_of
from ...module_utils._kube.label_plan import manager_of
from ...module_utils._kube.labels import label_nodes
from ...module_utils._kube.reconcile import ADOPTED
from ...module_utils._scheduling import scheduler_config
from ...module_utils._scheduling.checks.references import references
from ...module_utils._scheduling.jobs.status import KINDS
from ...module_utils._scheduling.jobs.submission import delete_job
from ...module_utils._scheduling.queue import gangs_in
from ...module_utils._scheduling.runtime import gang_of_runtime, jobs_using
from ...module_utils._scheduling.workload import DATASET_SCOPE
from .._nccl import quarantine

_OURS = f"{MANAGED_BY}={MANAGER},!{ADOPTED}"
_PLAIN = (
    kinds.JOB,
    kinds.SERVICE,
    kinds.POD_GROUP,
    kinds.COMMAND,
    kinds.HYPERNODE,
    kinds.SECRET,
    kinds.PRIORITY_CLASS,
)

_Needs = dict[tuple[Kind, str], list[str]]  # who uses the object of this kind and name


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
        needed = self._remove_runtimes()
        for config_map in self._ours(kinds.CONFIG_MAP):
            users = needed[kinds.CONFIG_MAP, config_map["metadata"]["name"]]
            self._remove_unless_used(kinds.CONFIG_MAP, config_map, users)
        for kind in (*_PLAIN, *([kinds.CLAIM] if self._options["checkpoints"] else [])):
            for each in self._ours(kind):
                if holds.LABEL not in each["metadata"]["labels"]:  # those go with their node
                    self._remove(kind, each)
        self._remove_queues(needed)
        restored = scheduler_config.restore(self._api, self._options, check_mode=self._check_mode)
        self.removed += ["the changes to Volcano's configuration"] * restored["changed"]
        self.findings += restored["findings"]

    def clear_nodes(self, names: Collection[str]) -> None:
        """The MIG layout stays, as removing its label would repartition the GPUs."""
        self._remove_placeholders(names)
        nodes = [node for node in self._api.each(kinds.NODE) if node["metadata"]["name"] in names]
        by_scope: dict[str, Json] = {}
        for node in nodes:
            for entry in node["metadata"].get("managedFields", []):
                if entry["manager"].startswith(manager_of("")):
                    by_scope.setdefault(entry["manager"][len(manager_of("")) :], {})[
                        node["metadata"]["name"]
                    ] = {}
        for scope, own in sorted(by_scope.items()):
            if scope != rollout.SCOPE and (
                self._options["datasets"] or not scope.startswith(DATASET_SCOPE)
            ):
                done = label_nodes(self._api, own, scope, adopt=False, check_mode=self._check_mode)
                self.removed += [f"the {scope} labels of {some(done['changed_nodes'], 4)}"] * done[
                    "changed"
                ]
                self.findings += done["findings"]
        if held := [
            node["metadata"]["name"]
            for node in nodes
            if quarantine.failed_requirement(node) is not None
        ]:
            in_parallel(
                lambda name: quarantine.move(self._api, name, "", inside=False),
                [] if self._check_mode else held,
            )
            self.removed.append(f"the quarantine of {some(held)}")
            message = f"{some(held)} failed an NCCL check, and will take pods again."
            self.findings.append(
                Finding("quarantine_lifted", message, "Cordon them if they should not.", "warning")
            )

    def _remove_placeholders(self, nodes: Collection[str]) -> None:
        selector = f"{_OURS},{holds.LABEL}"
        for job in self._api.each(kinds.JOB, labelSelector=selector):
            if holds.node_of(job["spec"]["template"]["spec"]) in nodes:
                self._remove(kinds.JOB, job)
        for pod in self._api.each(kinds.POD, labelSelector=selector):
            goes_with_its_job = bool(pod["metadata"].get("ownerReferences"))
            if holds.node_of(pod["spec"]) in nodes and not goes_with_its_job:
                self._remove(kinds.POD, pod)

    def _remove_runtimes(self) -> _Needs:
        """Returns what those that stay still need."""
        needed: _Needs = defaultdict(list)
        for kind in (kinds.CLUSTER_RUNTIME, kinds.RUNTIME):
            ours = set(map(title_of, self._ours(kind)))
            for runtime in all_if_installed(self._api, kind):
                if title_of(runtime) in ours and self._remove_unless_used(
                    kind, runtime, jobs_using(self._api, runtime)
                ):
                    continue
                gang = gang_of_runtime(runtime)
                named = {
                    each[:2]
                    for role in gang.roles
                    for each in references(role.template, gang.namespace)
                }
                for thing in (*named, (kinds.QUEUE, gang.queue or "")):
                    needed[thing].append(f"the runtime {gang.name}")
        return needed

    def _remove_queues(self, needed: _Needs) -> None:
        ours = {queue["metadata"]["name"]: queue for queue in self._ours(kinds.QUEUE)}
        parents = (
            {
                each["metadata"]["name"]: each["spec"].get("parent")
                for each in self._api.each(kinds.QUEUE)
            }
            if ours
            else {}
        )
        while ours:  # the children first
            name = next(
                (each for each in ours if each not in map(parents.get, ours)), next(iter(ours))
            )
            children = [child for child, parent in parents.items() if parent == name]
            users = [*gangs_in(self._api, name), *children, *needed[kinds.QUEUE, name]]
            if self._remove_unless_used(kinds.QUEUE, ours.pop(name), users):
                del parents[name]

    def _remove_unless_used(self, kind: Kind, thing: Json, users: list[str]) -> bool:
        if others := [user for user in users if user not in self._gone]:
            message = f"The {kind.name} {title_of(thing)} stays, as {some(others, 3)} uses it."
            self.findings.append(
                Finding("left_in_place", message, "Run again when that is gone.", "warning")
            )
        else:
            self._remove(kind, thing)
        return not others

    def _remove(self, kind: Kind, thing: Json) -> None:
        if not thing["metadata"].get("deletionTimestamp"):
            self._note(kind, thing)
            if not self._check_mode:
                self._api.delete(
                    kind, thing["metadata"]["name"], thing["metadata"].get("namespace")
                )

    def _note(self, kind: Kind, thing: Json) -> None:
        self.removed.append(f"{kind.name} {title_of(thing)}")

    def _ours(self, kind: Kind) -> list[Json]:
        metadata_only = kind in (kinds.SECRET, kinds.CONFIG_MAP)
        return all_if_installed(self._api, kind, labelSelector=_OURS, metadata_only=metadata_only)
