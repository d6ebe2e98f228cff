"""Work that jobs share: one wheel that serves several, and one build that warms their cache."""

from collections import defaultdict
from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence

from orchestrator.model.accelerator import CPU
from orchestrator.model.attempt import SeparateTest, separate_tests
from orchestrator.model.implementations import CPYTHON
from orchestrator.model.job import Cell
from orchestrator.model.site import PoolSettings, pool_name
from orchestrator.model.target import Platform, Target
from orchestrator.plan import versions
from orchestrator.system.interpreters import find_interpreters


def serving_jobs(members: Sequence[Cell], frozen: Collection[str] = ()) -> dict[str, str]:
    """For each job that is not `frozen` and can share another's wheel, that other's id."""
    groups: dict[object, list[Cell]] = defaultdict(list)
    for member in members:
        if not member.is_sdist and (key := _group(member)):
            groups[key].append(member)
    served: dict[str, str] = {}
    for group in groups.values():
        chosen: list[Cell] = []
        for member in sorted(group, key=lambda m: (m.id not in frozen, _preference(m))):
            serving = next((other for other in chosen if _covers(other, member)), None)
            if serving and member.id not in frozen:
                served[member.id] = serving.id
            else:
                chosen.append(member)
    return served


def routed_tests(
    cells: Sequence[Cell], pools: Mapping[str, PoolSettings]
) -> Iterator[tuple[Cell, SeparateTest, str]]:
    """Each build that has a pool, with each separate test of its wheel and that test's pool."""
    recipes = {cell.recipe for cell in cells if cell.settings.test.also}
    tested = [cell for cell in cells if cell.recipe in recipes]
    served, jobs = serving_jobs(tested), defaultdict(list)
    for cell in sorted(tested, key=lambda cell: cell.id in served):
        job = cell.as_job().replace(served_by=served.get(cell.id))
        jobs[job.serving_job].append(job)
    for build, *others in jobs.values():
        if built_on := pool_name(pools, build.id, build.target_id):
            for test in separate_tests(build, others):
                yield build, test, test.pool_among(pools, build, built_on)


def leaders(builds: Iterable[Cell], pools: Mapping[str, PoolSettings]) -> dict[str, str]:
    """For each build that should wait for another to fill the compiler cache, that other's id.

    The first Python of a recipe, platform and variant leads the others in its pool. They build
    even if it fails.
    """
    first: dict[object, str] = {}
    found = {}
    for build in builds:
        pool = pool_name(pools, build.id, build.target_id)
        if pool and pools[pool].compiler_cache and not build.is_sdist:
            group = build.recipe, build.target.platform, build.target.variant, pool
            if (leader := first.setdefault(group, build.id)) != build.id:
                found[build.id] = leader
    return found


def sdist_cell(cells: Iterable[Cell]) -> Cell | None:
    """The sdist of one recipe's cells, if any of them asks for one."""
    asking = [c for c in cells if c.settings.build.sdist or c.settings.build.from_sdist]
    return min(asking, key=_best_for_sdist).replace(is_sdist=True) if asking else None


def _best_for_sdist(member: Cell) -> tuple[object, ...]:
    """The key that sorts first the target on which an sdist is best tried."""
    python, variant = member.target.python, member.target.variant
    unusual = python.row is not CPYTHON or python.free_threaded
    return not member.required, variant.accelerator != CPU, unusual, _preference(member)


def _group(member: Cell) -> object:
    """A key that is equal for jobs which may share a wheel; None if the job shares none."""
    kind, target = member.settings.build.kind, member.target
    if kind in ("abi3", "platform"):
        return member.recipe, target.variant, target.platform
    if kind == "pure":
        # With an accelerator axis, macOS gets another file name: one without the label.
        return member.recipe, target.variant, versions.for_job("0", member), member.publish_as
    return None


def _preference(member: Cell) -> tuple[bool, bool, bool, Target]:
    """The oldest Python builds an abi3 wheel; any other is built where a machine is likeliest."""
    target = member.target
    if member.settings.build.kind == "abi3":
        return False, False, False, target
    missing = member.settings.build.builder == "host" and target.python not in find_interpreters()
    return target.platform != Platform.host(), missing, not member.required, target


def _covers(serving: Cell, member: Cell) -> bool:
    kind = serving.settings.build.kind
    if kind != "pure" and member.target.platform.row.tags_by_python:
        return False  # each Python of Pyodide has a platform tag of its own
    return kind != "abi3" or serving.target.python <= member.target.python
