"""Walks over things that need one another, such as jobs, recipes and packages."""

import heapq
from collections.abc import Callable, Iterable, Mapping
from graphlib import TopologicalSorter


def reachable(starts: Iterable[str], edges: Callable[[str], Iterable[str]]) -> set[str]:
    """The starts, and all to which `edges` leads from them in any number of steps."""
    found = set(starts)
    waiting = list(found)
    while waiting:
        new = set(edges(waiting.pop())) - found
        found |= new
        waiting += new
    return found


def needs_first(needs: Mapping[str, Iterable[str]]) -> list[str]:
    """The keys, each after those that it needs and otherwise in their own order.

    A need that is no key is ignored. Raises graphlib.CycleError.
    """
    position = {name: number for number, name in enumerate(needs)}
    sorter = TopologicalSorter({name: position.keys() & needs[name] for name in needs})
    sorter.prepare()
    ready: list[tuple[int, str]] = []
    ordered = []
    while sorter.is_active():
        for name in sorter.get_ready():
            heapq.heappush(ready, (position[name], name))
        ordered.append(heapq.heappop(ready)[1])
        sorter.done(ordered[-1])
    return ordered
