"""The command and environment of an attempt on one node."""

from __future__ import annotations

from .._common.findings import Json
from .._common.processes import MARK
from .journal import Attempt, Journal

_EACH_VARIABLE = "{env}"


def command(settings: Json, attempt_id: str, node_rank: int, master: Json) -> list[str]:
    # The static rendezvous keeps each host at its rank, which checkpoints on local disks rely on.
    return [
        settings["torchrun"],
        f"--nnodes={len(settings['hosts'])}",
        f"--node_rank={node_rank}",
        f"--nproc_per_node={settings['nproc_per_node']}",
        f"--master_addr={master['address']}",
        f"--master_port={settings['master_port'] or master['free_port']}",
        f"--rdzv_id={attempt_id}",
        "--max_restarts=0",
        *settings["command"],
    ]


def environment(settings: Json, journal: Journal, attempt: Attempt) -> dict[str, str]:
    elsewhere = [each.last_step or 0 for each in journal.counted if not set(each.hosts) & set(attempt.hosts)]
    ours = {
        "PYTHONUNBUFFERED": "1",
        "GPUFLEET_RUN": settings["name"],
        "GPUFLEET_ATTEMPT": str(attempt.number),
        "GPUFLEET_LAUNCH": f"{journal.id}-{attempt.launch}",
        # If every host was replaced, an empty folder is no reason to start over.
        "GPUFLEET_STEP_ELSEWHERE": str(max(elsewhere, default=0)),
    }
    return {**ours, **settings["env"]}


def wrapped(wrapper: list[str], words: list[str], env: dict[str, str]) -> list[str]:
    """A wrapper's word with {env} is repeated for each variable's name, so that no value is on a command line."""
    if not wrapper:
        return words
    outer = [
        each
        for word in wrapper
        for each in ([word.replace(_EACH_VARIABLE, name) for name in env] if _EACH_VARIABLE in word else [word])
    ]
    return [*outer, "env", f"{MARK}={env[MARK]}", *words]  # by which the ranks are found, whatever the wrapper passes
