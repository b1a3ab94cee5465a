"""How a program of ours reaches a host without Ansible."""

from __future__ import annotations

from typing import TypedDict


class Route(TypedDict):
    command: list[str]  # runs its last argument in a shell on the host: ssh and its flags
    python: list[str]  # starts the host's Python there, with sudo where become asks for it
    address: str | None  # the inventory's gpu_address, by which other hosts reach this one
