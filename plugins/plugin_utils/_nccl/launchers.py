"""Chooses how a program gets onto the hosts."""

from __future__ import annotations

from collections.abc import Mapping

from ...module_utils._common.foreign import KubeObject
from ...module_utils._kube.api import Api
from ...module_utils._scheduling.planned import api_for
from .._common.fleet import Fleet
from .admission import non_preempting_priority_class
from .deadline import out_of_time, require_time_for
from .options import CheckOptions, LaunchOptions
from .outcome import Launcher, Outcome, Program, Trial
from .pod_launcher import PodLauncher
from .ssh_launcher import SshLauncher

_WINDING_UP_SECONDS = 20  # to hear of a probe that ran out of time, or to remove its pods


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
    options = options.copy()
    if options["launcher"] == "ssh":
        return _within_deadline(SshLauncher(fleet, program, options), options)
    assert api
    options["priority_class"] = non_preempting_priority_class(api, options["priority_class"])
    return _within_deadline(PodLauncher(api, program, options, templates), options)


def _within_deadline(launcher: Launcher, options: LaunchOptions) -> Launcher:
    """`options` are the launcher's own. A pull gets only the time that the probe leaves."""
    pull_timeout = options["pull_timeout"]

    def launch(trials: list[Trial]) -> list[dict[str, Outcome]]:
        to_spare = require_time_for(options["timeout"] + _WINDING_UP_SECONDS)
        options["pull_timeout"] = int(min(pull_timeout, to_spare))
        outcomes = launcher(trials)
        if options["pull_timeout"] < pull_timeout and _has_slow_pull(outcomes):
            raise out_of_time("its image was still being pulled")  # which is no host's fault
        return outcomes

    return launch


def _has_slow_pull(outcomes: list[dict[str, Outcome]]) -> bool:
    for of_one_trial in outcomes:
        for outcome in of_one_trial.values():
            if outcome.fault and outcome.fault.code == "image_pull_slow":
                return True
    return False
