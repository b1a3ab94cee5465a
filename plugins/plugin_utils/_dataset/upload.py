"""A dataset that lies on the controller.

One node gets it as an archive, and the others get it from that node.
"""

from __future__ import annotations

import tarfile
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from ...module_utils._dataset.archive_origin import archive_source, changed_meanwhile
from ...module_utils._dataset.checksums import Checksum, sha256_of, tree_digest
from ...module_utils._dataset.folder_origin import folder_plan
from ...module_utils._dataset.plan import Plan
from ...module_utils._dataset.spec import Spec
from .swarm import Wanted


class Upload:
    def __init__(self, spec: Spec) -> None:
        self._path = Path(spec["src"]).expanduser().absolute()
        self._folder_plan: Plan | None = None  # None if it is an archive already
        self._pinned_digest: str | None = None
        self.spec = spec.copy()  # as the nodes get it

        if self._path.is_file():
            here = spec.copy()
            here["src"] = str(self._path)
            self.source = archive_source(here)
        else:
            self._folder_plan = folder_plan(self._path)
            self._pinned_digest = spec["checksum"]
            self.source = self._folder_plan.source
            # These describe the folder, and not the archive that we make of it.
            self.spec["checksum"] = None
            self.spec["strip_top_folder"] = False

        self.spec["upload_source"] = self.source
        self.wanted = Wanted(is_archive=True, source=self.source, digest=self._pinned_digest)

    @contextmanager
    def archive(self) -> Iterator[Path]:
        """The file to upload. A folder is packed, and must not change meanwhile."""
        plan = self._folder_plan
        if plan is None:
            yield self._path
            return
        if self._pinned_digest:
            digest = tree_digest({path: sha256_of(self._path / path) for path in plan.items})
            Checksum.parse(self._pinned_digest).require_of_tree(digest, str(self._path))
        with tempfile.NamedTemporaryFile(suffix=".tar") as packed:
            with tarfile.open(packed.name, "w", dereference=True) as tar:
                for path in plan.items:
                    tar.add(self._path / path, path)
            if folder_plan(self._path).source != plan.source:
                raise changed_meanwhile(str(self._path))
            yield Path(packed.name)
