"""The command and environment of an attempt on one node."""

from __future__ import annotations

import os

from .._common.findings import Json
from .._common.processes import MARK
from .journal import Attempt, Journal
from .observer.gpufleet_observer.counters import PREFIX_VARIABLE
from .protocol import Job, Ready

_EACH_VARIABLE = "{env}"
_WORKING_FOLDER = "{chdir}"
_AHEAD_ON_PYTHONPATH = 'export PYTHONPATH="$0${PYTHONPATH:+:$PYTHONPATH}"; exec "$@"'


def command(settings: Json, attempt_id: str, node_rank: int, master: Ready) -> list[str]:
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
    elsewhere = [
        each.last_step or 0 for each in journal.counted if not set(each.hosts) & set(attempt.hosts)
    ]
    ours = {
        "PYTHONUNBUFFERED": "1",
        "GPUFLEET_RUN": settings["name"],
        "GPUFLEET_ATTEMPT": str(attempt.number),
        "GPUFLEET_LAUNCH": f"{journal.id}-{attempt.launch}",
        # If every host was replaced, an empty folder is no reason to start over.
        "GPUFLEET_STEP_ELSEWHERE": str(max(elsewhere, default=0)),
    }
    return {**ours, **settings["env"]}


def node_rank_in(words: list[str]) -> int | None:
    for word in words:
        flag, _equals, value = word.partition("=")
        if flag == "--node_rank" and value.isdecimal():
            return int(value)
    return None


def wrapped(
    job: Job, words: list[str], env: dict[str, str], observer: str | None = None
) -> list[str]:
    """A wrapper's word with {env} is repeated for each variable's name, so that no value is on a command line."""
    if not job["wrapper"]:
        return words
    outer = []
    for word in job["wrapper"]:
        word = word.replace(_WORKING_FOLDER, job["chdir"] or os.getcwd())
        if _EACH_VARIABLE in word:
            outer += [word.replace(_EACH_VARIABLE, name) for name in env]
        else:
            outer.append(word)
    # The ranks are found by their mark, whatever the wrapper passes on.
    inner = ["env", *(f"{name}={env[name]}" for name in (MARK, PREFIX_VARIABLE) if name in env)]
    if observer:
        inner += ["sh", "-c", _AHEAD_ON_PYTHONPATH, observer]
    return [*outer, *inner, *words]
