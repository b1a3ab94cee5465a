"""The lines with which site.yml ends."""

from __future__ import annotations

from collections import Counter, defaultdict
from collections.abc import Iterator, Mapping
from typing import Any

from ...module_utils._common.findings import Json
from ...module_utils._common.text import count, size, some, table
from ...module_utils._gpu.labels import hardware_labels, is_fully_read
from .._gpu.fleet_health import health_of_fleet, tally

Hosts = Mapping[str, Mapping[str, Any]]  # each host's variables


def summary(hosts: Hosts, active: set[str]) -> list[str]:
    sections = {
        "Nodes": _nodes(hosts),
        "Health": _health(hosts),
        "Datasets": _datasets(hosts),
        "Queues": _queues(hosts),
        "Runtimes": _runtimes(hosts),
        "NCCL": _nccl(hosts),
        "Runs": _runs(hosts),
        "Jobs": _jobs(hosts),
        "Failed": _failed(hosts, active),
    }
    return table([(title, line) for title, lines in sections.items() for line in lines]) or [
        "Nothing was done."
    ]


def _nodes(hosts: Hosts) -> Iterator[str]:
    alike = defaultdict(list)
    for host, variables in hosts.items():
        facts = variables.get("ansible_facts", {}).get("gpufleet", {})
        if is_fully_read(facts):
            labels = hardware_labels(facts)
            cards = " ".join(labels[key] for key in ("gpu.model", "gpu.mem") if key in labels)
            mig = (
                ""
                if labels["gpu.mig"] == "disabled"
                else f", MIG {labels.get('gpu.mig.profile', 'without slices')}"
            )
            alike[f"{labels['gpu.count']} x {cards}{mig}"].append(host)
    for hardware, names in alike.items():
        yield f"{count(len(names), 'node')} with {hardware} ({some(names, 4)})"


def _health(hosts: Hosts) -> Iterator[str]:
    by_health = health_of_fleet(hosts, "gpu_node_checked")["hosts"]
    if len(by_health["unknown"]) < len(hosts):
        yield tally(by_health)


def _datasets(hosts: Hosts) -> Iterator[str]:
    copies: Counter[str] = Counter()
    for variables in hosts.values():
        for staged in variables.get("datasets_results", []):
            if "digest" in staged:
                copies[
                    f"{staged['dest']}, {count(staged['files'], 'file')}, {size(staged['bytes'])}, verified"
                ] += 1
            elif (
                isinstance(staged.get("diff", {}).get("after"), Mapping)
                and "from" in staged["diff"]["after"]
            ):
                copies[f"{staged['dest']} would be staged"] += 1
    for dataset, number in copies.items():
        yield f"{dataset} on {count(number, 'node')}"


def _queues(hosts: Hosts) -> Iterator[str]:
    for queue in (
        each["queue"] for each in _shared(hosts, "scheduling_queues_result") if "queue" in each
    ):
        limits = ", ".join(
            f"{amount} {name}" for name, amount in queue["spec"].get("capability", {}).items()
        )
        yield f"{queue['metadata']['name']}, {f'up to {limits}' if limits else 'no limit'}"


def _runtimes(hosts: Hosts) -> Iterator[str]:
    applied = _shared(hosts, "scheduling_runtimes_result")
    if names := [each["runtime"]["metadata"]["name"] for each in applied if "runtime" in each]:
        yield some(names)


def _nccl(hosts: Hosts) -> Iterator[str]:
    alike = defaultdict(list)
    for host, variables in hosts.items():
        result = variables.get("nccl_validate_result", {})
        if "verdict" in result:
            why = (
                f"over {result['transport']}"
                if result["verdict"] == "pass"
                else f"({_codes(result)})"
            )
            alike[f"{result['verdict']} {why}"].append((host, result["busbw_gbs"]))
    for verdict, members in alike.items():
        rates = [rate for _host, rate in members if rate]
        names = some((host for host, _rate in members), 4)
        yield f"{verdict} on {names}" + (f", {min(rates):.3g} GB/s" if rates else "")


def _runs(hosts: Hosts) -> Iterator[str]:
    results = [*_shared(hosts, "training_started"), *_shared(hosts, "training_ended")]
    for name, run in {run["name"]: run for run in results if "name" in run}.items():
        if run.get("status", "absent") == "absent":
            yield (
                f"{name} would be launched"
                if run["changed"]
                else f"{name} was not launched ({_codes(run)})"
            )
            continue
        step = "" if run.get("last_step") is None else f" at step {run['last_step']}"
        crashes = [
            f"{each['cause']} on {each['host'] or 'all'}"
            for each in run["attempts"]
            if each["evidence"]
        ]
        history = f" ({some(crashes, 3)})" if crashes else ""
        yield f"{name} is {run['status']}{step}, {count(len(run['attempts']), 'attempt')}{history}"


def _jobs(hosts: Hosts) -> Iterator[str]:
    for result in (
        *_shared(hosts, "training_train_jobs_result"),
        *_shared(hosts, "training_tf_jobs_result"),
    ):
        if job := result.get("job"):
            state = f"is {result['phase']}" if "uid" in job["metadata"] else "would be submitted"
            yield f"{job['kind']} {job['metadata']['name']} {state}"


def _failed(hosts: Hosts, active: set[str]) -> Iterator[str]:
    if failed := [host for host in hosts if host not in active]:
        yield f"{some(failed, 16)}; see the messages above"


def _codes(result: Json) -> str:
    return (
        ", ".join(dict.fromkeys(finding["code"] for finding in result.get("findings", [])))
        or "stopped"
    )


def _results(variables: Mapping[str, Any], name: str) -> list[Json]:
    return list(variables.get(name, {}).get("results", []))


def _shared(hosts: Hosts, name: str) -> list[Json]:
    """The results of a run_once task, which only the hosts that were still in the play have."""
    return next(filter(None, (_results(variables, name) for variables in hosts.values())), [])
