"""etcd, the Kubernetes control plane and CoreDNS, in the hub."""

from __future__ import annotations

import http.client
import json
import ssl
from contextlib import closing
from functools import partial
from typing import TYPE_CHECKING

from tests.lab import hub, pki
from tests.lab.errors import LabError
from tests.lab.paths import KUBECONFIG, RUN, write
from tests.lab.processes import accepts_connections
from tests.lab.shape import HUB_IP

if TYPE_CHECKING:  # the lab runs without the collection
    from ansible_collections.gpufleet.ops.plugins.module_utils._common.foreign import KubeObject

AUDIT_LOG = RUN / "audit.log"

_FOLDER = RUN / "kubernetes"
_CA = _FOLDER / "ca.pem"
_TOKEN_KEY = _FOLDER / "service-accounts.key"
_ETCD_PORT = 2379
LAB_USER = "system:lab"
_OWN_USERS = [
    LAB_USER,
    "system:apiserver",
    "system:kube-controller-manager",
    "system:kube-scheduler",
]
# The cluster writes all the time. Leaving that out makes every line a write by a user of the lab.
_AUDIT_POLICY = {
    "apiVersion": "audit.k8s.io/v1",
    "kind": "Policy",
    "omitStages": ["RequestReceived"],
    "rules": [
        {"level": "None", "users": _OWN_USERS},
        {"level": "None", "userGroups": ["system:nodes"]},
        {"level": "Metadata", "verbs": ["create", "update", "patch", "delete", "deletecollection"]},
    ],
}
# No cache, and the TTL bounds negative answers too: ranks look each other up before their pods
# exist.
_COREFILE = f"""\
cluster.local in-addr.arpa {{
    bind {HUB_IP}
    errors
    kubernetes cluster.local in-addr.arpa {{
        kubeconfig {KUBECONFIG} lab
        ttl 1
    }}
}}
"""


class Api:
    """Just enough of a client to start the cluster."""

    def __init__(self, authority: pki.Authority) -> None:
        self._tls = ssl.create_default_context(cadata=authority.certificate)
        identity = authority.issue(LAB_USER, pki.ADMINISTRATORS)
        self._tls.load_cert_chain(identity.save(_FOLDER / "lab.pem"))

    def answers(self, path: str) -> bool:
        try:
            self._request("GET", path)
        except (LabError, OSError):
            return False
        return True

    def get(self, path: str) -> KubeObject:
        found: KubeObject = json.loads(self._request("GET", path))
        return found

    def merge(self, path: str, patch: object) -> None:
        self._request("PATCH", path, json.dumps(patch).encode(), "application/merge-patch+json")

    def apply(self, path: str, manifest: bytes) -> None:
        self._request("PATCH", f"{path}?fieldManager=lab", manifest, "application/apply-patch+yaml")

    def _request(
        self, method: str, path: str, body: bytes | None = None, kind: str = "application/json"
    ) -> bytes:
        connection = http.client.HTTPSConnection(
            HUB_IP, pki.API_PORT, context=self._tls, timeout=60
        )
        with closing(connection):
            connection.request(method, path, body, {"Content-Type": kind})
            response = connection.getresponse()
            answer = response.read()
        if response.status >= 300:
            raise LabError(f"kube-apiserver refused {method} {path}: {answer.decode()[:500]}")
        return answer


def has_condition(resource: KubeObject, kind: str) -> bool:
    conditions = resource.get("status", {}).get("conditions") or []
    return any(each["type"] == kind and each["status"] == "True" for each in conditions)


def start_api(authority: pki.Authority, api: Api) -> None:
    write(_CA, authority.certificate)
    write(_TOKEN_KEY, pki.key_text(pki.new_key()), 0o600)
    authority.write_kubeconfig(KUBECONFIG, "admin")
    as_server = authority.issue("kube-apiserver", addresses=[HUB_IP, "hub"])
    serving = as_server.save(_FOLDER / "serving.pem")
    as_client = authority.issue("system:apiserver", pki.ADMINISTRATORS)
    kubelet_client = as_client.save(_FOLDER / "kubelet-client.pem")
    audit_policy = write(_FOLDER / "audit-policy.json", json.dumps(_AUDIT_POLICY))

    etcd_url = f"http://127.0.0.1:{_ETCD_PORT}"
    etcd = hub.start_server(
        "etcd",
        [
            f"--data-dir={_FOLDER}/etcd",
            f"--listen-client-urls={etcd_url}",
            f"--advertise-client-urls={etcd_url}",
            "--listen-peer-urls=http://127.0.0.1:2380",
            # A lone member waits out one election before it serves.
            "--heartbeat-interval=20",
            "--election-timeout=100",
        ],
    )
    etcd.wait_until(lambda: accepts_connections(("127.0.0.1", _ETCD_PORT)))

    server = hub.start_server(
        "kube-apiserver",
        [
            f"--etcd-servers={etcd_url}",
            f"--bind-address={HUB_IP}",
            f"--advertise-address={HUB_IP}",
            f"--secure-port={pki.API_PORT}",
            f"--tls-cert-file={serving}",
            f"--tls-private-key-file={serving}",
            f"--client-ca-file={_CA}",
            "--authorization-mode=Node,RBAC",
            "--allow-privileged",
            "--endpoint-reconciler-type=none",
            "--service-cluster-ip-range=10.96.0.0/16",
            "--service-account-issuer=https://kubernetes.default.svc",
            f"--service-account-key-file={_TOKEN_KEY}",
            f"--service-account-signing-key-file={_TOKEN_KEY}",
            f"--kubelet-client-certificate={kubelet_client}",
            f"--kubelet-client-key={kubelet_client}",
            "--kubelet-preferred-address-types=InternalIP",
            f"--audit-policy-file={audit_policy}",
            f"--audit-log-path={AUDIT_LOG}",
        ],
        {"GOGC": "300"},  # loading the large CRDs is mostly garbage collection
    )
    server.wait_until(lambda: api.answers("/readyz"))


def start_controllers(authority: pki.Authority, api: Api, *, watches_nodes: bool) -> None:
    def arguments(name: str) -> list[str]:
        kubeconfig = authority.write_kubeconfig(_FOLDER / f"{name}.kubeconfig", f"system:{name}")
        return [f"--kubeconfig={kubeconfig}", "--leader-elect=false", "--secure-port=0"]

    hub.start_server("kube-scheduler", arguments("kube-scheduler"))
    controllers = "*" if watches_nodes else "*,-node-lifecycle-controller"
    manager = hub.start_server(
        "kube-controller-manager",
        [
            *arguments("kube-controller-manager"),
            f"--controllers={controllers}",
            f"--flex-volume-plugin-dir={_FOLDER}/volume-plugins",
            f"--root-ca-file={_CA}",
            f"--service-account-private-key-file={_TOKEN_KEY}",
        ],
    )
    for needed in ("serviceaccounts/default", "configmaps/kube-root-ca.crt"):
        path = f"/api/v1/namespaces/default/{needed}"
        manager.wait_until(partial(api.answers, path), f"has not made {needed}")


def start_dns() -> None:
    server = hub.start_server("coredns", ["-conf", str(write(_FOLDER / "Corefile", _COREFILE))])
    server.wait_until(lambda: accepts_connections((HUB_IP, 53)))
