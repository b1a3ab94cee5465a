"""How soon a host's fault reaches the webhook during a run. The lab's tests use `Patient` too.

The GPUs, the ports and the kernel log are simulated. The disk is real.
"""

import json
import os
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import NamedTuple, TypedDict

from tests.benchmarks.measure import Ratio, fresh_lab
from tests.benchmarks.ordeal import Ordeal
from tests.lab.nvidia_smi import DESCRIPTION
from tests.lab.processes import wait_until
from tests.lab.shape import HUB_IP

HOSTS = ["node1", "node2", "node3"]

_PROMISE = 30  # seconds
_QUIET = 30  # seconds over which the agent's CPU time is taken
_HOOK_PORT = 8124
_PORT_STATE = "/sys/class/infiniband/mlx5_2/ports/1/state"
_STEPPER = """
import itertools, time
for step in itertools.count(1):
    print(f"step {step} loss 0.5")
    time.sleep(0.2)
"""
# It ends when its file is deleted.
_LISTENER = f"""
import http.server, json, os, sys, time
class Hook(http.server.BaseHTTPRequestHandler):
    def do_POST(self):
        event = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
        print(json.dumps(dict(event, at=time.time())), file=events, flush=True)
        self.send_response(204)
        self.end_headers()
server = http.server.HTTPServer(("{HUB_IP}", {_HOOK_PORT}), Hook)
server.timeout = 0.5
events = open(sys.argv[1], "w")
while os.path.exists(sys.argv[1]):
    server.handle_request()
"""
# A node's /dev/kmsg is a link to /dev/null. A file in its place keeps this machine's log out of it.
_LOG_AN_XID = """
now=$(cut -d. -f1 /proc/uptime)000000
echo "4,1,$now,-;NVRM: Xid (PCI:0000:07:00): 79, GPU has fallen off the bus." > /dev/kmsg.new
mv /dev/kmsg.new /dev/kmsg
"""


class Event(TypedDict):
    """What the webhook got, and when."""

    event: str
    host: str | None
    text: str
    at: float


class _CpuSeconds(NamedTuple):
    own: float
    children: float


class Patient(Ordeal):
    """A run on three hosts, of a script that goes on whatever happens to their hardware."""

    @contextmanager
    def training(self, spares: list[str], chdir: str | None = None) -> Iterator[None]:
        self._events = self._state / f"{self.name}.events"
        detached = 'setsid python3 -c "$0" "$1" < /dev/null > /dev/null 2>&1 &'
        self._lab("exec", "--", "sh", "-c", detached, _LISTENER, self._events)
        wait_until(self._events.exists, "the webhook does not listen")
        try:
            self._module(
                hosts=HOSTS,
                spares=spares,
                nproc_per_node=1,
                command=["--no-python", "python3", "-c", _STEPPER],
                chdir=chdir,
                webhook=f"http://{HUB_IP}:{_HOOK_PORT}/",
            )
            self.await_step(attempt=1)
            yield
        finally:
            self.stop()
            self._events.unlink()

    def await_step(self, attempt: int) -> None:
        def has_stepped() -> bool:
            last = self.attempt()
            return last["number"] == attempt and (last["last_step"] or 0) > 10

        self.until(has_stepped, f"attempt {attempt} does not train")

    def events(self) -> list[Event]:
        whole_lines = self._events.read_text().split("\n")[:-1]
        return [json.loads(line) for line in whole_lines]

    def await_event(self, code: str, host: str) -> Event:
        def matches() -> list[Event]:
            return [each for each in self.events() if (each["event"], each["host"]) == (code, host)]

        self.until(lambda: bool(matches()), f"the webhook is not told of {code} on {host}")
        return matches()[0]

    def set_port(self, host: str, state: str) -> None:
        self._lab(
            "ssh", host, f"echo {state} > {_PORT_STATE}.new; mv {_PORT_STATE}.new {_PORT_STATE}"
        )

    def log_xid(self, host: str) -> None:
        self._lab("ssh", host, _LOG_AN_XID)

    def empty_kernel_log(self, host: str) -> None:
        self._lab("ssh", host, "ln -sf null /dev/kmsg")

    def change_driver(self, host: str, statement: str) -> None:
        """`statement` is Python, and changes `host` or `gpus`."""
        program = (
            f"import json, os; host = json.load(open('{DESCRIPTION}')); gpus = host['gpus']\n"
            f"{statement}\n"
            f"with open('{DESCRIPTION}.new', 'w') as file: json.dump(host, file)\n"
            f"os.rename('{DESCRIPTION}.new', '{DESCRIPTION}')"
        )
        self._lab("ssh", host, "python3", stdin=program)


