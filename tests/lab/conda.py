"""Installs the parts from conda-forge, for users who have no conda."""

import shutil
import subprocess
import sys
from pathlib import Path

from tests.lab.errors import LabError, say
from tests.lab.paths import OPT, PARTS, STORE, write

CHANNEL = "conda-forge"
OLDEST_PYTHON = "python 3.9.*"  # all that the collection may expect of a node
CACHE = STORE / "cache"
# Written last, so that an interrupted installation does not count.
INSTALLED_SPECS = PARTS / "installed-specs"
# A quarter of all the source: the packages' own tests, and models that no example has.
_NOT_WORTH_COMPILING = r"/site-packages/(.*/tests/|transformers/models/(?!auto/|gpt2/)\w+/)"


def wanted_specs() -> list[str]:
    return [*_lines("parts.txt"), OLDEST_PYTHON, *_lines("wheels.txt")]


def _lines(name: str) -> list[str]:
    lines = Path(__file__).with_name(name).read_text().splitlines()
    return [line for line in lines if line and not line.startswith("#")]


def is_installed() -> bool:
    return INSTALLED_SPECS.exists() and INSTALLED_SPECS.read_text().splitlines() == wanted_specs()


def install() -> None:
    if is_installed():
        return
    specs = _lines("parts.txt")
    say(
        f"installing from {CHANNEL} into .lab/parts: {', '.join(spec.split()[0] for spec in specs)}"
    )
    INSTALLED_SPECS.unlink(missing_ok=True)
    shutil.rmtree(PARTS, ignore_errors=True)
    try:
        solve_and_link(specs, PARTS, seen_as=OPT, cache=CACHE)
        solve_and_link([OLDEST_PYTHON], PARTS / "oldest", seen_as=OPT / "oldest", cache=CACHE)
    except Exception as error:  # rattler's exceptions share no base class
        raise LabError(
            f"installing from {CHANNEL} failed; run the set-up again to resume: {error}"
        ) from error
    _add_wheels()
    _precompile()
    shutil.rmtree(CACHE)
    write(INSTALLED_SPECS, "\n".join(wanted_specs()))


def solve_and_link(specs: list[str], prefix: Path, *, seen_as: Path, cache: Path) -> None:
    """Installs into `prefix`, for use under the path `seen_as`."""
    import asyncio  # these two are slow to import, and needed once

    import rattler

    solving = rattler.solve(
        [CHANNEL],
        specs,
        gateway=rattler.Gateway(cache_dir=cache / "repodata"),
        virtual_packages=rattler.VirtualPackage.detect(),
    )
    records = asyncio.run(solving)
    linking = rattler.install(
        records,
        prefix,
        cache_dir=cache / "packages",
        alternative_target_prefix=seen_as,
        show_progress=False,
    )
    asyncio.run(linking)


def _add_wheels() -> None:
    say("installing TensorFlow, Transformers and Lightning")
    pip = [
        sys.executable,
        "-m",
        "pip",
        "--python",
        str(PARTS / "bin/python3"),
        "install",
        "--quiet",
        "--no-compile",
    ]
    for line in _lines("wheels.txt"):
        if subprocess.run(
            [*pip, "--root-user-action=ignore", "--no-warn-script-location", *line.split()]
        ).returncode:
            raise LabError(f"installing {line} failed; run the set-up again")


def _precompile() -> None:
    """Nodes mount the parts read-only, so Python would else compile PyTorch at every import."""
    say("precompiling PyTorch and TensorFlow")
    for prefix in (PARTS, PARTS / "oldest"):
        libraries = {folder.resolve() for folder in prefix.glob("lib/python3.*")}
        # Some packages ship files for other versions of Python, so failures are expected.
        subprocess.run(
            [
                prefix / "bin/python3",
                "-I",
                "-W",
                "ignore",
                "-m",
                "compileall",
                "-qq",
                "-j0",
                f"-x{_NOT_WORTH_COMPILING}",
                *libraries,
            ]
        )
