"""Stages one dataset on all of a task's hosts, or removes it, and labels their Nodes.

A host that is busy with another run gets no result in a pass, and so is in the next one.
"""

from __future__ import annotations

import time

from ...module_utils._common.findings import as_dicts
from ...module_utils._common.module import request
from ...module_utils._common.text import some
from ...module_utils._dataset import node
from .._common.fleet import Fleet
from .hosts import Hosts
from .labels import Labeller
from .options import DatasetStageOptions
from .prior import Prior
from .results import DatasetStageResult, Diff
from .spec import checked_dest
from .stager import Display, Stager

_PAUSE = 5  # seconds between passes


class Staging:
    def __init__(
        self,
        options: DatasetStageOptions,
        fleet: Fleet,
        display: Display,
        *,
        check_mode: bool,
        prior: Prior | None = None,
        labeller: Labeller | None = None,
    ) -> None:
        """`prior` and `labeller` carry over what is known from staging other datasets."""
        self._prior = prior or Prior()
        self._labeller = labeller or Labeller(fleet, check_mode=check_mode)
        self._options = options
        self._display = display
        self._check_mode = check_mode
        self._hosts = Hosts(fleet, checked_dest(options["dest"]))

    def run(self) -> dict[str, DatasetStageResult]:
        """A result for each host that takes part. One that fails does not stop the others."""
        hosts = self._hosts
        run_pass = self._remove
        if self._options["state"] == "present":
            stager = Stager(
                self._options, hosts, self._display, self._prior, check_mode=self._check_mode
            )
            run_pass = stager.run_pass

        waiting = hosts.fleet.taking_part(self._options["hosts"])
        while True:
            run_pass(waiting)
            waiting = [host for host in waiting if host not in hosts.results]
            if not waiting or self._check_mode:
                break
            self._display.display(
                f"{hosts.dest}: waiting for another run's transfer on {some(waiting)}"
            )
            time.sleep(_PAUSE)
        for host in waiting:  # check mode does not wait
            result = hosts.new_result(changed=True)
            result["msg"] = "A transfer is under way."
            hosts.set_result(host, result)

        self._labeller.label(self._options, hosts)
        return hosts.results

    def _remove(self, names: list[str]) -> None:
        hosts = self._hosts
        remove = request(node.remove, dest=hosts.dest, check_mode=self._check_mode)
        answers = hosts.call(dict.fromkeys(names, remove))
        for host, reply in hosts.replies(answers).items():
            result = hosts.new_result(changed=reply["changed"])
            result["findings"] = as_dicts(answers[host].findings)
            result["diff"] = Diff()
            if reply["changed"]:
                result["diff"] = Diff(before={hosts.dest: "present"}, after={hosts.dest: "absent"})
            hosts.set_result(host, result)
