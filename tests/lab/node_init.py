"""Boots a node: its namespaces, its root, then its servers."""

import os
import shutil
import socket
import stat
import sys
import uuid
from pathlib import Path

from tests.lab import init, kubelet, linux, network, node_disk, power, rootless, ssh
from tests.lab.paths import IMAGES, OPT, RUN, state_folder, write
from tests.lab.processes import Daemon, accepts_connections, run
from tests.lab.shape import Node, Shape

_LOGS = Path("/var/log/lab")
_IMAGES = Path("/run/images")
# Overlayfs cannot hold containerd's own overlays, and the NVMe drive is a mount point on real
# nodes too.
_VOLUMES = ("mnt/nvme", "var/lib/containerd", "var/lib/kubelet")
_DEVICES = {
    "null": (1, 3),
    "zero": (1, 5),
    "full": (1, 7),
    "random": (1, 8),
    "urandom": (1, 9),
    "tty": (5, 0),
}
_DEVICE_LINKS = {
    "fd": "/proc/self/fd",
    "stdin": "/proc/self/fd/0",
    "stdout": "/proc/self/fd/1",
    "stderr": "/proc/self/fd/2",
    "ptmx": "pts/ptmx",
    "kmsg": "null",
}
# The kubelet sets these unless they have these values already. They belong to the whole machine.
_KUBELET_SYSCTLS = {
    "vm/overcommit_memory": "1",
    "vm/panic_on_oom": "0",
    "kernel/panic": "10",
    "kernel/panic_on_oops": "1",
    "kernel/keys/root_maxkeys": "1000000",
    "kernel/keys/root_maxbytes": "25000000",
}


def boot(node: Node, shape: Shape) -> None:
    shown_logs = state_folder() / "logs" / node.name
    linux.unshare(linux.CLONE_NEWNET | linux.CLONE_NEWUTS | linux.CLONE_NEWIPC)
    socket.sethostname(node.name)
    network.configure_node(node, shape)

    root = mount_root(node, shape)
    _mount_dev(root / "dev", shape)
    _mount_proc(root)
    _mount_sys(root / "sys", node)
    if node.has_driver_container:
        mount_driver_container(root, node)
    if shape.kubelets:
        linux.bind(IMAGES, root / _IMAGES.relative_to("/"), read_only=True)
    power.cgroup(node).become_root(root)
    linux.pivot_root(root)
    linux.set_propagation(linux.MS_SHARED)
    os.environ["HOME"] = "/root"

    def start(name: str, *arguments: str) -> Daemon:
        wrapper = ["unshare", *rootless.AS_LOGIN_USER] if shape.rootless else []
        return Daemon(
            [*wrapper, shutil.which(name) or name, *arguments],
            _LOGS / f"{name}.log",
            shown_logs / f"{name}.log",
        )

    ssh.PRIVILEGE_SEPARATION_FOLDER.mkdir()
    sshd = start("sshd", "-D", "-e")
    if shape.kubelets:
        start("containerd").wait_until(lambda: accepts_connections(kubelet.CONTAINERD_SOCKET))
        for image in sorted(_IMAGES.iterdir()):
            run("ctr", "--namespace", "k8s.io", "images", "import", image)
        server = start("kubelet", *kubelet.arguments(node))
        server.wait_until(lambda: accepts_connections((node.ip, kubelet.PORT)))
    sshd.wait_until(lambda: accepts_connections((node.ip, 22)))


def mount_root(node: Node, shape: Shape) -> Path:
    disk = node_disk.folder(node)
    root = disk / "root"
    work = disk / "work"
    if shape.rootless:
        rootless.mount_root(disk / "upper", root)
    else:
        # Without `volatile`, every power-off would sync the machine's whole disk.
        # It wants a new work folder each time.
        shutil.rmtree(work, ignore_errors=True)
        work.mkdir()
        options = f"lowerdir=/,upperdir={disk}/upper,workdir={work},index=off,volatile"
        linux.mount("overlay", root, options)
    for volume in _VOLUMES:
        source = disk / Path(volume).name
        source.mkdir(exist_ok=True)
        linux.bind(source, root / volume)
    linux.mount("tmpfs", root / "run", "mode=755")
    linux.bind(OPT, root / OPT.relative_to("/"), read_only=True)
    linux.bind(RUN / "logs" / node.name, root / _LOGS.relative_to("/"))
    linux.bind(node_disk.reboot_request(node).parent, root / node_disk.BMC_FOLDER)
    return root


def _mount_dev(dev: Path, shape: Shape) -> None:
    linux.mount("tmpfs", dev, "mode=755")
    linux.mount("tmpfs", dev / "shm", "mode=1777")
    options = "newinstance,ptmxmode=666,mode=620"
    if not shape.rootless:
        options += ",gid=5"
    linux.mount("devpts", dev / "pts", options)
    for name, numbers in _DEVICES.items():
        if shape.rootless:
            linux.bind(Path("/dev", name), dev / name)
        else:
            os.mknod(dev / name, stat.S_IFCHR, os.makedev(*numbers))
            (dev / name).chmod(0o666)
    for name, target in _DEVICE_LINKS.items():
        (dev / name).symlink_to(target)


def _mount_proc(root: Path) -> None:
    linux.mount("proc", root / "proc")
    sysctls = root / "proc/sys"
    for group in sysctls.iterdir():
        if group.name != "net":
            linux.bind(group, group, read_only=True)
    for name, value in (_KUBELET_SYSCTLS | {"kernel/random/boot_id": str(uuid.uuid4())}).items():
        linux.bind(write(root / "run/sysctl" / name, f"{value}\n"), sysctls / name)


def _mount_sys(sysfs: Path, node: Node) -> None:
    linux.mount("sysfs", sysfs)
    linux.make_read_only(sysfs)
    simulated = {folder.name: folder for folder in (node_disk.folder(node) / "class").iterdir()}
    linux.shadow(sysfs / "class", keep=lambda name: name not in simulated)
    for name, folder in simulated.items():
        linux.bind(folder, sysfs / "class" / name)
    # The machine's own GPUs and drivers are not the node's.
    for name in ("module", "bus/pci/devices"):
        if (sysfs / name).exists():
            linux.bind(node_disk.folder(node) / "sys" / name, sysfs / name)


def mount_driver_container(root: Path, node: Node) -> None:
    """As the GPU Operator does. It has what the simulated nvidia-smi needs to run in a chroot."""
    container = root / "run/nvidia/driver"
    linux.bind(node_disk.folder(node) / "driver", container)
    for name in ("etc/lab", "lib", "lib64", "usr/lib", OPT.relative_to("/")):
        linux.bind((root / name).resolve(), container / name)


if __name__ == "__main__":
    lab_shape = Shape.load(RUN)
    this_node = lab_shape.node(sys.argv[1])
    init.start(
        power.cgroup(this_node), power.pid_file(this_node), lambda: boot(this_node, lab_shape)
    )
