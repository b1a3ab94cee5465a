"""Finds the cluster and its credentials, through the official client."""

from __future__ import annotations

import os
import sys
from typing import TYPE_CHECKING, TypedDict

from .._common.findings import FleetError
from .._common.foreign import AnsibleData
from .._common.text import last_line

if TYPE_CHECKING:
    from kubernetes.client import Configuration

CONNECTION_OPTIONS: AnsibleData = {"kubeconfig": {"type": "path"}, "context": {"type": "str"}}


class ClusterOptions(TypedDict):
    """The options of the `kubernetes` documentation fragment, which CONNECTION_OPTIONS checks."""

    kubeconfig: str | None
    context: str | None


def load_configuration(kubeconfig: str | None, context: str | None) -> Configuration:
    """From `kubeconfig`, KUBECONFIG, ~/.kube/config or the pod's service account, in that order."""
    try:
        # Imported late: it takes half a second, and may be absent.
        from kubernetes import client, config
    except ImportError as error:
        raise FleetError(
            "kube_client_missing",
            f"The kubernetes package is not installed for {sys.executable}.",
            "Run `pip install kubernetes` there, or delegate the task to a host that has it.",
        ) from error

    paths = _kubeconfig_paths(kubeconfig)
    has_file = _any_exists(paths)
    may_use_service_account = not kubeconfig and "KUBERNETES_SERVICE_HOST" in os.environ
    if not has_file and not may_use_service_account:
        raise FleetError(
            "kubeconfig_missing",
            f"There is no kubeconfig at {paths}.",
            "Set KUBECONFIG or gpufleet_kubeconfig; "
            "for hosts without Kubernetes, set gpufleet_kubernetes to false.",
        )

    configuration = client.Configuration()
    try:
        if has_file:
            config.load_kube_config(paths, context or None, configuration, persist_config=False)
        else:
            config.load_incluster_config(configuration)
    except config.ConfigException as error:
        raise _invalid(paths, last_line(str(error))) from None
    except Exception:
        # A malformed file raises nearly anything, and the error may quote its credentials.
        raise _invalid(paths, "it is not valid") from None
    return configuration


def _kubeconfig_paths(kubeconfig: str | None) -> str:
    """One path, or several that are joined as in PATH."""
    if kubeconfig:
        return kubeconfig
    if os.environ.get("KUBECONFIG"):
        return os.environ["KUBECONFIG"]
    return os.path.expanduser("~/.kube/config")


def _any_exists(paths: str) -> bool:
    return any(os.path.isfile(os.path.expanduser(path)) for path in paths.split(os.pathsep))


def _invalid(paths: str, reason: str) -> FleetError:
    return FleetError(
        "kubeconfig_invalid",
        f"The kubeconfig {paths} cannot be used: {reason}.",
        "Check it, and the context's name, with `kubectl config get-contexts`.",
    )
