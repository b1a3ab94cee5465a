"""Cycles a node's power when the node asks for a reboot. Runs in the hub.

A node's `shutdown` and `reboot` only leave a file, so neither comes near a real init or reboot(2).
"""

import json
import threading
import time
import traceback
from pathlib import Path

from tests.lab import hardware, mig_manager, node_disk, nvidia_smi, power
from tests.lab.errors import LabError
from tests.lab.paths import OPT, RUN, locked
from tests.lab.processes import run, wait_until
from tests.lab.shape import Node, Shape

_POLL_SECONDS = 0.2
_SHUTDOWN_SECONDS = 0.5  # in which the command that asked can still answer
_KUBECTL = (str(OPT / "bin/kubectl"), f"--kubeconfig={mig_manager.KUBECONFIG}")


def main() -> None:
    shape = Shape.load(RUN)
    for node in shape.nodes:
        threading.Thread(target=_serve, args=(node, shape)).start()


def _serve(node: Node, shape: Shape) -> None:
    """It also plays the device plugin after each boot, whatever has caused that."""
    last_init = power.pid_file(node).living()
    while True:
        time.sleep(_POLL_SECONDS)
        try:
            if node_disk.reboot_request(node).exists():
                _reboot(node)
            init = power.pid_file(node).living()
            if shape.kubelets and init and init != last_init:
                last_init = init
                _advertise_devices(node, init)
        except (LabError, OSError):  # as when someone cuts its power meanwhile
            traceback.print_exc()


def _reboot(node: Node) -> None:
    time.sleep(_SHUTDOWN_SECONDS)
    with locked(RUN / "nodes" / node.name):
        power.off(node)
        node_disk.reboot_request(node).unlink(missing_ok=True)
        power.on(node)


def _advertise_devices(node: Node, init: int) -> None:
    """Once the kubelet is back, which zeroes them."""
    root = Path(f"/proc/{init}/root")
    with locked(RUN / "nodes" / node.name):
        pass  # until it has booted

    def has_reported() -> bool:
        boot_id = (root / "proc/sys/kernel/random/boot_id").read_text().strip()
        query = "--output=jsonpath={.status.nodeInfo.bootID}"
        return run(*_KUBECTL, "get", "node", node.name, query) == boot_id

    wait_until(has_reported, f"the kubelet of {node.name} has not reported")
    description = json.loads((root / nvidia_smi.DESCRIPTION.lstrip("/")).read_text())
    resources = hardware.resources(description)
    patch = json.dumps({"status": {"capacity": resources, "allocatable": resources}})
    flags = ["--subresource=status", "--type=merge", "--patch", patch]
    run(*_KUBECTL, "patch", "node", node.name, *flags)


if __name__ == "__main__":
    main()
