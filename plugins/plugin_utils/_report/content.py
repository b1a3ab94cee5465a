"""What the report says, from its evidence. Nothing here does anything."""

from __future__ import annotations

import posixpath
from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from typing import Any, NamedTuple

from ...module_utils._common.findings import Finding, Json, as_dicts, worst_first
from ...module_utils._common.text import count, some
from ...module_utils._kube.nodes import node_name
from ...module_utils._scheduling.workload import DATASET_LABEL
from .._capacity import cost
from .._capacity.waste import losses_of
from .._common.fleet import findings_of
from .._gpu.fleet_health import health_of_fleet

_APART = {
    "not_ready": ("error", "is not Ready", "See `kubectl describe node` and the kubelet's log."),
    "cordoned": ("warning", "is cordoned", "Uncordon it when its maintenance is over."),
    "tainted": (
        "warning",
        "has a taint that jobs do not tolerate",
        "Remove it, or add it to gpufleet_pod's tolerations.",
    ),
}


class Evidence(NamedTuple):
    hosts: Mapping[str, Mapping[str, Any]]  # each one's variables
    capacity: Json | None
    labels: dict[str, dict[str, str]]  # by Node
    nccl: Json | None
    runs: list[Json]
    gaps: list[Finding]
    failed: Sequence[str] = ()  # the hosts that this playbook has stopped


def report_of(evidence: Evidence, options: Json) -> Json:
    seen = {host: _what_was_seen(host, variables) for host, variables in evidence.hosts.items()}
    hosts = [_host_row(host, each, options["power"]) for host, each in seen.items()]
    datasets, nccl = _datasets(seen, evidence.labels), _nccl(evidence.nccl)
    money = _cost(hosts, evidence.capacity, options)
    runs = [{**run, **losses_of(run, options["checkpoint_seconds"])} for run in evidence.runs]
    for run in runs:
        run["lost_cost"] = money and cost.cents(run["lost_gpu_hours"] * money["gpu_hour_price"])
    findings = [
        *_of_playbook(evidence.failed),
        *evidence.gaps,
        *(Finding(**each) for each in health_of_fleet(seen, "checked")["findings"]),
        *(finding for host, each in seen.items() for finding in _unchecked(host, each["checked"])),
        *(_of_capacity(evidence.capacity) if evidence.capacity else []),
        *_of_nccl(evidence.nccl),
        *(_versions_differ(each) for each in datasets if len(each["versions"]) > 1),
        *(Finding(**each) for run in runs for each in run["findings"]),
    ]
    parts = {
        "capacity": evidence.capacity,
        "hosts": hosts,
        "nccl": nccl,
        "datasets": datasets,
        "runs": runs,
    }
    return {
        "title": options["title"],
        "findings": as_dicts(worst_first(dict.fromkeys(findings))),
        **parts,
        "cost": money,
    }


def _what_was_seen(host: str, variables: Mapping[str, Any]) -> Json:
    results = [variables.get(name) or {} for name in ("audit_checked", "gpu_node_checked")]
    return {
        "k8s_node_name": node_name(host, variables),
        **{name: variables.get(name) for name in ("gpu_pool", "gpu_rack")},
        "checked": next((each for each in results if each and not each.get("skipped")), {}),
        "staged": variables.get("datasets_results") or [],
    }


def _host_row(host: str, seen: Json, power: str) -> Json:
    gpus = seen["checked"].get("hardware", {}).get("gpus") or []
    watts = [gpu.get(f"power_{power}_w") for gpu in gpus]
    return {
        "name": host,
        "node": seen["k8s_node_name"],
        "pool": seen["gpu_pool"] and str(seen["gpu_pool"]),
        "rack": seen["gpu_rack"] and str(seen["gpu_rack"]),
        "health": seen["checked"].get("health", "unknown"),
        "model": gpus[0]["name"] if gpus else None,
        "gpus": len(gpus),
        "busy_gpus": sum(bool(gpu["processes"]) for gpu in gpus),
        "watts": sum(watts) if watts and None not in watts else None,
    }


def _unchecked(host: str, result: Json) -> list[Finding]:
    if "health" in result:
        return []
    unseen = Finding(
        "not_checked",
        f"The health of {host} is not known.",
        "Run the audit playbook on it.",
        "warning",
        host,
    )
    return findings_of(host, result) or [unseen]


def _of_playbook(failed: Sequence[str]) -> Iterator[Finding]:
    """Without this, the report after a failed step could look like that of a good day."""
    if failed:
        message = f"The playbook stopped early for {some(failed)}."
        yield Finding("playbook_failed", message, "Mend what its output names, and run it again.")


