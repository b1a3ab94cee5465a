"""A torchrun that has imported PyTorch ahead of the next attempt.

That import is half of the time that a relaunch takes.
"""

from __future__ import annotations

import json
import os
import re
import shlex
import shutil
import subprocess
from contextlib import suppress
from typing import TypedDict

from ..protocol import Job

# pip and conda write the second form where a path would not do in the first.
_INTERPRETER = re.compile(r"#!(?:/bin/sh\n'''exec' (.*python[\d.]*\"?) \"\$0\"|(.*python[\d.]*)\n)")

_SCRIPT_HEAD = 1000  # characters that show what the script is

# torchrun retries a master that is not listening yet only after a pause, so the others wait for
# it here.
_PROGRAM = """
import json, os, runpy, socket, sys, time
sys.path[0] = os.path.dirname(sys.argv[1])
import torch.distributed.run
launch = json.loads(sys.stdin.readline() or sys.exit())
os.environ.update(launch["env"])
os.dup2(os.open(os.devnull, os.O_RDONLY), 0)
log = os.open(launch["log"], os.O_WRONLY | os.O_APPEND)
os.dup2(log, 1)
os.dup2(log, 2)
for _ in range(200 if launch["master"] else 0):
    try:
        socket.create_connection(tuple(launch["master"]), 1).close()
        break
    except ConnectionRefusedError:
        time.sleep(0.01)
    except OSError:
        break
sys.argv = [sys.argv[1], *launch["command"][1:]]
runpy.run_path(sys.argv[0], run_name="__main__")
"""


class _Go(TypedDict):
    """The line that _PROGRAM waits for."""

    command: list[str]
    env: dict[str, str]
    log: str
    master: tuple[str, int] | None  # its address and port; None on the master itself


def warm_up(job: Job) -> subprocess.Popen[bytes] | None:
    """None if torchrun is not the plain script, or cannot be started."""
    script = shutil.which(job["torchrun"], path=job["env"].get("PATH"))
    if script is None:
        return None
    with suppress(OSError, ValueError):
        interpreter = _interpreter_of(script)
        if interpreter:
            return subprocess.Popen(
                [*interpreter, "-c", _PROGRAM, os.path.abspath(script)],
                env={**os.environ, **job["env"]},
                cwd=job["chdir"],
                stdin=subprocess.PIPE,
                stdout=subprocess.DEVNULL,
                stderr=subprocess.DEVNULL,
            )
    return None


def set_off(
    torchrun: subprocess.Popen[bytes], command: list[str], env: dict[str, str], log: str
) -> bool:
    """Lets a standby run `command`. False if it has died meanwhile."""
    assert torchrun.stdin
    go = _Go(command=command, env=env, log=log, master=_master_in(command))
    with suppress(OSError), torchrun.stdin:
        torchrun.stdin.write(json.dumps(go).encode() + b"\n")
    return torchrun.poll() is None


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
