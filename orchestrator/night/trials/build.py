"""Try recipes, or a pull request, and leave the wheels in a folder."""

from collections.abc import Sequence
from contextlib import ExitStack, suppress
from dataclasses import dataclass, replace
from pathlib import Path

from orchestrator.config.layers import SOURCE_KINDS, Recipe
from orchestrator.config.load import Config
from orchestrator.errors import UsageError
from orchestrator.model.base import now
from orchestrator.model.night import Night
from orchestrator.model.record import BROKEN
from orchestrator.model.run_id import RunId
from orchestrator.model.selector import select
from orchestrator.model.site import pool_name
from orchestrator.night.coordinator import Coordinator, RunResult
from orchestrator.night.records.build_logs import log_keys
from orchestrator.night.scheduling.graph import Graph
from orchestrator.night.trials.trial import trial
from orchestrator.plan import sources
from orchestrator.plan.matrix import Matrix, expand
from orchestrator.plan.past import Past
from orchestrator.plan.planner import Planner
from orchestrator.plan.source_reader import SourceReader
from orchestrator.runner.shared_cache import lend_archives
from orchestrator.store.base import MissingKeyError, Store
from orchestrator.store.location import open_store


@dataclass(frozen=True, kw_only=True)
class BuildRequest:
    """What `build` is asked to do.

    `source` and `ref` hold for the selected recipes, and not for their needs.
    """

    selectors: Sequence[str]
    out: Path
    source: Path | None = None
    ref: str | None = None
    profile: str | None = None


def log_file(out: Path, job_id: str) -> Path:
    """Where the log of a job that failed, or whose further test did, is left."""
    return out / "logs" / f"{job_id}.log"


def build(coordinator: Coordinator, config: Config, request: BuildRequest) -> RunResult:
    """Plan the selected jobs and their needs afresh, build them, and collect the wheels."""
    whole = expand(config)
    selected = select(request.selectors, whole.cells)
    matrix = _with_needs(whole, selected)
    config = _with_source(config, {whole.cells[job_id].recipe for job_id in selected}, request)
    with ExitStack() as stack:
        sites_store = coordinator.store
        if not _needs_the_store(coordinator, matrix):
            scratch = stack.enter_context(sources.scratch_folder())
            coordinator = replace(coordinator, store=open_store(str(scratch)))
        run_id = RunId(now().date())
        reader = SourceReader(store=coordinator.store, night=run_id, without=(request.out,))
        planner = Planner(config=config, matrix=matrix, reader=reader, past=Past(None, run_id))
        plan = planner.extend(None)
        for error in planner.errors.values():
            raise error
        graph = Graph(plan.jobs)
        chosen = [job_id for job_id in selected if job_id in graph.jobs]
        if not chosen:
            raise UsageError(f"there is nothing to build: {'; '.join(plan.notes)}")
        if coordinator.site.compiler_cache and coordinator.store is not sites_store:
            lend_archives(sites_store, plan.jobs, Path(coordinator.store.location))
        request.out.mkdir(parents=True, exist_ok=True)
        with trial(coordinator, plan, graph.with_needs(chosen), profile=request.profile) as night:
            _collect(coordinator.store, night, request.out)
    return RunResult(night, chosen)


def _with_needs(matrix: Matrix, selected: Sequence[str]) -> Matrix:
    wanted = matrix.with_needs(selected)
    cells = {job_id: cell for job_id, cell in matrix.cells.items() if job_id in wanted}
    return Matrix(cells) if cells else matrix


def _with_source(config: Config, names: set[str], request: BuildRequest) -> Config:
    if not request.source and not request.ref:
        return config
    if request.source and not request.source.exists():
        raise UsageError(f"--source: there is no '{request.source}'")
    recipes = [config.recipes[name] for name in sorted(names)]
    if len({(r.source.git, r.source.path, r.source.sdist) for r in recipes}) > 1:
        raise UsageError(
            f"--source and --ref are for one source, and {', '.join(sorted(names))} have "
            "several; select one recipe"
        )
    changed = {recipe.name: _redirected(recipe, request) for recipe in recipes}
    return replace(config, recipes=config.recipes | changed)


def _redirected(recipe: Recipe, request: BuildRequest) -> Recipe:
    table = recipe.source
    if request.source:
        kind = "path" if request.source.is_dir() else "sdist"
        place = dict.fromkeys((*SOURCE_KINDS, "ref")) | {kind: str(request.source.resolve())}
        table = table.replace(**place)
    if request.ref:
        table = sources.at_ref(table, recipe.path, request.ref)
    return replace(recipe, other_source=table)


def _needs_the_store(coordinator: Coordinator, matrix: Matrix) -> bool:
    """Only workers on other machines do; a build on this one writes nothing to the store."""
    names = {pool_name(coordinator.pools, c.id, c.target_id) for c in matrix.cells.values()}
    for test in (cell.settings.test for cell in matrix.cells.values()):
        names |= {test.device_pool, *(also.pool for also in test.also)}
    return any(coordinator.pools[name].can.remote for name in names if name)


def _collect(store: Store, night: Night, out: Path) -> None:
    for record in night.records.values():
        if record.wheel:
            store.download(record.wheel.key, out / record.wheel.filename)
        results = record.made.further_tests if record.made else ()
        if record.attempts and (
            record.state in BROKEN or any(test.result != "passed" for test in results)
        ):
            file = log_file(out, record.id)
            file.parent.mkdir(parents=True, exist_ok=True)
            with file.open("wb") as copy:
                for key in log_keys(store, record.attempts[-1].staging):
                    with suppress(MissingKeyError):
                        copy.writelines(store.stream(key))
