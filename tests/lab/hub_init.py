"""Boots the hub: the machine's own files, with a private network and process table."""

import socket
from pathlib import Path

from tests.lab import cgroups, hub, init, linux, network
from tests.lab.paths import CHECKOUT, OPT, PARTS, RUN, state_folder, write
from tests.lab.shape import Shape


def boot(state: Path) -> None:
    linux.unshare(linux.CLONE_NEWNET)
    linux.mount("proc", Path("/proc"))
    machine_cgroups = linux.hold(cgroups.ROOT)
    linux.mount("sysfs", Path("/sys"))  # for the lab's own /sys/class/net
    linux.bind(machine_cgroups, cgroups.ROOT)

    def leads_to_lab(name: str) -> bool:
        return any(folder.is_relative_to(RUN.parent / name) for folder in (CHECKOUT, state))

    linux.shadow(OPT.parent, keep=lambda name: name != OPT.name)
    linux.bind(PARTS, OPT, read_only=True)
    # The rest of /run stays hidden: its sockets lead to the machine's resolver and services.
    linux.shadow(RUN.parent, keep=leads_to_lab)
    linux.bind(state, RUN)

    shape = Shape.load(RUN)
    hosts = write(RUN / "hosts", f"{shape.hosts_file()}127.0.1.1 {socket.gethostname()}\n")
    linux.bind(hosts, Path("/etc/hosts"))
    network.configure_hub(shape)


if __name__ == "__main__":
    folder = state_folder()
    init.start(cgroups.Cgroup.load(folder).child("hub"), hub.pid_file(folder), lambda: boot(folder))
