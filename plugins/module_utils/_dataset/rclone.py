"""Runs rclone. Settings and keys travel in its environment, which `ps` does not show."""

from __future__ import annotations

import json
import os
import shutil
import subprocess
from pathlib import Path

from .._common.findings import FleetError, Json
from .._common.text import last_line

SHIPPED = "~/.local/share/gpufleet/bin/rclone"  # where the action plugin puts the controller's


class Rclone:
    def __init__(self, settings: dict[str, str]) -> None:
        program = shutil.which(os.path.expanduser(SHIPPED)) or shutil.which("rclone")
        if not program:
            raise FleetError(
                "rclone_missing",
                "S3 transfers need rclone, which neither this host nor the controller has.",
                "Install rclone on the controller; it is copied to the nodes from there.",
            )
        self._program = program
        inherited = {key: value for key, value in os.environ.items() if not key.startswith("RCLONE_")}
        self._environment = {**inherited, "RCLONE_CONFIG": os.devnull, **settings}

    def files(self, remote: str) -> list[Json]:
        listing: list[Json] = json.loads(self._run("lsjson", remote, "--recursive", "--files-only", "--no-mimetype"))
        return listing

    def copy(self, remote: str, target: Path) -> None:
        self._run("copy", remote, str(target), "--transfers", "32")

    def _run(self, *arguments: str) -> str:
        flags = ["--fast-list", "--use-server-modtime", "--retries", "2", "--low-level-retries", "3"]
        done = subprocess.run(
            [self._program, *arguments, *flags, "--contimeout", "15s", "--timeout", "60s"],
            env=self._environment,
            stdin=subprocess.DEVNULL,
            capture_output=True,
            encoding="utf-8",
            errors="surrogateescape",
            check=False,
        )
        if done.returncode:
            raise FleetError(
                "origin_failed",
                f"rclone could not read {arguments[1].replace(':s3:', 's3://')}: {last_line(done.stderr, 500)}",
                "Check src, the s3 endpoint and its keys, and that this host can reach the endpoint.",
            )
        return done.stdout
