"""The keeper's side of a torchrun that has imported PyTorch ahead of the next attempt.

Imports are most of the time that a relaunch takes. The folder `standby` has torchrun's own side.
"""

from __future__ import annotations

import json
import os
import re
import shlex
import shutil
import subprocess
from contextlib import suppress
from pathlib import Path
from typing import TypedDict

from ..protocol import Job
from ..standby.gpufleet_standby.protocol import Go, Preparation, RankCommand

# pip and conda write the second form where a path would not do in the first.
_INTERPRETER = re.compile(r"#!(?:/bin/sh\n'''exec' (.*python[\d.]*\"?) \"\$0\"|(.*python[\d.]*)\n)")

_SCRIPT_HEAD = 1000  # characters that show what the script is

_ROOT = Path(__file__).parents[3]  # the bundle
_FOLDER = Path(__file__).parents[1] / "standby"
_PROGRAM = """
import sys
sys.path[0] = sys.argv.pop(1)
from gpufleet_standby.torchrun import main
main(sys.argv[1])
"""


class Standby(TypedDict):
    """What is to wait for the next attempt."""

    job: Job
    ranks: list[RankCommand]  # empty for torchrun alone


def warm_up(job: Job, ranks: list[RankCommand]) -> subprocess.Popen[bytes] | None:
    """None if torchrun is not the plain script, or cannot be started."""
    script = shutil.which(job["torchrun"], path=job["env"].get("PATH"))
    if script is None:
        return None
    with suppress(OSError, ValueError):
        interpreter = _interpreter_of(script)
        if interpreter:
            torchrun = subprocess.Popen(
                [*interpreter, "-c", _PROGRAM, str(_FOLDER), os.path.abspath(script)],
                env={**os.environ, **job["env"]},
                cwd=job["chdir"],
                stdin=subprocess.PIPE,
                stdout=subprocess.DEVNULL,
                stderr=subprocess.DEVNULL,
            )
            folder = str(_FOLDER.relative_to(_ROOT))
            _send(torchrun, Preparation(bundle=str(_ROOT), folder=folder, ranks=ranks))
            return torchrun
    return None


def go_for(command: list[str], env: dict[str, str], chdir: str | None, log: str) -> Go:
    folder = os.path.abspath(chdir or os.curdir)
    return Go(command=command, env=env, chdir=folder, log=log, master=_master_in(command))


def set_off(torchrun: subprocess.Popen[bytes], go: Go) -> bool:
    """False if the standby has died meanwhile."""
    assert torchrun.stdin
    try:
        with torchrun.stdin:
            _send(torchrun, go)
    except OSError:
        return False
    return torchrun.poll() is None


def _send(torchrun: subprocess.Popen[bytes], message: Preparation | Go) -> None:
    assert torchrun.stdin
    torchrun.stdin.write(json.dumps(message).encode() + b"\n")
    torchrun.stdin.flush()


def _interpreter_of(script: str) -> list[str] | None:
    with open(script, errors="replace") as file:
        head = file.read(_SCRIPT_HEAD)
    found = _INTERPRETER.match(head)
    if not found or "torch.distributed.run import main" not in head:
        return None
    return shlex.split(found[1] or found[2])


def _master_in(command: list[str]) -> tuple[str, int] | None:
    flags: dict[str, str] = {}
    for word in command[1:]:
        flag, _equals, value = word.partition("=")
        flags.setdefault(flag, value)  # ours come before any of the script's
    if flags["--node_rank"] == "0":
        return None
    return flags["--master_addr"], int(flags["--master_port"])
