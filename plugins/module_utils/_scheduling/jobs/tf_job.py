"""TFJobs: a Chief, which alone has the output, and Workers."""

from __future__ import annotations

import base64
from functools import partial

from ..._common.findings import FleetError
from ..._common.foreign import KubeObject
from ..._kube.api import Api
from ..._kube.kinds import CLAIM, POD_GROUP, SECRET, TF_JOB
from ..._kube.patch import merged
from ..._kube.pods import literal, mount, without_empty
from ..._kube.quantity import checked
from ..cluster import Cluster
from ..gang import GROUP_NAME, QUEUE_NAME, Gang, Role
from ..options import Output, Selector, TFJobOptions, Upload, require_at_least, require_given
from ..workload import training_pod
from .files import config_maps, mount_files, with_trainkit
from .plan import Companion, JobPlan
from .submission import JobResult, ensure_job
from .uploader import OUTPUT_VOLUME, add_uploader, aws_variables

_CONTAINER = "tensorflow"  # the only one to which the operator gives TF_CONFIG


def ensure_tf_job(api: Api, options: TFJobOptions, *, check_mode: bool) -> JobResult:
    require_given(options, image=options["image"], command=options["command"])
    persistent = []
    if options["state"] == "present":
        persistent = persistent_objects(options)
    make_plan = partial(tf_job, options)
    return ensure_job(api, TF_JOB, options, make_plan, persistent, check_mode=check_mode)


def tf_job(options: TFJobOptions, cluster: Cluster) -> JobPlan:
    """Reads the cluster only to find the resource of a `mig_profile`."""
    _require_sound(options)
    replica_specs = {"Chief": _replica_spec(1, _chief(options, cluster), options)}
    if options["workers"]:
        worker = _pod(options, options["worker_selector"], cluster)
        replica_specs["Worker"] = _replica_spec(options["workers"], worker, options)

    metadata = {"name": options["name"], "namespace": options["namespace"]}
    spec = {"runPolicy": _run_policy(options), "tfReplicaSpecs": replica_specs}
    manifest = merged(TF_JOB.manifest(metadata, spec=spec), options["patch"])

    roles = []
    for replica_spec in manifest["spec"]["tfReplicaSpecs"].values():
        roles.append(Role(replica_spec["replicas"], replica_spec["template"]))
    gang = Gang(options["name"], options["namespace"], roles, options["queue"] or None)

    owned = config_maps(options)
    if options["queue"]:  # the operator makes a PodGroup only if it was started with a flag
        owned.append(_pod_group(gang, options))
    last_worker = max(options["workers"] - 1, 0)
    return JobPlan(manifest, gang, len(f"-worker-{last_worker}"), owned)


def persistent_objects(options: TFJobOptions) -> list[Companion]:
    """The claim and the Secret, where the options say how to make them. They outlive the job."""
    objects = []
    output = options["output"]
    if output and output["size"]:
        objects.append(_claim(output, options["namespace"]))
    upload = options["upload"]
    if upload and (upload["access_key"] or upload["secret_key"]):
        objects.append(_secret(upload, options["namespace"]))
    return objects


def _require_sound(options: TFJobOptions) -> None:
    require_at_least(
        0,
        workers=options["workers"],
        gpus_per_replica=options["gpus_per_replica"],
        backoff_limit=options["backoff_limit"],
    )
    require_at_least(1, deadline=options["deadline"])
    require_at_least(0, rdma_per_node=options["rdma_per_node"])
    if options["upload"] and not options["output"]:
        message = "The job has an upload and no output."
        raise FleetError("bad_option", message, "Name the claim in output.")


def _run_policy(options: TFJobOptions) -> KubeObject:
    policy: KubeObject = {
        "cleanPodPolicy": options["clean_pod_policy"],
        "backoffLimit": options["backoff_limit"],
        "activeDeadlineSeconds": options["deadline"],
    }
    if options["queue"]:
        scheduling = {"queue": options["queue"], "priorityClass": options["priority_class"]}
        policy["schedulingPolicy"] = without_empty(scheduling)
    return without_empty(policy)


def _replica_spec(replicas: int, template: KubeObject, options: TFJobOptions) -> KubeObject:
    template = merged(template, options["pod_patch"])
    # The operator takes it from beside the template. It moves only now, so that a patch can set it.
    restart_policy = template["spec"].pop("restartPolicy")
    return {"replicas": replicas, "restartPolicy": restart_policy, "template": template}


def _chief(options: TFJobOptions, cluster: Cluster) -> KubeObject:
    template = _pod(options, options["chief_selector"], cluster)
    output = options["output"]
    if output:
        source = {"persistentVolumeClaim": {"claimName": output["claim"]}}
        mount(template, OUTPUT_VOLUME, source, output["path"], read_only=False)
    if options["upload"]:
        restarts = options["backoff_limit"]
        if options["restart_policy"] == "Never":
            restarts = 0
        add_uploader(template, options["upload"], restarts)
    return template


def _pod(options: TFJobOptions, role_selector: Selector, cluster: Cluster) -> KubeObject:
    """What the Chief and the Workers have in common."""
    role_options = options.copy()
    role_options["node_selector"] = {**options["node_selector"], **role_selector}
    role_options["env"] = with_trainkit(options["env"], options)
    container = {
        "name": _CONTAINER,
        "image": options["image"],
        "command": [literal(word) for word in options["command"] or []],
    }
    template = training_pod(role_options, container, options["gpus_per_replica"], {}, cluster)
    template["spec"]["restartPolicy"] = options["restart_policy"]
    mount_files(template, options)

    if options["queue"]:
        template["spec"]["schedulerName"] = "volcano"
        annotations = {GROUP_NAME: options["name"], QUEUE_NAME: options["queue"]}
        template = merged(template, {"metadata": {"annotations": annotations}})
    return template


def _pod_group(gang: Gang, options: TFJobOptions) -> Companion:
    metadata = {"name": gang.name, "namespace": gang.namespace}
    spec = {
        "minMember": gang.size,
        "queue": gang.queue,
        "priorityClassName": options["priority_class"],
    }
    return Companion(POD_GROUP, POD_GROUP.manifest(metadata, spec=without_empty(spec)))


def _claim(output: Output, namespace: str) -> Companion:
    spec: KubeObject = {
        "accessModes": ["ReadWriteOnce"],
        "resources": {"requests": {"storage": checked(output["size"], "The claim's size")}},
    }
    if output["storage_class"] is not None:
        spec["storageClassName"] = output["storage_class"]
    metadata = {"name": output["claim"], "namespace": namespace}
    return Companion(CLAIM, CLAIM.manifest(metadata, spec=spec))


def _secret(upload: Upload, namespace: str) -> Companion:
    if not (upload["secret"] and upload["access_key"] and upload["secret_key"]):
        message = "The upload has one key without the other, or no Secret to put them in."
        raise FleetError("bad_option", message, "Give secret, access_key and secret_key.")
    data = {}
    for name, value in aws_variables(upload).items():
        data[name] = base64.b64encode(value.encode()).decode()
    metadata = {"name": upload["secret"], "namespace": namespace}
    return Companion(SECRET, SECRET.manifest(metadata, data=data))
