"""What the controller asks of the orchestrator beside a run's settings, and what it may be asked back."""

from __future__ import annotations

from typing import Literal, TypedDict

from .._common.findings import Json

Restart = Literal["never", "if_changed", "always"]


class CodeArchive(TypedDict):
    digest: str
    content: str  # a .tar.gz, in base64


class StartRequest(TypedDict):
    restart: Restart
    waits: bool
    addresses: dict[str, str]  # of the declared hosts
    pods: dict[str, list[str]]  # that use GPUs, by host
    withheld: Json | None  # the finding that keeps it from being launched
    code_archive: CodeArchive | None  # once it was asked for
    is_complete: bool  # the controller has answered `Needs`


class Needs(TypedDict):
    """The result's `needs`: the orchestrator has done nothing, and is to be called again with these."""

    code: bool
    hosts: list[str]  # to which it needs a route
