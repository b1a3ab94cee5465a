"""The collection, built and installed."""

import shutil
import subprocess

import pytest

from tests.lab.paths import CHECKOUT

BIN = CHECKOUT / ".venv/bin"


@pytest.fixture(scope="package")
def home(lab):
    """A folder with the built tarball, and the collection installed from it and from git."""
    home = lab.state / "stranger"
    repository = home / "repository"
    (home / "empty").mkdir(parents=True)

    def run(*command, cwd=home):
        subprocess.run(command, cwd=cwd, check=True, capture_output=True, stdin=subprocess.DEVNULL)

    galaxy = (BIN / "ansible-galaxy", "collection")
    run(*galaxy, "build", CHECKOUT)
    (tarball,) = home.glob("*.tar.gz")
    run(*galaxy, "install", "--force", "-p", "from-tarball", tarball)

    repository.mkdir()
    generated = ("--exclude=MANIFEST.json", "--exclude=FILES.json")
    run("tar", "--extract", "--file", tarball, *generated, cwd=repository)
    shutil.copy(CHECKOUT / "galaxy.yml", repository)
    author = ("-c", "user.name=test", "-c", "user.email=test@example.com")
    run("git", "init", cwd=repository)
    run("git", "add", ".", cwd=repository)
    run("git", *author, "commit", "--message=all", cwd=repository)
    run(*galaxy, "install", "--force", "-p", "from-git", f"git+{repository.as_uri()}")
    return home
