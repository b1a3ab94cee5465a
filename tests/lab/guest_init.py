"""Boots a node as a QEMU guest, whose own kernel gives it real verbs through Soft-RoCE.

It has the files of any other node. eth0 is for SSH, and eth1 is the fabric, under rxe0.
"""

import sys
from pathlib import Path

from tests.lab import guest_image, init, network, node_init, power, ssh
from tests.lab.paths import RUN, SYSTEM_PATH, state_folder, write
from tests.lab.processes import Daemon, accepts_connections
from tests.lab.shape import HUB_IP, Node, Shape

QEMU = "qemu-system-x86_64"
_MEMORY_MIB = 768
_KERNEL_OPTIONS = (
    "console=ttyS0 quiet panic=-1",
    "no_timer_check tsc=reliable",  # or a busy machine looks like broken hardware
    "mitigations=off cryptomgr.notests init_on_alloc=0",  # less to emulate
    "norandmaps",  # QEMU translates a program anew for each address that it is loaded at
)
_BOOT_SCRIPT = """\
set -e
export PATH={path}
mount -t proc proc /proc
mount -t sysfs sysfs /sys
mkdir /dev/pts /dev/shm
mount -t devpts devpts /dev/pts
mount -t tmpfs tmpfs /dev/shm
mount -t tmpfs tmpfs /tmp
echo {node.name} > /proc/sys/kernel/hostname
ip -batch - <<END
link set lo up
address add {node.ip}/24 dev eth0
link set eth0 up
route add default via {hub}
address add {node.fabric_ip}/24 dev eth1
link set eth1 mtu {mtu} up
END
rdma link add rxe0 type rxe netdev eth1
mkdir -p {sshd_folder}
exec /usr/sbin/sshd -D -e -o LoginGraceTime=0
"""


def boot(node: Node, shape: Shape) -> None:
    root = node_init.mount_root(node, shape)
    if node.has_driver_container:
        node_init.mount_driver_container(root, node)
    script = _BOOT_SCRIPT.format(
        node=node,
        path=SYSTEM_PATH,
        hub=HUB_IP,
        mtu=network.FABRIC_MTU,
        sshd_folder=ssh.PRIVILEGE_SEPARATION_FOLDER,
    )
    write(root / guest_image.BOOT_SCRIPT, script)
    network.plug_in_guest(node)

    log = Path("logs", node.name, "console.log")
    qemu = Daemon(_qemu_command(node, root), RUN / log, state_folder() / log)
    qemu.wait_until(lambda: accepts_connections((node.ip, 22)))


def _qemu_command(node: Node, root: Path) -> list[str | Path]:
    # The root spans several file systems, whose inode numbers may clash.
    shared_root = f"local,path={root},mount_tag={guest_image.ROOT_TAG},security_model=none"
    return [
        QEMU,
        *("-accel", "tcg", "-m", str(_MEMORY_MIB)),
        *("-nodefaults", "-no-user-config", "-no-reboot", "-display", "none", "-serial", "stdio"),
        *("-kernel", guest_image.KERNEL, "-initrd", guest_image.INITRAMFS),
        *("-append", " ".join(_KERNEL_OPTIONS)),
        *("-virtfs", f"{shared_root},multidevs=remap"),
        *("-device", "virtio-rng-pci"),  # or sshd waits for entropy
        *_adapter(network.ssh_link(node), node.mac),
        *_adapter(node.name, node.fabric_mac),
    ]


def _adapter(tap: str, mac: str) -> tuple[str, ...]:
    return (
        *("-netdev", f"tap,id={tap},ifname={tap},script=no,downscript=no"),
        *("-device", f"virtio-net-pci,netdev={tap},mac={mac},romfile="),
    )


if __name__ == "__main__":
    lab_shape = Shape.load(RUN)
    this_node = lab_shape.node(sys.argv[1])
    init.start(
        power.cgroup(this_node), power.pid_file(this_node), lambda: boot(this_node, lab_shape)
    )
