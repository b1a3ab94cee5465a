"""The hosts of a play, as a domain sees them. Ansible stands behind it, or a test's script."""

from __future__ import annotations

from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from typing import Generic, Protocol, cast

from ...module_utils._common.findings import Finding, FleetError, errors, from_dicts
from ...module_utils._common.foreign import AnsibleData, HostVariables
from ...module_utils._common.module import REPLIED, Reply, Request
from ...module_utils._common.route import Route
from ...module_utils._common.text import last_line, some
from ...module_utils._kube.api import Api
from ...module_utils._kube.config import ClusterOptions


class Fleet(Protocol):
    me: str  # the host whose worker does the job for all
    batch: list[str]  # the play's hosts that have not failed; with `serial`, those of this batch

    @property
    def recipients(self) -> list[str]:
        """The hosts that have come to this task. In `always`, some may have left the batch."""

    def group(self, name: str) -> list[str]:
        """The hosts of an inventory group; none if there is no such group."""

    def unknown(self, hosts: Iterable[str]) -> list[str]:
        """Those of `hosts` that the inventory lacks."""

    def taking_part(self, named: list[str] | None) -> list[str]:
        """The recipients in the batch that `when` does not skip, and that are in any `named`."""

    def with_hosts(self, hosts: list[str]) -> Fleet:
        """A Fleet in which just these take part, whatever the play, `when` and --limit say.

        Its settings are those of the first.
        """

    def failed(self) -> set[str]:
        """The play's hosts that have failed or were unreachable, in this play or an earlier one."""

    def play_hosts(self) -> dict[str, HostVariables]:
        """The play's hosts, failed or not, each with its variables."""

    def outside_limit(self, hosts: list[str]) -> list[str]:
        """Those of `hosts` that --limit leaves out."""

    def identity(self, host: str) -> str:
        """The host's name with its address, as two inventories may use one name."""

    def node_name(self, host: str) -> str:
        """What Kubernetes calls the host."""

    def host_variables(self, host: str, *names: str) -> AnsibleData:
        """The values of these variables on `host`; None for one that is not set."""

    def settings(self, name: str) -> AnsibleData:
        """An inventory variable that holds a module's options; empty if it is not set."""

    def cluster(self) -> AnsibleData:
        """The inventory's choice of cluster, as options."""

    def output_dir(self, name: str) -> dict[str, str]:
        """The option that gives a report its own folder in gpufleet_output_dir, if that is set."""

    def validated(self, module: str, options: AnsibleData) -> AnsibleData:
        """The options as one of our modules would get them: converted, and with its defaults."""

    def those_of(self, module: str, options: AnsibleData) -> AnsibleData:
        """The part of some shared options that one of our modules has."""

    def has_kubernetes(self) -> bool:
        """False if the inventory says that the hosts are in no cluster."""

    def optional_cluster(self, options: ClusterOptions) -> Api | None:
        """The cluster, for work that is useful with Kubernetes and possible without."""

    def route_to(self, host: str) -> Route:
        """How to reach the host as this task would, but without Ansible."""

    def turns_for(self, hosts: int) -> int:
        """How many turns the forks need to reach so many hosts."""

    def drop_connections(self, hosts: list[str]) -> None:
        """The next call connects anew. SSH's shared connection can outlast a reboot, and hang."""

    def run_module(
        self,
        module: str,
        arguments: Mapping[str, Mapping[str, object]],
        *,
        forks: int | None = None,
        timeout: int = 0,
        as_task: bool = True,
    ) -> dict[str, AnsibleData]:
        """Runs a module on several hosts, each with its own arguments, whatever --limit says.

        Every host gets a result, an unreachable one too. With `as_task` the hosts are reached
        as this task would reach them; without, as their SSH user.
        """


@dataclass(frozen=True)
class Answer(Generic[Reply]):
    """What one host made of a Request."""

    reply: Reply | None  # None if the function raised or never ran; an error then says why
    findings: list[Finding]  # the reply's own too, each with the host

    @property
    def failed(self) -> bool:
        return bool(errors(self.findings))


def ask(
    fleet: Fleet,
    module: str,
    requests: Mapping[str, Request[Reply]],
    *,
    forks: int | None = None,
    timeout: int = 0,
    as_task: bool = True,
) -> dict[str, Answer[Reply]]:
    """Sends each host its request through an internal module. Every host gets an Answer."""
    arguments = {host: request.as_options() for host, request in requests.items()}
    results = fleet.run_module(module, arguments, forks=forks, timeout=timeout, as_task=as_task)
    return {host: answer_of(host, result) for host, result in results.items()}


def answer_of(host: str, result: AnsibleData) -> Answer[Reply]:
    """What the result of a Request says."""
    findings = findings_of(host, result)
    if not result.get(REPLIED):
        return Answer(None, findings)
    # On the way here, the reply's findings were turned into dictionaries.
    reply = {**result, "findings": from_dicts(result.get("findings", []))}
    del reply[REPLIED]
    return Answer(cast(Reply, reply), findings)


def require_known_hosts(hosts: list[str], fleet: Fleet) -> None:
    unknown = fleet.unknown(hosts)
    if unknown:
        message = f"The inventory has no host {some(unknown)}."
        fix = "Name hosts as the inventory does, e.g. groups['gpu_nodes']."
        raise FleetError("bad_option", message, fix)


def controller_fault(error: OSError) -> FleetError:
    fix = "Check the path and its permissions."
    return FleetError("os_error", f"On the controller: {error}.", fix)


def findings_of(host: str, result: AnsibleData) -> list[Finding]:
    """What a module's result says is wrong on `host`, whether or not the module came to run."""
    if result.get("unreachable") or result.get("timedout"):
        message = f"{host} cannot be reached: {last_line(str(result.get('msg', '')))}"
        fix = "Check that it is up and that SSH to it works."
        return [Finding("unreachable", message, fix, host=host)]
    if result.get("failed") and not result.get("findings"):
        said = last_line(str(result.get("module_stderr") or result.get("msg", "")))
        fix = "Check that it has Python 3.9 or later; -vvv shows more."
        return [Finding("module_failed", f"A task failed on {host}: {said}", fix, host=host)]
    return [finding.on(host) for finding in from_dicts(result.get("findings", []))]
