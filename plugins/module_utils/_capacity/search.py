"""The fewest pods to move so that a job's pods have a node each. Nothing here knows of Kubernetes.

A pod goes to a node that has room, or evicts some of a node's pods: its victims. The job's pods are
placed first. Each victim must then be placed in the same way, and may have victims of its own.

The search is branch and bound: depth first, the cheapest choice first, and it drops a branch that
cannot beat the best plan so far. Its effort is limited, and a plan says if it met the limit.
"""

from __future__ import annotations

import heapq
import itertools
import math
from collections import Counter
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass
from typing import NamedTuple

from .._kube.requests import Amounts

# Effort is counted in looks at a node or a pod, so that the answer does not depend on the machine.
_EFFORT = 300_000  # beyond what a plan without backtracking takes
_EFFORT_A_NODE = 2000  # for finding the sets of victims on one node
_MOST_VICTIM_SETS = 300  # on one node


@dataclass(frozen=True, eq=False)
class Item:
    """A pod, as far as the search needs to know it."""

    name: str
    request: Amounts
    may_use: Callable[[str], bool]  # by a node's name, room aside
    budget: str | None = None  # the disruption budget that its eviction counts against


class Plan(NamedTuple):
    nodes: list[str] | None  # for the job's pods; None if no way was found
    moves: dict[Item, str]  # each with its new node
    is_exact: bool  # there is no shorter plan, or none at all


Victims = tuple[Item, ...]
_Choice = tuple[str, Victims]  # a node for a pod, and what must leave it


class _Eviction(NamedTuple):
    pod: Item
    node: str  # the one that it left


class _Job:
    """The pods to find nodes for, which are all alike, and the nodes that could take one."""

    def __init__(self, pod: Item, size: int, nodes: list[str], costs: Mapping[str, int]) -> None:
        """`costs` has the fewest victims that make room on each node. `nodes` is sorted by it."""
        self.pod = pod
        self.size = size
        self.nodes = nodes
        self.position = {node: index for index, node in enumerate(nodes)}
        self._cost_before = [0, *itertools.accumulate(costs[node] for node in nodes)]

    def fewest_victims(self, pods: int, start: int = 0) -> int:
        """A lower bound for placing so many pods on the nodes from position `start` on."""
        return self._cost_before[start + pods] - self._cost_before[start]


