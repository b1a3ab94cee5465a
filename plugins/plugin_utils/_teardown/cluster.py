"""Removes from Kubernetes what the collection made."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Collection, Mapping

from ...module_utils._common.findings import Finding
from ...module_utils._common.foreign import KubeObject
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
from .options import TeardownOptions

_OURS = f"{MANAGED_BY}={MANAGER},!{ADOPTED}"  # a label selector

# Objects of these kinds go without a look at who uses them.
_PLAIN_KINDS = (
    kinds.JOB,
    kinds.SERVICE,
    kinds.POD_GROUP,
    kinds.COMMAND,
    kinds.HYPERNODE,
    kinds.SECRET,
    kinds.PRIORITY_CLASS,
)

# Who uses the object of this kind and name.
_Users = defaultdict[tuple[Kind, str], list[str]]


class ClusterTeardown:
    """`removed` and `findings` grow as it works, so they hold even if a call raises FleetError."""

    def __init__(self, api: Api, options: TeardownOptions, *, check_mode: bool) -> None:
        self._api = api
        self._options = options
        self._check_mode = check_mode
        self.removed: list[str] = []
        self.findings: list[Finding] = []
        self._removed_jobs: set[str] = set()  # check mode still finds them, but they are no users

    def remove_objects(self) -> None:
        """What the whole fleet shares. A user goes before what it uses."""
        self._remove_jobs()
        users = self._remove_runtimes()
        for config_map in self._ours(kinds.CONFIG_MAP):
            its_users = users[kinds.CONFIG_MAP, _name_of(config_map)]
            self._remove_unless_used(kinds.CONFIG_MAP, config_map, its_users)
        self._remove_plain_objects()
        self._remove_queues(users)

        restored = scheduler_config.restore(self._api, self._options, check_mode=self._check_mode)
        if restored["changed"]:
            self.removed.append("the changes to Volcano's configuration")
        self.findings += restored["findings"]

    def clear_nodes(self, names: Collection[str]) -> None:
        """What belongs to these Nodes: placeholders, labels and a quarantine."""
        self._remove_placeholders(names)
        nodes = [node for node in self._api.each(kinds.NODE) if _name_of(node) in names]
        self._remove_labels(nodes)
        self._lift_quarantine(nodes)

    def _remove_jobs(self) -> None:
        for kind in KINDS.values():
            for job in self._ours(kind):
                self._note(kind, job)
                self._removed_jobs.add(title_of(job))
                if not self._check_mode:
                    delete_job(self._api, kind, job)

    def _remove_runtimes(self) -> _Users:
        """Returns what is used by those that stay, ours and others'."""
        users: _Users = defaultdict(list)
        for kind in (kinds.CLUSTER_RUNTIME, kinds.RUNTIME):
            ours = set(map(title_of, self._ours(kind)))
            for runtime in all_if_installed(self._api, kind):
                is_removed = False
                if title_of(runtime) in ours:
                    jobs = jobs_using(self._api, runtime)
                    is_removed = self._remove_unless_used(kind, runtime, jobs)
                if not is_removed:
                    _add_as_user(runtime, users)
        return users

    def _remove_plain_objects(self) -> None:
        plain_kinds = list(_PLAIN_KINDS)
        if self._options["checkpoints"]:
            plain_kinds.append(kinds.CLAIM)
        for kind in plain_kinds:
            for thing in self._ours(kind):
                if holds.LABEL not in thing["metadata"]["labels"]:  # those go with their Node
                    self._remove(kind, thing)

    def _remove_queues(self, users: _Users) -> None:
        ours = {_name_of(queue): queue for queue in self._ours(kinds.QUEUE)}
        if not ours:
            return
        parent_of = {}
        for queue in self._api.each(kinds.QUEUE):
            parent_of[_name_of(queue)] = queue["spec"].get("parent")
        while ours:
            name = _childless_first(ours, parent_of)
            children = [child for child, parent in parent_of.items() if parent == name]
            its_users = [*gangs_in(self._api, name), *children, *users[kinds.QUEUE, name]]
            if self._remove_unless_used(kinds.QUEUE, ours.pop(name), its_users):
                del parent_of[name]

    def _remove_placeholders(self, nodes: Collection[str]) -> None:
        selector = f"{_OURS},{holds.LABEL}"
        for job in self._api.each(kinds.JOB, labelSelector=selector):
            if holds.node_of(job["spec"]["template"]["spec"]) in nodes:
                self._remove(kinds.JOB, job)
        for pod in self._api.each(kinds.POD, labelSelector=selector):
            goes_with_its_job = bool(pod["metadata"].get("ownerReferences"))
            if holds.node_of(pod["spec"]) in nodes and not goes_with_its_job:
                self._remove(kinds.POD, pod)

    def _remove_labels(self, nodes: list[KubeObject]) -> None:
        for scope, names in sorted(_nodes_by_label_scope(nodes).items()):
            if scope == rollout.SCOPE:  # without the MIG label, the GPUs would be repartitioned
                continue
            if scope.startswith(DATASET_SCOPE) and not self._options["datasets"]:
                continue
            no_labels: dict[str, dict[str, str]] = {name: {} for name in names}
            outcome = label_nodes(
                self._api, no_labels, scope, adopt=False, check_mode=self._check_mode
            )
            if outcome["changed"]:
                self.removed.append(f"the {scope} labels of {some(outcome['changed_nodes'], 4)}")
            self.findings += outcome["findings"]

    def _lift_quarantine(self, nodes: list[KubeObject]) -> None:
        quarantined = {}  # with the checks that each has failed
        for node in nodes:
            failed = quarantine.failed_checks(node)
            if failed:
                quarantined[_name_of(node)] = failed
        if not quarantined:
            return

        def lift(name: str) -> None:
            for check in quarantined[name]:
                update = quarantine.move(self._api, name, "", check, inside=False)
                self.findings.extend(update.findings)

        if not self._check_mode:
            in_parallel(lift, quarantined)
        self.removed.append(f"the quarantine of {some(quarantined)}")
        message = f"{some(quarantined)} failed a check, and will take pods again."
        fix = "Cordon them if they should not."
        self.findings.append(Finding("quarantine_lifted", message, fix, "warning"))

    def _remove_unless_used(self, kind: Kind, thing: KubeObject, users: list[str]) -> bool:
        """Returns whether it went."""
        remaining = [user for user in users if user not in self._removed_jobs]
        if remaining:
            message = f"The {kind.name} {title_of(thing)} stays, as {some(remaining, 3)} uses it."
            fix = "Run again when that is gone."
            self.findings.append(Finding("left_in_place", message, fix, "warning"))
            return False
        self._remove(kind, thing)
        return True

    def _remove(self, kind: Kind, thing: KubeObject) -> None:
        metadata = thing["metadata"]
        if metadata.get("deletionTimestamp"):  # it is going already
            return
        self._note(kind, thing)
        if not self._check_mode:
            self._api.delete(kind, metadata["name"], metadata.get("namespace"))

    def _note(self, kind: Kind, thing: KubeObject) -> None:
        self.removed.append(f"{kind.name} {title_of(thing)}")

    def _ours(self, kind: Kind) -> list[KubeObject]:
        metadata_only = kind in (kinds.SECRET, kinds.CONFIG_MAP)
        return all_if_installed(self._api, kind, labelSelector=_OURS, metadata_only=metadata_only)


