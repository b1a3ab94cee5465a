"""The entry point of the bundle: `supervise NAME` on the orchestrator, and `keep` on a node."""

from __future__ import annotations

import sys

from . import bytecode


def main() -> int:
    bytecode.use_cache(may_write=True)
    # Imported here, so that a keeper starts without the cost of asyncio.
    if sys.argv[1] == "keep":
        from .node.keeper import keep

        return keep()
    from .supervisor import supervise

    return supervise(sys.argv[2])
