"""The command and environment of an attempt on one node."""

from __future__ import annotations

import os
from typing import NamedTuple

from .._common.processes import MARK
from .._common.torchrun import torchrun_flags
from .journal import Attempt, Journal
from .observer.gpufleet_observer.counters import PREFIX_VARIABLE
from .protocol import Job, Ready
from .settings import Settings

_EACH_VARIABLE = "{env}"
_WORKING_FOLDER = "{chdir}"
_AHEAD_ON_PYTHONPATH = 'export PYTHONPATH="$0${PYTHONPATH:+:$PYTHONPATH}"; exec "$@"'


class Rendezvous(NamedTuple):
    """Where an attempt's nodes find each other, which is on the host of node rank 0."""

    address: str
    port: int


def rendezvous_on(host: str, ready: Ready, settings: Settings) -> Rendezvous:
    """What the user has declared goes before what the host offers."""
    address = settings["routes"][host]["address"] or ready["address"]
    port = settings["master_port"] or ready["free_port"]
    return Rendezvous(address, port)


def command(
    settings: Settings, attempt_id: str, node_rank: int, rendezvous: Rendezvous
) -> list[str]:
    flags = torchrun_flags(
        nodes=len(settings["hosts"]),
        node_rank=node_rank,
        ranks_per_node=settings["nproc_per_node"],
        master_address=rendezvous.address,
        master_port=rendezvous.port,
        rendezvous_id=attempt_id,
    )
    return [settings["torchrun"], *flags, *settings["command"]]


def environment(settings: Settings, journal: Journal, attempt: Attempt) -> dict[str, str]:
    """The user's variables win over ours."""
    # If every host was replaced, an empty folder is no reason for the script to start over.
    step_elsewhere = 0
    for earlier in journal.counted:
        if set(earlier.hosts).isdisjoint(attempt.hosts):
            step_elsewhere = max(step_elsewhere, earlier.last_step or 0)
    ours = {
        "PYTHONUNBUFFERED": "1",
        "GPUFLEET_RUN": settings["name"],
        "GPUFLEET_ATTEMPT": str(attempt.number),
        "GPUFLEET_LAUNCH": f"{journal.id}-{attempt.launch}",
        "GPUFLEET_STEP_ELSEWHERE": str(step_elsewhere),
    }
    return {**ours, **settings["env"]}


def wrapped(
    job: Job, words: list[str], env: dict[str, str], observer: str | None = None
) -> list[str]:
    """The command within the job's wrapper, if that has one. `observer` is a folder on the node.

    A word with {env} is repeated for each variable's name, so that no value is on a command line.
    """
    if not job["wrapper"]:
        return words
    outer = []
    for template in job["wrapper"]:
        word = template.replace(_WORKING_FOLDER, job["chdir"] or os.getcwd())
        if _EACH_VARIABLE in word:
            outer += [word.replace(_EACH_VARIABLE, name) for name in env]
        else:
            outer.append(word)

    # The ranks are found by their mark, whatever the wrapper passes on.
    inner = ["env"]
    for name in (MARK, PREFIX_VARIABLE):
        if name in env:
            inner.append(f"{name}={env[name]}")
    if observer:
        inner += ["sh", "-c", _AHEAD_ON_PYTHONPATH, observer]
    return [*outer, *inner, *words]
