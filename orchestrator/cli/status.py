"""`nightwheel status`: show a night."""

from dataclasses import asdict
from datetime import date
from pathlib import Path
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
    parse_date,
    parsed,
)
from orchestrator.cli.output import print_json
from orchestrator.errors import RefusedError, UsageError
from orchestrator.model.base import format_duration, now, parse_duration
from orchestrator.model.night import Night
from orchestrator.night.owner import is_held
from orchestrator.report.archive import read_history
from orchestrator.report.digest import Digest
from orchestrator.report.pools import PoolLoad, pool_loads
from orchestrator.report.staleness import Staleness, staleness
from orchestrator.report.summary import digest_json
from orchestrator.report.words import counted, some
from orchestrator.store import nights
from orchestrator.store.base import Store

_MOST = 20


def command(
    recipes: RecipesOption = DEFAULT_RECIPES,
    store: StoreOption = None,
    day: DateOption = None,
    max_age: Annotated[
        str | None,
        typer.Option(
            metavar="2d",
            help="Exit 1 only if no night ran, or a required target got no wheel, in this time.",
        ),
    ] = None,
    alert: Annotated[
        bool, typer.Option("--alert", help="Also tell the site's alert URLs what has changed.")
    ] = False,
    as_json: JsonOption = False,
) -> None:
    """Show a night; the latest one without --date.

    Exits 1 if a required job is broken or no night ran.
    """
    wanted = parse_date(day)
    limit = parsed("--max-age", parse_duration, max_age) if max_age is not None else None
    context = Context(recipes, store)
    if alert and not context.site.alerts.urls:
        raise UsageError("--alert: the site file has no `urls` under [alerts]")
    if alert and wanted:
        raise UsageError("--alert is about the latest night; leave out --date")
    night = _read(context.store, wanted, as_json)
    digest = Digest(night, read_history(context.store, night), is_held)
    stale = staleness(digest, limit, now()) if limit is not None else None
    _show(digest, pool_loads(digest, context.site.pools), stale, recipes, store, as_json)
    if alert:
        _alert(context, digest, stale)
    if (not stale.fresh) if stale else digest.health == "broken":
        raise typer.Exit(1)


def _read(store: Store, wanted: date | None, as_json: bool) -> Night:
    dates = nights.dates(store)
    chosen = wanted or max(dates, default=None)
    if chosen and (night := nights.read_night(store, chosen)):
        return night
    if as_json:
        print_json({"night": wanted, "jobs": []})
    if dates:
        raise RefusedError(f"no night ran on {wanted}; the newest are {some(dates[::-1], 3)}")
    raise RefusedError(f"no night has run in {store.location}; `nightwheel run` starts one")


def _alert(context: Context, digest: Digest, stale: Staleness | None) -> None:
    from orchestrator.report.alerts import send_alerts
    from orchestrator.report.settings import ReportSettings

    site = context.site
    settings = ReportSettings(
        public_url=site.public_url, dashboard=site.dashboard, alerts=site.alerts
    )
    stale = stale or staleness(digest, site.alerts.stale_after, now())
    send_alerts(context.store, settings, digest, stale)


def _show(
    digest: Digest,
    loads: list[PoolLoad],
    stale: Staleness | None,
    recipes: Path,
    store: str | None,
    as_json: bool,
) -> None:
    flags = copy_flags(recipes, store)
    if as_json:
        document = digest_json(digest, flags) | {"pools": [asdict(load) for load in loads]}
        if stale:
            document |= {"fresh": stale.fresh, "stale": [row.id for row in stale.rows]}
        print_json(document)
        return
    print_digest(digest, flags)
    for load in loads:
        if load.running or load.waiting or load.engine != "local":
            typer.echo(digest.clean(_pool_line(load)))
    if stale:
        typer.echo(digest.clean("\n".join(_age_lines(digest, stale))))


def _pool_line(load: PoolLoad) -> str:
    running = f"{len(load.running)} running" + f" ({some(load.running, 3)})" * bool(load.running)
    return f"Pool {load.name} ({load.engine}): {running}, {len(load.waiting)} waiting"


def _age_lines(digest: Digest, stale: Staleness) -> list[str]:
    limit = format_duration(stale.limit)
    if stale.fresh:
        return [f"Fresh: every required target has a wheel from the last {limit}."]
    lines = []
    if stale.silent:
        age = format_duration(stale.silence)
        lines.append(f"Stale: no night ran in the last {limit}; {digest.night} is {age} old.")
    if stale.rows:
        lines.append(
            f"Stale: {counted(len(stale.rows), 'required target')} got no wheel in {limit}:"
        )
    for row in stale.rows[:_MOST]:
        good = f"last good on {row.last_good.night}" if row.last_good else "never good"
        lines.append(f"  {row.id} ({good})")
    return lines + [f"  and {len(stale.rows) - _MOST} more"] * (len(stale.rows) > _MOST)