def _add_as_user(runtime: KubeObject, users: _Users) -> None:
    """Of its queue, and of each object that its pods name."""
    gang = gang_of_runtime(runtime)
    used = {(kinds.QUEUE, gang.queue or "")}
    for role in gang.roles:
        for kind, name, _namespace in references(role.template, gang.namespace):
            used.add((kind, name))
    for kind_and_name in used:
        users[kind_and_name].append(f"the runtime {gang.name}")


def _childless_first(queues: Collection[str], parent_of: Mapping[str, str | None]) -> str:
    """One of these queues that is the parent of none of them, or else the first."""
    parents = {parent_of.get(queue) for queue in queues}
    for queue in queues:
        if queue not in parents:
            return queue
    return next(iter(queues))


def _nodes_by_label_scope(nodes: list[KubeObject]) -> dict[str, list[str]]:
    """Each scope sets its labels under a field manager of its own, which the Node records."""
    prefix = manager_of("")
    by_scope = defaultdict(list)
    for node in nodes:
        for entry in node["metadata"].get("managedFields", []):
            if entry["manager"].startswith(prefix):
                by_scope[entry["manager"].removeprefix(prefix)].append(_name_of(node))
    return by_scope


def _name_of(thing: KubeObject) -> str:
    name: str = thing["metadata"]["name"]
    return name
