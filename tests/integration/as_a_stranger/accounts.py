"""A ServiceAccount for each playbook, with the rights that the manual gives it."""

import pytest

from tests.support.accounts import create_accounts, kubeconfig_of

PLAYBOOKS = ("label", "stage", "schedule", "validate", "train", "audit")


@pytest.fixture(scope="package")
def as_account(lab, home):
    """Runs an installed playbook as a ServiceAccount, with no inventory but the one it is given."""
    roles = {name: [name] for name in ("init", *PLAYBOOKS, "teardown")}
    create_accounts(lab, {**roles, "site": PLAYBOOKS})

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
