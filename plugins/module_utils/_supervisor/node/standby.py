"""A torchrun that has imported PyTorch ahead of the next attempt, which is half of the time that a relaunch takes."""

from __future__ import annotations

import json
import os
import re
import shlex
import shutil
import subprocess
from contextlib import suppress

from ..protocol import Job

# pip and conda write the second form where a path would not do in the first.
_INTERPRETER = re.compile(r"#!(?:/bin/sh\n'''exec' (.*python[\d.]*\"?) \"\$0\"|(.*python[\d.]*)\n)")

# torchrun retries a master that is not listening yet only after a pause, so the others wait for it here.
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


def warm_up(job: Job) -> subprocess.Popen[bytes] | None:
    """None if torchrun is not the plain script."""
    with suppress(OSError, ValueError):
        script = shutil.which(job["torchrun"], path=job["env"].get("PATH")) or ""
        with open(script, errors="replace") as file:
            text = file.read(1000)
        if (found := _INTERPRETER.match(text)) and "torch.distributed.run import main" in text:
            command = [*shlex.split(found[1] or found[2]), "-c", _PROGRAM, os.path.abspath(script)]
            env, nowhere = {**os.environ, **job["env"]}, subprocess.DEVNULL
            return subprocess.Popen(
                command,
                env=env,
                cwd=job["chdir"],
                stdin=subprocess.PIPE,
                stdout=nowhere,
                stderr=nowhere,
            )
    return None


def set_off(
    torchrun: subprocess.Popen[bytes], command: list[str], env: dict[str, str], log: str
) -> bool:
    """False if it has died meanwhile."""
    assert torchrun.stdin
    flags = dict(word.split("=", 1) for word in command[1:7])
    master = flags["--node_rank"] != "0" and (flags["--master_addr"], int(flags["--master_port"]))
    launch = {"command": command, "env": env, "log": log, "master": master}
    with suppress(OSError), torchrun.stdin:
        torchrun.stdin.write(json.dumps(launch).encode() + b"\n")
    return torchrun.poll() is None
