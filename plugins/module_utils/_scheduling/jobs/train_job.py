"""TrainJobs, for Kubeflow Trainer 2.2 and later."""

from __future__ import annotations

import copy
from dataclasses import replace

from ..._common.findings import Finding, FleetError, Json
from ..._common.text import some
from ..._kube.api import MANAGER, Api
from ..._kube.kinds import CLUSTER_RUNTIME, RUNTIME, TRAIN_JOB
from ..._kube.patch import merged
from ..._kube.placement import labels_of
from ..._kube.pods import GPU, literal, without_empty
from ..._kube.quantity import checked
from ..._kube.requests import is_gpu
from ..gang import QUEUE_NAME, Gang
from ..runtime import FRAMEWORK, NODE, gang_of_runtime, is_trainer, job_set_of
from ..workload import label_values, require_at_least, require_given
from .files import add_files, with_trainkit
from .submission import Job, ensure_job

_RESERVED = (
    "PET_NNODES",
    "PET_NPROC_PER_NODE",
    "PET_NODE_RANK",
    "PET_MASTER_ADDR",
    "PET_MASTER_PORT",
)


def ensure_train_job(api: Api, options: Json, *, check_mode: bool) -> Json:
    require_given(options, "runtime")

    def plan(_cluster: object) -> Job:
        runtime = api.get(RUNTIME, options["runtime"], options["namespace"]) or api.get(
            CLUSTER_RUNTIME, options["runtime"]
        )
        job = train_job(options, runtime)
        if runtime is None:
            known = [
                each["metadata"]["name"]
                for each in (*api.each(RUNTIME, options["namespace"]), *api.each(CLUSTER_RUNTIME))
            ]
            message = f"There is no runtime {options['runtime']}; the runtimes are {some(known) or 'none'}."
            job.findings.append(
                Finding(
                    "runtime_missing",
                    message,
                    "Declare it in gpufleet_runtimes, or correct the name.",
                )
            )
        return job

    return ensure_job(api, TRAIN_JOB, options, plan, check_mode=check_mode)


def train_job(options: Json, runtime: Json | None) -> Job:
    require_at_least(options, num_nodes=1, nproc_per_node=1, gpus_per_node=0, deadline=1)
    if reserved := [name for name in options["env"] if name in _RESERVED]:
        raise FleetError(
            "bad_option",
            f"Trainer sets {some(reserved)} itself.",
            "Use num_nodes and nproc_per_node.",
        )
    jobs = job_set_of(runtime or {}).get("replicatedJobs", [])
    job_name = next((each["name"] for each in jobs if is_trainer(each)), NODE)
    pod = {"spec": {"containers": [{"name": NODE}]}}
    owned = add_files(pod, options)
    placing = {"nodeSelector": label_values(options["node_selector"])}
    spec = without_empty({**(pod["spec"] if owned else {}), **placing})
    template = {
        "metadata": {"annotations": {QUEUE_NAME: options["queue"]}} if options["queue"] else None,
        "spec": spec
        and {
            "replicatedJobs": [
                {"name": job_name, "template": {"spec": {"template": {"spec": spec}}}}
            ]
        },
    }
    patches = [
        {
            "manager": f"{MANAGER}/train-job",
            "trainingRuntimeSpec": {"template": without_empty(template)},
        }
    ]
    body = {
        "runtimeRef": {
            "name": options["runtime"],
            "kind": (runtime or {}).get("kind", CLUSTER_RUNTIME.name),
        },
        "runtimePatches": patches if without_empty(template) else None,
        "activeDeadlineSeconds": options["deadline"],
    }
    metadata = {"name": options["name"], "namespace": options["namespace"]}
    # Even an empty `trainer` matters: without it, the pods get none of torchrun's variables.
    manifest = TRAIN_JOB.manifest(
        metadata, spec={**without_empty(body), "trainer": _trainer(options, runtime or {})}
    )
    manifest = merged(manifest, options["patch"])
    gang = gang_of(manifest, runtime) if runtime else None
    nodes = manifest["spec"].get("trainer", {}).get("numNodes") or _nodes_of(runtime or {})
    return Job(
        manifest,
        gang,
        len(f"-{job_name}-0-{nodes - 1}-abcde"),
        owned,
        _doubts(gang, runtime or {}, options["queue"]),
    )


