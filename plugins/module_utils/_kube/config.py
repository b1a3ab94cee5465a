"""Finds the cluster and its credentials, through the official client."""

from __future__ import annotations

import base64
import os
import sys
from pathlib import Path
from typing import TYPE_CHECKING, NamedTuple, TypedDict

from .._common.findings import FleetError
from .._common.foreign import AnsibleData, KubeObject
from .._common.text import last_line
from .credentials import FromClient, Source, TokenFile, WithCertificate
from .exec_plugin import ExecPlugin

if TYPE_CHECKING:
    from kubernetes.client import Configuration
    from kubernetes.config.kube_config import ConfigNode

CONNECTION_OPTIONS: AnsibleData = {"kubeconfig": {"type": "path"}, "context": {"type": "str"}}


class ClusterOptions(TypedDict):
    """The options of the `kubernetes` documentation fragment, which CONNECTION_OPTIONS checks."""

    kubeconfig: str | None
    context: str | None


class Whereabouts(ClusterOptions):
    """By which another process finds the same cluster. It holds no credential."""

    server: str  # its URL; on another machine, the same path may lead to another cluster


class Access(NamedTuple):
    configuration: Configuration
    credentials: Source
    authority: str | None = None  # the CA in PEM, if it is in the kubeconfig itself


def load_access(kubeconfig: str | None, context: str | None) -> Access:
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
            return _from_files(paths, context or None, configuration)
        config.load_incluster_config(configuration)
    except config.ConfigException as error:
        raise _invalid(paths, last_line(str(error))) from None
    except Exception:
        # A malformed file raises nearly anything, and the error may quote its credentials.
        raise _invalid(paths, "it is not valid") from None
    return Access(configuration, FromClient(configuration))


def current_context(kubeconfig: str | None) -> str | None:
    """Its name, in the files that load_access has read. None if there are none, as in a pod."""
    from kubernetes.config.kube_config import KubeConfigMerger

    merged = KubeConfigMerger(_kubeconfig_paths(kubeconfig)).config
    if merged is None:
        return None
    return merged.safe_get("current-context") or None


def pinned(kubeconfig: str | None, context: str | None) -> ClusterOptions:
    """Options that mean the same in any folder and environment, and after `kubectl use-context`."""
    paths = kubeconfig or os.environ.get("KUBECONFIG") or ""
    absolute = []
    for path in filter(None, paths.split(os.pathsep)):
        absolute.append(os.path.abspath(os.path.expanduser(path)))
    return ClusterOptions(
        kubeconfig=os.pathsep.join(absolute) or None, context=context or current_context(kubeconfig)
    )


def _from_files(paths: str, context: str | None, configuration: Configuration) -> Access:
    """The client loads what is left once we have taken out what we look after ourselves.

    It would write keys to temporary files, which outlive a worker that Ansible has forked.
    """
    from kubernetes.config.kube_config import KubeConfigLoader, KubeConfigMerger

    merged = KubeConfigMerger(paths).config
    loader = KubeConfigLoader(merged, context, config_base_path=None)
    names = loader.current_context["context"]
    cluster = merged["clusters"].get_with_name(names["cluster"])["cluster"]
    entry = merged["users"].get_with_name(names.get("user"), safe=True)
    source: Source = FromClient(configuration)
    if entry:
        source = _take_credentials(entry["user"], dict(cluster.value), source)
    authority = _take_data(cluster.value, "certificate-authority")
    loader.load_and_set(configuration)
    return Access(configuration, source, authority)


def _take_credentials(user: ConfigNode, cluster: KubeObject, source: Source) -> Source:
    """`source` is the client's, for whatever stays in the user's entry."""
    settings = user.value
    folder = Path(user.path).absolute().parent
    token_file = settings.pop("tokenFile", None)
    plugin = settings.pop("exec", None)
    certificate = _take_certificate(settings, folder)

    if token_file:
        source = TokenFile(folder / token_file, fallback=settings.get("token"))
    elif plugin and not certificate and not settings.get("token"):  # as with kubectl
        source = ExecPlugin(plugin, folder, cluster)
    if certificate:
        return WithCertificate(source, certificate)
    return source


def _take_certificate(settings: KubeObject, folder: Path) -> list[str | Path]:
    parts: list[str | Path] = []
    for key in ("client-certificate", "client-key"):
        text = _take_data(settings, key)
        file = settings.pop(key, None)
        if text:
            parts.append(text)
        elif file:
            parts.append(folder / file)
    return list(dict.fromkeys(parts))  # one file may have both


def _take_data(settings: KubeObject, key: str) -> str | None:
    """What is given as KEY-data. It overrides the file that KEY names."""
    data = settings.pop(f"{key}-data", None)
    if not data:
        return None
    settings.pop(key, None)
    return base64.b64decode(data).decode("ascii", errors="ignore")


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
