"""The CRDs of Volcano, Kubeflow and JobSet: from a folder, else downloaded, else stand-ins."""

import hashlib
import json
import os
from dataclasses import dataclass
from pathlib import Path

from tests.lab.errors import LabError, say
from tests.lab.paths import CHECKOUT, DOWNLOADED_CRDS, write

_UPSTREAM = "https://raw.githubusercontent.com"


@dataclass(frozen=True)
class Crd:
    group: str
    plural: str
    kind: str
    version: str
    scope: str
    source: str
    sha256: str

    @property
    def name(self) -> str:
        return f"{self.plural}.{self.group}"

    @property
    def file_name(self) -> str:
        return f"{self.group}_{self.plural}.yaml"

    def stand_in(self) -> bytes:
        version = {
            "name": self.version,
            "served": True,
            "storage": True,
            "subresources": {"status": {}},
            "schema": {
                "openAPIV3Schema": {"type": "object", "x-kubernetes-preserve-unknown-fields": True}
            },
        }
        names = {"plural": self.plural, "kind": self.kind}
        manifest = {
            "apiVersion": "apiextensions.k8s.io/v1",
            "kind": "CustomResourceDefinition",
            "metadata": {"name": self.name},
            "spec": {
                "group": self.group,
                "scope": self.scope,
                "names": names,
                "versions": [version],
            },
        }
        return json.dumps(manifest).encode()


def pinned() -> list[Crd]:
    return [Crd(**entry) for entry in json.loads(Path(__file__).with_name("crds.json").read_text())]


def download_missing(crds: list[Crd], upstream: str = _UPSTREAM) -> None:
    import urllib.request  # slow to import, and needed once

    for crd in crds:
        if _find(crd):
            continue
        url = f"{upstream}/{crd.source}/{crd.file_name}"
        try:
            with urllib.request.urlopen(url, timeout=10) as response:
                content = response.read()
        except OSError as error:
            problem = f"cannot download {url} ({error})"
            say(f"warning: {problem}; the lab will use schemaless stand-ins for missing CRDs")
            return
        if hashlib.sha256(content).hexdigest() != crd.sha256:
            raise LabError(f"{url} does not have the SHA-256 that tests/lab/crds.json pins")
        write(DOWNLOADED_CRDS / crd.file_name, content.decode())


def manifests(crds: list[Crd]) -> dict[str, bytes]:
    found = {}
    missing = []
    for crd in crds:
        if file := _find(crd):
            found[crd.name] = file.read_bytes()
        else:
            found[crd.name] = crd.stand_in()
            missing.append(crd.kind)
    if missing:
        problem = f"nothing validates {', '.join(missing)}"
        say(f"warning: {problem}: their CRDs are schemaless stand-ins; set LAB_CRDS")
    return found


def _find(crd: Crd) -> Path | None:
    given = os.environ.get("LAB_CRDS")
    if given and not Path(given).is_dir():
        raise LabError(f"LAB_CRDS names {given}, which is not a folder")
    preferred = Path(given) if given else CHECKOUT.parent / "shared/upstream/crds"
    for folder in (preferred, DOWNLOADED_CRDS):
        for file in folder.rglob(crd.file_name):
            return file
    return None
