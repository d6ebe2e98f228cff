"""Trials: jobs that the site's pools build outside any run, and that are never published.

`build` tries recipes or a pull request, and leaves the wheels in a folder.
"""

import uuid
from collections.abc import Iterable, Iterator, Sequence
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import dataclass, replace
from pathlib import Path

from orchestrator.config.layers import SOURCE_KINDS, Recipe
from orchestrator.config.load import Config
from orchestrator.errors import UsageError
from orchestrator.model.base import now
from orchestrator.model.plan import Plan, Run
from orchestrator.model.record import BROKEN, JobRecord
from orchestrator.model.run_id import RunId
from orchestrator.model.selector import select
from orchestrator.model.site import pool_name
from orchestrator.plan.matrix import Matrix, expand
from orchestrator.plan.past import Past
from orchestrator.plan.planner import Planner
from orchestrator.plan.sources.fetching import scratch_folder
from orchestrator.plan.sources.origins import at_ref
from orchestrator.plan.sources.reader import SourceReader
from orchestrator.runner.builders.shared_cache import lend_archives
from orchestrator.runs.cancel import abandon_attempts
from orchestrator.runs.coordinator import Coordinator, OpenRun, RunResult, Scope
from orchestrator.runs.records.ledger import Ledger
from orchestrator.runs.scheduling.graph import Graph
from orchestrator.runs.scheduling.scheduler import schedule
from orchestrator.store import documents, layout
from orchestrator.store.attempts import log_keys
from orchestrator.store.base import MissingKeyError, Store, delete_below
from orchestrator.store.location import open_store


@contextmanager
def trial(
    coordinator: Coordinator,
    plan: Plan,
    job_ids: list[str],
    *,
    given: Iterable[JobRecord] = (),
    profile: str | None = None,
) -> Iterator[Run]:
    """Build the jobs, and yield the result. Its files last as long as the context.

    `given` are needs that are already built.
    """
    with scratch_folder() as scratch:
        ledger = Ledger(open_store(str(scratch)), plan.night)
        for record in given:
            documents.write(ledger.store, layout.record(plan.night, record.id), record)
        ledger.refresh()
        run = OpenRun(
            coordinator=coordinator,
            plan=plan.replace(revisions=()),  # an open respin would put its own source first
            ledger=ledger,
            past=Past(None, plan.night),
            trial=f"trial-{uuid.uuid4().hex[:12]}",
            profile=profile,
        )
        try:
            schedule(run, Scope(job_ids=job_ids, publish=False))
            yield run.view()
        finally:
            records = [ledger[job_id] for job_id in job_ids]
            abandon_attempts(coordinator, records)
            for attempt in (attempt for record in records for attempt in record.attempts):
                delete_below(coordinator.store, attempt.staging)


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
    """The file that gets a job's log, if the job or one of its further tests fails."""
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
            scratch = stack.enter_context(scratch_folder())
            coordinator = replace(coordinator, store=open_store(str(scratch)))
        run_id = RunId(now().date())
        reader = SourceReader(
            store=coordinator.store, night=run_id, without=(request.out,), is_trial=True
        )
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
        with trial(coordinator, plan, graph.with_needs(chosen), profile=request.profile) as run:
            _collect(coordinator.store, run, request.out)
    return RunResult(run, chosen)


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
    recipe = replace(recipe, other_source=table)
    return at_ref(recipe, request.ref) if request.ref else recipe


def _needs_the_store(coordinator: Coordinator, matrix: Matrix) -> bool:
    """Whether a job or test goes to another machine, which gets it through the site's store."""
    names = {pool_name(coordinator.pools, c.id, c.target_id) for c in matrix.cells.values()}
    for test in (cell.settings.test for cell in matrix.cells.values()):
        names |= {step.pool for step in test.also}
    return any(coordinator.pools[name].can.remote for name in names if name)


def _collect(store: Store, run: Run, out: Path) -> None:
    for record in run.records.values():
        for wheel in record.wheel.files if record.wheel else ():
            store.download(wheel.key, out / wheel.filename)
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
