"""The report's findings, from its evidence."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import replace

from ...module_utils._capacity.capacity import Capacity
from ...module_utils._capacity.pending import PendingPod
from ...module_utils._common.findings import Finding, errors, from_dicts, worst_first
from ...module_utils._common.text import count, some
from ...module_utils._history.protocol import CheckName, NodeHistory
from .._burn import results as burn_results
from .._nccl import quarantine
from .._nccl import results as nccl_results
from .._rdma import results as rdma_results
from .closed import findings_of_out
from .evidence import Evidence, HostEvidence
from .results import DatasetRow


def findings_in(
    evidence: Evidence, of_health: list[Finding], datasets: list[DatasetRow]
) -> list[Finding]:
    """Each finding once, the worst first. `of_health` are the hosts', as their pools show them."""
    findings: list[Finding] = []
    findings += _of_playbook(evidence.failed)
    findings += evidence.gaps
    findings += of_health
    for host in evidence.hosts:
        findings += host.why_unchecked
    findings += findings_of_out(evidence.closed)
    if evidence.capacity:
        findings += _of_unavailable_nodes(evidence.capacity, evidence.labels, evidence.out_nodes)
        findings += _of_nodes_without_gpus(evidence.capacity)
        findings += _of_missing_nodes(evidence.capacity, evidence.hosts)
        findings += _of_demand(evidence.capacity)
    findings += _of_repeat_offenders(evidence.history)
    findings += _of_burns(evidence.burns)
    findings += _of_rdma(evidence.rdma)
    findings += _of_nccl(evidence.nccl)
    findings += _of_earlier_checks(evidence.history, "rdma", evidence.rdma)
    findings += _of_earlier_checks(evidence.history, "nccl", evidence.nccl)
    findings += _of_datasets(datasets)
    for run in evidence.runs:
        findings += from_dicts(run["findings"])
    return worst_first(dict.fromkeys(findings))


def pods_in_no_gang(capacity: Capacity) -> list[PendingPod]:
    """The waiting pods that no waiting gang stands for."""
    gangs = {gang["name"] for gang in capacity["pending_gangs"]}
    return [pod for pod in capacity["pending"] if pod["gang"] not in gangs]


def _of_playbook(failed: list[str]) -> Iterator[Finding]:
    """Without this, the report after a failed step could look like that of a good day."""
    if failed:
        message = f"The playbook stopped early for {some(failed)}."
        yield Finding("playbook_failed", message, "Mend what its output names, and run it again.")


def _of_unavailable_nodes(
    capacity: Capacity, labels: dict[str, dict[str, str]], out_nodes: set[str]
) -> Iterator[Finding]:
    consequence = "so no job can have its GPUs"
    for node in capacity["unavailable"]["not_ready"]:
        message = f"{node} is not Ready, {consequence}."
        fix = "See `kubectl describe node` and the kubelet's log."
        yield Finding("node_not_ready", message, fix, "error", node)
    for node in capacity["unavailable"]["cordoned"]:
        if node in out_nodes:
            continue  # it has node_out, and is not to be uncordoned by hand
        message = f"{node} is cordoned, {consequence}."
        fix = "Uncordon it when its maintenance is over."
        if quarantine.LABEL in labels.get(node, {}):
            message = f"{node} is in quarantine, {consequence}."
            checks = " and ".join(quarantine.modules_in(labels[node][quarantine.LABEL]))
            fix = f"Mend it, and run {checks} with quarantine: true."
        yield Finding("node_cordoned", message, fix, "warning", node)
    for node in capacity["unavailable"]["tainted"]:
        message = f"{node} has a taint that jobs do not tolerate, {consequence}."
        fix = "Remove it, or add it to gpufleet_pod's tolerations."
        yield Finding("node_tainted", message, fix, "warning", node)


