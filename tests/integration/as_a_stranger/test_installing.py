"""What the tarball holds."""

import shutil
import subprocess
import tarfile

from tests.integration.as_a_stranger.installing import BIN
from tests.support.lab import needs_root

pytestmark = needs_root


def test_the_tarball_holds_only_the_product(home):
    with tarfile.open(next(home.glob("*.tar.gz"))) as archive:
        names = archive.getnames()
    assert {name.partition("/")[0] for name in names if name.islower()} == {
        "docs",
        "examples",
        "inventories",
        "meta",
        "playbooks",
        "plugins",
        "requirements.txt",
        "roles",
        "trainkit",
    }
    for name in names:
        assert "/." not in name
        assert "cache" not in name
        assert "lab" not in name.split("/")


def test_trainkit_installs_by_pip(home):
    source = home / "from-tarball/ansible_collections/gpufleet/ops/trainkit"
    copy = shutil.copytree(source, home / "trainkit")
    site = home / "site"
    pip = [BIN / "python", "-m", "pip"]
    subprocess.run([*pip, "install", "--quiet", "--target", site, copy], check=True)
    installed = {path.relative_to(site) for path in site.glob("trainkit/**/*.py")}
    shipped = {path.relative_to(source / "src") for path in source.glob("src/**/*.py")}
    assert installed == shipped
