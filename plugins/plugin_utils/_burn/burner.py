"""One try: loads some hosts at once, through either launcher, and reads their logs."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass, field, replace

from ...module_utils._burn.schedule import COPIES
from ...module_utils._common.findings import Finding
from ...module_utils._common.foreign import KubeObject
from ...module_utils._common.text import some
from ...module_utils._kube.api import Api
from .._common.fleet import Fleet
from .._nccl.admission import Admission, Footprint, admit
from .._nccl.check_folder import CheckFolder
from .._nccl.launchers import launcher_for
from .._nccl.outcome import Outcome, Trial
from .options import BurnOptions, for_launchers
from .program import BurnProgram
from .reading import Burn, read_burn
from .survey import Load, busy


@dataclass
class Try:
    """Each host has a burn or an obstacle, never both. In check mode it may have neither."""

    burns: dict[str, Burn] = field(default_factory=dict)
    obstacles: dict[str, Finding] = field(default_factory=dict)  # why it gave no result
    logs: dict[str, str] = field(default_factory=dict)  # by host, the path on the controller


@dataclass(frozen=True)
class Burner:
    options: BurnOptions
    fleet: Fleet
    api: Api | None
    folder: CheckFolder
    say: Callable[[str], None]

    def rehearse(self, loads: dict[str, Load]) -> Try:
        """Finds the obstacles that show without starting anything."""
        return Try(obstacles=self._admit(loads, check_mode=True).obstacles)

    def burn(self, loads: dict[str, Load], number: int) -> Try:
        admission = self._admit(loads, check_mode=False)
        done = Try(obstacles=admission.obstacles)
        hosts = [host for host in loads if host not in admission.obstacles]
        again = " again" if number > 1 else ""
        for start in range(0, len(hosts), admission.max_parallel):
            wave = {host: loads[host] for host in hosts[start : start + admission.max_parallel]}
            self.say(f"Loading {some(wave)}{again} for {self.options['seconds']} s")
            for host, outcome in self._launch(wave, admission.templates).items():
                if outcome.log:
                    done.logs[host] = self.folder.keep_log(number, host, outcome.log)
                if outcome.fault:
                    done.obstacles[host] = _reworded(host, outcome.fault).on(host)
                else:
                    done.burns[host] = _read(outcome, loads[host])
        return done

    def _admit(self, loads: dict[str, Load], *, check_mode: bool) -> Admission:
        if self.options["launcher"] == "ssh":
            return Admission(self.options["max_parallel"])
        assert self.api
        targets = [load.target for load in loads.values()]
        footprint = Footprint(pods=1, services=0)
        options = for_launchers(self.options)
        return admit(self.api, targets, options, footprint, check_mode=check_mode)

    def _launch(
        self, wave: dict[str, Load], templates: dict[str, KubeObject]
    ) -> dict[str, Outcome]:
        program = BurnProgram(self.options, wave)
        options = for_launchers(self.options)
        launcher = launcher_for(program, options, self.fleet, self.api, templates)
        outcomes = {}
        for of_one_trial in launcher([Trial((load.target,)) for load in wave.values()]):
            outcomes.update(of_one_trial)
        return outcomes


def _read(outcome: Outcome, load: Load) -> Burn:
    burn = read_burn(outcome.log, outcome.exit_code)
    _number_as_on_the_host(burn, load)
    met_work = any(gpu["fault"] and gpu["fault"]["kind"] == "busy" for gpu in burn.gpus)
    if load.has_other_work or met_work:
        _drop_host_copies(burn)
    return burn


def _number_as_on_the_host(burn: Burn, load: Load) -> None:
    """A pod numbers only its own GPUs."""
    index_of = {gpu["uuid"]: gpu["index"] for gpu in load.idle}
    for gpu in burn.gpus:
        if gpu["card"] and gpu["uuid"] in index_of:
            gpu["card"]["index"] = index_of[gpu["uuid"]]


def _drop_host_copies(burn: Burn) -> None:
    """Other work shares the PCIe switches and the host's memory, and slows a healthy GPU's."""
    for gpu in burn.gpus:
        for test in COPIES:
            gpu["rates"].pop(test, None)


def _reworded(host: str, fault: Finding) -> Finding:
    """The launchers have two findings in the words of the NCCL check."""
    if fault.code == "nccl_skipped_busy":
        return busy(f"The GPUs of {host}", ["another check, or work that has only just begun"])
    if fault.code == "nccl_probe_failed":
        return replace(fault, code="burn_out_of_memory", fix="Raise memory.")
    return fault
