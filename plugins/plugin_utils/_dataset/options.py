"""The options of dataset_stage. Its documentation says what each means."""

from __future__ import annotations

from typing import Literal

from ...module_utils._dataset.spec import S3Options, Verify
from ...module_utils._kube.config import ClusterOptions


class DatasetStageOptions(ClusterOptions):
    src: str | None
    mirrors: list[str]
    from_controller: bool
    preset: Literal["cifar10"] | None
    state: Literal["present", "absent"]
    hosts: list[str] | None
    dest: str
    checksum: str | None
    strip_top_folder: bool
    verify: Verify
    s3: S3Options | None
    owner: str | None
    group: str | None
    mode: object  # as YAML read it: "0644", or 420 for an unquoted 0644
    keep_versions: int
    require_mount: bool
    min_free_percent: float | None
    max_rate_gbit: float | None
    stall_timeout: int
    peers: bool
    peer_port: int | None
    rclone: str | None
    rclone_checksum: str | None
    label: bool
    name: str | None
