"""From the results that the roles registered in check mode, to what they would have changed."""

from __future__ import annotations

import posixpath
from collections import ChainMap, defaultdict
from collections.abc import Iterable, Iterator, Mapping

from ...module_utils._common.foreign import AnsibleData, HostVariables, KubeObject
from ...module_utils._gpu.labels import legal_value
from ...module_utils._kube.kinds import CLAIM, CONFIG_MAP, NAMESPACE, QUEUE, SECRET, Kind
from ...module_utils._kube.nodes import node_name
from ...module_utils._kube.reconcile import labelled
from ...module_utils._scheduling.options import VOLCANO_OPTIONS
from ...module_utils._scheduling.planned import Planned
from ...module_utils._scheduling.workload import DATASET_LABEL

_LABEL_RESULTS = ("gpu_node_labelled", "gpu_node_marked")
_DEFAULT_NAMESPACE = "default"
_UNKNOWN_VERSION = "planned"  # check mode reads no dataset, so it has no digest


def planned_changes(
    hosts: Mapping[str, HostVariables],
    queues: Iterable[AnsibleData],
    tf_jobs: Iterable[AnsibleData],
) -> Planned:
    """`queues` and `tf_jobs` are the entries that a loop which is still going has been through."""
    planned = Planned(objects=[], removed=[], labels=_dataset_labels(hosts), repartitioned=[])
    # The tasks for the cluster run once, and every host gets their results.
    results: HostVariables = next(iter(hosts.values()), {})

    planned["repartitioned"] = _repartitioned(hosts.values())
    for name in _LABEL_RESULTS:
        for diff in _diffs(results.get(name, {})):
            labels = planned["labels"].setdefault(diff["after_header"], {})
            labels.update(dict.fromkeys(diff["before"]))
            labels.update(diff["after"])

    for name in results.get("scheduling_namespaces_result", {}).get("created", []):
        planned["objects"].append(_placeholder(NAMESPACE, name))
    planned["objects"] += _volcano_configuration(results)
    topology = results.get("scheduling_topology_result", {})
    planned["objects"] += topology.get("hypernodes", [])
    planned["removed"] += _removed(topology, None)

    for queue in queues:
        if queue.get("name") and queue.get("state") != "absent":
            planned["objects"].append(_placeholder(QUEUE, queue["name"]))
    for result in _changed_items(results.get("scheduling_queues_result", {})):
        _add_queue(planned, result)
    for result in _changed_items(results.get("scheduling_runtimes_result", {})):
        _add_runtime(planned, result)
    for job in tf_jobs:
        planned["objects"] += _made_for(job)
    return planned


def _repartitioned(hosts: Iterable[HostVariables]) -> list[str]:
    nodes = set()
    for variables in hosts:
        nodes.update(variables.get("gpu_node_partitioned", {}).get("changed_nodes", []))
    return sorted(nodes)


def _dataset_labels(hosts: Mapping[str, HostVariables]) -> dict[str, dict[str, str | None]]:
    """If any host would stage a dataset, all that declare it would end with the same version."""
    holders = defaultdict(list)
    changing = set()
    labels: dict[str, dict[str, str | None]] = defaultdict(dict)
    for host, variables in hosts.items():
        node = node_name(host, variables)
        for entry, result in _staged(variables):
            name = str(entry.get("name") or posixpath.basename(result["dest"]))
            label = DATASET_LABEL + legal_value(name)
            if entry.get("state") == "absent":
                labels[node][label] = None
                continue
            holders[label].append(node)
            if result["changed"]:
                changing.add(label)

    for label in changing:
        for node in holders[label]:
            labels[node][label] = _UNKNOWN_VERSION
            labels[node][f"machine.{label}"] = None  # it would be this machine's
    return dict(labels)


def _staged(variables: HostVariables) -> Iterator[tuple[Mapping[str, object], AnsibleData]]:
    """Each of a host's datasets that the role came to and that gets a label, with its result."""
    results = {result["dest"]: result for result in variables.get("datasets_results", [])}
    if not results:
        return
    shared = variables.get("gpufleet_staging", {})
    for declared in variables.get("gpufleet_datasets", []):
        entry = ChainMap(declared, shared)  # a merge would evaluate the options that are not read
        result = results.get(posixpath.normpath(entry["dest"]))
        if result and entry.get("label") is not False:
            yield entry, result


def _volcano_configuration(results: HostVariables) -> Iterator[KubeObject]:
    for diff in _diffs(results.get("scheduling_volcano_result", {})):
        options = {
            "volcano_namespace": VOLCANO_OPTIONS["volcano_namespace"]["default"],
            **results.get("gpufleet_volcano_location", {}),
            **results.get("gpufleet_volcano", {}),
        }
        metadata = {"name": diff["after_header"], "namespace": options["volcano_namespace"]}
        yield CONFIG_MAP.manifest(metadata, data={"volcano-scheduler.conf": diff["after"]})


def _add_queue(planned: Planned, result: AnsibleData) -> None:
    planned["removed"] += _removed(result, None)
    if "queue" not in result:
        return
    queue = dict(result["queue"])
    state = result["item"].get("state")
    if state in ("open", "closed"):  # Volcano's controller would see to that
        queue["status"] = {**queue.get("status", {}), "state": state.title()}
    planned["objects"].append(queue)


def _add_runtime(planned: Planned, result: AnsibleData) -> None:
    if "runtime" not in result:
        planned["removed"] += _removed(result, result["item"].get("namespace"))
        return
    runtime = result["runtime"]
    planned["objects"].append(runtime)
    namespace = runtime["metadata"].get("namespace")
    if not namespace:
        namespace = result["item"].get("scripts_namespace", _DEFAULT_NAMESPACE)
    for diff in _diffs(result):
        kind, name = diff["after_header"].split()
        if kind == CONFIG_MAP.name:
            planned["objects"].append(_placeholder(CONFIG_MAP, name, namespace))


def _made_for(tf_job: AnsibleData) -> Iterator[KubeObject]:
    """The claim and the Secret outlive the job, so a later one may name them."""
    if tf_job.get("state") == "absent":
        return
    namespace = tf_job.get("namespace", _DEFAULT_NAMESPACE)
    output = tf_job.get("output") or {}
    if output.get("size"):
        yield _placeholder(CLAIM, output["claim"], namespace)
    upload = tf_job.get("upload") or {}
    if upload.get("access_key") and upload.get("secret"):
        yield _placeholder(SECRET, upload["secret"], namespace)


def _removed(result: AnsibleData, namespace: str | None) -> Iterator[KubeObject]:
    for diff in _diffs(result):
        if not diff["after"]:
            kind, name = diff["before_header"].split()
            yield {"kind": kind, "metadata": {"name": name, "namespace": namespace}}


def _placeholder(kind: Kind, name: str, namespace: str | None = None) -> KubeObject:
    return labelled(kind.manifest({"name": name, "namespace": namespace}))


def _changed_items(of_loop: AnsibleData) -> list[AnsibleData]:
    return [result for result in of_loop.get("results", []) if result.get("changed")]


def _diffs(result: AnsibleData) -> list[AnsibleData]:
    """A task has one diff, or a list of them."""
    diffs = result.get("diff") or []
    if isinstance(diffs, Mapping):
        return [dict(diffs)]
    return list(diffs)
