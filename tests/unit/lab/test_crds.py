import dataclasses
import hashlib
import json

import pytest

from tests.lab import crds
from tests.lab.errors import LabError

CONTENT = b"kind: CustomResourceDefinition\n"
CRD = dataclasses.replace(crds.pinned()[0], source="v1", sha256=hashlib.sha256(CONTENT).hexdigest())


@pytest.fixture
def upstream(tmp_path, monkeypatch):
    for name in ("given", "upstream/v1"):
        (tmp_path / name).mkdir(parents=True)
    monkeypatch.setenv("LAB_CRDS", str(tmp_path / "given"))
    monkeypatch.setattr(crds, "DOWNLOADED_CRDS", tmp_path / "downloaded")
    return tmp_path / "upstream"


def test_a_given_folder_comes_before_a_download(upstream, tmp_path):
    (upstream / "v1" / CRD.file_name).write_bytes(CONTENT)
    crds.download_missing([CRD], upstream.as_uri())
    assert crds.manifests([CRD]) == {CRD.name: CONTENT}
    (tmp_path / "given" / CRD.file_name).write_bytes(b"given")
    assert crds.manifests([CRD]) == {CRD.name: b"given"}


def test_an_altered_download_is_refused(upstream):
    (upstream / "v1" / CRD.file_name).write_bytes(CONTENT + b"#")
    with pytest.raises(LabError, match="SHA-256"):
        crds.download_missing([CRD], upstream.as_uri())
    assert not crds.DOWNLOADED_CRDS.exists()


def test_a_stand_in_comes_with_a_warning(upstream, capsys):
    crds.download_missing([CRD], upstream.as_uri())
    assert json.loads(crds.manifests([CRD])[CRD.name])["spec"]["names"]["kind"] == CRD.kind
    assert f"nothing validates {CRD.kind}" in capsys.readouterr().err
