"""The fewest pods to move so that a job's pods have a node each. Nothing here knows of Kubernetes.

Each pod to be placed goes to a node that has room, or pushes out some of a node's pods, which must then be placed in
turn. The search is depth first, the cheapest choice first, and drops a branch that cannot beat the best plan so far.
"""

from __future__ import annotations

import heapq
import itertools
from collections import Counter
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import NamedTuple

from .._kube.requests import Amounts

_EFFORT = 300_000  # looks at a node or a pod, beyond those that one straight plan takes
_EFFORT_A_NODE = 2000
_MOST_SETS = 300  # ways to make room on one node


@dataclass(frozen=True, eq=False)
class Item:
    name: str
    request: Amounts
    may_use: Callable[[str], bool]
    budget: str | None = None


class Plan(NamedTuple):
    nodes: list[str] | None  # for the job's pods; None if no way was found
    moves: dict[Item, str]
    is_exact: bool  # there is no shorter plan, or none at all


Choice = tuple[str, tuple[Item, ...]]  # a node, and what must leave it


class Search:
    def __init__(
        self, room: dict[str, Amounts], movable: dict[str, list[Item]], budgets: dict[str, int]
    ) -> None:
        self._room = {name: dict(each) for name, each in room.items()}
        self._staying = {name: list(movable.get(name, [])) for name in room}
        self._budgets = Counter(budgets)
        self._displaced: list[tuple[Item, str]] = []  # with the node that each had
        self._targets: list[str] = []  # of the job's pods, then of the displaced ones
        self._effort = 0
        self._is_exact = True

    def plan(self, pod: Item, count: int) -> Plan:
        usable = list(filter(pod.may_use, self._room))
        if len(roomy := [node for node in usable if not self._shortfall(pod, node)]) >= count:
            usable = roomy
        costs = {node: len(ways[0]) for node in usable if (ways := self._ways(pod, node))}
        order = sorted(costs, key=lambda node: (costs[node], self._slack(pod, node), node))
        floors = [0, *itertools.accumulate(costs[node] for node in order)]
        position = {node: index for index, node in enumerate(order)}
        if len(order) < count or not self._is_enough_in_all(pod, count):
            return Plan(None, {}, self._is_exact)
        best: Plan | None = None
        floors_are_sure = self._is_exact or not floors[count]
        allowance = self._effort + _EFFORT + 2 * len(self._room) * (count + floors[count])

        def limit() -> float:
            return len(best.moves) if best else float("inf")

        def for_the_job() -> Iterator[Choice]:
            """Its pods are alike, so they take nodes in one order only."""
            left = count - len(self._targets)
            for index in range(
                position[self._targets[-1]] + 1 if self._targets else 0, len(order) - left + 1
            ):
                later = floors[index + left] - floors[index + 1]
                for way in self._ways(pod, order[index]):
                    if len(self._displaced) + len(way) + later < limit():
                        yield order[index], way

        stack = [self._tried(pod, for_the_job())]
        while stack and limit() > floors[count]:
            if self._effort > allowance:
                self._is_exact = False
                break
            if next(stack[-1], None) is None:
                stack.pop()
            elif len(self._targets) < count:
                stack.append(self._tried(pod, for_the_job()))
            elif len(self._targets) - count < len(self._displaced):
                item, home = self._displaced[len(self._targets) - count]
                stack.append(self._tried(item, self._for_displaced(item, home, limit)))
            elif len(self._displaced) < limit():
                moves = {
                    item: node
                    for (item, _home), node in zip(self._displaced, self._targets[count:])
                }
                best = Plan(self._targets[:count], moves, is_exact=True)
        if best and len(best.moves) == floors[count] and floors_are_sure:
            return best
        return (best or Plan(None, {}, is_exact=True))._replace(is_exact=self._is_exact)

    def _for_displaced(self, item: Item, home: str, limit: Callable[[], float]) -> Iterator[Choice]:
        self._effort += len(self._room)
        others = [node for node in self._room if node != home and item.may_use(node)]
        fitting = [node for node in others if not self._shortfall(item, node)]
        for node in sorted(fitting, key=lambda node: self._slack(item, node)):
            if len(self._displaced) >= limit():
                return
            yield node, ()
        if len(self._displaced) + 1 < limit():
            pushing = [
                (node, way)
                for node in others
                if self._shortfall(item, node)
                for way in self._ways(item, node)
            ]
            for node, way in sorted(pushing, key=lambda choice: len(choice[1])):
                if len(self._displaced) + len(way) < limit():
                    yield node, way

    def _tried(self, item: Item, choices: Iterator[Choice]) -> Iterator[bool]:
        """Each choice stands until the next is asked for."""
        for node, leaving in choices:
            self._effort += 1
            room, staying = self._room[node], self._staying[node]
            self._room[node] = _changed(room, [each.request for each in leaving], item.request)
            self._staying[node] = [each for each in staying if each not in leaving]
            spent = Counter(each.budget for each in leaving if each.budget)
            self._budgets.subtract(spent)
            self._displaced += [(each, node) for each in leaving]
            self._targets.append(node)
            yield True
            self._targets.pop()
            del self._displaced[len(self._displaced) - len(leaving) :]
            self._budgets.update(spent)
            self._room[node], self._staying[node] = room, staying

    def _ways(self, item: Item, node: str) -> list[tuple[Item, ...]]:
        """The sets of pods whose leaving makes room, the smallest first."""
        shortfall = self._shortfall(item, node)
        if not shortfall:
            return [()]
        useful = [
            each for each in self._staying[node] if any(name in each.request for name in shortfall)
        ]
        useful.sort(
            key=lambda each: (
                -sum(min(each.request.get(name, 0) / n, 1) for name, n in shortfall.items())
            )
        )
        ways = list(
            itertools.islice(
                self._covers(shortfall, useful, (), self._effort + _EFFORT_A_NODE), _MOST_SETS
            )
        )
        self._is_exact &= len(ways) < _MOST_SETS
        return sorted(ways, key=len)

    def _covers(
        self, shortfall: Amounts, pods: list[Item], chosen: tuple[Item, ...], until: int
    ) -> Iterator[tuple[Item, ...]]:
        if not shortfall:
            yield chosen
            return
        allowed = Counter({pod.budget: self._budgets[pod.budget] for pod in pods if pod.budget})
        allowed.subtract(each.budget for each in chosen if each.budget)
        for index, pod in enumerate(pods):
            self._effort += 1
            self._is_exact &= self._effort < until
            if self._effort >= until or any(
                _most(name, pods[index:], allowed) < n for name, n in shortfall.items()
            ):
                return
            if (not pod.budget or allowed[pod.budget] > 0) and any(
                name in pod.request for name in shortfall
            ):
                left = {
                    name: rest
                    for name, n in shortfall.items()
                    if (rest := n - pod.request.get(name, 0)) > 0
                }
                yield from self._covers(left, pods[index + 1 :], (*chosen, pod), until)

    def _shortfall(self, item: Item, node: str) -> Amounts:
        room = self._room[node]
        return {
            name: n - room.get(name, 0) for name, n in item.request.items() if n > room.get(name, 0)
        }

    def _slack(self, item: Item, node: str) -> tuple[int, int]:
        """Less is fuller. Extended resources, which is to say GPUs, count first."""
        room = self._room[node]
        return sum(room.get(name, 0) for name in item.request if "/" in name), room.get("cpu", 0)

    def _is_enough_in_all(self, pod: Item, count: int) -> bool:
        """Moving pods frees nothing overall, unless a node is overcommitted, which only makes it worse."""
        rooms = self._room.values()
        return all(
            sum(max(room.get(name, 0), 0) for room in rooms) >= n * count
            for name, n in pod.request.items()
        )


def _most(resource: str, pods: list[Item], allowed: Counter[str]) -> int:
    """What these pods could free, with no more from a budget than it allows."""
    freed = sum(pod.request.get(resource, 0) for pod in pods if not pod.budget)
    for budget, number in allowed.items():
        freed += sum(
            heapq.nlargest(
                number, (pod.request.get(resource, 0) for pod in pods if pod.budget == budget)
            )
        )
    return freed


def _changed(room: Amounts, freed: list[Amounts], taken: Amounts) -> Amounts:
    result = dict(room)
    for sign, amounts in (*((1, each) for each in freed), (-1, taken)):
        for name, number in amounts.items():
            result[name] = result.get(name, 0) + sign * number
    return result
