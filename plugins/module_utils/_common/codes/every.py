"""The registry of finding codes. mypy refuses a finding whose code is not here.

Each file beside this one lists a domain's codes. The comment above a code says what it means and,
after "Fix:", what to do. `make docs` makes docs/findings.md from them, in this order.
"""

from __future__ import annotations

from typing import Union

from . import (
    burn,
    burn_check,
    checkpoints,
    cordons,
    crashes,
    dataset,
    general,
    gpu,
    history,
    kube,
    maintenance,
    moves,
    nccl,
    pods,
    rdma,
    repair,
    report,
    scheduling,
    stragglers,
    supervisor,
    sweep,
)

Code = Union[
    general.Code,
    gpu.Code,
    kube.Code,
    dataset.Code,
    scheduling.Code,
    pods.Code,
    nccl.Code,
    rdma.Code,
    burn.Code,
    burn_check.Code,
    supervisor.Code,
    stragglers.Code,
    checkpoints.Code,
    crashes.Code,
    maintenance.Code,
    moves.Code,
    cordons.Code,
    history.Code,
    repair.Code,
    sweep.Code,
    report.Code,
]
