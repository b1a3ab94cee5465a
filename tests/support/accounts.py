"""ServiceAccounts with no rights but those of examples/rbac.yml."""

import copy
import json

from tests.lab.paths import CHECKOUT


def create_accounts(lab, roles):
    """`roles` has, by account, the ClusterRoles to bind, less their `gpufleet-`."""
    lab.kubectl("apply", "--filename", CHECKOUT / "examples/rbac.yml")
    objects = []
    for account, names in roles.items():
        metadata = {"name": account}
        objects.append({"apiVersion": "v1", "kind": "ServiceAccount", "metadata": metadata})
        objects += [_binding(account, name) for name in names]
    lab.apply(*objects)


def as_role(lab, role):
    """The lab, with Ansible commands that have this one ClusterRole."""
    create_accounts(lab, {role: [role]})
    limited = copy.copy(lab)
    limited.ansible_prefix = ("env", f"KUBECONFIG={kubeconfig_of(lab, role)}")
    return limited


def kubeconfig_of(lab, account):
    """A file in which a plugin gives a new token of that ServiceAccount."""
    version = "client.authentication.k8s.io/v1"
    token = lab.kubectl("create", "token", account).strip()
    credential = {"apiVersion": version, "kind": "ExecCredential", "status": {"token": token}}
    plugin = {
        "apiVersion": version,
        "command": "cat",
        "args": [str(lab.scratch(json.dumps(credential)))],
        "interactiveMode": "Never",
    }
    config = json.loads((lab.state / "kubeconfig").read_text())
    config["users"][0]["user"] = {"exec": plugin}
    return lab.scratch(json.dumps(config))


def _binding(account, role):
    group = "rbac.authorization.k8s.io"
    return {
        "apiVersion": f"{group}/v1",
        "kind": "ClusterRoleBinding",
        "metadata": {"name": f"{account}-{role}"},
        "roleRef": {"apiGroup": group, "kind": "ClusterRole", "name": f"gpufleet-{role}"},
        "subjects": [{"kind": "ServiceAccount", "name": account, "namespace": "default"}],
    }
