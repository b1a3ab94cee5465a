import io
import tarfile
import zipfile

import pytest

from ansible_collections.gpufleet.ops.plugins.module_utils._dataset.archive import unpack
from tests.support.options import refusal


def unpacked(tmp_path, *members):
    with tarfile.open(tmp_path / "a.tar", "w") as tar:
        for name, kind, link in members:
            member = tarfile.TarInfo(name)
            member.type, member.linkname, member.size = kind, link, int(kind == tarfile.REGTYPE)
            tar.addfile(member, io.BytesIO(b"x"))
    unpack(tmp_path / "a.tar", tmp_path / "out", "a.tar", lambda _: None)
    return tmp_path / "out"


@pytest.mark.parametrize(
    "member",
    [
        ("../outside", tarfile.REGTYPE, ""),
        ("/outside", tarfile.REGTYPE, ""),
        ("link", tarfile.SYMTYPE, "/etc/hostname"),
        ("link", tarfile.SYMTYPE, "../a.tar"),
        ("link", tarfile.SYMTYPE, "link"),
        ("link", tarfile.LNKTYPE, "../a.tar"),
        ("device", tarfile.CHRTYPE, ""),
    ],
)
def test_what_escapes_is_refused(tmp_path, member):
    assert refusal(unpacked, tmp_path, member).code == "archive_unsafe"
    assert sorted(path.name for path in tmp_path.rglob("*")) == ["a.tar", "out"]


def test_a_link_inside_becomes_a_copy(tmp_path):
    out = unpacked(tmp_path, ("d/file", tarfile.REGTYPE, ""), ("d/link", tarfile.SYMTYPE, "file"))
    assert ((out / "d/link").is_symlink(), (out / "d/link").read_bytes()) == (False, b"x")


def test_zip_and_rubbish(tmp_path):
    with zipfile.ZipFile(tmp_path / "a.zip", "w") as archive:
        archive.writestr("../outside", "x")
    (tmp_path / "page").write_text("<html>Not found</html>")
    assert (
        refusal(unpack, tmp_path / "a.zip", tmp_path / "one", "", lambda _: None).code
        == "archive_unsafe"
    )
    assert (
        refusal(unpack, tmp_path / "page", tmp_path / "two", "", lambda _: None).code
        == "archive_unreadable"
    )


@pytest.mark.parametrize("mode", ["w", "w:gz"])
def test_a_damaged_archive_is_not_taken_for_a_shorter_one(tmp_path, mode):
    with tarfile.open(tmp_path / "a", mode) as tar:
        for name in "abc":
            tar.addfile(tarfile.TarInfo(name))
    whole = (tmp_path / "a").read_bytes()
    (tmp_path / "a").write_bytes(whole[:700] if mode == "w" else whole[:-8] + bytes(8))
    assert (
        refusal(unpack, tmp_path / "a", tmp_path / "out", "", lambda _: None).code
        == "archive_unreadable"
    )


def test_room_is_asked_for_links_and_folders(tmp_path):
    unpacked(tmp_path, ("d/e/file", tarfile.REGTYPE, ""), ("link", tarfile.LNKTYPE, "d/e/file"))
    asked = []
    unpack(tmp_path / "a.tar", tmp_path / "again", "", asked.extend)
    assert asked == [1, 1, 1, 1]


def test_a_zip_name_in_utf8_without_its_flag(tmp_path):
    with zipfile.ZipFile(tmp_path / "a.zip", "w") as archive:
        archive.writestr("cafXX", "x")
    (tmp_path / "a.zip").write_bytes(
        (tmp_path / "a.zip").read_bytes().replace(b"cafXX", "café".encode())
    )
    unpack(tmp_path / "a.zip", tmp_path / "out", "", lambda _: None)
    assert [path.name for path in (tmp_path / "out").iterdir()] == ["café"]
