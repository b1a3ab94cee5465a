"""Python runs this as it starts, in every process that has this folder on its PYTHONPATH.

It starts the observer in a rank, and then runs the sitecustomize that it hides, if there is one.
"""

from __future__ import annotations

import importlib
import os
import sys


def _observe_this_rank() -> None:
    if "LOCAL_RANK" not in os.environ:
        return
    try:
        importlib.import_module("gpufleet_observer.rank").start()
    except Exception:  # the job then runs unobserved, and its log is read instead
        return


def _run_the_sites_own() -> None:
    this_folder = os.path.dirname(__file__)
    sys.path[:] = [folder for folder in sys.path if folder != this_folder]
    this_module = sys.modules.pop("sitecustomize")
    try:
        importlib.import_module("sitecustomize")
    except ImportError as error:
        if error.name != "sitecustomize":
            raise
    finally:
        sys.modules.setdefault("sitecustomize", this_module)


if __name__ == "sitecustomize":
    _observe_this_rank()
    _run_the_sites_own()