def measure() -> Iterator[Ratio]:
    with fresh_lab("--nodes", "3", "--ssh-only") as lab:
        for host in HOSTS:
            lab("ssh", host, "mkdir /mnt/small; mount -t tmpfs -o size=64M tmpfs /mnt/small")
        run = Patient(lab, lab.folder / "state", "patient")
        with run.training(spares=[], chdir="/mnt/small"):
            yield _cost(lab, run.name)
            yield from _delays(lab, run)


def _delays(lab: Callable[..., str], run: Patient) -> Iterator[Ratio]:
    """With no spare, one attempt lives through them all."""
    heat = "gpus[1]['clock_events'] = ['sw_thermal_slowdown']"
    ecc_error = "gpus[2]['ecc_uncorrectable'] = 1"
    faults: list[tuple[str, str, Callable[[str], object]]] = [
        ("smi_timeout", "node1", lambda host: run.change_driver(host, "host['hang'] = True")),
        ("port_down", "node1", lambda host: run.set_port(host, "1: DOWN")),
        ("xid", "node1", run.log_xid),
        ("disk_filling", "node1", lambda host: lab("ssh", host, "fallocate -l 50M /mnt/small/a")),
        ("thermal_slowdown", "node2", lambda host: run.change_driver(host, heat)),
        ("ecc_uncorrectable", "node2", lambda host: run.change_driver(host, ecc_error)),
        ("gpu_lost", "node3", lambda host: run.change_driver(host, "del gpus[3]")),
    ]
    began = {}
    for code, host, cause in faults:
        began[code] = time.time()
        cause(host)
    for code, host, _cause in faults:
        seconds = run.await_event(code, host)["at"] - began[code]
        name = f"{code}, from the fault to its webhook, over {_PROMISE} s"
        yield Ratio(name, seconds / _PROMISE, f"{seconds:.1f} s", at_most=1)


def _cost(lab: Callable[..., str], name: str) -> Ratio:
    """The looks have threads of their own, so theirs is the time that the main one lacks."""
    claim = lab("ssh", "node1", f"ls .local/state/gpufleet/ranks/{name}/claim-*")
    agent = Path("/proc", claim.strip().rpartition("-")[2])
    read = f"cat {agent}/stat {agent}/task/{agent.name}/stat"
    lines = lab("ssh", "node1", f"{read}; sleep {_QUIET}; {read}").splitlines()
    whole_before, main_before, whole, main = map(_cpu_seconds, lines)
    rest = main.own - main_before.own
    looks = whole.own - whole_before.own - rest
    figures = (
        f"{looks:.2f} s in {_QUIET} s; the rest of the agent took {rest:.2f} s, "
        f"and the simulated nvidia-smi {whole.children - whole_before.children:.2f} s"
    )
    return Ratio(
        "watching a host's health, in % of one core", 100 * looks / _QUIET, figures, at_most=1
    )


def _cpu_seconds(stat: str) -> _CpuSeconds:
    user, system, childs_user, childs_system = map(int, stat.rpartition(")")[2].split()[11:15])
    ticks = os.sysconf("SC_CLK_TCK")
    return _CpuSeconds((user + system) / ticks, (childs_user + childs_system) / ticks)
