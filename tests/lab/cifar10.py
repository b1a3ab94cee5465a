"""A small archive in CIFAR-10's format, with generated images that a CNN can learn."""

import gzip
import io
import math
import pickle
import random
import struct
import tarfile
from dataclasses import dataclass
from functools import cache

FOLDER = "cifar-10-batches-py"
CLASSES = (
    b"airplane",
    b"automobile",
    b"bird",
    b"cat",
    b"deer",
    b"dog",
    b"frog",
    b"horse",
    b"ship",
    b"truck",
)
IMAGE_BYTES = 3 * 32 * 32

# An image is its class's stripes, the often nearly as strong stripes of other classes, and noise.
_OWN_CONTRAST = range(32, 65, 8)
_OTHER_CONTRAST = range(8, 41, 8)
_OTHERS = 2
_NOISE = bytes(value * 7 // 16 for value in range(256))
_PHASES = 8
_WRONG_LABELS = 0.08  # keeps the loss off zero


@dataclass(frozen=True)
class _Images:
    rows: list[bytes]


def archive(images_per_batch: int = 1000) -> bytes:
    chance = random.Random(10)
    names = [f"data_batch_{number}" for number in range(1, 6)] + ["test_batch"]
    contents: dict[str, object] = {name: _batch(name, images_per_batch, chance) for name in names}
    contents["batches.meta"] = {
        b"num_cases_per_batch": images_per_batch,
        b"label_names": list(CLASSES),
        b"num_vis": IMAGE_BYTES,
    }
    buffer = io.BytesIO()
    with tarfile.open(fileobj=buffer, mode="w") as tar:
        entry = tarfile.TarInfo(FOLDER)
        entry.type = tarfile.DIRTYPE
        entry.mode = 0o755
        tar.addfile(entry)
        for name, content in contents.items():
            pickled = pickle.PROTO + b"\x02" + _python2_pickle(content) + pickle.STOP
            entry = tarfile.TarInfo(f"{FOLDER}/{name}")
            entry.size = len(pickled)
            tar.addfile(entry, io.BytesIO(pickled))
    return gzip.compress(buffer.getvalue(), compresslevel=1, mtime=0)


def _batch(name: str, size: int, chance: random.Random) -> dict[bytes, object]:
    drawn = [chance.randrange(len(CLASSES)) for _ in range(size)]
    return {
        b"batch_label": name.encode(),
        b"labels": [_sometimes_wrong(label, chance) for label in drawn],
        b"data": _Images([_image(label, chance) for label in drawn]),
        b"filenames": [b"%s_%06d.png" % (name.encode(), index) for index in range(size)],
    }


def _sometimes_wrong(label: int, chance: random.Random) -> int:
    if chance.random() < _WRONG_LABELS:
        return chance.randrange(len(CLASSES))
    return label


def _image(label: int, chance: random.Random) -> bytes:
    # Images are added as huge integers, all pixels at once. No pixel's sum exceeds 255, so
    # nothing carries.
    pixels = int.from_bytes(chance.randbytes(IMAGE_BYTES).translate(_NOISE))
    pixels += _stripes(label, chance.randrange(_PHASES), chance.choice(_OWN_CONTRAST))
    other_labels = [other for other in range(len(CLASSES)) if other != label]
    for other in chance.sample(other_labels, _OTHERS):
        pixels += _stripes(other, chance.randrange(_PHASES), chance.choice(_OTHER_CONTRAST))
    return pixels.to_bytes(IMAGE_BYTES)


@cache
def _stripes(label: int, phase: int, contrast: int) -> int:
    """Each class has its own direction and width."""
    angle = math.pi * (label % 5) / 5
    frequency = 0.5 if label < 5 else 1.0
    across = frequency * math.cos(angle)
    down = frequency * math.sin(angle)
    channel = bytearray()
    for y in range(32):
        for x in range(32):
            wave = math.sin(across * x + down * y + math.tau * phase / _PHASES)
            channel.append(round(contrast * (1 + wave) / 2))
    return int.from_bytes(channel * 3)


def _python2_pickle(value: object) -> bytes:
    """Pickle as Python 2 and NumPy 1 did, so that a loader needs just what the real files need."""

    def each(*items: object) -> bytes:
        return b"".join(map(_python2_pickle, items))

    match value:
        case None:
            return pickle.NONE
        case int():
            return pickle.BININT + struct.pack("<i", value)
        case bytes():
            return pickle.BINSTRING + struct.pack("<i", len(value)) + value
        case tuple():
            return pickle.MARK + each(*value) + pickle.TUPLE
        case list():
            return pickle.EMPTY_LIST + pickle.MARK + each(*value) + pickle.APPENDS
        case dict():
            pairs = b"".join(each(*pair) for pair in value.items())
            return pickle.EMPTY_DICT + pickle.MARK + pairs + pickle.SETITEMS
        case _Images(rows):
            uint8 = pickle.GLOBAL + b"numpy\ndtype\n" + each((b"u1", 0, 1)) + pickle.REDUCE
            uint8 += each((3, b"|", None, None, None, -1, -1, 0)) + pickle.BUILD
            empty = pickle.GLOBAL + b"numpy.core.multiarray\n_reconstruct\n"
            empty += pickle.GLOBAL + b"numpy\nndarray\n"
            empty += each((0,), b"b") + pickle.TUPLE3 + pickle.REDUCE
            state = each(1, (len(rows), IMAGE_BYTES)) + uint8
            state += pickle.NEWFALSE + each(b"".join(rows))
            return empty + pickle.MARK + state + pickle.TUPLE + pickle.BUILD
    raise TypeError(f"cannot pickle {type(value)}")