def _of_nodes_without_gpus(capacity: Capacity) -> Iterator[Finding]:
    for node in capacity["nodes"]:
        if node["state"] == "available" and not any(node["allocatable"].values()):
            message = f"{node['name']} offers Kubernetes no GPU."
            fix = "Check the NVIDIA device plugin's pod on it."
            if node["dra"]:
                fix = "Check the NVIDIA DRA driver's pod on it, and its devices' taints."
            yield Finding("no_gpus_advertised", message, fix, host=node["name"])


def _of_missing_nodes(capacity: Capacity, hosts: list[HostEvidence]) -> Iterator[Finding]:
    gpu_nodes = {node["name"] for node in capacity["nodes"]}
    for host in hosts:
        if host.node not in gpu_nodes:
            message = f"The cluster has no Node with GPUs that is named {host.node}."
            fix = (
                "Set k8s_node_name for this host, or join it to the cluster. "
                "If it has joined, check the NVIDIA device plugin's pod on it."
            )
            yield Finding("node_not_found", message, fix, host=host.name)


def _of_demand(capacity: Capacity) -> Iterator[Finding]:
    """Stranded GPUs are only a note until something waits for GPUs."""
    waiting = sorted(gang["name"] for gang in capacity["pending_gangs"])
    for pod in pods_in_no_gang(capacity):
        waiting.append(f"{pod['namespace']}/{pod['name']}")
    if waiting:
        message = f"Waiting for GPUs: {some(waiting, 4)}."
        fix = "Ask job_status_info why, or test the shape with fit."
        yield Finding("jobs_waiting", message, fix, "warning")

    stranded = capacity["fragmentation"]["stranded_gpus"]
    if stranded:
        free = count(capacity["fragmentation"]["free_gpus"], "free GPU")
        message = f"{stranded:,} of the {free} lie on partly used nodes."
        fix = "Turn on gpu_packing in gpufleet_volcano; fit names the pods to move."
        yield Finding("gpus_stranded", message, fix, "warning" if waiting else "info")


def _of_repeat_offenders(histories: dict[str, NodeHistory]) -> Iterator[Finding]:
    for host, history in histories.items():
        if history["repeat_offender"]:
            yield Finding.from_dict(history["repeat_offender"]).on(host)


def _of_burns(burns: dict[str, burn_results.Record]) -> Iterator[Finding]:
    for host, record in burns.items():
        for finding in from_dicts(record["findings"]):
            message = f"{finding.message} That was the burn check of {record['time']}."
            yield replace(finding, message=message, host=host)


def _of_rdma(check: rdma_results.Report | None) -> Iterator[Finding]:
    if not check:
        return
    for bad_port in check["bad_ports"]:
        yield from errors(from_dicts(check["hosts"][bad_port["host"]]["findings"]))


def _of_nccl(check: nccl_results.Report | None) -> Iterator[Finding]:
    if not check:
        message = "No NCCL check has run from here."
        yield Finding("nccl_not_checked", message, "Run the validate playbook.", "info")
        return
    for host, result in check["hosts"].items():
        for finding in from_dicts(result["findings"]):
            if finding.severity != "info":
                yield finding.on(host)


def _of_earlier_checks(
    histories: dict[str, NodeHistory],
    check: CheckName,
    last: nccl_results.Report | rdma_results.Report | None,
) -> Iterator[Finding]:
    """The last check may be of other hosts, as a sweep and a repair check a few at a time."""
    for host, history in histories.items():
        if check not in history["failing_checks"]:
            continue
        if last and host in last["hosts"] and last["hosts"][host]["verdict"] == "fail":
            continue  # that says why
        message = f"{host} has failed the {check.upper()} check, and has not passed it since."
        fix = "Read its history with node_history_info, mend it, and run that check on it again."
        yield Finding("check_still_failing", message, fix, "error", host)


def _of_datasets(datasets: list[DatasetRow]) -> Iterator[Finding]:
    for dataset in datasets:
        versions = len(dataset["versions"])
        if versions > 1:
            message = f"The nodes have {versions} versions of the dataset {dataset['name']}."
            fix = "Run the stage playbook on all of them."
            yield Finding("datasets_differ", message, fix, "warning")
