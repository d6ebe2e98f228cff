"""`nightwheel status`: show a night."""

from collections.abc import Iterator, Mapping
from dataclasses import asdict, replace
from typing import Annotated

import typer

from orchestrator.cli.context import Context
from orchestrator.cli.night_view import copy_flags, print_digest
from orchestrator.cli.options import (
    DEFAULT_RECIPES,
    DateOption,
    JsonOption,
    RecipesOption,
    StoreOption,
    parse_run_id,
    parsed,
)
from orchestrator.cli.output import print_json
from orchestrator.errors import NightwheelError, RefusedError, UsageError
from orchestrator.model.base import format_duration, now, parse_duration
from orchestrator.model.night import Night
from orchestrator.model.run_id import RunId, latest
from orchestrator.model.site import AlertSettings, PoolSettings
from orchestrator.night.records.leases import is_held
from orchestrator.night.scheduling.fleet import census
from orchestrator.report.alerts.faults import alerting
from orchestrator.report.analysis.digest import Digest, read_digest
from orchestrator.report.analysis.pools import PoolLoad, pool_loads
from orchestrator.report.analysis.staleness import Staleness, staleness
from orchestrator.report.markdown import markdown
from orchestrator.report.settings import ReportSettings
from orchestrator.report.summary import Json, digest_json
from orchestrator.store import nights
from orchestrator.store.base import Store
from orchestrator.text.words import counted, some

_MOST = 20

MaxAgeOption = Annotated[
    str | None,
    typer.Option(
        metavar="2d",
        help="Exit 1 only if, in this time, no night ran or a required target got no wheel.",
    ),
]
AlertOption = Annotated[
    bool, typer.Option("--alert", help="Also tell the site's alert URLs what has changed.")
]
MarkdownOption = Annotated[bool, typer.Option("--markdown", help="Print the Markdown summary.")]


def command(
    recipes: RecipesOption = DEFAULT_RECIPES,
    store: StoreOption = None,
    day: DateOption = None,
    max_age: MaxAgeOption = None,
    alert: AlertOption = False,
    as_json: JsonOption = False,
    as_markdown: MarkdownOption = False,
) -> None:
    """Show a night: the latest, without --date.

    Exits 1 if a required job is broken or no night ran.
    """
    wanted = parse_run_id(day)
    limit = parsed("--max-age", parse_duration, max_age) if max_age is not None else None
    context = Context(recipes, store)
    site = context.site
    settings = ReportSettings(
        public_url=site.public_url, dashboard=site.dashboard, alerts=site.alerts
    )
    if as_json and as_markdown:
        raise UsageError("choose one of --json and --markdown")
    if alert and (wanted or not site.alerts.urls):
        raise UsageError(
            "--alert needs `urls` under [alerts] in the site file, and takes no --date"
        )

    with alerting("status", site.alerts if alert else AlertSettings(), site.dashboard.title):
        night = _read(context.store, wanted, as_json)
        digest = read_digest(context.store, night, is_held=is_held)
    gone = [row.id for row in digest.rows.values() if row.condition.withdrawn]
    loads = [] if as_markdown else _loads(context, digest)
    stale = staleness(digest, limit, now()) if limit is not None else None
    if as_json:
        print_json(digest_json(digest, copy_flags(recipes, store)) | _more_json(loads, stale, gone))
    elif as_markdown:
        typer.echo(markdown(digest, settings), nl=False)
    else:
        print_digest(digest, copy_flags(recipes, store))
        for line in (
            *_pool_lines(loads, site.pools),
            *(_age_lines(digest, stale) if stale else ()),
        ):
            typer.echo(digest.clean(line))
    if alert:
        from orchestrator.report.alerts.outbox import send_alerts

        age = stale or staleness(digest, site.alerts.stale_after, now())
        send_alerts(context.store, settings, digest, age)
    if (
        (not stale.fresh)
        if stale
        else digest.health == "broken" or (digest.health == "pruned" and not wanted)
    ):
        raise typer.Exit(1)


def _read(store: Store, wanted: RunId | None, as_json: bool) -> Night:
    dates = nights.run_ids(store, None if wanted else "nightly")
    chosen = wanted or latest(dates)
    if chosen and (night := nights.read_night(store, chosen)):
        return night
    if as_json:
        print_json({"night": wanted, "jobs": []})
    if dates:
        raise RefusedError(f"no night ran on {wanted}; the newest are {some(dates[::-1], 3)}")
    raise RefusedError(f"no night has run in {store.location}; `nightwheel run` starts one")


def _loads(context: Context, digest: Digest) -> list[PoolLoad]:
    """Temporal knows better than the records where a job is, but `status` must work without it."""
    pools = context.site.pools
    loads = pool_loads(digest, pools)
    try:
        counts = census(pools, context.store, (row.record for row in digest.rows.values()))
    except NightwheelError as error:
        counted_pools = {name for name, pool in pools.items() if pool.can.has_workers}
        return [replace(p, error=str(error)) if p.name in counted_pools else p for p in loads]
    placed = {job_id for count in counts.values() for job_id in count.jobs}
    return [
        load.with_workers(count.workers, count.queued) if (count := counts.get(load.name)) else load
        for load in (load.without(placed) for load in loads)
    ]


def _more_json(loads: list[PoolLoad], stale: Staleness | None, withdrawn: list[str]) -> Json:
    age = {"fresh": stale.fresh, "stale": [row.id for row in stale.rows]} if stale else {}
    return {"pools": [asdict(load) for load in loads], "withdrawn": withdrawn, **age}


def _pool_lines(loads: list[PoolLoad], pools: Mapping[str, PoolSettings]) -> Iterator[str]:
    for load in loads:
        if load.running or load.waiting or pools[load.name].can.remote:
            yield f"Pool {load.name} ({load.engine}): {', '.join(_pool_facts(load))}"
        for worker in load.workers or ():
            yield f"  {worker.name}: {some(worker.jobs, 3) if worker.jobs else 'idle'}"


def _pool_facts(load: PoolLoad) -> Iterator[str]:
    named = load.running and not load.workers
    yield f"{len(load.running)} running" + (f" ({some(load.running, 3)})" if named else "")
    yield f"{len(load.waiting)} waiting"
    if load.error:
        yield f"workers unknown: {load.error}"
    elif load.workers is not None:
        yield counted(len(load.workers), "worker")


def _age_lines(digest: Digest, stale: Staleness) -> Iterator[str]:
    limit = format_duration(stale.limit)
    if stale.fresh:
        yield f"Fresh: no required target has gone {limit} without a wheel."
    if stale.silent:
        age = format_duration(stale.silence)
        yield f"Stale: no night ran in the last {limit}; {digest.night} is {age} old."
    if stale.rows:
        yield f"Stale: {counted(len(stale.rows), 'required target')} got no wheel in {limit}:"
    for row in stale.rows[:_MOST]:
        good = f"last good on {row.last_good.night}" if row.last_good else "never good"
        yield f"  {row.id} ({good})"
    if len(stale.rows) > _MOST:
        yield f"  and {len(stale.rows) - _MOST} more"
