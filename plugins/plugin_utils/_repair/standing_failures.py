"""The quarantines and launch gates that hold a host until it passes a check again."""

from __future__ import annotations

from collections.abc import Callable, Mapping

from ...module_utils._common.findings import Finding
from ...module_utils._common.foreign import AnsibleData, KubeObject
from ...module_utils._kube.api import Api
from .._common.fleet import Fleet
from .._nccl import gate, quarantine
from .._nccl.results import CheckName
from .._nccl.survey import nodes_named

_STRICTNESS_OPTION = {"nccl": "require", "burn": "device"}


def gated(fleet: Fleet, hosts: list[str]) -> dict[str, set[CheckName]]:
    """For each host, the checks whose failure keeps launches off it."""
    checks: dict[str, set[CheckName]] = {host: set() for host in hosts}
    heeding_all = gate.GateOptions(ignore_nccl_check=False, ignore_burn_check=False)
    for failure in gate.failures_of(hosts, fleet, heeding_all):
        checks[failure.host].add(failure.check)
    return checks


def standing_failures(fleet: Fleet, api: Api | None, hosts: list[str]) -> dict[str, set[CheckName]]:
    """For each host, the checks that gate it or have its Node in quarantine."""
    nodes = nodes_named(api, [fleet.node_name(host) for host in hosts]) if api else {}
    return failures_among(fleet, nodes, hosts)


def failures_among(
    fleet: Fleet, nodes: Mapping[str, KubeObject], hosts: list[str]
) -> dict[str, set[CheckName]]:
    """As standing_failures, for a caller that has read the Nodes."""
    checks = gated(fleet, hosts)
    for host in hosts:
        checks[host].update(quarantine.failed_checks(nodes.get(fleet.node_name(host), {})))
    return checks


def lift(
    fleet: Fleet,
    api: Api | None,
    check: CheckName,
    options: AnsibleData,
    passed: list[str],
    say: Callable[[str], None],
) -> dict[str, list[Finding]]:
    """Ends the quarantine of hosts that have passed. Gives errors for those that are still held.

    The check has lifted its gate. It lifts its quarantine only with `quarantine: true`.
    """
    findings: dict[str, list[Finding]] = {host: [] for host in passed}
    if not passed:
        return findings
    # A gate that has outlasted the pass shows that the pass was too weak.
    only_this = gate.GateOptions(
        ignore_nccl_check=check != "nccl", ignore_burn_check=check != "burn"
    )
    held = {failure.host for failure in gate.failures_of(passed, fleet, only_this)}
    if api:
        cleared = [host for host in passed if host not in held]
        verdicts = quarantine.Verdicts(check, options[_STRICTNESS_OPTION[check]], [], cleared)
        nodes = {host: fleet.node_name(host) for host in cleared}
        most_percent = options["max_quarantine_percent"]
        done = quarantine.enforce(api, nodes, verdicts, most_percent, check_mode=False)
        for host, finding in done.findings:
            findings[host].append(finding)
        for line in done.news:
            say(line)
        afterwards = nodes_named(api, nodes.values())
        for host, name in nodes.items():
            if check in quarantine.failed_checks(afterwards.get(name, {})):
                held.add(host)

    module = quarantine.MODULES[check]
    for host in passed:
        if host in held:
            message = f"{host} has passed {module}, but it had failed a stricter one."
            fix = f"Give gpufleet_{check} the options of the check that failed, and run again."
            findings[host].append(Finding("not_proved", message, fix, host=host))
    return findings
