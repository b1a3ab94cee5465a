"""Installs the newest ansible-core, with a Python that is new enough for it.

It is not pinned: this is how a release that breaks plugin_utils/_ansible is noticed.
"""

import shutil
import sys

from tests.lab.conda import solve_and_link
from tests.lab.errors import exit_code_of, say
from tests.lab.paths import CHECKOUT, NEWEST_CORE
from tests.lab.processes import run

PYTHON = "python 3.14.*"


def install() -> None:
    shutil.rmtree(NEWEST_CORE, ignore_errors=True)
    cache = NEWEST_CORE.with_name("newest-cache")
    solve_and_link([PYTHON], NEWEST_CORE, seen_as=NEWEST_CORE, cache=cache)
    shutil.rmtree(cache)

    python = NEWEST_CORE / "bin/python"
    pip = [sys.executable, "-m", "pip", "--python", str(python)]
    controller = f"--requirement={CHECKOUT / 'requirements.txt'}"
    pins = f"--constraint={CHECKOUT / 'tests/requirements.txt'}"
    run(*pip, "install", controller, pins, "hypothesis", "pytest")

    ask_version = "from ansible.release import __version__; print(__version__)"
    say(f"the newest ansible-core is {run(python, '-c', ask_version).strip()}")


if __name__ == "__main__":
    sys.exit(exit_code_of(install))
