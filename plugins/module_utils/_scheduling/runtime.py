"""Kubeflow Trainer runtimes whose pods Volcano schedules as one gang."""

from __future__ import annotations

import copy
from functools import partial

from .._common.findings import Finding, FleetError, Json
from .._common.text import some
from .._kube.api import Api
from .._kube.kinds import CLUSTER_RUNTIME, CONFIG_MAP, RUNTIME, TRAIN_JOB, Kind, title_of
from .._kube.patch import merged
from .._kube.placement import labels_of
from .._kube.pods import mount, without_empty
from .._kube.reconcile import combined, is_ours, reconcile, remove
from .checks.volcano import volcano_findings
from .cluster import Cluster
from .gang import QUEUE_NAME, Gang, Role
from .jobs.status import ENDED, phase_of
from .workload import require_at_least, require_given, script_files, training_pod

NODE = "node"  # Trainer looks for a replicated job and a container of this name
FRAMEWORK = "trainer.kubeflow.org/framework"

_STEP = "trainer.kubeflow.org/trainjob-ancestor-step"


def ensure_runtime(api: Api, options: Json, *, check_mode: bool) -> Json:
    require_given(options, "framework", "image")
    kind, how = _kind(options), {"adopt": options["adopt"], "check_mode": check_mode}
    live = api.get(kind, options["name"], options["namespace"])
    scripts = CONFIG_MAP.manifest(
        {
            "name": _scripts_name(options),
            "namespace": options["namespace"] or options["scripts_namespace"],
        },
        data=script_files(options["scripts"]),
    )
    stored = (
        api.get(CONFIG_MAP, **scripts["metadata"])
        if options["scripts"] or options["state"] == "absent"
        else None
    )
    if options["state"] == "absent":
        if live and (users := jobs_using(api, live)):
            message = f"The runtime {options['name']} is in use by {some(users, 4)}."
            raise FleetError("runtime_busy", message, "Wait for them to end, or remove them.")
        ours = stored if stored and is_ours(stored) and not options["scripts_config_map"] else None
        return combined([remove(api, kind, live, **how), remove(api, CONFIG_MAP, ours, **how)])
    cluster = Cluster(api, options)
    wanted = runtime_manifest(options, cluster)
    results = [reconcile(api, CONFIG_MAP, scripts, stored, **how)] if options["scripts"] else []
    results.append(_apply(api, kind, wanted, live, **how))
    # A runtime is only a template, and what it lacks may come before the first job does.
    findings = volcano_findings(gang_of_runtime(wanted), cluster, f"the runtime {options['name']}")
    findings = [each.as_warning() if each.severity == "error" else each for each in findings]
    if live and options["scripts"] and results[0]["changed"] and (users := jobs_using(api, live)):
        message = f"The runtime's scripts have changed under {some(users, 4)}, which run the new ones when they restart."
        findings.append(
            Finding(
                "scripts_in_use",
                message,
                "Give a job scripts of its own to keep them fixed.",
                "warning",
            )
        )
    return {**combined(results), "runtime": results[-1]["object"], "findings": findings}


def runtime_manifest(options: Json, cluster: Cluster) -> Json:
    require_at_least(options, num_nodes=1, gpus_per_node=0, rdma_per_node=0, max_restarts=0)
    policy: Json = {"numNodes": options["num_nodes"]}
    if options["framework"] == "torch":
        policy["torch"] = {}
    volcano: Json = {}
    if topology := options["topology"]:
        volcano["networkTopology"] = {
            "mode": topology["mode"],
            "highestTierAllowed": topology["highest_tier"],
        }
    job = {
        "metadata": {"labels": {_STEP: "trainer"}},
        # A pod that fails takes its Job with it, and the JobSet then restarts the whole gang.
        "spec": {"backoffLimit": 0, "template": _pod(options, cluster)},
    }
    job_set = {
        "metadata": {"annotations": {QUEUE_NAME: options["queue"]}},
        "spec": {
            "network": {"publishNotReadyAddresses": True},
            "failurePolicy": {"maxRestarts": options["max_restarts"]},
            "replicatedJobs": [{"name": NODE, "replicas": 1, "template": job}],
        },
    }
    metadata = {
        "name": options["name"],
        "namespace": options["namespace"],
        "labels": {FRAMEWORK: options["framework"]},
    }
    spec = {"mlPolicy": policy, "podGroupPolicy": {"volcano": volcano}, "template": job_set}
    manifest: Json = merged(
        _kind(options).manifest(without_empty(metadata), spec=spec), options["patch"]
    )
    return manifest


