"""A standby torchrun with one standby rank, started as a keeper would start them."""

import json
import os
import time
from pathlib import Path

# Ends a script. It prints all by which the script could tell how it was started.
TELL = """
import json, os, signal, sys, traceback
print("TOLD", json.dumps({
    "pid": os.getpid(),
    "main": [__name__, __file__, __package__, sorted(globals())],
    "argv": sys.argv,
    "path": sys.path,
    "stack": [frame.name for frame in traceback.extract_stack()],
    "env": dict(os.environ),
    "proc_env": sorted(filter(None, open("/proc/self/environ").read().split("\\0"))),
    "command": open("/proc/self/cmdline").read().split("\\0")[:-1],
    "oom_score": open("/proc/self/oom_score_adj").read(),
    "leads_session": os.getsid(0) == os.getpid(),
    "sigint": str(signal.getsignal(signal.SIGINT)),
    "finders": [getattr(each, "__name__", type(each).__name__) for each in sys.meta_path],
    "importers": [path for path in sys.path_importer_cache if "/standby" in path],
    "seen": globals().get("seen"),
}))
"""


def told_in(log):
    (line,) = [line for line in log.splitlines() if line.startswith("TOLD ")]
    return json.loads(line.removeprefix("TOLD "))


def rank_like(told):
    """The command of the rank that has `told`."""
    env = dict(variable.split("=", 1) for variable in told["proc_env"])
    return {"args": told["command"], "env": env}


def await_standby_rank(torchrun):
    """Its id once it waits for the launch, or None if it has given up."""
    children = Path(f"/proc/{torchrun.pid}/task/{torchrun.pid}/children")
    deadline = time.monotonic() + 240
    while time.monotonic() < deadline:
        time.sleep(0.02)
        if "pipe" not in _waits_in(torchrun.pid):
            continue
        for pid in map(int, children.read_text().split()):
            if "unix_stream" in _waits_in(pid):
                return pid
            if not os.path.exists(f"/proc/{pid}/cwd"):  # a zombie
                return None
    raise TimeoutError("no standby rank")


def _waits_in(pid):
    return Path(f"/proc/{pid}/wchan").read_text()
