"""The options of teardown. Its documentation says what each means."""

from __future__ import annotations

from ...module_utils._kube.config import ClusterOptions
from ...module_utils._scheduling.options import VolcanoOptions


class TeardownOptions(ClusterOptions, VolcanoOptions):
    datasets: bool
    checkpoints: bool
