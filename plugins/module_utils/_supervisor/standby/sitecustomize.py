"""Holds a standby rank back. Python runs this as it starts, before it opens the script.

When this returns, Python runs the script in its ordinary way. So nothing but a launch may end it.
"""

from __future__ import annotations

import importlib
import os

if __name__ == "sitecustomize":
    try:
        importlib.import_module("gpufleet_standby.rank").stand_by(os.path.dirname(__file__))
    except BaseException:  # Python would print it, and go on to the script
        os._exit(1)
