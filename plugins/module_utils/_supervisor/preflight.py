"""Names, before a launch, what would kill the run later."""

from __future__ import annotations

import os
import re
from collections.abc import Iterator, Mapping
from dataclasses import replace
from pathlib import PurePosixPath

from .._common.findings import Finding, Json, Severity
from .._common.text import some
from .._dataset.pinning import paths_in
from .assembly import needs_cuda
from .journal import Journal
from .node import logind
from .placement import unfitness

CI_VARIABLES = (
    "CI",
    "GITHUB_ACTIONS",
    "GITLAB_CI",
    "JENKINS_URL",
    "BUILDKITE",
    "TF_BUILD",
    "AWX_PRIVATE_DATA_DIR",
)
_OUTPUT = re.compile(
    r"(?<![a-z])(out(put)?s?|ckpts?|checkpoints?|save|logs?|cache|results?|resume)(?![a-z])", re.I
)
_LOGIND = {
    "KillUserProcesses": (
        "logind_kills",
        "ends a user's processes",
        "Add the user to KillExcludeUsers",
    ),
    "RemoveIPC": (
        "logind_removes_ipc",
        "deletes a user's shared memory",
        "Run `loginctl enable-linger`, or set it to no",
    ),
}


def possible_inputs(settings: Json) -> list[str]:
    """The paths that the command names, less those that sound like its output."""
    if settings["inputs"] is not None:
        return [path for path in settings["inputs"] if os.path.isabs(path) or not settings["code"]]
    command = settings["command"]
    labelled = [
        (flag if flag.startswith("-") and "=" not in flag else "", word)
        for flag, word in zip(["", *command], command)
    ]
    labelled += [
        (name, value) for name, value in settings["env"].items() if not name.endswith("PATH")
    ]
    paths = [
        path
        for label, text in labelled
        if not _OUTPUT.search(f"{label} {text}")
        for path in paths_in(text)
    ]
    is_shipped = settings["code"] and not os.path.isabs(command[0])
    script = [] if command[0].startswith("-") or is_shipped else command[:1]
    written = [
        settings[name]
        for name in ("done_file", "heartbeat_file", "checkpoint_dir")
        if settings[name]
    ]
    inputs = []
    for path in dict.fromkeys([*script, *paths]):
        holds_output = any(PurePosixPath(each).is_relative_to(path) for each in written)
        is_saved = settings["checkpoint_dir"] and PurePosixPath(path).is_relative_to(
            settings["checkpoint_dir"]
        )
        if not holds_output and not is_saved:
            inputs.append(path)
    return inputs


def record_baseline(journal: Journal, settings: Json, surveys: list[Json]) -> None:
    ranks = settings["nproc_per_node"]
    journal.gpus = sum(
        min(each["gpus"], int(ranks)) if ranks.isdecimal() else each["gpus"] for each in surveys
    )
    journal.gpus_per_node = min(each["gpus"] for each in surveys)
    journal.inputs = [
        path for path in surveys[0]["inputs"] if all(path in each["inputs"] for each in surveys)
    ]
    journal.datasets = {
        dest: digest for each in surveys for dest, digest in each["datasets"].items()
    }
    journal.tolerated_faults = sorted({code for each in surveys for code in each["faults"]})


def on_orchestrator(*, waits: bool, environment: Mapping[str, str]) -> Iterator[Finding]:
    if waits:
        return
    if signs := [
        name for name in CI_VARIABLES if environment.get(name, "").lower() not in ("", "0", "false")
    ]:
        message = f"This looks like a CI job ({signs[0]} is set), whose end would end the run's supervisor too."
        fix = "Set wait: true, or name a lasting host in the group orchestrator."
        yield Finding("controller_short_lived", message, fix, "warning")
    if "KillUserProcesses" in logind.threats():
        yield _logind_finding("KillUserProcesses", "the orchestrator")


def on_host(
    host: str, survey: Json, pods: list[str], settings: Json, journal: Journal
) -> Iterator[Finding]:
    for setting in survey["logind"]:
        yield _logind_finding(setting, host).on(host)
    if survey["cuda_problem"]:
        message = f"torchrun on {host} finds no CUDA: {survey['cuda_problem']}"
        fix = "Check the driver and PyTorch's build. For the CPU, give nproc_per_node a number and require_cuda: false."
        yield Finding(
            "cuda_missing", message, fix, "error" if needs_cuda(settings) else "warning", host
        )
    runs = survey["other_runs"] if needs_cuda(settings) else []
    if users := [*pods, *survey["gpu_users"], *(f"the run {name}" for name in runs)]:
        fix = (
            "End that work or choose other hosts. To share them, add gpus_busy to ignore_preflight."
        )
        yield Finding(
            "gpus_busy", f"The GPUs of {host} are in use by {some(users, 3)}.", fix, host=host
        )
    if missing := [
        path
        for path in possible_inputs(settings)
        if settings["inputs"] and path not in survey["inputs"]
    ]:
        yield Finding(
            "data_missing",
            f"{host} lacks {some(missing)}.",
            "Stage it, or correct inputs.",
            host=host,
        )
    if differing := [
        dest for dest, digest in survey["datasets"].items() if journal.datasets[dest] != digest
    ]:
        message = f"{host} has another version of {some(differing)} than the run's other hosts."
        yield Finding(
            "datasets_differ", message, "Run the stage playbook on all of them.", host=host
        )


def on_spare(host: str, survey: Json, pods: list[str], journal: Journal) -> Iterator[Finding]:
    reason = unfitness(
        {**survey, "gpu_users": [*pods, *survey["gpu_users"]]}, journal, is_spare=True
    )
    if reason:
        yield spare_unfit(host, reason)


def spare_unfit(host: str, reason: str) -> Finding:
    fix = (
        "Mend that. If it names a path that the run only writes, list what the run reads in inputs."
    )
    return Finding(
        "spare_unfit", f"The spare {host} could not stand in now. {reason}", fix, "warning", host
    )


def explained(problem: Finding) -> Finding:
    """A refused login is the usual sign that only the user's SSH agent has the key."""
    if problem.code != "node_lost" or "Permission denied" not in problem.message:
        return problem
    message = f"The orchestrator has no SSH key of its own that {problem.host} accepts; an agent's would end with you."
    fix = "Give it a key without a passphrase, at ansible_ssh_private_key_file or in ~/.ssh."
    return replace(problem, code="ssh_key_missing", message=message, fix=fix)  # type: ignore[arg-type]


def _logind_finding(setting: str, where: str) -> Finding:
    code, effect, fix = _LOGIND[setting]
    severity: Severity = "error" if setting == "KillUserProcesses" else "warning"
    return Finding(
        code,  # type: ignore[arg-type]
        f"On {where}, logind's {setting} {effect} at logout.",
        f"{fix} in logind.conf.",
        severity,
    )