class Search:
    """Good for one call of `plan`. It changes none of its arguments."""

    def __init__(
        self,
        room: Mapping[str, Amounts],
        movable: Mapping[str, list[Item]],
        budgets: Mapping[str, int],
    ) -> None:
        """`room` and `movable` are by node. `budgets` says how many evictions each allows."""
        # The cluster as it would be after the choices of the branch that is being tried.
        self._room = dict(room)
        self._movable = {node: movable.get(node, []) for node in room}
        self._budgets = Counter(budgets)
        self._evictions: list[_Eviction] = []
        self._targets: list[str] = []  # the nodes of the job's pods, then those of the evicted

        self._best = Plan(None, {}, is_exact=True)
        self._moves_to_beat = math.inf
        self._effort = 0
        self._was_cut_short = False

    def plan(self, pod: Item, count: int) -> Plan:
        """For `count` such pods, each on a node of its own. No pod moves twice."""
        job = self._job(pod, count)
        if len(job.nodes) < count or not self._has_enough_in_all(job):
            return Plan(None, {}, is_exact=not self._was_cut_short)

        lower_bound = job.fewest_victims(count)
        bound_is_sure = lower_bound == 0 or not self._was_cut_short
        self._explore(job, lower_bound)
        meets_the_bound = bound_is_sure and self._moves_to_beat == lower_bound
        return self._best._replace(is_exact=meets_the_bound or not self._was_cut_short)

    def _job(self, pod: Item, count: int) -> _Job:
        nodes = list(filter(pod.may_use, self._room))
        with_room = [node for node in nodes if self._has_room(pod, node)]
        if len(with_room) >= count:
            nodes = with_room

        costs = {}
        for node in nodes:
            victim_sets = self._victim_sets(pod, node)
            if victim_sets:
                costs[node] = len(victim_sets[0])
        best_first = sorted(costs, key=lambda node: (costs[node], self._slack(pod, node), node))
        return _Job(pod, count, best_first, costs)

    def _has_enough_in_all(self, job: _Job) -> bool:
        """Moving pods frees nothing overall, so the job needs its share of what is free now."""
        for resource, amount in job.pod.request.items():
            free = sum(max(room.get(resource, 0), 0) for room in self._room.values())
            if free < amount * job.size:
                return False
        return True

    def _explore(self, job: _Job, lower_bound: int) -> None:
        """Tries branches until none is left, a plan meets the bound or the effort is spent."""
        without_backtracking = 2 * len(self._room) * (job.size + lower_bound)
        most_effort = self._effort + without_backtracking + _EFFORT

        # One entry for each pod of the branch. A large job would be too deep for recursion.
        stack = [self._place_next_pod(job)]
        while stack and self._moves_to_beat > lower_bound:
            if self._effort > most_effort:
                self._was_cut_short = True
                return
            is_placed = next(stack[-1], False)
            if not is_placed:
                stack.pop()
            elif len(self._targets) < job.size + len(self._evictions):
                stack.append(self._place_next_pod(job))
            elif self._could_win(more_moves=0):
                self._keep_as_best(job)

    def _could_win(self, more_moves: int) -> bool:
        """Whether this branch would still be shorter than the best plan."""
        return len(self._evictions) + more_moves < self._moves_to_beat

    def _keep_as_best(self, job: _Job) -> None:
        moves = {}
        for eviction, target in zip(self._evictions, self._targets[job.size :]):
            moves[eviction.pod] = target
        self._best = Plan(self._targets[: job.size], moves, is_exact=True)
        self._moves_to_beat = len(moves)

    def _place_next_pod(self, job: _Job) -> Iterator[bool]:
        """Each step puts the first pod without a node on another one, and undoes the last step."""
        if len(self._targets) < job.size:
            pod = job.pod
            choices = self._choices_for_job(job)
        else:
            eviction = self._evictions[len(self._targets) - job.size]
            pod = eviction.pod
            choices = self._choices_for_evicted(eviction)

        for node, victims in choices:
            self._effort += 1
            room_before = self._room[node]
            movable_before = self._movable[node]
            evictions_before = len(self._evictions)
            disruptions = _disruptions(victims)

            self._room[node] = _room_after(room_before, victims, pod)
            self._movable[node] = [each for each in movable_before if each not in victims]
            self._budgets.subtract(disruptions)
            self._evictions += [_Eviction(victim, node) for victim in victims]
            self._targets.append(node)
            yield True

            self._targets.pop()
            del self._evictions[evictions_before:]
            self._budgets.update(disruptions)
            self._movable[node] = movable_before
            self._room[node] = room_before

    def _choices_for_job(self, job: _Job) -> Iterator[_Choice]:
        """Its pods are alike, so they take the nodes in one order only."""
        first = 0
        if self._targets:
            first = job.position[self._targets[-1]] + 1
        later_pods = job.size - len(self._targets) - 1
        for position in range(first, len(job.nodes) - later_pods):
            node = job.nodes[position]
            later_victims = job.fewest_victims(later_pods, start=position + 1)
            for victims in self._victim_sets(job.pod, node):
                if self._could_win(len(victims) + later_victims):
                    yield node, victims

    def _choices_for_evicted(self, eviction: _Eviction) -> Iterator[_Choice]:
        """First the nodes that have room, the fullest first. Then those with the fewest victims."""
        pod = eviction.pod
        self._effort += len(self._room)
        with_room = []
        without_room = []
        for node in self._room:
            if node == eviction.node or not pod.may_use(node):
                continue
            if self._has_room(pod, node):
                with_room.append(node)
            else:
                without_room.append(node)

        for node in sorted(with_room, key=lambda node: self._slack(pod, node)):
            if not self._could_win(more_moves=0):
                return
            yield node, ()

        if not self._could_win(more_moves=1):
            return
        choices = []
        for node in without_room:
            for victims in self._victim_sets(pod, node):
                choices.append((node, victims))
        choices.sort(key=lambda choice: len(choice[1]))
        for node, victims in choices:
            if self._could_win(len(victims)):
                yield node, victims

    def _victim_sets(self, pod: Item, node: str) -> list[Victims]:
        """The sets of pods whose leaving makes room, the smallest first. Only () if it has room."""
        shortfall = shortfall_of(pod.request, self._room[node])
        if not shortfall:
            return [()]
        useful = [each for each in self._movable[node] if _holds_any(each, shortfall)]
        useful.sort(key=lambda each: -_share_freed(each, shortfall))
        found = self._sets_that_free(shortfall, useful, (), self._effort + _EFFORT_A_NODE)
        victim_sets = list(itertools.islice(found, _MOST_VICTIM_SETS))
        if len(victim_sets) == _MOST_VICTIM_SETS:
            self._was_cut_short = True
        return sorted(victim_sets, key=len)

    def _sets_that_free(
        self, shortfall: Amounts, pods: list[Item], chosen: Victims, most_effort: int
    ) -> Iterator[Victims]:
        """Each way to add some of `pods` to `chosen` that frees the shortfall within budgets."""
        if not shortfall:
            yield chosen
            return
        allowed = self._evictions_allowed(pods, chosen)
        for index, pod in enumerate(pods):
            self._effort += 1
            if self._effort >= most_effort:
                self._was_cut_short = True
                return
            if not _could_free(shortfall, pods[index:], allowed):
                return
            is_protected = pod.budget and allowed[pod.budget] <= 0
            if is_protected or not _holds_any(pod, shortfall):
                continue
            rest = shortfall_of(shortfall, pod.request)
            yield from self._sets_that_free(rest, pods[index + 1 :], (*chosen, pod), most_effort)

    def _evictions_allowed(self, pods: list[Item], chosen: Victims) -> dict[str, int]:
        """What is left of these pods' budgets once `chosen` are evicted too."""
        allowed = {}
        for pod in pods:
            if pod.budget:
                allowed[pod.budget] = self._budgets[pod.budget]
        for pod in chosen:
            if pod.budget in allowed:
                allowed[pod.budget] -= 1
        return allowed

    def _has_room(self, pod: Item, node: str) -> bool:
        return not shortfall_of(pod.request, self._room[node])

    def _slack(self, pod: Item, node: str) -> tuple[int, int]:
        """Less is fuller. Extended resources, which is to say GPUs, count before the CPUs."""
        room = self._room[node]
        extended = 0
        for resource in pod.request:
            if "/" in resource:
                extended += room.get(resource, 0)
        return extended, room.get("cpu", 0)


