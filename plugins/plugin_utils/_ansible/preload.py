"""Does once, in Ansible's main process, what each of its workers would otherwise do again.

That process loads an action plugin only if it has the task's own name, and not by meta/runtime.yml.
"""

from __future__ import annotations

import gc
import importlib
from contextlib import suppress


def preload() -> None:
    with suppress(ImportError):  # the task that needs the client says how to get it
        importlib.import_module("kubernetes.client.rest")
    # Else a worker's garbage collector visits all that it has inherited, and so copies each page.
    gc.freeze()
