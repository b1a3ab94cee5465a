"""Kubeflow Trainer runtimes whose pods Volcano schedules as one gang."""

from __future__ import annotations

import copy
from functools import partial

from .._common.findings import Finding, FleetError, Json
from .._kube.api import Api
from .._kube.kinds import CLUSTER_RUNTIME, HYPERNODE
from .._kube.pods import GPU, mount, pod_template, without_empty
from .._kube.reconcile import reconcile

_NODE = "node"  # Trainer looks for a replicated job and a container of this name


def ensure_runtime(api: Api, options: Json, *, check_mode: bool) -> Json:
    wanted = runtime_manifest(options)
    live = api.get(CLUSTER_RUNTIME, options["name"])
    findings = _topology_findings(api, options)
    apply = partial(reconcile, api, CLUSTER_RUNTIME, adopt=options["adopt"], check_mode=check_mode)
    policy, stored = _job_set(wanted)["failurePolicy"], _job_set(live or {}).get("failurePolicy")
    if stored and stored.get("maxRestarts", 0) != policy["maxRestarts"]:
        # The CRD forbids changing failurePolicy, but not removing it and adding another.
        without = copy.deepcopy(wanted)
        del _job_set(without)["failurePolicy"]
        result = apply(without, live)
        if not check_mode:
            result["object"] = apply(wanted, result["object"])["object"]
        if result["changed"]:
            _job_set(result["diff"]["after"])["failurePolicy"] = {**stored, **policy}
    else:
        result = apply(wanted, live)
    result["runtime"] = result.pop("object")
    return {**result, "findings": findings}


def _job_set(runtime: Json) -> Json:
    spec: Json = runtime.get("spec", {}).get("template", {}).get("spec", {})
    return spec


def runtime_manifest(options: Json) -> Json:
    for name, least in (("num_nodes", 1), ("gpus_per_node", 0), ("rdma_per_node", 0), ("max_restarts", 0)):
        if (options[name] or 0) < least:
            raise FleetError("bad_option", f"{name} is {options[name]}.", f"Give {least} or more.")
    policy: Json = {"numNodes": options["num_nodes"]}
    if options["framework"] == "torch":
        policy["torch"] = {}
    volcano: Json = {}
    if topology := options["topology"]:
        volcano["networkTopology"] = {"mode": topology["mode"], "highestTierAllowed": topology["highest_tier"]}
    job = {
        "metadata": {"labels": {"trainer.kubeflow.org/trainjob-ancestor-step": "trainer"}},
        # A pod that fails takes its Job with it, and the JobSet then restarts the whole gang.
        "spec": {"backoffLimit": 0, "template": _pod(options)},
    }
    job_set = {
        "metadata": {"annotations": {"scheduling.volcano.sh/queue-name": options["queue"]}},
        "spec": {
            "network": {"publishNotReadyAddresses": True},
            "failurePolicy": {"maxRestarts": options["max_restarts"]},
            "replicatedJobs": [{"name": _NODE, "replicas": 1, "template": job}],
        },
    }
    return CLUSTER_RUNTIME.manifest(
        {"name": options["name"], "labels": {"trainer.kubeflow.org/framework": options["framework"]}},
        spec={"mlPolicy": policy, "podGroupPolicy": {"volcano": volcano}, "template": job_set},
    )


def _pod(options: Json) -> Json:
    resources = {"cpu": options["cpu"], "memory": options["memory"]}
    if options["gpus_per_node"]:
        resources[GPU] = options["gpus_per_node"]
    # Trainer tells only torch how many nodes there are.
    env = {"NUM_NODES": options["num_nodes"]} if options["framework"] == "tensorflow" else {}
    template = pod_template(options, {"name": _NODE, "image": options["image"]}, resources, env)
    # Trainer makes the PodGroup but names no scheduler, and the default one ignores gang and queue.
    template["spec"]["schedulerName"] = "volcano"
    if options["node_selector"]:
        template["spec"]["nodeSelector"] = {key: str(value) for key, value in options["node_selector"].items()}
    if name := options["scripts_config_map"]:
        mount(template, "scripts", {"configMap": {"name": name}}, options["scripts_path"], read_only=True)
    return {**without_empty({"metadata": without_empty(template["metadata"])}), "spec": template["spec"]}


def _topology_findings(api: Api, options: Json) -> list[Finding]:
    if not options["topology"] or any(api.each(HYPERNODE, metadata_only=True)):
        return []
    return [
        Finding(
            "topology_missing",
            f"The runtime {options['name']} asks for a network topology, but the cluster has no HyperNodes: "
            "Volcano 1.13 leaves its pods Pending, and later versions place them anywhere.",
            "Create HyperNodes and enable Volcano's network-topology-aware plugin, or leave topology out.",
            "warning",
        )
    ]
