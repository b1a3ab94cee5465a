"""The pods that hold a supervised run's GPUs, which Kubernetes would otherwise give away between two attempts.

A node has one, whichever runs use it. It ends by itself when the last of them removes its file from a folder on the
node, so the supervisor needs no access to the cluster.
"""

from __future__ import annotations

import hashlib

from .._common.findings import Finding, FleetError, Json
from .._kube.api import MANAGED_BY, MANAGER, Api, in_parallel
from .._kube.kinds import NODE, POD
from .._kube.pods import without_empty
from .._kube.requests import is_gpu

LABEL = "gpufleet.ops/placeholder"

_RUN = "run.gpufleet.ops/"
_WAIT = 'trap "exit 1" TERM; while set -- /holds/*; [ -e "$1" ]; do sleep 2; done'


def hold(api: Api, run: str, folders: dict[str, str], options: Json) -> tuple[bool, list[Finding]]:
    """`folders` is by Node. Returns whether anything changed, and what could not be done."""
    live = {pod["spec"]["nodeName"]: pod for pod in _placeholders(api, options)}

    def hold_node(name: str) -> bool | Finding:
        pod = live.get(name)
        holding = pod and pod["status"]["phase"] in ("Pending", "Running")
        try:
            if pod and holding:
                if missing := _key(run) not in pod["metadata"].get("annotations", {}):
                    _annotate(api, pod, run, run)
                return missing
            node = api.get(NODE, name)
            if not node or not (gpus := _gpus_of(node)):
                return False  # Kubernetes gives nothing away here
            if pod:
                api.delete(POD, pod["metadata"]["name"], options["namespace"])
            api.apply(POD, manifest(run, name, gpus, folders[name], options))
        except FleetError as error:
            return _not_held(name, error.finding)
        return True

    outcomes = in_parallel(hold_node, folders)
    return True in outcomes, [each for each in outcomes if isinstance(each, Finding)]


def release(api: Api, run: str, options: Json, *, check_mode: bool) -> bool:
    ours = [pod for pod in _placeholders(api, options) if _key(run) in pod["metadata"].get("annotations", {})]

    def release_pod(pod: Json) -> None:
        if sum(key.startswith(_RUN) for key in pod["metadata"]["annotations"]) > 1:
            _annotate(api, pod, run, None)
        else:
            api.delete(POD, pod["metadata"]["name"], options["namespace"], grace=0)

    in_parallel(release_pod, [] if check_mode else ours)
    return bool(ours)


def manifest(run: str, node: str, gpus: Json, folder: str, options: Json) -> Json:
    container = {
        "name": "hold",
        "image": options["image"],
        "command": ["sh", "-c", _WAIT],
        "resources": {"requests": {"cpu": "1m", "memory": "8Mi", **gpus}, "limits": {"memory": "64Mi", **gpus}},
        "volumeMounts": [{"name": "holds", "mountPath": "/holds", "readOnly": True}],
    }
    spec = {
        "nodeName": node,
        "restartPolicy": "OnFailure",
        "automountServiceAccountToken": False,
        "tolerations": [{"operator": "Exists"}],  # the ranks stay through a taint, so their placeholder must
        "priorityClassName": options["priority_class"],
        "runtimeClassName": options["runtime_class"],
        "imagePullSecrets": [{"name": name} for name in options["image_pull_secrets"]],
        "containers": [container],
        "volumes": [{"name": "holds", "hostPath": {"path": folder, "type": "Directory"}}],
    }
    metadata = {
        "name": f"gpufleet-hold-{node[:200].rstrip('.-')}-{_short(node)}",
        "namespace": options["namespace"],
        "labels": {MANAGED_BY: MANAGER, LABEL: "true"},
        "annotations": {_key(run): run},
    }
    return POD.manifest(metadata, spec=without_empty(spec))


def _not_held(node: str, cause: Finding) -> Finding:
    message = f"Kubernetes may give away the GPUs of {node}, as no placeholder pod holds them. {cause.message}"
    return Finding("gpus_not_held", message, cause.fix, "warning")


def _placeholders(api: Api, options: Json) -> list[Json]:
    return list(api.each(POD, options["namespace"], labelSelector=f"{LABEL},{MANAGED_BY}={MANAGER}"))


def _annotate(api: Api, pod: Json, run: str, value: str | None) -> None:
    patch = {"metadata": {"annotations": {_key(run): value}}}
    api.merge(POD, pod["metadata"]["name"], patch, pod["metadata"]["namespace"])


def _gpus_of(node: Json) -> Json:
    return {
        name: amount for name, amount in node["status"].get("allocatable", {}).items() if is_gpu(name) and amount != "0"
    }


def _key(run: str) -> str:
    return _RUN + _short(run)


def _short(text: str) -> str:
    return hashlib.sha256(text.encode()).hexdigest()[:8]
