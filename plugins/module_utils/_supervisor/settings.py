"""What a supervisor is asked to do. The controller makes this from the options of supervised_run.

That module's documentation explains the fields that are options. Times are in seconds.
"""

from __future__ import annotations

from typing import TypedDict, Union, cast

from .._common.foreign import AnsibleData
from .._common.route import Route
from .._gpu.health.protocol import HealthOptions

# Ansible lets `false` pass for a whole number, and so it is stored. It means 0.
_Whole = Union[int, bool]


class _FirstOptions(TypedDict):
    name: str
    inputs: list[str] | None  # None: tell them from the command and the environment
    nproc_per_node: str  # a number, "gpu", "cpu" or "auto"
    chdir: str | None  # None: the shipped code, or else the SSH user's home
    torchrun: str
    wrapper: list[str]
    standby: bool
    require_cuda: bool | None  # None: only warn of a host without it
    trainkit: bool
    master_port: _Whole | None  # None: a free one for each attempt
    done_file: str | None
    max_restarts: _Whole
    max_stuck_attempts: _Whole  # 0: no limit
    stall_timeout: _Whole | None  # 0: no limit. None: see hangs/history.py
    startup_timeout: _Whole
    heartbeat_file: str | None
    progress_pattern: str | None
    nan_pattern: str | None
    node_wait: _Whole
    node_timeout: _Whole
    stop_timeout: _Whole
    stop_signal: str
    webhook: str | None  # a secret
    systemd: bool
    ignore_preflight: list[str]  # codes of findings


class SharedOptions(_FirstOptions):
    """The options that become settings as they are."""

    metrics_dir: str | None


class _FirstSettings(_FirstOptions):
    """What every release has stored."""

    hosts: list[str]  # as declared, in the order of their node ranks
    spares: list[str]  # as declared, less any of `hosts`
    usable_spares: list[str]  # those with neither a GPU pod nor a failed NCCL or burn check
    command: list[str]  # what follows torchrun's own flags
    env: dict[str, str]  # may hold secrets
    bundle: str  # the program of the supervisor and its agents: a .pyz, in base64
    routes: dict[str, Route]  # by host
    holds: dict[str, str]  # by host, the folder there that keeps its placeholder pod alive


class Settings(_FirstSettings, SharedOptions):
    health: dict[str, HealthOptions]  # by host
    code: str | None  # the digest of the folder to ship; None if there is none
    checkpoint_dir: str | None
    observe: bool
    racks: dict[str, str | None]  # by host; None where the inventory does not say
    identities: dict[str, str]  # by host, what the orchestrator's shared files call it


class _StoredByAll(_FirstSettings):
    health: dict[str, AnsibleData]  # as Ansible validated them then; the agent's check reads them


class StoredSettings(_StoredByAll, total=False):
    """settings.json. A run that an earlier release started may lack these."""

    code: str | None
    checkpoint_dir: str | None
    observe: bool
    racks: dict[str, str | None]
    identities: dict[str, str]
    metrics_dir: str | None


def with_defaults(stored: StoredSettings) -> Settings:
    defaults: dict[str, object] = {
        "code": None,
        "checkpoint_dir": None,
        "observe": True,
        "racks": {},
        "identities": {},
        "metrics_dir": None,
    }
    return cast(Settings, {**defaults, **stored})


def needs_cuda(settings: Settings) -> bool:
    """Whether a host on which torchrun finds no CUDA is unfit for the run."""
    return settings["nproc_per_node"] == "gpu" or bool(settings["require_cuda"])
