"""Chooses how a program gets onto the hosts."""

from __future__ import annotations

from collections.abc import Mapping

from ...module_utils._common.foreign import KubeObject
from ...module_utils._kube.api import Api
from ...module_utils._scheduling.planned import api_for
from .._common.fleet import Fleet
from .admission import non_preempting_priority_class
from .options import CheckOptions, LaunchOptions
from .outcome import Launcher, Program
from .pod_launcher import PodLauncher
from .ssh_launcher import SshLauncher


def cluster_for(options: CheckOptions, fleet: Fleet, *, check_mode: bool) -> Api | None:
    """None only where the check can do without. Check mode sees what earlier tasks would leave."""
    api: Api | None
    if options["launcher"] == "kubernetes" or options["quarantine"]:
        api = Api.of(options)
    else:  # the ssh launcher also asks Kubernetes, where there is one, which GPUs its pods hold
        api = fleet.optional_cluster(options)
    if api and check_mode and options["planned"]:
        return api_for(options, check_mode=True)
    return api


def launcher_for(
    program: Program,
    options: LaunchOptions,
    fleet: Fleet,
    api: Api | None,
    templates: Mapping[str, KubeObject],
) -> Launcher:
    """`templates` are those of the Admission, which only pods need."""
    if options["launcher"] == "ssh":
        return SshLauncher(fleet, program, options)
    assert api
    options = options.copy()
    options["priority_class"] = non_preempting_priority_class(api, options["priority_class"])
    return PodLauncher(api, program, options, templates)
