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
SOURCE_HEADER: Final = "Plan-Source"  # in every answer of a worker that has a plan

# The body is a RangeRequest. The answer is a line with a RangeProof and then the bytes, or 410 Gone
# if the worker will never have them.
RANGE: Final = "/range"

# The body is null. The answer maps the path of each split file that the worker has verified to its
# SHA-256, in JSON.
HASHES: Final = "/hashes"

# The body is a RelayRequest. The worker downloads that range, and the answer is its bytes. If the
# origin fails, the answer ends early.
RELAY: Final = "/relay"

# The body is null. The answer is the worker's spool as it grows, or 410 Gone if it has none. First
# comes a line with the archive's size. Each file is a line with its size, and then its pieces, each
# after a line with its length. An empty line only shows that the worker lives. It may end anywhere.
SPOOL: Final = "/spool"

# The body is the name of the asking host, which needs no more. The answer is empty.
FINISHED: Final = "/finished"

Endpoint = Literal["/plan", "/files", "/range", "/hashes", "/relay", "/spool", "/finished"]


class RangeRequest(TypedDict):
    path: str
    source: str  # of the asker's plan
    start: int
    end: int


class RangeProof(TypedDict, total=False):
    """It has one of the two."""

    crc: int  # of the range
    sha256: str  # of the whole file, from a worker that had all of it before


class RelayRequest(TypedDict):
    url_number: int  # in the spec's `urls`
    start: int
    end: int


RequestBody = Union[None, list[str], str, RangeRequest, RelayRequest]


class PlanFailure(TypedDict):
    """The finding that ended the worker before it had a plan."""

    code: str
    message: str
    fix: str


def authorization(secret: str) -> str:
    """The value of the Authorization header."""
    return f"Bearer {secret}"
