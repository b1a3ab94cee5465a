"""Which hosts take the next attempt. Nothing here does anything."""

from __future__ import annotations

from collections.abc import Collection

from .._common.text import count, some
from .journal import Journal
from .policy import WORTH_A_SPARE
from .protocol import Survey

MOST_USERS_NAMED = 3
_PORT_FAULTS = ("port_down", "ports_missing")


def unfitness(survey: Survey, journal: Journal, *, is_spare: bool) -> str | None:
    """Why a host cannot train, measured against what the run's hosts had at its start."""
    for code, message in survey["faults"].items():
        if code not in journal.tolerated_faults:
            return message

    gpus = survey["gpus"]
    wanted = journal.gpus_per_node
    if gpus < wanted or (is_spare and gpus > wanted):
        return f"It has {count(gpus, 'GPU')}, and the run's hosts have {wanted}."
    missing = [path for path in journal.inputs if path not in survey["inputs"]]
    if missing:
        return f"It lacks {some(missing)}."
    if is_spare and survey["done_file"]:
        return "It has the done file of an earlier run."
    if survey["cuda_problem"]:
        return f"torchrun finds no CUDA: {survey['cuda_problem']}"
    users = [*survey["gpu_users"], *other_runs_on(survey)]
    if is_spare and users:
        return f"Its GPUs are in use by {some(users, MOST_USERS_NAMED)}."
    return None


def without_port_faults(survey: Survey) -> Survey:
    """NCCL leaves out a port that is down when it starts, so such a host is better than none."""
    faults = {code: text for code, text in survey["faults"].items() if code not in _PORT_FAULTS}
    return {**survey, "faults": faults}


def other_runs_on(survey: Survey) -> list[str]:
    """In the words of a message."""
    return [f"the run {name}" for name in survey["other_runs"]]


def wanting_a_spare(
    hosts: list[str], unusable: Collection[str], suspects: dict[str, str]
) -> list[str]:
    """The hosts that must be replaced, and then those that had better be."""
    must = []
    had_better = []
    for host in hosts:
        if host in unusable:
            must.append(host)
        elif is_doubtful(host, suspects):
            had_better.append(host)
    return must + had_better


def has_spares_for_all(
    hosts: list[str], unusable: Collection[str], spares: list[str], suspects: dict[str, str]
) -> bool:
    """Whether each host that wants a spare can have one that is beyond doubt."""
    sound = [spare for spare in spares if not is_doubtful(spare, suspects)]
    return len(sound) >= len(wanting_a_spare(hosts, unusable, suspects))


def best_first(
    spares: list[str], suspects: dict[str, str], repeat_offenders: Collection[str]
) -> list[str]:
    return sorted(
        spares, key=lambda spare: (spare in repeat_offenders, is_doubtful(spare, suspects))
    )


def with_spares(
    hosts: list[str], unusable: Collection[str], spares: list[str], suspects: dict[str, str]
) -> list[str]:
    """Each spare takes the rank of the host that it replaces. Every other host keeps its own.

    `spares` has the best first.
    """
    left = list(spares)
    replacements = {}
    for host in wanting_a_spare(hosts, unusable, suspects):
        for spare in left:
            # A doubtful spare is better than no host, and no better than a doubtful one.
            if host in unusable or not is_doubtful(spare, suspects):
                replacements[host] = spare
                left.remove(spare)
                break
    return [replacements.get(host, host) for host in hosts]


def is_doubtful(host: str, suspects: dict[str, str]) -> bool:
    return suspects.get(host) in WORTH_A_SPARE
