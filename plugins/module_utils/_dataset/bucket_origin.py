"""A prefix in an S3 bucket, which rclone reads."""

from __future__ import annotations

import tempfile
from collections.abc import Iterator
from contextlib import contextmanager

from .incoming import Incoming
from .meter import Meter
from .plan import Item, Plan, md5_tag, time_tag
from .rclone import Rclone
from .spec import S3Options, Spec

_LARGE_FILE = 64 << 20  # bytes, from which on a file is fetched in parts
_FILES_A_CALL = 20_000  # bounds rclone's memory
_CONNECT_TIMEOUT = 15  # seconds


class Bucket:
    """An Origin."""

    def __init__(self, spec: Spec, meter: Meter) -> None:
        self._url = spec["src"]
        self._s3 = spec["s3"]
        self._timeout = spec["stall_timeout"]
        self._meter = meter
        prefix = self._url[len("s3://") :].rstrip("/")
        self._remote = f":s3:{prefix}/"  # rclone's name for it

    def plan(self) -> Plan:
        origin = f"{self._s3['endpoint']} {self._remote}"
        items = {}
        with self._rclone() as rclone:
            for file in rclone.files(self._remote):
                if file.md5 and self._s3["etag_is_md5"]:
                    tag = md5_tag(file.md5)
                else:
                    tag = time_tag(file.modified, origin)
                items[file.path] = Item(file.size, tag)
        return Plan.of_listing(items, self._url)

    def fetch(self, paths: list[str], incoming: Incoming) -> Iterator[str]:
        small = []
        large = []
        for path in paths:
            if incoming.plan.items[path].size < _LARGE_FILE:
                small.append(path)
            else:
                large.append(path)
        with self._rclone() as rclone:
            for start in range(0, len(small), _FILES_A_CALL):
                batch = small[start : start + _FILES_A_CALL]
                yield from rclone.copy(self._remote, batch, incoming.root, self._meter, small=True)
            if large:
                yield from rclone.copy(self._remote, large, incoming.root, self._meter, small=False)

    @contextmanager
    def _rclone(self) -> Iterator[Rclone]:
        connect_timeout = min(self._timeout, _CONNECT_TIMEOUT)
        flags = [f"--timeout={self._timeout}s", f"--contimeout={connect_timeout}s"]
        with tempfile.NamedTemporaryFile("w") as ca_file:
            if self._s3["ca_cert"]:
                ca_file.write(self._s3["ca_cert"])
                ca_file.flush()
                flags.append(f"--ca-cert={ca_file.name}")
            yield Rclone(_environment(self._s3), flags)


def _environment(s3: S3Options) -> dict[str, str]:
    settings = {
        "PROVIDER": "Other" if s3["endpoint"] else "AWS",
        "ENDPOINT": s3["endpoint"],
        "REGION": s3["region"],
        "ACCESS_KEY_ID": s3["access_key"],
        "SECRET_ACCESS_KEY": s3["secret_key"],
        "ENV_AUTH": "false" if s3["access_key"] else "true",
        "LIST_VERSION": "2",
    }
    return {f"RCLONE_S3_{name}": value for name, value in settings.items() if value}
