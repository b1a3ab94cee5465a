"""A simulated MIG manager for the lab's A100s.

Like the real one, it is slow to withdraw its last `success`.
"""

import json
import subprocess
import threading
import time
from pathlib import Path

from tests.lab import hardware, nvidia_smi, power
from tests.lab.paths import OPT, RUN
from tests.lab.processes import run
from tests.lab.shape import Node, Shape

LAYOUTS = {
    "all-disabled": [],
    "all-1g.10gb": ["1g.10gb"] * 7,
    "all-2g.20gb": ["2g.20gb"] * 3,
    "all-3g.40gb": ["3g.40gb"] * 2,
    "all-7g.80gb": ["7g.80gb"],
    "all-balanced": ["3g.40gb", "2g.20gb", "1g.10gb", "1g.10gb"],
}
KUBECONFIG = RUN / "kubernetes/mig-manager.kubeconfig"

_STEP_SECONDS = 1.2
_KUBECTL = (str(OPT / "bin/kubectl"), f"--kubeconfig={KUBECONFIG}")
_NAME_AND_LAYOUT = r'jsonpath={.metadata.name} {.metadata.labels.nvidia\.com/mig\.config}{"\n"}'


def main() -> None:
    nodes = {node.name: node for node in Shape.load(RUN).nodes}
    asked = {name: hardware.mig_layout(node) for name, node in nodes.items()}
    while True:  # the API server ends a watch now and then
        command = [
            *_KUBECTL,
            "get",
            "nodes",
            "--selector=nvidia.com/mig.config",
            "--watch",
            "-o",
            _NAME_AND_LAYOUT,
        ]
        with subprocess.Popen(command, stdout=subprocess.PIPE, text=True) as watch:
            for line in watch.stdout or ():
                name, _, layout = line.strip().partition(" ")
                if name in nodes and layout and asked[name] != layout:
                    asked[name] = layout
                    threading.Thread(target=_reconfigure, args=(nodes[name], layout)).start()
        time.sleep(1)


def _reconfigure(node: Node, layout: str) -> None:
    time.sleep(_STEP_SECONDS)
    _set_state(node, "pending")
    time.sleep(_STEP_SECONDS)
    description = Path(f"/proc/{power.pid_file(node).living()}/root{nvidia_smi.DESCRIPTION}")
    host: nvidia_smi.Host = json.loads(description.read_text())
    if layout not in LAYOUTS or any(gpu["processes"] for gpu in host["gpus"]):
        _set_state(node, "failed")
        return
    before = hardware.resources(host)
    for gpu in host["gpus"]:
        hardware.partition(gpu, LAYOUTS[layout])
    description.write_text(json.dumps(host, indent=2))
    _set_state(node, "success")
    time.sleep(_STEP_SECONDS)  # the device plugin restarts
    resources = dict.fromkeys(before, "0") | hardware.resources(host)
    patch = json.dumps({"status": {"capacity": resources, "allocatable": resources}})
    flags = ["--subresource=status", "--type=merge", "--patch", patch]
    run(*_KUBECTL, "patch", "node", node.name, *flags)


def _set_state(node: Node, state: str) -> None:
    label = f"nvidia.com/mig.config.state={state}"
    run(*_KUBECTL, "label", "node", node.name, "--overwrite", label)


if __name__ == "__main__":
    main()
