"""The real Volcano, JobSet, Trainer and Training Operator, from the folder in LAB_OPERATORS."""

from __future__ import annotations

import base64
import json
import os
import shutil
import subprocess
import sys
import time
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING

import yaml

from tests.lab import hub
from tests.lab.control_plane import LAB_USER, Api
from tests.lab.errors import LabError
from tests.lab.paths import CHECKOUT, OPT, RUN, write
from tests.lab.pki import Authority
from tests.lab.processes import accepts_connections, in_parallel, wait_until

if TYPE_CHECKING:  # the lab runs without the collection
    from ansible_collections.gpufleet.ops.plugins.module_utils._common.foreign import KubeObject

_FOLDER = RUN / "operators"
_KUBECONFIG = _FOLDER / "kubeconfig"
_SCHEDULER_CONFIG = _FOLDER / "volcano/volcano-scheduler.conf"
_WEBHOOK_PORTS = {"volcano": 9440, "jobset": 9441, "trainer": 9442, "training-operator": 9443}
_PROGRAMS = (
    "vc-scheduler",
    "vc-controller-manager",
    "vc-webhook-manager",
    "jobset",
    "trainer",
    "training-operator",
)
_ADMISSION = "/apis/admissionregistration.k8s.io/v1"
_WEBHOOK_PATHS = {
    "MutatingWebhookConfiguration": f"{_ADMISSION}/mutatingwebhookconfigurations",
    "ValidatingWebhookConfiguration": f"{_ADMISSION}/validatingwebhookconfigurations",
}
_PATHS = {
    "CustomResourceDefinition": "/apis/apiextensions.k8s.io/v1/customresourcedefinitions",
    "ConfigMap": "/api/v1/namespaces/volcano-system/configmaps",
    **_WEBHOOK_PATHS,
}
# Three of them look for their certificate at a fixed place in /tmp, which is the machine's.
_WITH_OWN_TMP = ("--mount", "sh", "-c", 'mount --bind "$0" /tmp && exec "$@"', str(_FOLDER / "tmp"))


@dataclass(frozen=True)
class Operators:
    folder: Path

    @classmethod
    def named_by_environment(cls) -> Operators | None:
        if not (given := os.environ.get("LAB_OPERATORS")):
            return None
        wanted = [
            *(f"bin/{name}" for name in _PROGRAMS),
            *(f"manifests/{name}" for name in _WEBHOOK_PORTS),
        ]
        if missing := [name for name in wanted if not Path(given, name).exists()]:
            raise LabError(
                f"LAB_OPERATORS names {given}, which lacks {', '.join(missing)}; see docs/lab.md"
            )
        return cls(Path(given).resolve())

    def start(self, authority: Authority, api: Api) -> None:
        shutil.copytree(self.folder / "bin", _FOLDER / "bin")
        authority.write_kubeconfig(_KUBECONFIG, LAB_USER)
        identity = authority.issue("webhook", addresses=["127.0.0.1"])
        certificates = _FOLDER / "tmp"
        for server in ("webhook", "metrics"):
            write(certificates / f"k8s-{server}-server/serving-certs/tls.crt", identity.certificate)
            write(certificates / f"k8s-{server}-server/serving-certs/tls.key", identity.key, 0o600)
        for namespace in ("volcano-system", "kubeflow"):
            manifest = {"apiVersion": "v1", "kind": "Namespace", "metadata": {"name": namespace}}
            _apply(api, "/api/v1/namespaces", manifest)
        secret = {
            "apiVersion": "v1",
            "kind": "Secret",
            "metadata": {"name": "training-operator-webhook-cert"},
        }
        _apply(api, "/api/v1/namespaces/kubeflow/secrets", secret)
        for operator in _WEBHOOK_PORTS:
            self._apply_manifests(operator, authority, api)
        variables = {"PYTHONPATH": str(CHECKOUT)}
        mirror = hub.start_server("volcano-config", ["-m", __name__], variables, sys.executable)
        mirror.wait_until(_SCHEDULER_CONFIG.exists)
        serving = identity.save(_FOLDER / "serving.pem")
        ca = write(_FOLDER / "ca.pem", authority.certificate)
        in_parallel(
            partial(_start_volcano, api, serving, ca),
            _start_jobset,
            _start_trainer,
            _start_training_operator,
        )

    def _apply_manifests(self, operator: str, authority: Authority, api: Api) -> None:
        """Only the CRDs that the lab lacks, the scheduler's configuration, and the webhooks."""
        for file in sorted((self.folder / "manifests" / operator).rglob("*.yaml")):
            for manifest in yaml.load_all(file.read_bytes(), yaml.CSafeLoader):
                if not manifest or not _is_wanted(manifest):
                    continue
                if "webhooks" in manifest:
                    _point_at_hub(manifest, operator, authority)
                path = _PATHS[manifest["kind"]]
                if not api.answers(f"{path}/{manifest['metadata']['name']}"):
                    _apply(api, path, manifest)


