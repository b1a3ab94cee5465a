"""Powering nodes on and off, and the other faults. Runs in the hub."""

from tests.lab import init, network
from tests.lab.cgroups import Cgroup
from tests.lab.errors import LabError
from tests.lab.paths import RUN, locked, state_folder
from tests.lab.processes import PidFile, wait_until
from tests.lab.shape import Node, Shape

FAULTS = ("off", "on", "cut", "slow", "hot", "heal")

_HOT_SHARE = 0.5  # of one CPU


def cgroup(node: Node) -> Cgroup:
    return Cgroup.load(RUN).child(node.name)


def pid_file(node: Node) -> PidFile:
    return PidFile(RUN / "nodes" / f"{node.name}.pid")


def on(node: Node) -> None:
    if pid_file(node).living():
        return
    off(node)  # clears what a crash of the node has left
    cgroup(node).create()
    module = "tests.lab.guest_init" if Shape.load(RUN).rdma else "tests.lab.node_init"
    init.launch(module, node.name, state_folder() / "logs" / node.name / "init.log")


def off(node: Node) -> None:
    network.unplug(node)  # first, so that peers hear silence and not a reset
    cgroup(node).destroy()
    pid_file(node).kill()  # without root there is no cgroup
    wait_until(lambda: not pid_file(node).living(), f"{node.name} is still on")


def apply(node: Node, fault: str) -> None:
    with locked(RUN / "nodes" / node.name):
        if fault == "on":
            on(node)
        elif fault == "off":
            off(node)
        elif (init_pid := pid_file(node).living()) is None:
            raise LabError(f"{node.name} is off; power it on with 'bin/lab fault {node.name} on'")
        elif fault == "cut":
            network.cut(node)
        elif fault == "slow":
            network.slow(node, init_pid)
        elif fault == "hot":
            if not cgroup(node).limit_cpu(_HOT_SHARE):
                raise LabError(f"{node.name} has no cpu cgroup to throttle; the lab needs root")
        else:
            cgroup(node).limit_cpu(None)
            network.heal(node, init_pid)
