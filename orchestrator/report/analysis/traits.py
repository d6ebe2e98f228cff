"""What sets some jobs apart from the rest of their recipes: "all on Windows with CUDA"."""

from collections import defaultdict
from collections.abc import Iterable
from functools import reduce
from itertools import combinations_with_replacement
from operator import and_, or_

from orchestrator.model.accelerator import TOOLKIT_NAMES
from orchestrator.model.axes import without
from orchestrator.model.job import Job

_NEWER, _OLDER = "Python 3.{} or newer", "Python 3.{} or older"
#: Narrow traits are given up first, so that "Windows" is said where it is as exact as "win_amd64".
_DROP_ORDER = (7, 6, 5, 3, 1, 4, 2, 0)


class Traits:
    """The platforms, accelerators and Pythons of a night's jobs, to describe groups by.

    Sets of jobs are bit masks, which keeps thousands of groups quick.
    """

    def __init__(self, jobs: Iterable[Job]) -> None:
        self._recipes: dict[str, int] = defaultdict(int)
        self._having: dict[str, int] = defaultdict(int)
        by_minor: dict[int, int] = defaultdict(int)
        for number, job in enumerate(jobs):
            by_minor[job.target.python.minor] |= 1 << number
            self._recipes[job.recipe] |= 1 << number
            for trait in (*_traits(job), *(f"{axis.name} {axis.value}" for axis in job.axes)):
                self._having[trait] |= 1 << number
        for low, high in combinations_with_replacement(sorted(by_minor), 2):
            self._having[_NEWER.format(low)] |= by_minor[high]
            self._having[_OLDER.format(high)] |= by_minor[low]

    def common(self, jobs: list[Job]) -> str:
        """The fewest shared traits that rule out as many other jobs as all of them do."""
        if any(job.is_sdist for job in jobs):
            return ""
        columns = enumerate(map(set, zip(*map(_traits, jobs), strict=True)))
        shared = {at: values.pop() for at, values in columns if len(values) == 1 and all(values)}
        minors = [job.target.python.minor for job in jobs]
        shared |= {6: _NEWER.format(min(minors)), 7: _OLDER.format(max(minors))}
        on_axes = (axis for axis in jobs[0].axes if all(axis in job.axes for job in jobs))
        further = dict(
            enumerate((f"{axis.name} {axis.value}" for axis in on_axes), len(_DROP_ORDER))
        )
        shared |= further
        siblings = reduce(or_, (self._recipes[job.recipe] for job in jobs))
        exact = self._matching(siblings, shared)
        for at in (*further, *_DROP_ORDER):
            fewer = {key: trait for key, trait in shared.items() if key != at}
            if self._matching(siblings, fewer) == exact:
                shared = fewer
        first, *rest = shared.values() or [""]
        return first and f"all on {first}" + f" with {' and '.join(rest)}" * bool(rest)

    def _matching(self, jobs: int, traits: dict[int, str]) -> int:
        return reduce(and_, (self._having[trait] for trait in traits.values()), jobs)


def _traits(job: Job) -> tuple[str, ...]:
    """A broad and a narrow one for each of platform, accelerator and Python."""
    target = job.target
    return (
        target.platform.row.display_name,
        str(target.platform),
        TOOLKIT_NAMES[target.variant.toolkit] if target.variant.toolkit else "",
        str(without(target, job.axes).variant),
        "free-threaded Python" if target.python.free_threaded else "",
        f"Python {target.python}",
    )