def _is_wanted(manifest: KubeObject) -> bool:
    kind = manifest.get("kind")
    if kind == "ConfigMap":
        return _SCHEDULER_CONFIG.name in manifest["data"]
    return kind in _PATHS


def _point_at_hub(configuration: KubeObject, operator: str, authority: Authority) -> None:
    """Its webhooks are served by a process in the hub, and not by a Service."""
    if operator != "volcano":
        metadata = configuration["metadata"]
        metadata["name"] = f"{operator}-{metadata['name']}"
    for webhook in configuration["webhooks"]:
        path = webhook["clientConfig"]["service"]["path"]
        webhook["clientConfig"] = {
            "url": f"https://127.0.0.1:{_WEBHOOK_PORTS[operator]}{path}",
            "caBundle": base64.b64encode(authority.certificate.encode()).decode(),
        }


def _apply(api: Api, path: str, manifest: KubeObject) -> None:
    api.apply(f"{path}/{manifest['metadata']['name']}", json.dumps(manifest).encode())


def _start(name: str, *arguments: str, port: int | None = None) -> None:
    command = [
        *_WITH_OWN_TMP,
        str(_FOLDER / "bin" / name),
        f"--kubeconfig={_KUBECONFIG}",
        *arguments,
    ]
    # The lab's etcd is too old for streaming lists.
    variables = {"KUBE_FEATURE_WatchListClient": "false"}
    server = hub.start_server(name, command, variables, shutil.which("unshare"))
    if port:
        server.wait_until(lambda: accepts_connections(("127.0.0.1", port)))


def _start_volcano(api: Api, serving: Path, ca: Path) -> None:
    prefix = "volcano-admission-service"
    paths = []
    for listing in _WEBHOOK_PATHS.values():
        for configuration in api.get(listing)["items"]:
            name = configuration["metadata"]["name"]
            if name.startswith(prefix):
                paths.append(name.removeprefix(prefix).replace("-", "/"))
    port = _WEBHOOK_PORTS["volcano"]
    _start(
        "vc-webhook-manager",
        f"--tls-cert-file={serving}",
        f"--tls-private-key-file={serving}",
        f"--ca-cert-file={ca}",
        "--listen-address=127.0.0.1",
        f"--port={port}",
        f"--webhook-url=https://127.0.0.1:{port}",
        f"--enabled-admission={','.join(paths)}",
        port=port,
    )
    _start("vc-controller-manager", "--leader-elect=false")
    _start("vc-scheduler", "--leader-elect=false", f"--scheduler-conf={_SCHEDULER_CONFIG}")
    wait_until(
        lambda: api.answers("/apis/scheduling.volcano.sh/v1beta1/queues/default"),
        "Volcano has made no queue",
    )


def _start_configured(name: str, **settings: object) -> None:
    group = {"jobset": "jobset.x-k8s.io", "trainer": "trainer.kubeflow.org"}[name]
    config = {
        "apiVersion": f"config.{group}/v1alpha1",
        "kind": "Configuration",
        "health": {"healthProbeBindAddress": "0"},
        "metrics": {"bindAddress": "0"},
        "webhook": {"host": "127.0.0.1", "port": _WEBHOOK_PORTS[name]},
        "leaderElection": {"leaderElect": False},
    }
    file = write(_FOLDER / f"{name}.json", json.dumps(config | settings))
    _start(name, f"--config={file}", port=_WEBHOOK_PORTS[name])


def _start_jobset() -> None:
    _start_configured("jobset", internalCertManagement={"enable": False})


def _start_trainer() -> None:
    _start_configured("trainer", certManagement={"enable": False})


def _start_training_operator() -> None:
    port = _WEBHOOK_PORTS["training-operator"]
    flags = ("--enable-scheme=tfjob", "--metrics-bind-address=0", "--health-probe-bind-address=0")
    _start("training-operator", *flags, f"--webhook-server-port={port}", port=port)


def _mirror_scheduler_config() -> None:
    """What the kubelet does for a mounted ConfigMap."""
    kubectl = [
        str(OPT / "bin/kubectl"),
        f"--kubeconfig={_KUBECONFIG}",
        "--namespace=volcano-system",
    ]
    command = [
        *kubectl,
        "get",
        "configmap",
        "volcano-scheduler-configmap",
        "--watch",
        "-o",
        'jsonpath={.data}{"\\n"}',
    ]
    while True:  # the API server ends a watch now and then
        with subprocess.Popen(command, stdout=subprocess.PIPE, text=True) as watch:
            for line in watch.stdout or ():
                write(_SCHEDULER_CONFIG, json.loads(line)[_SCHEDULER_CONFIG.name])
        time.sleep(1)


if __name__ == "__main__":
    _mirror_scheduler_config()