def _of_capacity(capacity: Json) -> Iterator[Finding]:
    for state, (severity, words, fix) in _APART.items():
        for name in capacity["unavailable"][state]:
            finding = Finding(
                f"node_{state}",  # type: ignore[arg-type]
                f"{name} {words}, so no job can have its GPUs.",
                fix,
                host=name,
            )
            yield finding if severity == "error" else finding.as_warning()
    for row in capacity["nodes"]:
        if row["state"] == "available" and not any(row["allocatable"].values()):
            fix = "Check the NVIDIA device plugin's pod on it."
            yield Finding(
                "no_gpus_advertised",
                f"{row['name']} offers Kubernetes no GPU.",
                fix,
                host=row["name"],
            )
    gangs = {each["name"] for each in capacity["pending_gangs"]}
    alone = [
        f"{each['namespace']}/{each['name']}"
        for each in capacity["pending"]
        if each["gang"] not in gangs
    ]
    if waiting := [*sorted(gangs), *alone]:
        message = f"Waiting for GPUs: {some(waiting, 4)}."
        yield Finding(
            "jobs_waiting",
            message,
            "Ask job_status_info why, or test the shape with fit.",
            "warning",
        )
    if stranded := capacity["fragmentation"]["stranded_gpus"]:
        message = f"{stranded:,} of the {count(capacity['fragmentation']['free_gpus'], 'free GPU')} lie on partly used nodes."
        fix = "Turn on gpu_packing in gpufleet_volcano; fit names the pods to move."
        yield Finding("gpus_stranded", message, fix, "warning" if waiting else "info")


def _of_nccl(report: Json | None) -> Iterator[Finding]:
    if not report:
        yield Finding(
            "nccl_not_checked",
            "No NCCL check has run from here.",
            "Run the validate playbook.",
            "info",
        )
    for host, result in (report or {}).get("hosts", {}).items():
        yield from (
            Finding(**each).on(host) for each in result["findings"] if each["severity"] != "info"
        )


def _nccl(report: Json | None) -> Json | None:
    """A pair that was tried more than once has its last result."""
    if not report:
        return None
    pairs = {
        tuple(sorted(trial["hosts"])): {name: trial[name] for name in ("passed", "busbw_gbs")}
        for trial in report["trials"]
        if len(trial["hosts"]) == 2 and not trial["hca"]
    }
    return {
        **{name: report[name] for name in ("started", "overall")},
        "hosts": {
            host: {name: each[name] for name in ("verdict", "transport")}
            for host, each in report["hosts"].items()
        },
        "pairs": [{"hosts": list(hosts), **result} for hosts, result in pairs.items()],
    }


def _datasets(seen: dict[str, Json], labels: dict[str, dict[str, str]]) -> list[Json]:
    """From the Nodes' labels or, without a cluster, from this playbook's staging."""
    copies: dict[str, dict[str, str]] = defaultdict(dict)
    for node, own in labels.items():
        for key in (key for key in own if key.startswith(DATASET_LABEL)):
            copies[key[len(DATASET_LABEL) :]][node] = own[key][:12]
    for host, each in seen.items() if not labels else ():
        for staged in (staged for staged in each["staged"] if "digest" in staged):
            copies[posixpath.basename(staged["dest"])][host] = staged["digest"].partition(":")[2][
                :12
            ]
    datasets = []
    for name, digests in sorted(copies.items()):
        versions = defaultdict(list)
        for node, digest in digests.items():
            versions[digest].append(node)
        datasets.append(
            {
                "name": name,
                "versions": dict(versions),
                "without": [n for n in labels or seen if n not in digests],
            }
        )
    return datasets


def _versions_differ(dataset: Json) -> Finding:
    message = (
        f"The nodes have {len(dataset['versions'])} versions of the dataset {dataset['name']}."
    )
    return Finding("datasets_differ", message, "Run the stage playbook on all of them.", "warning")


def _cost(hosts: list[Json], capacity: Json | None, options: Json) -> Json | None:
    given = options["cost"]
    counted = [
        host
        for host in hosts
        if host["watts"] is not None or (host["gpus"] and given.get("gpu_tdp_watts"))
    ]
    gpus = sum(host["gpus"] for host in counted)
    measured = (
        {"num_gpus": gpus, "gpu_tdp_watts": sum(host["watts"] or 0 for host in counted) / gpus}
        if gpus
        else {}
    )
    inputs = {**measured, **given}
    if None in (inputs.get("num_gpus"), inputs.get("gpu_tdp_watts")):
        return None
    comparison, numbers = cost.cooling_comparison(inputs), cost.checked(inputs)
    current = comparison[numbers["cooling_type"]]
    nodes = {
        *(host["node"] for host in hosts),
        *(node["name"] for node in (capacity or {}).get("nodes", [])),
    }
    hours, gpus, price = (
        float(numbers["hours_per_month"]),
        int(numbers["num_gpus"]),
        options["gpu_hour_price"],
    )
    if price is None:
        price = current["total_monthly"] / (hours * gpus) if hours * gpus else 0
    stranded = capacity["fragmentation"]["stranded_gpus"] if capacity else None
    return {
        **current,
        "num_gpus": gpus,
        "watts_per_gpu": round(float(numbers["gpu_tdp_watts"]), 1),
        "power": "given" if "gpu_tdp_watts" in given else options["power"],
        "not_counted": []
        if "num_gpus" in given
        else sorted(nodes - {host["node"] for host in counted}),
        "comparison": comparison,
        "gpu_hour_price": price,
        "stranded_monthly": None if stranded is None else cost.cents(stranded * hours * price),
    }
