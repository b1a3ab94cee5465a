"""The Ansible inventory of a lab."""

from collections.abc import Mapping
from typing import TypedDict

import yaml

from tests.lab import images, ssh
from tests.lab.paths import CHECKOUT, INVENTORY, OPT, SSH_KEY, write
from tests.lab.shape import Node, Shape


class Group(TypedDict, total=False):
    """As in Ansible's YAML inventory."""

    vars: Mapping[str, object]
    hosts: dict[str, dict[str, str]]  # each with its variables
    children: dict[str, "Group"]


def describe(shape: Shape, datasets: Mapping[str, str]) -> dict[str, Group]:
    connection = {
        "ansible_user": "root",
        "ansible_ssh_private_key_file": str(SSH_KEY),
        "ansible_ssh_common_args": " ".join(ssh.CLIENT_OPTIONS),
        "ansible_python_interpreter": f"{OPT}/oldest/bin/python3",
    }
    if shape.rootless:
        # An sshd that is not root cannot hand over a terminal.
        connection["ansible_ssh_use_tty"] = "false"
    variables = {
        "lab_kubelets": shape.kubelets,
        "lab_kubernetes": shape.kubernetes,
        "lab_pytorch_image": images.PYTORCH,
        "lab_image_mounts": images.PYTORCH_MOUNTS,
        **datasets,
    }
    groups: dict[str, Group] = {
        "gpu_nodes": {
            "vars": connection,
            "hosts": {node.name: _host(node) for node in shape.nodes},
        },
        "trainers": {"hosts": {node.name: {} for node in shape.nodes if not node.has_mig}},
    }
    return {"all": {"vars": variables, "children": groups}}


def create(shape: Shape, datasets: Mapping[str, str]) -> None:
    write(INVENTORY / "hosts.yml", yaml.safe_dump(describe(shape, datasets), sort_keys=False))
    (INVENTORY / "group_vars").symlink_to(CHECKOUT / "inventories/lab/group_vars")


def _host(node: Node) -> dict[str, str]:
    return {
        "ansible_host": node.ip,
        "gpu_role": "chief" if node.number == 1 else "worker",
        "gpu_pool": "mig" if node.has_mig else "train",
        "gpu_rack": f"rack{(node.number + 1) // 2}",
    }
