"""A dataset that lies on the controller. One node gets it as an archive, and the others from that node."""

from __future__ import annotations

import tarfile
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from ...module_utils._common.findings import Json
from ...module_utils._dataset.manifest import Checksum, file_hashes, tree_digest
from ...module_utils._dataset.origins import archive_source, changed_meanwhile, folder_plan


class Upload:
    def __init__(self, spec: Json) -> None:
        self._path = Path(spec["src"]).expanduser().absolute()
        self._plan = None if self._path.is_file() else folder_plan(self._path)
        self._pinned = Checksum.parse(spec["checksum"]) if self._plan and spec["checksum"] else None
        source = (
            self._plan.source if self._plan else archive_source({**spec, "src": str(self._path)})
        )
        self.wanted = {
            "archive": True,
            "source": source,
            "digest": self._pinned and str(self._pinned),
        }
        as_folder = {"checksum": None, "strip_top_folder": False} if self._plan else {}
        self.spec = {**spec, **as_folder, "source": source}

    @contextmanager
    def archive(self) -> Iterator[Path]:
        if not self._plan:
            yield self._path
            return
        if self._pinned:
            digest = tree_digest(
                {path: file_hashes(self._path / path)[0] for path in self._plan.items}
            )
            self._pinned.require(digest.partition(":")[2], str(self._path))
        with tempfile.NamedTemporaryFile(suffix=".tar") as packed:
            with tarfile.open(packed.name, "w", dereference=True) as tar:
                for path in self._plan.items:
                    tar.add(self._path / path, path)
            if folder_plan(self._path).source != self._plan.source:
                raise changed_meanwhile(str(self._path))
            yield Path(packed.name)
