"""Which hosts take the next attempt. Nothing here does anything."""

from __future__ import annotations

from collections.abc import Collection

from .._common.findings import Json
from .._common.text import count, some
from .journal import Journal
from .policy import WORTH_A_SPARE


def unfitness(survey: Json, journal: Journal, *, is_spare: bool) -> str | None:
    """Why a host cannot train, measured against what the run's hosts had at its start."""
    if faults := [
        message
        for code, message in survey["faults"].items()
        if code not in journal.tolerated_faults
    ]:
        return str(faults[0])
    if survey["gpus"] != journal.gpus_per_node and (
        is_spare or survey["gpus"] < journal.gpus_per_node
    ):
        return f"It has {count(survey['gpus'], 'GPU')}, and the run's hosts have {journal.gpus_per_node}."
    if missing := [path for path in journal.inputs if path not in survey["inputs"]]:
        return f"It lacks {some(missing)}."
    if is_spare and survey["done_file"]:
        return "It has the done file of an earlier run."
    if survey["cuda_problem"]:
        return f"torchrun finds no CUDA: {survey['cuda_problem']}"
    if is_spare and (
        users := [*survey["gpu_users"], *(f"the run {name}" for name in survey["other_runs"])]
    ):
        return f"Its GPUs are in use by {some(users, 3)}."
    return None


def wanting_a_spare(
    hosts: list[str], unusable: Collection[str], suspects: dict[str, str]
) -> list[str]:
    """The hosts to replace, those that must be first."""
    doubtful = [
        host for host in hosts if host not in unusable and suspects.get(host) in WORTH_A_SPARE
    ]
    return [*(host for host in hosts if host in unusable), *doubtful]


def with_spares(
    hosts: list[str], unusable: Collection[str], spares: list[str], suspects: dict[str, str]
) -> list[str]:
    """Each spare takes the rank of the host that it replaces, and every other host keeps its own."""
    left = sorted(spares, key=lambda spare: suspects.get(spare) in WORTH_A_SPARE)
    stand_ins = {}
    for host in wanting_a_spare(hosts, unusable, suspects):
        if left and (host in unusable or suspects.get(left[0]) not in WORTH_A_SPARE):
            stand_ins[host] = left.pop(0)
    return [stand_ins.get(host, host) for host in hosts]
