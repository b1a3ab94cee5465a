import io
import pickletools
import tarfile

from tests.lab import cifar10


def test_archive_is_deterministic_and_pickled_like_the_real_one():
    archive = cifar10.archive(images_per_batch=3)
    assert archive == cifar10.archive(images_per_batch=3)
    with tarfile.open(fileobj=io.BytesIO(archive)) as tar:
        assert len(tar.getnames()) == 8
        batch = tar.extractfile("cifar-10-batches-py/data_batch_5").read()
    operations = [
        (operation.name, argument) for operation, argument, _ in pickletools.genops(batch)
    ]
    assert operations[0] == ("PROTO", 2)
    assert {argument for name, argument in operations if name == "GLOBAL"} == {
        "numpy.core.multiarray _reconstruct",
        "numpy ndarray",
        "numpy dtype",
    }
    assert max(len(argument) for name, argument in operations if name == "BINSTRING") == 3 * 3072
