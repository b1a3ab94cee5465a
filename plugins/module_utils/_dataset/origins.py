"""Where a dataset comes from: a bucket, a folder or an archive."""

from __future__ import annotations

import os
import shutil
import tempfile
import zlib
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from functools import partial
from pathlib import Path
from typing import Protocol

from .._common.findings import FleetError, Json
from . import disk
from .archive import lone_top_folder, unpack
from .download import download, shown
from .incoming import Incoming, arriving
from .manifest import Checksum, file_hashes, walk
from .meter import Meter
from .plan import Item, Plan
from .rclone import Rclone, real_name
from .stalls import unless_stalled
from .store import Store

_FILES_A_CALL = 20_000  # bounds rclone's memory
_LARGE = 64 << 20


class Origin(Protocol):
    def plan(self) -> Plan: ...

    def fetch(self, paths: list[str], incoming: Incoming) -> Iterator[str]:
        """Put these files into `incoming`, and yield each once it is whole."""


def is_archive(spec: Json) -> bool:
    if spec["kind"] == "path":
        return any(
            unless_stalled(map(os.path.isfile, [spec["src"]]), spec["src"], spec["stall_timeout"])
        )
    return spec["kind"] in ("http", "controller")


def origin_of(spec: Json, store: Store, meter: Meter) -> Origin:
    if is_archive(spec):
        return Archive(spec, store, meter)
    return (
        Bucket(spec, meter)
        if spec["kind"] == "s3"
        else Folder(Path(spec["src"]), meter, spec["stall_timeout"])
    )


def folder_plan(folder: Path) -> Plan:
    return Plan.of_listing(dict(_items_in(folder)), str(folder))


def _items_in(folder: Path) -> Iterator[tuple[str, Item]]:
    """Links to files count as files."""
    if not folder.is_dir():
        raise FleetError(
            "origin_failed",
            f"There is no file or folder {folder}.",
            "Check src, and that it is mounted.",
        )
    for path, _status in walk(folder):
        if not (folder / path).is_file():
            raise FleetError(
                "unsafe_name",
                f"{folder / path} is neither a file nor a link to one.",
                "Remove or replace it.",
            )
        stat = (folder / path).stat()
        yield path, Item(stat.st_size, _time_tag(stat.st_mtime_ns, str(folder)))


def _time_tag(stamp: object, origin: str) -> str:
    """Size and time tell two states of one origin apart, not two origins."""
    return f"time:{stamp}@{zlib.crc32(os.fsencode(origin)):x}"


def changed_meanwhile(source: str) -> FleetError:
    message = f"{source} changed during the copy. Nothing was changed."
    return FleetError("origin_changed", message, "Run again once it is at rest.")


def archive_source(spec: Json) -> str:
    """Names what an archive unpacks to, without opening it."""
    stat = None if spec["checksum"] else os.stat(spec["src"])
    identity = (
        f"{stat.st_size} {_time_tag(stat.st_mtime_ns, spec['src'])}" if stat else spec["checksum"]
    )
    return f"archive {identity}{'' if spec['strip_top_folder'] else ' unstripped'}"


class Folder:
    def __init__(self, folder: Path, meter: Meter, stall_timeout: float) -> None:
        self._folder, self._meter, self._timeout = folder, meter, stall_timeout

    def plan(self) -> Plan:
        name = str(self._folder)
        return Plan.of_listing(
            dict(unless_stalled(_items_in(self._folder), name, self._timeout)), name
        )

    def fetch(self, paths: list[str], incoming: Incoming) -> Iterator[str]:
        copied = self._copy(paths, incoming)
        return unless_stalled(
            copied, str(self._folder), self._timeout, lambda: self._meter.moved["origin"]
        )

    def _copy(self, paths: list[str], incoming: Incoming) -> Iterator[str]:
        def copy(path: str) -> str:
            with (
                open(self._folder / path, "rb") as source,
                arriving(incoming.place_for(path)) as file,
            ):
                self._meter.copy("origin", source, file)
            return path

        with ThreadPoolExecutor(16) as threads:  # NFS is bound by latency
            yield from threads.map(copy, paths)