def gang_of_runtime(runtime: Json) -> Gang:
    spec, roles = runtime.get("spec", {}), []
    for job in job_set_of(runtime).get("replicatedJobs", []):
        template = job["template"]["spec"]
        pods = (
            spec.get("mlPolicy", {}).get("numNodes", 1)
            if is_trainer(job)
            else template.get("parallelism", 1)
        )
        roles.append(Role(pods * job.get("replicas", 1), template["template"]))
    volcano = spec.get("podGroupPolicy", {}).get("volcano")
    queue = (spec.get("template", {}).get("metadata", {}).get("annotations") or {}).get(
        QUEUE_NAME, "default"
    )
    where = runtime["metadata"]["name"], runtime["metadata"].get("namespace", "")
    return Gang(
        *where, roles, None if volcano is None else queue, (volcano or {}).get("networkTopology")
    )


def job_set_of(runtime: Json) -> Json:
    spec: Json = runtime.get("spec", {}).get("template", {}).get("spec", {})
    return spec


def is_trainer(replicated_job: Json) -> bool:
    return labels_of(replicated_job["template"]).get(_STEP) == "trainer"


def jobs_using(api: Api, runtime: Json) -> list[str]:
    wanted = runtime["kind"], runtime["metadata"]["name"]
    return [
        title_of(job)
        for job in api.each(TRAIN_JOB, runtime["metadata"].get("namespace"))
        if (
            job["spec"]["runtimeRef"].get("kind", CLUSTER_RUNTIME.name),
            job["spec"]["runtimeRef"]["name"],
        )
        == wanted
        and phase_of(job) not in ENDED
    ]


def _kind(options: Json) -> Kind:
    return RUNTIME if options["namespace"] else CLUSTER_RUNTIME


def _scripts_name(options: Json) -> str:
    return str(options["scripts_config_map"] or f"{options['name']}-scripts")


def _apply(
    api: Api, kind: Kind, wanted: Json, live: Json | None, *, adopt: bool, check_mode: bool
) -> Json:
    apply = partial(reconcile, api, kind, adopt=adopt, check_mode=check_mode)
    policy, stored = (
        job_set_of(wanted).get("failurePolicy"),
        job_set_of(live or {}).get("failurePolicy"),
    )
    if not (policy and stored and stored.get("maxRestarts", 0) != policy.get("maxRestarts", 0)):
        return apply(wanted, live)
    # The CRD forbids changing failurePolicy, but not removing it and adding another.
    without = copy.deepcopy(wanted)
    del job_set_of(without)["failurePolicy"]
    result = apply(without, live)
    if not check_mode:
        result["object"] = apply(wanted, result["object"])["object"]
    if result["changed"]:
        job_set_of(result["diff"]["after"])["failurePolicy"] = {**stored, **policy}
    return result


def _pod(options: Json, cluster: Cluster) -> Json:
    # Trainer tells only torch how many nodes there are.
    env = {"NUM_NODES": options["num_nodes"]} if options["framework"] == "tensorflow" else {}
    template = training_pod(
        options, {"name": NODE, "image": options["image"]}, options["gpus_per_node"], env, cluster
    )
    # Trainer makes the PodGroup but names no scheduler, and the default one ignores gang and queue.
    template["spec"]["schedulerName"] = "volcano"
    if options["scripts"] or options["scripts_config_map"]:
        source = {"configMap": {"name": _scripts_name(options), "defaultMode": 0o755}}
        mount(template, "scripts", source, options["scripts_path"], read_only=True)
    patched: Json = merged(template, options["pod_patch"])
    return patched
