"""What the workers of one transfer say to each other, over HTTP.

Every request is a POST with a JSON body and the transfer's secret. A worker that cannot answer yet
holds the request for a few seconds, then says 202 Accepted, and is asked again.
"""

from __future__ import annotations

from typing import Final, Literal, TypedDict, Union

# The body is null. The answer is `Plan.packed()`, or 410 Gone with a PlanFailure.
PLAN: Final = "/plan"

# The body is a list of paths. For each in turn, the answer has a line with its SHA-256 and then its
# content, whose size the plan gives. For a file that the worker lacks, it has only an empty line.
FILES: Final = "/files"

# The body is the name of the asking host, which needs no more. The answer is empty.
FINISHED: Final = "/finished"

Endpoint = Literal["/plan", "/files", "/finished"]
RequestBody = Union[None, list[str], str]


class PlanFailure(TypedDict):
    """The finding that ended the worker before it had a plan."""

    code: str
    message: str
    fix: str


def authorization(secret: str) -> str:
    """The value of the Authorization header."""
    return f"Bearer {secret}"
