"""The lines with which site.yml ends, from the results that its tasks registered."""

from __future__ import annotations

from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator, Mapping
from typing import TypedDict, TypeVar, cast

from ...module_utils._common.findings import FindingDict
from ...module_utils._common.foreign import AnsibleData, HostVariables, KubeObject
from ...module_utils._common.text import count, size, some, table
from ...module_utils._gpu.hardware import HardwareFacts
from ...module_utils._gpu.labels import hardware_labels, is_fully_read
from ...module_utils._kube.nodes import node_name
from ...module_utils._scheduling.jobs.submission import Submitted
from ...module_utils._scheduling.queue import QueueResult
from ...module_utils._scheduling.runtime import RuntimeResult
from ...module_utils._supervisor.status import in_words
from .._burn import results as burn_results
from .._burn.report import least_tflops, shown
from .._dataset.results import DatasetStageResult
from .._gpu.fleet_health import health_by_host
from .._nccl.results import HostResult
from .._supervisor.results import KnownRun, RunResult
from .health import HostsByHealth, health_line, hosts_by_health, named_by_errors

Hosts = Mapping[str, HostVariables]
ItemResult = TypeVar("ItemResult")


class Registered(TypedDict):
    """The names of the variables that hold the results. The filter fleet_summary explains each."""

    health: str
    labels: str
    datasets: str
    queues: str
    runtimes: str
    burn: str
    nccl: str
    nccl_off: str
    runs: list[str]
    jobs: list[str]


def summary(
    hosts: Hosts, active: set[str], registered: Registered, audited: HostsByHealth | None
) -> list[str]:
    """A step that did not run gets no line. `audited` is the audit's `health`, if there is one."""
    by_health = audited
    if by_health is None:
        by_health = _health_without_audit(hosts, registered)
    sections = {
        "Nodes": _nodes(hosts),
        "Health": _health(by_health),
        "Datasets": _datasets(hosts, registered["datasets"]),
        "Queues": _queues(_loop_results(hosts, [registered["queues"]])),
        "Runtimes": _runtimes(_loop_results(hosts, [registered["runtimes"]])),
        "Burn": _burn(hosts, registered["burn"]),
        "NCCL": _nccl(hosts, registered),
        "Runs": _runs(_loop_results(hosts, registered["runs"])),
        "Jobs": _jobs(_loop_results(hosts, registered["jobs"])),
        "Failed": _failed(hosts, active),
    }
    rows = []
    for title, lines in sections.items():
        for line in lines:
            rows.append((title, line))
    if not rows:
        return ["Nothing was done."]
    return table(rows)


def _nodes(hosts: Hosts) -> Iterator[str]:
    by_hardware = defaultdict(list)
    for host, variables in hosts.items():
        facts: HardwareFacts = variables.get("ansible_facts", {}).get("gpufleet", {})
        if is_fully_read(facts):
            by_hardware[_hardware(hardware_labels(facts))].append(host)
    for hardware, names in by_hardware.items():
        yield f"{count(len(names), 'node')} with {hardware} ({some(names, 4)})"


def _hardware(labels: dict[str, str]) -> str:
    """As `2 x A100 80gb, MIG 1g.10gb`."""
    cards = " ".join(labels[key] for key in ("gpu.model", "gpu.mem") if key in labels)
    text = f"{labels['gpu.count']} x {cards}"
    if labels["gpu.mig"] != "disabled":
        text += f", MIG {labels.get('gpu.mig.profile', 'without slices')}"
    return text


def _health_without_audit(hosts: Hosts, registered: Registered) -> HostsByHealth:
    """The labelling knows of a missing Node, and the NCCL check of one that is NotReady."""
    labelled = _shared_result(hosts, registered["labels"])
    nodes_in_error = named_by_errors(labelled.get("findings", []))
    known_health = health_by_host(hosts, registered["health"])
    own_health = {}
    in_error = set()
    for host, variables in hosts.items():
        own_health[host] = known_health.get(host, "unknown")
        checks = [variables.get(registered["burn"], {}), variables.get(registered["nccl"], {})]
        failed_a_check = any(result.get("failed") for result in checks)
        if failed_a_check or node_name(host, variables) in nodes_in_error:
            in_error.add(host)
    return hosts_by_health(own_health, in_error)


def _health(by_health: HostsByHealth) -> Iterator[str]:
    everyone = sum(map(len, by_health.values()))
    if len(by_health["unknown"]) < everyone:
        yield health_line(by_health)


def _datasets(hosts: Hosts, registered: str) -> Iterator[str]:
    copies: Counter[str] = Counter()
    for variables in hosts.values():
        results: list[DatasetStageResult] = variables.get(registered, [])
        for staged in results:
            if "digest" in staged:
                amount = f"{count(staged['files'], 'file')}, {size(staged['bytes'])}"
                copies[f"{staged['dest']}, {amount}, verified"] += 1
            elif _would_be_staged(staged):
                copies[f"{staged['dest']} would be staged"] += 1
    for dataset, number in copies.items():
        yield f"{dataset} on {count(number, 'node')}"


