"""Environment variables inside the lab."""

import json
from collections.abc import Mapping

from tests.lab.paths import (
    CHECKOUT,
    HOME,
    INVENTORY,
    KUBECONFIG,
    RUN,
    SYSTEM_PATH,
    TOOLS,
    state_folder,
)

S3_VARIABLES = RUN / "s3.json"

# The machine's own clouds, clusters and folders. None is reachable, or to be changed, from the lab.
_FOREIGN_PREFIXES = ("AWS_", "K8S_AUTH_", "KUBERNETES_", "RCLONE_", "XDG_")
_FOREIGN_NAMES = {
    "ALL_PROXY",
    "FTP_PROXY",
    "HTTP_PROXY",
    "HTTPS_PROXY",
    "NO_PROXY",
    "SSH_AUTH_SOCK",
}


def for_daemons() -> dict[str, str]:
    return {
        "PATH": SYSTEM_PATH,
        "HOME": str(HOME),
        "LANG": "C.UTF-8",
        "LAB_DIR": str(state_folder()),
    }


def for_commands(inherited: Mapping[str, str]) -> dict[str, str]:
    s3_variables: dict[str, str] = json.loads(S3_VARIABLES.read_text())
    users_path = inherited.get("PATH") or SYSTEM_PATH
    return {
        **without_foreign(inherited),
        **s3_variables,
        "ANSIBLE_COLLECTIONS_PATH": str(CHECKOUT / ".collections"),
        "ANSIBLE_HOME": str(HOME / ".ansible"),
        "ANSIBLE_INVENTORY": str(INVENTORY),
        "AWS_EC2_METADATA_DISABLED": "true",
        "HOME": str(HOME),
        "KUBECONFIG": str(KUBECONFIG),
        "LAB_DIR": str(state_folder()),
        "PATH": f"{CHECKOUT}/.venv/bin:{TOOLS}:{users_path}:/usr/sbin:/sbin",
        "XDG_STATE_HOME": str(HOME / ".local/state"),
    }


def without_foreign(variables: Mapping[str, str]) -> dict[str, str]:
    return {
        name: value
        for name, value in variables.items()
        if not name.startswith(_FOREIGN_PREFIXES) and name.upper() not in _FOREIGN_NAMES
    }
