"""Unpacking during the download must come to just what unpacking afterwards does."""

import io
import os
import random
import tarfile
from concurrent.futures import ThreadPoolExecutor

import pytest

from ansible_collections.gpufleet.ops.plugins.module_utils._common.findings import FleetError
from ansible_collections.gpufleet.ops.plugins.module_utils._dataset import disk
from ansible_collections.gpufleet.ops.plugins.module_utils._dataset.archive import unpack
from ansible_collections.gpufleet.ops.plugins.module_utils._dataset.early_unpacking import (
    unpack_early,
)
from ansible_collections.gpufleet.ops.plugins.module_utils._dataset.partial_file import (
    PartialFile,
    Range,
)
from ansible_collections.gpufleet.ops.plugins.module_utils._dataset.spool import Spool
from ansible_collections.gpufleet.ops.plugins.module_utils._dataset.store import Store

FILE = tarfile.REGTYPE
HARMLESS = [("a", FILE), ("./a", FILE), ("d/b", FILE), ("l" * 200, FILE), ("d", tarfile.DIRTYPE)]
ODD = [
    ("link", tarfile.SYMTYPE),
    ("hard", tarfile.LNKTYPE),
    ("device", tarfile.CHRTYPE),
    ("../outside", FILE),
    ("../outside", tarfile.DIRTYPE),
    ("a/b", FILE),
]


def packed(members, chance, mode="w"):
    archive = io.BytesIO()
    with tarfile.open(fileobj=archive, mode=mode) as tar:
        for name, kind in members:
            member = tarfile.TarInfo(name)
            member.type = kind
            if kind == FILE:
                member.size = chance.choice([0, 512, 3000])
            else:
                member.linkname = "a"
            tar.addfile(member, io.BytesIO(chance.randbytes(member.size)))
    return archive.getvalue()


def download(content, folder, chance):
    """Into `folder`/archive, in ranges of any order. Returns what was unpacked meanwhile."""
    store = Store(str(folder / "dest"))
    store.create()
    starts = list(range(0, len(content), 1000))
    chance.shuffle(starts)
    with ThreadPoolExecutor(1) as thread, PartialFile(folder / "archive", len(content)) as file:
        unpacking = thread.submit(unpack_early, file, Spool(store, 0))
        for start in starts:
            with file.writer(start) as writer:
                size = writer.write(content[start : start + 1000])
            file.add(Range(start, start + size))
        return unpacking.result(timeout=20)


def outcome(folder, name, early):
    target = folder / name
    try:
        hashes = unpack(folder / "archive", target, "it", lambda _sizes: None, early)
    except FleetError as error:
        return error.finding
    return {path.relative_to(target): (path.read_bytes(), hashes[path]) for path in hashes}


@pytest.mark.parametrize("mode", ["w", "w:gz", "w:bz2", "w:xz"])
def test_it_changes_neither_the_files_nor_a_refusal(tmp_path, mode):
    chance = random.Random(mode)
    read_once = 0
    for number in range(40):
        members = chance.choices(HARMLESS, k=5) + chance.sample(ODD, chance.randrange(2))
        chance.shuffle(members)
        content = packed(members, chance, mode)
        place = chance.choice([chance.randrange(1, len(content)), len(content) - 6])
        cut = content[:place]
        content = chance.choice([content, content, cut, cut + b"?" + content[place + 1 :]])

        folder = tmp_path / str(number)
        early = download(content, folder, chance)
        assert outcome(folder, "early", early) == outcome(folder, "late", None)
        read_once += bool(early.members)
    assert 5 < read_once < 40


def test_it_leaves_the_rest_for_later_once_room_is_short(tmp_path, monkeypatch):
    asked = []

    def room_for_two(_folder, sizes, _percent, **_options):
        asked.append(sizes)
        if len(asked) > 2:
            raise FleetError("no_space", "There is none.", "Free some.")

    monkeypatch.setattr(disk, "require_room", room_for_two)
    chance = random.Random(0)
    content = packed(HARMLESS, chance)
    early = download(content, tmp_path, chance)
    assert len(early.files) == 2
    assert all(len(content) in sizes for sizes in asked)
    assert outcome(tmp_path, "early", early) == outcome(tmp_path, "late", None)


def test_it_leaves_half_of_the_inodes(tmp_path, monkeypatch):
    def with_20_inodes(spool):
        free = 20 - len(os.listdir(spool))
        return os.statvfs_result((4096, 4096, 1000, 1000, 1000, 20, free, free, 0, 255))

    monkeypatch.setattr(os, "statvfs", with_20_inodes)
    chance = random.Random(0)
    content = packed([(str(number), FILE) for number in range(30)], chance)
    assert len(download(content, tmp_path, chance).files) == 10


def test_a_file_that_also_names_an_absolute_link_is_refused_alike(tmp_path):
    member = tarfile.TarInfo("file")
    member.linkname = "/elsewhere"
    early = download(member.tobuf() + bytes(1024), tmp_path, random.Random(0))
    assert outcome(tmp_path, "early", early) == outcome(tmp_path, "late", None)


@pytest.mark.parametrize(("kind", "size"), [(FILE, -1024), (tarfile.GNUTYPE_LONGNAME, 1 << 40)])
def test_a_wrong_size_in_a_header_stops_it(tmp_path, kind, size):
    first = tarfile.TarInfo("first")
    wrong = tarfile.TarInfo("wrong")
    wrong.type, wrong.size = kind, size
    content = first.tobuf(tarfile.GNU_FORMAT) + wrong.tobuf(tarfile.GNU_FORMAT) + bytes(2048)
    early = download(content, tmp_path, random.Random(0))
    assert not early.members
    assert 1 <= len(early.files) <= 2
