"""One NCCL check: finds the hosts that can be probed, probes them, and gives each a verdict."""

from __future__ import annotations

import secrets
import time
from pathlib import Path

from ansible_collections.gpufleet.ops.plugins.module_utils._common.findings import Finding, Json, errors
from ansible_collections.gpufleet.ops.plugins.module_utils._common.state import state_home
from ansible_collections.gpufleet.ops.plugins.module_utils._kube.api import Api
from ansible_collections.gpufleet.ops.plugins.module_utils._kube.kinds import NODE
from ansible_collections.gpufleet.ops.plugins.module_utils._kube.nodes import node_not_found
from ansible_collections.gpufleet.ops.plugins.module_utils._kube.requests import gpu_pods
from ansible_collections.gpufleet.ops.plugins.module_utils._nccl import eligibility
from ansible_collections.gpufleet.ops.plugins.module_utils._nccl.outcome import Target
from ansible_collections.gpufleet.ops.plugins.module_utils._nccl.pod_launcher import PodProbe
from ansible_collections.gpufleet.ops.plugins.module_utils._nccl.verdict import host_result, judge
from ansible_collections.gpufleet.ops.plugins.plugin_utils._bundle import bundle
from ansible_collections.gpufleet.ops.plugins.plugin_utils._fleet import Fleet, findings_of


def check(options: Json, fleet: Fleet, *, check_mode: bool) -> dict[str, Json]:
    api = Api.of(options)
    hosts = fleet.taking_part(options["hosts"])
    targets, obstacles = _survey(api, hosts, fleet, options)
    results = {host: host_result("fail" if errors(found) else "skipped", found) for host, found in obstacles.items()}
    if check_mode:
        for target in targets:
            message = f"{target.host} would be probed; check mode starts no probe."
            skipped = Finding("nccl_skipped_check_mode", message, "Run without --check.", "info", target.host)
            results[target.host] = host_result("skipped", [skipped])
    else:
        results.update(_probe(api, targets, options))
    bad_nodes = [host for host in hosts if results[host]["verdict"] == "fail"]
    return {host: {**results[host], "bad_nodes": bad_nodes} for host in hosts}


def _survey(api: Api, hosts: list[str], fleet: Fleet, options: Json) -> tuple[list[Target], dict[str, list[Finding]]]:
    nodes = {node["metadata"]["name"]: node for node in api.each(NODE)}
    holders = gpu_pods(api)
    targets, obstacles = [], {}
    for host, gathered in fleet.gather_facts(hosts).items():
        name, facts = fleet.node_name(host), gathered.get("ansible_facts", {}).get("gpufleet")
        if problems := errors(findings_of(host, gathered)):
            obstacles[host] = problems
        elif name not in nodes:
            obstacles[host] = [node_not_found(name, nodes).on(host)]
        elif obstacle := eligibility.obstacle_on_host(host, facts) or eligibility.obstacle_in_cluster(
            host, nodes[name], holders.get(name, [])
        ):
            obstacles[host] = [obstacle]
        else:
            targets.append(eligibility.target(host, facts, nodes[name], options))
    return targets, obstacles


def _probe(api: Api, targets: list[Target], options: Json) -> dict[str, Json]:
    program = bundle("_nccl.probe.main", "_nccl/probe/*.py", "_common/findings.py", "_gpu/fabric.py", "_gpu/sysfs.py")
    folder = (
        Path(options["output_dir"] or state_home() / "nccl")
        / f"{time.strftime('%Y%m%d-%H%M%S')}-{secrets.token_hex(2)}"
    )
    results = {}
    while targets:
        outcomes = PodProbe(api, targets, program, options).run()
        # Hosts on which the probe could not start kept the others waiting, so those get a probe without them.
        judged = [host for host, outcome in outcomes.items() if outcome.fault] or list(outcomes)
        for host in judged:
            results[host] = judge(host, outcomes[host], len(targets) - 1, options)
            if outcomes[host].log:
                folder.mkdir(parents=True, exist_ok=True)
                (folder / f"{host}.log").write_text(outcomes[host].log)
                results[host]["log"] = str(folder / f"{host}.log")
        targets = [target for target in targets if target.host not in results]
    return results