def shortfall_of(request: Amounts, room: Amounts) -> Amounts:
    """What `room` lacks for the request. Empty if it fits."""
    shortfall = {}
    for resource, amount in request.items():
        missing = amount - room.get(resource, 0)
        if missing > 0:
            shortfall[resource] = missing
    return shortfall


def _holds_any(pod: Item, shortfall: Amounts) -> bool:
    return not shortfall.keys().isdisjoint(pod.request)


def _share_freed(pod: Item, shortfall: Amounts) -> float:
    """How much its leaving would help: up to 1 for each resource that is short."""
    return sum(min(pod.request.get(name, 0) / missing, 1) for name, missing in shortfall.items())


def _could_free(shortfall: Amounts, pods: list[Item], allowed: Mapping[str, int]) -> bool:
    """False if not even the best choice among these pods would do."""
    for resource, missing in shortfall.items():
        if _most_freed(resource, pods, allowed) < missing:
            return False
    return True


def _most_freed(resource: str, pods: list[Item], allowed: Mapping[str, int]) -> int:
    """What these pods could free, with no more from a budget than it allows."""
    freed = 0
    by_budget: dict[str, list[int]] = {}
    for pod in pods:
        amount = pod.request.get(resource, 0)
        if pod.budget:
            by_budget.setdefault(pod.budget, []).append(amount)
        else:
            freed += amount
    for budget, amounts in by_budget.items():
        freed += sum(heapq.nlargest(allowed[budget], amounts))
    return freed


def _disruptions(victims: Victims) -> list[str]:
    """The budgets that their eviction counts against, each as often as it does."""
    return [victim.budget for victim in victims if victim.budget]


def _room_after(room: Amounts, leaving: Victims, arriving: Item) -> Amounts:
    result = dict(room)
    for pod in leaving:
        for resource, amount in pod.request.items():
            result[resource] = result.get(resource, 0) + amount
    for resource, amount in arriving.request.items():
        result[resource] = result.get(resource, 0) - amount
    return result
