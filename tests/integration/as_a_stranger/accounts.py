"""A ServiceAccount for each playbook, with the rights that the manual gives it."""

import json

import pytest

from tests.lab.paths import CHECKOUT

PLAYBOOKS = ("label", "stage", "schedule", "validate", "train", "audit")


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


def binding(account, role):
    group = "rbac.authorization.k8s.io"
    return {
        "apiVersion": f"{group}/v1",
        "kind": "ClusterRoleBinding",
        "metadata": {"name": f"{account}-{role}"},
        "roleRef": {"apiGroup": group, "kind": "ClusterRole", "name": f"gpufleet-{role}"},
        "subjects": [{"kind": "ServiceAccount", "name": account, "namespace": "default"}],
    }


@pytest.fixture(scope="package")
def as_account(lab, home):
    """Runs an installed playbook as a ServiceAccount, with no inventory but the one it is given."""
    lab.kubectl("apply", "--filename", CHECKOUT / "examples/rbac.yml")
    roles = {name: [name] for name in ("init", *PLAYBOOKS, "teardown")} | {"site": PLAYBOOKS}
    objects = []
    for account, names in roles.items():
        objects.append(
            {"apiVersion": "v1", "kind": "ServiceAccount", "metadata": {"name": account}}
        )
        objects += [binding(account, name) for name in names]
    lab.apply(*objects)

    def run(playbook, *flags, account=None, **variables):
        environment = (
            "env",
            "--unset=ANSIBLE_INVENTORY",
            f"KUBECONFIG={kubeconfig_of(lab, account or playbook)}",
            f"ANSIBLE_COLLECTIONS_PATH={home}/from-tarball",
            "ANSIBLE_PIPELINING=1",
        )
        command = ("ansible-playbook", f"gpufleet.ops.{playbook}", *flags)
        return lab.ansible(*environment, *command, cwd=home / "empty", **variables)

    return run