def gang_of(job: Json, runtime: Json) -> Gang:
    """The runtime's, with the job's overrides, as Trainer applies them."""
    runtime, trainer = copy.deepcopy(runtime), job["spec"].get("trainer", {})
    for patch in job["spec"].get("runtimePatches", []):
        runtime["spec"] = merged(runtime["spec"], patch.get("trainingRuntimeSpec", {}))
    runtime["spec"].setdefault("mlPolicy", {})["numNodes"] = trainer.get("numNodes") or _nodes_of(
        runtime
    )
    overrides = {"resources": trainer.get("resourcesPerNode"), "env": trainer.get("env")}
    if container := _container_of(runtime):
        container.update(merged(container, without_empty(overrides)))
    return replace(
        gang_of_runtime(runtime),
        name=job["metadata"]["name"],
        namespace=job["metadata"]["namespace"],
    )


def _trainer(options: Json, runtime: Json) -> Json:
    container, env = _container_of(runtime), dict(options["env"])
    inherited = {each["name"]: each.get("value") for each in container.get("env", [])}
    resources = container.get("resources", {})
    before = {**resources.get("limits", {}), **resources.get("requests", {})}
    gpu = next(filter(is_gpu, before), GPU)
    changes: Json = {
        name: checked(value, name) for name, value in _resource_changes(options, gpu).items()
    }
    if options["num_nodes"] and (
        labels_of(runtime).get(FRAMEWORK) == "tensorflow" or "NUM_NODES" in inherited
    ):
        env["NUM_NODES"] = options["num_nodes"]
    ranks = options["nproc_per_node"]
    if not ranks and "/mig-" in gpu and "torch" in runtime["spec"].get("mlPolicy", {}):
        ranks = 1  # Trainer takes a slice for no GPU, and would start a rank for each processor
    env = with_trainkit(env, options, inherited.get("PYTHONPATH"))
    trainer: Json = {
        "image": options["image"],
        "command": [literal(word) for word in options["command"] or []],
        "env": [{"name": name, "value": literal(value)} for name, value in env.items()],
        "numNodes": options["num_nodes"],
        "numProcPerNode": ranks,
        # All of them, as Trainer counts a node's GPUs from these alone.
        "resourcesPerNode": changes
        and {
            "requests": {**before, **changes},
            "limits": {**resources.get("limits", {}), **changes},
        },
    }
    return without_empty(trainer)


def _resource_changes(options: Json, gpu: str) -> Json:
    return without_empty(
        {"cpu": options["cpu"], "memory": options["memory"], gpu: options["gpus_per_node"]}
    )


def _doubts(gang: Gang | None, runtime: Json, queue: str | None) -> list[Finding]:
    if gang and gang.queue is None and (queue or gang.size > 1):
        message = f"The runtime {runtime['metadata']['name']} does not use Volcano, so the job has no gang and no queue."
        return [
            Finding(
                "no_gang",
                message,
                "Use a runtime that training_runtime made.",
                "error" if queue else "warning",
            )
        ]
    if not gang or gang.size < 2:
        return []
    if labels_of(runtime).get(FRAMEWORK) == "torch" and any(
        "/mig-" in name for name in gang.request
    ):
        return [
            Finding(
                "nccl_on_mig",
                "NCCL does not run on MIG slices.",
                "Use the gloo backend.",
                "warning",
            )
        ]
    return []


def _nodes_of(runtime: Json) -> int:
    return int(runtime.get("spec", {}).get("mlPolicy", {}).get("numNodes", 1))


def _container_of(runtime: Json) -> Json:
    pods = [
        each["template"]["spec"]["template"]
        for each in job_set_of(runtime).get("replicatedJobs", [])
        if is_trainer(each)
    ]
    return next(
        (each for pod in pods for each in pod["spec"]["containers"] if each["name"] == NODE), {}
    )