class Bucket:
    def __init__(self, spec: Json, meter: Meter) -> None:
        self._url, self._s3, self._meter, self._timeout = (
            spec["src"],
            spec["s3"],
            meter,
            spec["stall_timeout"],
        )
        self._remote = ":s3:" + spec["src"][len("s3://") :].rstrip("/") + "/"

    def plan(self) -> Plan:
        items, origin = {}, f"{self._s3.get('endpoint')} {self._remote}"
        with self._rclone() as rclone:
            for file in rclone.files(self._remote):
                md5 = self._s3.get("etag_is_md5", True) and file.get("Hashes", {}).get("md5")
                items[real_name(file["Path"])] = Item(
                    file["Size"], f"md5:{md5}" if md5 else _time_tag(file["ModTime"], origin)
                )
        return Plan.of_listing(items, self._url)

    def fetch(self, paths: list[str], incoming: Incoming) -> Iterator[str]:
        items = incoming.plan.items
        small = [path for path in paths if items[path].size < _LARGE]
        large = [path for path in paths if items[path].size >= _LARGE]
        with self._rclone() as rclone:
            for start in range(0, len(small), _FILES_A_CALL):
                batch = small[start : start + _FILES_A_CALL]
                yield from rclone.copy(self._remote, batch, incoming.root, self._meter, small=True)
            if large:
                yield from rclone.copy(self._remote, large, incoming.root, self._meter, small=False)

    @contextmanager
    def _rclone(self) -> Iterator[Rclone]:
        s3 = self._s3
        settings = {
            "PROVIDER": "Other" if s3.get("endpoint") else "AWS",
            "ENDPOINT": s3.get("endpoint"),
            "REGION": s3.get("region"),
            "ACCESS_KEY_ID": s3.get("access_key"),
            "SECRET_ACCESS_KEY": s3.get("secret_key"),
            "ENV_AUTH": "false" if s3.get("access_key") else "true",
            "LIST_VERSION": "2",
        }
        flags = [f"--timeout={self._timeout}s", f"--contimeout={min(self._timeout, 15)}s"]
        with tempfile.NamedTemporaryFile("w") as authority:
            if s3.get("ca_cert"):
                authority.write(s3["ca_cert"])
                authority.flush()
                flags.append(f"--ca-cert={authority.name}")
            yield Rclone(
                {f"RCLONE_S3_{key}": value for key, value in settings.items() if value}, flags
            )


class Archive:
    """All of it comes at once, and waits unpacked beside the incoming version."""

    def __init__(self, spec: Json, store: Store, meter: Meter) -> None:
        self._spec, self._store, self._meter = spec, store, meter
        self._require_room = partial(
            disk.require_room, store.root, min_free_percent=spec["min_free_percent"]
        )
        self._tree: Path | None = None
        self._source = ""

    def plan(self) -> Plan:
        tree = self._unpacked()
        items = {
            path: Item(stat.st_size, "", file_hashes(tree / path)[0]) for path, stat in walk(tree)
        }
        return Plan(self._source, Plan.of_listing(items, shown(self._spec["src"])).items)

    def fetch(self, paths: list[str], incoming: Incoming) -> Iterator[str]:
        tree = self._unpacked()
        for path in paths:
            if (tree / path).exists():
                (tree / path).replace(incoming.place_for(path))
                yield path

    def _unpacked(self) -> Path:
        if self._tree is None:
            tree = self._store.incoming / "unpacked"
            self._store.incoming.mkdir(exist_ok=True)
            shutil.rmtree(tree, ignore_errors=True)
            self._source, stamp = (
                self._spec.get("source") or archive_source(self._spec),
                self._stamp(),
            )
            unpack(self._archive(), tree, shown(self._spec["src"]), self._require_room)
            if self._stamp() != stamp:
                raise changed_meanwhile(self._spec["src"])
            self._tree = lone_top_folder(tree) if self._spec["strip_top_folder"] else tree
        return self._tree

    def _stamp(self) -> tuple[int, ...]:
        """Others may replace an archive that is read where it lies."""
        if self._spec["kind"] in ("http", "controller"):
            return ()
        stat = os.stat(self._spec["src"])
        return stat.st_ino, stat.st_size, stat.st_ctime_ns

    def _archive(self) -> Path:
        spec = self._spec
        if spec["kind"] == "http":
            return self._downloaded()
        archive = (
            self._store.upload_of(spec["source"])
            if spec["kind"] == "controller"
            else Path(spec["src"])
        )
        if spec["kind"] == "controller" and not archive.exists():
            raise FleetError(
                "upload_needed",
                "Neither a peer nor the controller has given this host the dataset.",
                "Run again.",
            )
        self._meter.add("origin", archive.stat().st_size)
        self._check(archive, spec["src"])
        return archive

    def _downloaded(self) -> Path:
        archive = self._store.incoming / f"download-{self._spec['checksum'].replace(':', '-')}"
        faults = []
        for url in self._spec["urls"]:
            # What an earlier try left may be what is wrong, so that earns a second one.
            for _attempt in range(2 if archive.exists() and archive.stat().st_size else 1):
                try:
                    download(
                        url, archive, self._meter, self._spec["stall_timeout"], self._require_room
                    )
                    self._check(archive, shown(url))
                except FleetError as error:
                    faults.append(error)
                    if error.finding.code != "checksum_mismatch":
                        break
                    archive.unlink()
                else:
                    return archive
        raise next(
            (each for each in reversed(faults) if each.finding.code != "origin_failed"), faults[0]
        )

    def _check(self, archive: Path, name: str) -> None:
        if self._spec["checksum"]:
            checksum = Checksum.parse(self._spec["checksum"])
            checksum.require(file_hashes(archive, (checksum.algorithm,))[0], name)
