"""Finds the cluster and its credentials, through the official client."""

from __future__ import annotations

import os
import sys
from typing import Any, TypedDict

from .._common.findings import FleetError, Json
from .._common.text import last_line

CONNECTION_OPTIONS: Json = {"kubeconfig": {"type": "path"}, "context": {"type": "str"}}


class ClusterOptions(TypedDict):
    """The options of the `kubernetes` documentation fragment, which CONNECTION_OPTIONS checks."""

    kubeconfig: str | None
    context: str | None


def load_configuration(kubeconfig: str | None, context: str | None) -> Any:
    try:
        from kubernetes import (
            client,
            config,
        )  # imported late: it takes half a second, and may be absent
    except ImportError as error:
        raise FleetError(
            "kube_client_missing",
            f"The kubernetes package is not installed for {sys.executable}.",
            "Run `pip install kubernetes` there, or delegate the task to a host that has it.",
        ) from error

    paths = kubeconfig or os.environ.get("KUBECONFIG") or os.path.expanduser("~/.kube/config")
    found = any(os.path.isfile(os.path.expanduser(path)) for path in paths.split(os.pathsep))
    in_cluster = not found and not kubeconfig and "KUBERNETES_SERVICE_HOST" in os.environ
    if not found and not in_cluster:
        raise FleetError(
            "kubeconfig_missing",
            f"There is no kubeconfig at {paths}.",
            "Set KUBECONFIG or gpufleet_kubeconfig; for hosts without Kubernetes, set gpufleet_kubernetes to false.",
        )
    configuration = client.Configuration()
    try:
        if in_cluster:
            config.load_incluster_config(configuration)
        else:
            config.load_kube_config(paths, context or None, configuration, persist_config=False)
    except Exception as error:  # a malformed file raises nearly anything
        # Other errors quote the file, which holds credentials.
        reason = (
            last_line(str(error))
            if isinstance(error, config.ConfigException)
            else "it is not valid"
        )
        raise FleetError(
            "kubeconfig_invalid",
            f"The kubeconfig {paths} cannot be used: {reason}.",
            "Check it, and the context's name, with `kubectl config get-contexts`.",
        ) from None
    return configuration
