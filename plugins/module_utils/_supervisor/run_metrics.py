"""A run's metrics, which both the audit and the run's supervisor write.

The two files may lie in one folder. node_exporter drops a series that it has read before, so each
has its `source`. It also drops one whose help differs, and a supervisor may be of an earlier
release than the audit. So never reword a help text here.
"""

from __future__ import annotations

from collections import Counter
from typing import Literal, get_args

from .._common.prometheus import Metric, Samples
from .journal import Status
from .status import RunStatus

Source = Literal["audit", "supervisor"]

_RUN = ("run", "source")

UPDATED = Metric("gpufleet_run_updated_timestamp_seconds", _RUN, "When the source wrote this.")
STATUS = Metric("gpufleet_run_status", (*_RUN, "status"), "1 for the run's status, 0 for the rest.")
SUPERVISED = Metric("gpufleet_run_supervised", _RUN, "Whether a running run has a supervisor.")
FINDINGS = Metric("gpufleet_run_findings", (*_RUN, "code", "severity"), "The run's findings.")
GPUS = Metric("gpufleet_run_gpus", _RUN, "The GPUs that the run uses.")
STEP = Metric("gpufleet_run_step", _RUN, "The last step. It falls when the run resumes.")
LOSS = Metric("gpufleet_run_loss", _RUN, "The last loss that was logged.")
RATE = Metric("gpufleet_run_steps_per_second", _RUN, "The pace over the last minute.")
PROGRESS = Metric("gpufleet_run_progress_timestamp_seconds", _RUN, "When training last moved on.")
RESTARTS = Metric(
    "gpufleet_run_restarts_total",
    _RUN,
    "Restarts since the run was started by request. A planned move is none.",
    "counter",
)
GOODPUT = Metric("gpufleet_run_goodput_ratio", _RUN, "The share of its time spent on kept steps.")
SAVED_AT = Metric(
    "gpufleet_run_checkpoint_timestamp_seconds", _RUN, "When the newest checkpoint was saved."
)
SAVE_AGE = Metric(
    "gpufleet_run_checkpoint_age_seconds",
    _RUN,
    "The newest checkpoint's age when this was written.",
)
SAVED_STEP = Metric("gpufleet_run_checkpoint_step", _RUN, "The newest checkpoint's step.")


def add_run(samples: Samples, run: RunStatus, source: Source, now: float) -> None:
    labels = (run["name"], source)
    samples.add(UPDATED, round(now, 3), *labels)
    for status in get_args(Status):
        samples.add(STATUS, run["status"] == status, *labels, status)
    if run["status"] == "running":
        samples.add(SUPERVISED, run["supervised"], *labels)
    kinds = Counter((finding["code"], finding["severity"]) for finding in run["findings"])
    for (code, severity), number in kinds.items():
        samples.add(FINDINGS, number, *labels, code, severity)

    samples.add(GPUS, run["gpus"] or None, *labels)  # a journal that was made anew has 0
    samples.add(STEP, run["last_step"], *labels)
    samples.add(LOSS, run["loss"], *labels)
    samples.add(RATE, run["steps_per_second"], *labels)
    samples.add(PROGRESS, _last_progress(run), *labels)
    samples.add(RESTARTS, run["restarts"], *labels)
    samples.add(GOODPUT, run["goodput"], *labels)

    save = run.get("last_save")
    if save:
        samples.add(SAVED_AT, round(save["saved_at"], 3), *labels)
        samples.add(SAVE_AGE, save["age"], *labels)
        samples.add(SAVED_STEP, save["step"], *labels)


def _last_progress(run: RunStatus) -> float | None:
    for attempt in reversed(run["attempts"]):
        if attempt["last_progress"]:
            return round(attempt["last_progress"], 3)
    return None
