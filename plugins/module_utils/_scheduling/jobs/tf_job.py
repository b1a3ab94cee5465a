"""TFJobs: a Chief, which alone has the output, and Workers."""

from __future__ import annotations

import base64

from ..._common.findings import FleetError, Json
from ..._kube.api import Api
from ..._kube.kinds import CLAIM, POD_GROUP, SECRET, TF_JOB, Kind
from ..._kube.patch import merged
from ..._kube.pods import literal, mount, without_empty
from ..._kube.quantity import checked
from ..._kube.reconcile import difference, labelled, reconcile
from ..cluster import Cluster
from ..gang import GROUP_NAME, QUEUE_NAME, Gang, Role
from ..workload import require_at_least, require_given, training_pod
from .files import add_files, with_trainkit
from .submission import Job, Lasting, ensure_job
from .uploader import AWS_VARIABLES, add_uploader

_CONTAINER = "tensorflow"  # the only one to which the operator gives TF_CONFIG


def ensure_tf_job(api: Api, options: Json, *, check_mode: bool) -> Json:
    require_given(options, "image", "command")
    wanted = lasting_objects(options) if options["state"] == "present" else []

    def ensure(check_mode: bool) -> list[Json]:
        return [
            _ensure_lasting(api, kind, each, options["adopt"], check_mode) for kind, each in wanted
        ]

    lasting = Lasting(
        [(kind, each["metadata"]["name"], options["namespace"]) for kind, each in wanted], ensure
    )
    return ensure_job(
        api,
        TF_JOB,
        options,
        lambda cluster: tf_job(options, cluster),
        check_mode=check_mode,
        lasting=lasting,
    )


def tf_job(options: Json, cluster: Cluster) -> Job:
    require_at_least(
        options, workers=0, gpus_per_replica=0, backoff_limit=0, deadline=1, rdma_per_node=0
    )
    if options["upload"] and not options["output"]:
        raise FleetError(
            "bad_option", "The job has an upload and no output.", "Name the claim in output."
        )
    name, namespace, queue = options["name"], options["namespace"], options["queue"]
    replicas: Json = {}
    for role, number in (("Chief", 1), ("Worker", options["workers"])):
        if number:
            template, owned = _pod(options, role, cluster)
            replicas[role] = {
                "replicas": number,
                "restartPolicy": template["spec"].pop("restartPolicy"),
                "template": template,
            }
    policy = {
        "cleanPodPolicy": options["clean_pod_policy"],
        "backoffLimit": options["backoff_limit"],
        "activeDeadlineSeconds": options["deadline"],
        "schedulingPolicy": queue
        and without_empty({"queue": queue, "priorityClass": options["priority_class"]}),
    }
    spec = {"runPolicy": without_empty(policy), "tfReplicaSpecs": replicas}
    manifest = merged(
        TF_JOB.manifest({"name": name, "namespace": namespace}, spec=spec), options["patch"]
    )
    roles = [
        Role(each["replicas"], each["template"])
        for each in manifest["spec"]["tfReplicaSpecs"].values()
    ]
    gang = Gang(name, namespace, roles, queue)
    if queue:  # the operator makes a PodGroup only if it was started with a flag for that
        owned.append((POD_GROUP, _pod_group(gang, options)))
    return Job(manifest, gang, len(f"-worker-{max(options['workers'] - 1, 0)}"), owned)


def lasting_objects(options: Json) -> list[tuple[Kind, Json]]:
    objects, output, upload = [], options["output"] or {}, options["upload"] or {}
    if output.get("size"):
        spec = {
            "accessModes": ["ReadWriteOnce"],
            "resources": {"requests": {"storage": checked(output["size"], "The claim's size")}},
            **(
                {}
                if output["storage_class"] is None
                else {"storageClassName": output["storage_class"]}
            ),
        }
        objects.append(
            (
                CLAIM,
                CLAIM.manifest(
                    {"name": output["claim"], "namespace": options["namespace"]}, spec=spec
                ),
            )
        )
    if upload.get("access_key") or upload.get("secret_key"):
        if not all(upload[key] for key in ("secret", "access_key", "secret_key")):
            message = "The upload has one key without the other, or no Secret to put them in."
            raise FleetError("bad_option", message, "Give secret, access_key and secret_key.")
        values = {variable: upload[key] for key, variable in AWS_VARIABLES.items() if upload[key]}
        data = {name: base64.b64encode(value.encode()).decode() for name, value in values.items()}
        objects.append(
            (
                SECRET,
                SECRET.manifest(
                    {"name": upload["secret"], "namespace": options["namespace"]}, data=data
                ),
            )
        )
    return objects


def _ensure_lasting(api: Api, kind: Kind, wanted: Json, adopt: bool, check_mode: bool) -> Json:
    live = api.get(kind, **wanted["metadata"])
    if live and kind == CLAIM:  # it may hold results, and is never altered
        return {"changed": False}
    if live:
        return reconcile(api, kind, wanted, live, adopt=adopt, check_mode=check_mode)
    api.apply(kind, labelled(wanted), dry_run=check_mode)
    return {"changed": True, "diff": difference(kind, None, wanted)}


def _pod(options: Json, role: str, cluster: Cluster) -> tuple[Json, list[tuple[Kind, Json]]]:
    selector = {**options["node_selector"], **options[f"{role.lower()}_selector"]}
    own = {**options, "node_selector": selector, "env": with_trainkit(options["env"], options)}
    container = {
        "name": _CONTAINER,
        "image": options["image"],
        "command": list(map(literal, options["command"])),
    }
    template = training_pod(own, container, options["gpus_per_replica"], {}, cluster)
    template["spec"]["restartPolicy"] = options["restart_policy"]
    config_maps = add_files(template, options)
    if options["queue"]:
        template["spec"]["schedulerName"] = "volcano"
        annotations = {GROUP_NAME: options["name"], QUEUE_NAME: options["queue"]}
        template = merged(template, {"metadata": {"annotations": annotations}})
    if role == "Chief" and (output := options["output"]):
        mount(
            template,
            "output",
            {"persistentVolumeClaim": {"claimName": output["claim"]}},
            output["path"],
            read_only=False,
        )
        if options["upload"]:
            add_uploader(template, options)
    return merged(template, options["pod_patch"]), config_maps


def _pod_group(gang: Gang, options: Json) -> Json:
    spec = {
        "minMember": gang.size,
        "queue": gang.queue,
        "priorityClassName": options["priority_class"],
    }
    return POD_GROUP.manifest(
        {"name": gang.name, "namespace": gang.namespace}, spec=without_empty(spec)
    )
