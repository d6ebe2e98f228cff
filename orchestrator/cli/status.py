"""`nightwheel status`."""

from collections.abc import Iterator, Mapping
from dataclasses import asdict, dataclass, field

import typer

from orchestrator.cli import options
from orchestrator.cli.context import Context, with_context
from orchestrator.cli.options import duration, switch
from orchestrator.cli.output import print_json, require_one_format
from orchestrator.cli.run_view import print_overview
from orchestrator.errors import NightwheelError, RefusedError, UsageError
from orchestrator.model import purposes
from orchestrator.model.base import format_duration, now
from orchestrator.model.plan import Run
from orchestrator.model.run_id import RunId, latest
from orchestrator.model.site import PoolSettings, pool_name
from orchestrator.report.markdown import markdown
from orchestrator.report.overview import Overview, Staleness, read_overview, staleness
from orchestrator.report.settings import ReportSettings
from orchestrator.report.summary import Json, overview_json
from orchestrator.runs.records.leases import is_held
from orchestrator.runs.scheduling.routing import census
from orchestrator.runs.stranded import with_stranded
from orchestrator.store import runs
from orchestrator.store.base import Store
from orchestrator.text.words import counted, some

_MOST = 20


@with_context
def command(
    context: Context,
    wanted: RunId | None = options.RUN,
    limit: float | None = duration(
        "--max-age", "Exit 1 only if no night ran, or a required target got no wheel, in this time."
    ),
    alert: bool = switch("--alert", "Also send what has changed to the site's alert URLs."),
    as_json: bool = options.JSON,
    as_markdown: bool = options.MARKDOWN,
) -> None:
    """Exits 1 if a required job is broken or no night ran."""
    site = context.site
    settings = ReportSettings(
        public_url=site.public_url,
        dashboard=site.dashboard,
        alerts=site.alerts,
        third_party=site.links_to_other_indexes,
    )
    require_one_format(as_json, as_markdown)
    if alert and (wanted or not site.alerts.urls):
        raise UsageError(
            "--alert needs `urls` under [alerts] in the site file, and takes no --date"
        )

    with context.alerting("status", alert):
        run = _read(context.store, wanted, as_json)
        if limit is not None or alert:
            context.log_in_to_upstreams()
            run = with_stranded(context.store, run)
        overview = read_overview(context.store, run, is_held=is_held)
    loads = [] if as_markdown else _loads(context, overview)
    stale = staleness(overview, limit, now()) if limit is not None else None
    if as_json:
        print_json(overview_json(overview, context.flags) | _more_json(overview, loads, stale))
    elif as_markdown:
        typer.echo(markdown(overview, settings, context.store.url), nl=False)
    else:
        print_overview(overview, context.flags)
        for line in _pool_lines(loads, site.pools):
            typer.echo(overview.clean(line))
        for line in _age_lines(overview, stale) if stale else ():
            typer.echo(overview.clean(line))
    if alert:
        from orchestrator.report.alerts import send_alerts

        age = stale or staleness(overview, site.alerts.stale_after, now())
        send_alerts(context.store, settings, overview, age)
    is_red = overview.health == "broken" or (overview.health == "pruned" and not wanted)
    if not stale.fresh if stale else is_red:
        raise typer.Exit(1)


def _read(store: Store, wanted: RunId | None, as_json: bool) -> Run:
    dates = runs.run_ids(store, None if wanted else purposes.NIGHTLY)
    chosen = wanted or latest(dates)
    if chosen and (run := runs.read_run(store, chosen)):
        return run
    if as_json:
        print_json({"night": wanted, "jobs": []})
    if dates and chosen:
        raise RefusedError(runs.no_such_run(store, chosen))
    raise RefusedError(f"no night has run in {store.location}; `nightwheel run` starts one")


@dataclass
class PoolLoad:
    """What one pool has to do. `running` and `waiting` are job ids.

    Only a Temporal pool has `workers`, each with its `name` and `jobs`, or else the `error` for
    which they are not known.
    """

    name: str
    engine: str
    running: list[str] = field(default_factory=list)
    waiting: list[str] = field(default_factory=list)
    workers: list[Json] | None = None
    error: str | None = None


def _loads(context: Context, overview: Overview) -> list[PoolLoad]:
    """Each pool's jobs: as Temporal reports them and, where it does not, by the records.

    The two can differ, because a record says `running` as soon as its job is handed to the engine.
    A job whose coordinator is lost waits.
    """
    pools, rows = context.site.pools, overview.rows.values()
    loads = {name: PoolLoad(name, pool.engine) for name, pool in pools.items()}
    try:
        counts = census(pools, context.store, (row.record for row in rows))
    except NightwheelError as error:
        counts = {}
        for name, pool in pools.items():
            loads[name].error = str(error) if pool.can.uses_temporal else None
    placed = {job_id for count in counts.values() for job_id in count.jobs}
    for row in (row for row in rows if not row.job.served_by and row.id not in placed):
        names = row.id, row.job.target_id
        if row.look == "running" and row.record.attempts:
            name = row.record.attempts[-1].pool
            loads.setdefault(name, PoolLoad(name, "unknown")).running.append(row.id)
        elif row.look in ("pending", "lost"):
            own = row.record.queued_on or pool_name(pools, *names)
            for taker in loads.keys() & (row.record.awaits or [own]):
                loads[taker].waiting.append(row.id)
    for name, count in counts.items():
        load = loads[name]
        load.running += [job_id for jobs in count.workers.values() for job_id in jobs]
        load.waiting = [*count.queued, *load.waiting]
        load.workers = [{"name": worker, "jobs": jobs} for worker, jobs in count.workers.items()]
    return list(loads.values())


def _more_json(overview: Overview, loads: list[PoolLoad], stale: Staleness | None) -> Json:
    withdrawn = [row.id for row in overview.rows.values() if row.condition.withdrawn]
    age = {"fresh": stale.fresh, "stale": [row.id for row in stale.rows]} if stale else {}
    return {"pools": [asdict(load) for load in loads], "withdrawn": withdrawn, **age}


def _pool_lines(loads: list[PoolLoad], pools: Mapping[str, PoolSettings]) -> Iterator[str]:
    for load in loads:
        if load.running or load.waiting or pools[load.name].can.remote:
            yield f"Pool {load.name} ({load.engine}): {', '.join(_pool_facts(load))}"
        for worker in load.workers or ():
            yield f"  {worker['name']}: {some(worker['jobs'], 3) or 'idle'}"


def _pool_facts(load: PoolLoad) -> Iterator[str]:
    named = load.running and not load.workers
    yield f"{len(load.running)} running" + (f" ({some(load.running, 3)})" if named else "")
    yield f"{len(load.waiting)} waiting"
    if load.error:
        yield f"workers unknown: {load.error}"
    elif load.workers is not None:
        yield counted(len(load.workers), "worker")


def _age_lines(overview: Overview, stale: Staleness) -> Iterator[str]:
    limit = format_duration(stale.limit)
    if stale.fresh:
        yield f"Fresh: no required target has gone {limit} without a wheel."
    if stale.silent:
        age = format_duration(stale.silence)
        yield f"Stale: no night ran in the last {limit}; {overview.night} is {age} old."
    if stale.rows:
        yield f"Stale: {counted(len(stale.rows), 'required target')} got no wheel in {limit}:"
    for row in stale.rows[:_MOST]:
        good = f"last good on {row.last_good.night}" if row.last_good else "never good"
        yield f"  {row.id} ({good})"
    if len(stale.rows) > _MOST:
        yield f"  and {len(stale.rows) - _MOST} more"
