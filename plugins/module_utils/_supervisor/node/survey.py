"""What a node has to offer a run. The judging is done on the orchestrator."""

from __future__ import annotations

import os
import secrets
import shutil
import subprocess
from collections.abc import Collection
from pathlib import Path

from ..._common import processes
from ..._common.findings import FleetError, Json
from ..._common.text import last_line
from ..._dataset.pinning import current_digests
from ..._gpu.health.check import check
from ..masking import masked, secrets_in
from ..protocol import Job
from ..torchrun import wrapped

CUDA_PATIENCE = 300  # seconds; a wrapper may have an image to unpack


def before_code_arrives(job: Job, code_folder: Path) -> Job:
    """The job as it can be tried now. An attempt may still be running on the old code."""
    code_folder.mkdir(parents=True, exist_ok=True)
    is_in_code = Path(job["chdir"] or "").is_relative_to(code_folder)
    return {**job, "chdir": str(code_folder)} if is_in_code else job


def require_launchable(job: Job) -> None:
    program = (job["wrapper"] or [job["torchrun"]])[0]
    if job["chdir"] and not os.path.isdir(job["chdir"]):
        raise FleetError(
            "chdir_missing", f"There is no folder {job['chdir']}.", "Create it, or correct chdir."
        )
    located = os.path.join(job["chdir"] or "", program) if "/" in program else program
    if not shutil.which(located, path=job["env"].get("PATH")):
        fix = "Install it there, or give its full path. For PyTorch in a container, set wrapper."
        raise FleetError(
            "torchrun_missing", f"{program} is not on the PATH of an SSH command.", fix
        )


def of_gpus(health_options: Json, our_pids: Collection[int]) -> Json:
    health = check(health_options)
    gpus = health["hardware"]["gpus"] or []
    users = [each for gpu in gpus for each in gpu["processes"] if each["pid"] not in our_pids]
    return {
        "gpus": len(gpus),
        "gpu_users": sorted({f"{each['name']} (pid {each['pid']})" for each in users}),
        "faults": {
            each["code"]: each["message"]
            for each in health["findings"]
            if each["severity"] == "error"
        },
    }


def of_paths(job: Job, inputs: list[str]) -> Json:
    return {
        "inputs": [path for path in inputs if _has_content(os.path.join(job["chdir"] or "", path))],
        "datasets": current_digests([*job["command"], *job["env"].values()]),
    }


def cuda_problem(job: Job) -> str | None:
    """Asks the job's own PyTorch, in the job's own environment, by way of a run that does nothing."""
    mark = f"probe-{secrets.token_hex(4)}"
    env = {**job["env"], processes.MARK: mark}
    command = [job["torchrun"], "--standalone", "--nproc_per_node=gpu", "--no-python", "true"]
    try:
        done = subprocess.run(
            wrapped(job, command, env),
            env={**os.environ, **env},
            cwd=job["chdir"],
            stdin=subprocess.DEVNULL,
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
            timeout=CUDA_PATIENCE,
            check=False,
        )
    except subprocess.TimeoutExpired:
        processes.kill_all(mark, spare=None, patience=5)
        return f"no answer in {CUDA_PATIENCE} s"
    said = last_line(masked(done.stdout.decode(errors="replace"), secrets_in(job["env"])))
    return (said or f"exit code {done.returncode}") if done.returncode else None


def modified(path: str | None, folder: str | None) -> int | None:
    """When the file last changed, or None if there is none."""
    try:
        return os.stat(os.path.join(folder or "", path)).st_mtime_ns if path else None
    except OSError:
        return None


def _has_content(path: str) -> bool:
    try:
        with os.scandir(path) as entries:
            return any(entries)
    except OSError:
        return os.path.exists(path)
