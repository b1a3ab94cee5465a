"""Whether a run can leave some of its hosts, and for which spares. It disturbs nothing."""

from __future__ import annotations

import re
from collections.abc import Awaitable, Callable, Mapping
from typing import NamedTuple

from ..._common.findings import Finding
from ..._common.text import some
from ..._dataset.pinning import paths_in
from .. import spares
from ..journal import Journal
from ..nodes import Nodes
from ..settings import Settings
from . import carrying

_MOST_REASONS = 4
_HOLDS_NO_SAVE = re.compile(r"(?<![a-z])(logs?|logging|cache|tmpdir|tensorboard|wandb)", re.I)


class Plan(NamedTuple):
    leaving: list[str]
    spares: dict[str, str]  # by the host that each replaces; empty unless all have one
    obstacle: Finding | None  # an error, which only force overrides
    trainkit_folders: list[str]  # from which the save can be brought to a spare


async def plan_move(
    nodes: Nodes,
    journal: Journal,
    examine: Callable[[str], Awaitable[object]],
    claims: Mapping[str, str],
    *,
    wait_for_save: bool,
) -> Plan:
    """For all of the run's hosts that are closed, as the next attempt can use none of them."""
    hosts = journal.hosts_now(nodes.settings)
    leaving = [host for host in hosts if host in journal.closed]
    saves = await carrying.find_saves(nodes, journal, leaving)
    folders_lacked: dict[str, list[str]] = {}  # by spare

    async def examine_with_room(spare: str) -> None:
        await examine(spare)
        folders_lacked[spare] = await carrying.folders_lacked(nodes, spare, saves)

    fit, problems = await spares.find(
        nodes, journal, hosts, len(leaving), examine_with_room, claims
    )
    if len(fit) < len(leaving):
        folders = sorted({save.folder for save in saves})
        return Plan(leaving, {}, no_spare(journal, leaving, list(fit), problems), folders)

    replacements = dict(zip(leaving, fit))
    found_on = {save.host for save in saves}
    obstacle = await _save_left_behind(nodes, journal, replacements, found_on)
    if obstacle is None and wait_for_save and journal.open_attempt:
        obstacle = _saves_unseen(journal, nodes.settings)
    folders = []
    for spare in replacements.values():
        folders += folders_lacked[spare]
    return Plan(leaving, replacements, obstacle, sorted(set(folders)))


def saves_on_stop(journal: Journal, settings: Settings) -> bool:
    """Whether the script is known to save when it is told to stop. Any other may do so too."""
    return _uses_trainkit(journal, settings) and settings["stop_signal"] == "SIGTERM"


def has_saved_since(journal: Journal, moment: float) -> bool:
    """Whether checkpoint_dir has a snapshot of a later save, and that is known to be whole."""
    save = journal.checkpoints.newest if journal.checkpoints else None
    if save is None or save["saved_at"] < moment:
        return False
    is_as_given = journal.open_attempt and save["number"] == journal.open_attempt.snapshot
    return save["confirmed"] and not is_as_given


def no_spare(
    journal: Journal, leaving: list[str], fit: list[str], problems: list[Finding]
) -> Finding:
    reasons = [problem.message for problem in problems[:_MOST_REASONS]]
    if fit:
        reasons.insert(0, f"Only {some(fit)} could stand in.")
    why = " ".join(reasons) or "It has no spare left."
    verb = "would stop" if journal.open_attempt else "has to wait"
    message = f"The run {journal.name} {verb}, as no spare can replace {some(leaving)}. {why}"
    fix = "Add a spare and run the train playbook. Or set force, and the run saves and stops."
    return Finding("no_spare", message, fix)


def _uses_trainkit(journal: Journal, settings: Settings) -> bool:
    """The observer tells. Without one, as in the first release, only a module's name can."""
    is_observed_to = any(attempt.uses_trainkit for attempt in journal.counted)
    return is_observed_to or any(word.startswith("trainkit.") for word in settings["command"])


def _saves_unseen(journal: Journal, settings: Settings) -> Finding | None:
    if journal.checkpoints or saves_on_stop(journal, settings):
        return None
    message = f"Nothing tells when the run {journal.name} saves, as it has no checkpoint_dir."
    fix = "Take the host out without wait_for_save, just after a save."
    return Finding("saves_unseen", message, fix)


async def _save_left_behind(
    nodes: Nodes, journal: Journal, replacements: dict[str, str], found_on: set[str]
) -> Finding | None:
    """For a run that has written to a place which a leaving host sees, and its spare does not.

    `found_on` has the hosts on which trainkit's save was found, to be brought to the spare.
    """
    without_copy = _hosts_without_copy(journal, nodes.settings, list(replacements))
    at_risk = [host for host in without_copy if host not in found_on]
    paths = _possible_outputs(journal, nodes.settings)
    if not at_risk or not paths:
        return None
    asked = [*at_risk, *(replacements[host] for host in at_risk)]
    surveys, _silent = await nodes.each(
        asked, lambda host: nodes.survey(host, paths, probe_cuda=False)
    )
    for host in at_risk:
        spare = replacements[host]
        if host not in surveys or spare not in surveys:
            continue
        local = [path for path in surveys[host]["inputs"] if path not in surveys[spare]["inputs"]]
        if local:
            message = (
                f"The run {journal.name} would lose its progress. It writes {some(local)} on "
                f"the disk of {host}, and nothing brings that to {spare}."
            )
            return Finding("move_loses_progress", message, _fix_for_loss(journal, nodes.settings))
    return None


def _hosts_without_copy(journal: Journal, settings: Settings, leaving: list[str]) -> list[str]:
    """Those of `leaving` whose own disk nothing brings to a spare."""
    if journal.checkpoints or not journal.attempts:
        return []
    if not _uses_trainkit(journal, settings) or journal.needs_own_disks:
        return leaving
    if any("s3://" in text for text in [*settings["command"], *settings["env"].values()]):
        return []
    return carrying.leaving_with_the_next(journal.hosts_now(settings), leaving)


def _possible_outputs(journal: Journal, settings: Settings) -> list[str]:
    """The words of the command and the environment that may name where the script saves."""
    paths = []
    label = ""
    for word in settings["command"][1:]:
        value = word
        if "=" in word:
            label, _equals, value = word.partition("=")
        elif word.startswith("-"):
            label = word
            continue
        if not _HOLDS_NO_SAVE.search(label):
            paths.append(value)
        label = ""
    for name, value in settings["env"].items():
        if not name.endswith("PATH") and not _HOLDS_NO_SAVE.search(name):
            paths += paths_in(value)
    no_saves = ["", *journal.inputs, settings["heartbeat_file"], settings["done_file"]]
    return [path for path in dict.fromkeys(paths) if path not in no_saves]


def _fix_for_loss(journal: Journal, settings: Settings) -> str:
    if not _uses_trainkit(journal, settings):
        return "Restart the run with checkpoint_dir. If its saves are elsewhere, set force."
    return (
        "No rank there has trainkit's folder open. Try again when the run trains. "
        "In a container, mount that folder at the path that it has on the host."
    )