def _would_be_staged(staged: DatasetStageResult) -> bool:
    """In check mode, only the diff tells a staging from a removal."""
    after = staged.get("diff", {}).get("after")
    return isinstance(after, Mapping) and "from" in after


def _queues(results: list[QueueResult]) -> Iterator[str]:
    for result in results:
        if "queue" in result:
            yield _queue_line(result["queue"])


def _queue_line(queue: KubeObject) -> str:
    name = queue["metadata"]["name"]
    capability = queue["spec"].get("capability")
    if not capability:
        return f"{name}, no limit"
    limits = ", ".join(f"{amount} {resource}" for resource, amount in capability.items())
    return f"{name}, up to {limits}"


def _runtimes(results: list[RuntimeResult]) -> Iterator[str]:
    names = []
    for result in results:
        if "runtime" in result:  # unless it was refused or removed
            names.append(result["runtime"]["metadata"]["name"])
    if names:
        yield some(names)


def _burn(hosts: Hosts, registered: str) -> Iterator[str]:
    by_outcome: dict[str, dict[str, burn_results.HostResult]] = defaultdict(dict)
    for host, variables in hosts.items():
        result: burn_results.HostResult = variables.get(registered, {})
        if "verdict" not in result:
            continue
        outcome: str = result["verdict"]
        if outcome != "pass":
            outcome += f" ({_codes(result['findings'])})"
        by_outcome[outcome][host] = result
    for outcome, results in by_outcome.items():
        line = f"{outcome} on {some(results, 4)}"
        slowest = least_tflops(results.values())
        if slowest:
            line += f", {shown(slowest)} TFLOPS"
        yield line


def _nccl(hosts: Hosts, registered: Registered) -> Iterator[str]:
    by_outcome: dict[str, dict[str, HostResult]] = defaultdict(dict)
    for host, variables in hosts.items():
        result: HostResult = variables.get(registered["nccl"], {})
        if "verdict" in result:  # a check that was skipped, or could not start, has none
            by_outcome[_nccl_outcome(result)][host] = result
    is_off = any(variables.get(registered["nccl_off"]) for variables in hosts.values())
    if is_off and not by_outcome:
        yield "not checked, as nccl_validate_enabled is false"
    for outcome, results in by_outcome.items():
        line = f"{outcome} on {some(results, 4)}"
        rates = [result["busbw_gbs"] for result in results.values() if result["busbw_gbs"]]
        if rates:
            line += f", {min(rates):.3g} GB/s"
        yield line


def _nccl_outcome(result: HostResult) -> str:
    if result["verdict"] == "pass":
        return f"pass over {result['transport']}"
    return f"{result['verdict']} ({_codes(result.get('findings', []))})"


def _runs(results: list[RunResult]) -> Iterator[str]:
    """A run that was launched and then waited for has two results, of which the later counts."""
    latest = {}
    for result in results:
        if "name" in result:
            latest[result["name"]] = result
    for name, run in latest.items():
        status = dict(run).get("status", "absent")  # a call that failed has none
        if status != "absent":
            yield _launched_run_line(cast(KnownRun, run))
        elif run["changed"]:
            yield f"{name} would be launched"
        else:
            yield f"{name} was not launched ({_codes(run.get('findings', []))})"


def _launched_run_line(run: KnownRun) -> str:
    line = in_words(run["name"], run["status"])
    if run.get("last_step") is not None:  # a run that was found finished lacks the key
        line += f" at step {run['last_step']}"
    if run["attempts"]:  # a launch that was withheld does not list the earlier ones
        line += f", {count(len(run['attempts']), 'attempt')}"
    endings = []
    for attempt in run["attempts"]:
        if attempt["cause"] == "moved":
            endings.append("moved as planned")
        elif attempt["evidence"]:
            endings.append(f"{attempt['cause']} on {attempt['host'] or 'all'}")
    if endings:
        line += f" ({some(endings, 3)})"
    return line


def _jobs(results: list[Submitted]) -> Iterator[str]:
    for result in results:
        job = result.get("job")
        if not job:  # it was refused or removed
            continue
        title = f"{job['kind']} {job['metadata']['name']}"
        if "uid" in job["metadata"]:
            yield f"{title} is {result['phase']}"
        else:
            yield f"{title} would be submitted"


def _failed(hosts: Hosts, active: set[str]) -> Iterator[str]:
    failed = [host for host in hosts if host not in active]
    if failed:
        yield f"{some(failed, 16)}; see the messages above"


def _codes(findings: Iterable[FindingDict]) -> str:
    codes = dict.fromkeys(finding["code"] for finding in findings)
    if not codes:
        return "stopped"
    return ", ".join(codes)


def _loop_results(hosts: Hosts, registered: list[str]) -> list[ItemResult]:
    """The result for each item of these run_once loops. A skipped item's has none of our keys."""
    results: list[ItemResult] = []
    for name in registered:
        results.extend(_shared_result(hosts, name).get("results", []))
    return results


def _shared_result(hosts: Hosts, registered: str) -> AnsibleData:
    """The result of a run_once task, which a host that was lost before it does not have."""
    for variables in hosts.values():
        result: AnsibleData | None = variables.get(registered)
        if result:
            return result
    return {}
