import gzip
import io
import random
import shutil
import tarfile
import zipfile

import pytest

from ansible_collections.gpufleet.ops.plugins.module_utils._common.findings import FleetError
from ansible_collections.gpufleet.ops.plugins.module_utils._dataset.archive import unpack
from tests.support.hosts import write_tree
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


@pytest.mark.parametrize(
    ("packing", "kind"),
    [("bztar", "bzip2"), ("gztar", "gzip"), ("xztar", "xz"), ("zip", "zip"), ("tar", "tar")],
)
def test_damage_anywhere_is_named_as_such_or_does_no_harm(tmp_path, packing, kind):
    chance = random.Random(packing)
    files = {f"d/{number}": chance.randbytes(6000) for number in range(3)}
    archive = tmp_path / "archive"
    packed = shutil.make_archive(tmp_path / "a", packing, write_tree(tmp_path / "in", files))
    whole = (tmp_path / packed).read_bytes()
    messages = []
    for number in range(150):
        # The start says what it is. Near both ends lie the headers.
        place = chance.choice([chance.randrange(6, len(whole)), chance.randrange(6, 250)])
        place = chance.choice([place, max(len(whole) - place, 6)])
        if number % 3:
            flipped = bytes([whole[place] ^ chance.randrange(1, 256)])
            archive.write_bytes(whole[:place] + flipped + whole[place + 1 :])
        else:
            archive.write_bytes(whole[: max(place, 300)])
        out = tmp_path / str(number)
        try:
            unpack(archive, out, "it", lambda _: None)
        except FleetError as error:
            messages.append(error.finding.message)
        else:
            if kind != "tar":  # a plain tar has no checksum of its content
                assert {path: (out / path).read_bytes() for path in files} == files
    named = [message for message in messages if f"damaged or incomplete {kind} file" in message]
    assert len(named) > 30
    assert len(named) >= len(messages) - (5 if kind == "zip" else 0), set(messages) - set(named)


def test_a_damaged_second_block_of_bzip2(tmp_path):
    content = random.Random(0).randbytes(250_000)
    with tarfile.open(tmp_path / "a", "w:bz2", compresslevel=1) as tar:
        tar.add(write_tree(tmp_path / "in", {"file": content}), "in")
    whole = (tmp_path / "a").read_bytes()
    (tmp_path / "a").write_bytes(whole[:200_000] + bytes(50) + whole[200_050:])
    finding = refusal(unpack, tmp_path / "a", tmp_path / "out", "a", lambda _: None)
    assert finding.message == "a is a damaged or incomplete bzip2 file: Invalid data stream."


def test_a_compressed_file_that_is_no_archive_is_not_called_damaged(tmp_path):
    (tmp_path / "a.gz").write_bytes(gzip.compress(b"label,pixel\n" * 100))
    finding = refusal(unpack, tmp_path / "a.gz", tmp_path / "out", "a.gz", lambda _: None)
    assert finding.message == "a.gz is a whole gzip file, but what it holds is no tar archive."


@pytest.mark.parametrize("names", [("a", "a/b"), ("./a/b", "a"), ("x" * 256,), (".",)])
def test_an_entry_that_can_be_no_file_is_named(tmp_path, names):
    finding = refusal(unpacked, tmp_path, *[(name, tarfile.REGTYPE, "") for name in names])
    assert finding.code == "archive_unsafe"
    assert list((tmp_path / "out").iterdir()) == []
