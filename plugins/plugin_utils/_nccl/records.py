"""What checks leave on the controller: logs, reports, and who last passed or failed."""

from __future__ import annotations

from collections.abc import Collection

from ...module_utils._common import state
from ...module_utils._gpu.hardware import HardwareFacts
from .check_folder import FORMAT, CheckFolder, digest
from .gate import history_path
from .outcome import Outcome, Trial
from .results import History, LastPass, Report


class Records(CheckFolder):
    """The files of one check, and the history of all. Making one writes nothing."""

    def __init__(self, output_dir: str | None = None) -> None:
        super().__init__("nccl", output_dir)
        self._history = history_path("nccl")

    def keep_logs(
        self, round_number: int, trial: Trial, outcomes: dict[str, Outcome]
    ) -> dict[str, str]:
        """Writes each log that is not empty, and returns their paths by host."""
        paths = {}
        for host, outcome in outcomes.items():
            if outcome.log:
                paths[host] = self.keep_log(round_number, _log_name(host, trial), outcome.log)
        return paths

    def latest_report(self) -> Report | None:
        return self.read_latest(Report)

    def history(self) -> History:
        """Empty if no check has run. Raises FleetError if the file cannot be understood."""
        history = state.load(self._history, FORMAT, History)
        if history is None:
            return History(passes={}, failures={})
        return history

    def remember(
        self,
        passes: dict[str, LastPass],
        cleared: list[str],
        failed: list[str],
        alone: Collection[str] = (),
    ) -> None:
        """Adds to the history. `passes` is by machine, and the others are of hosts' identities.

        Those in `alone` had no peer, so their pass clears no failure that was seen with one.
        Raises FleetError, and leaves the file as it is, if that cannot be understood.
        """
        with state.locked(self._history.with_suffix(".lock")):
            history = self.history()
            history["passes"].update(passes)
            failed_alone = set(history.get("failed_alone", []))
            for identity in cleared:
                if identity in failed_alone or identity not in alone:
                    history["failures"].pop(identity, None)
                    failed_alone.discard(identity)
            for identity in failed:
                if identity not in alone:
                    failed_alone.discard(identity)
                elif identity not in history["failures"]:
                    failed_alone.add(identity)
                history["failures"][identity] = self.started
            history["failed_alone"] = sorted(failed_alone)
            state.save(self._history, FORMAT, history)


def machine_of(facts: HardwareFacts) -> str:
    """Names get reused and cards get swapped, and a pass holds for neither."""
    gpus = facts["gpus"] or []
    uuids = sorted(str(gpu["uuid"]) for gpu in gpus)
    return digest(" ".join([str(facts["machine_id"]), *uuids]))[:24]


def _log_name(host: str, trial: Trial) -> str:
    """As node1-with-node2-mlx5_0."""
    parts = [host]
    if trial.is_pair:
        parts += [f"with-{peer}" for peer in trial.hosts if peer != host]
    if trial.hca:
        parts.append(trial.hca)
    return "-".join(parts)
