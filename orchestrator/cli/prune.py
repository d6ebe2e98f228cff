"""`nightwheel prune`: remove what retention no longer keeps."""

from collections.abc import Iterator
from dataclasses import asdict
from typing import Annotated

import typer

from orchestrator.cli.context import Context
from orchestrator.cli.options import (
    DEFAULT_RECIPES,
    DryRunOption,
    JsonOption,
    RecipesOption,
    StoreOption,
    parse_run_id,
    parsed,
)
from orchestrator.cli.output import print_json
from orchestrator.index.retention import compiler_cache
from orchestrator.index.retention.prune import Pruned, prune
from orchestrator.model.base import format_duration, now, parse_duration
from orchestrator.model.site import RetentionSettings, parse_age
from orchestrator.night.coordinator import Coordinator
from orchestrator.plan.sites import require_same_site
from orchestrator.text.words import counted, size


def command(
    recipes: RecipesOption = DEFAULT_RECIPES,
    store: StoreOption = None,
    day: Annotated[
        str | None, typer.Option("--date", metavar="YYYY-MM-DD", help="Stands in for today.")
    ] = None,
    dry_run: DryRunOption = False,
    max_age: Annotated[
        str | None, typer.Option(metavar="60d", help="Remove the wheels of older nights.")
    ] = None,
    max_nights: Annotated[
        int | None, typer.Option(metavar="N", min=1, help="Keep so many nights of each project.")
    ] = None,
    grace: Annotated[
        str | None, typer.Option(metavar="1d", help="The time from unlisting to deleting.")
    ] = None,
    max_deletions: Annotated[
        int | None, typer.Option(metavar="N", min=0, help="Unlist, and delete, no more wheels.")
    ] = None,
    as_json: JsonOption = False,
) -> None:
    """Unlist expired wheels, delete those whose grace is over, and clear what old nights left.

    The flags override the site file's [retention] table.
    """
    today = given.day if (given := parse_run_id(day)) else now().date()
    flags = {
        "max_age": None if max_age is None else parsed("--max-age", parse_age, max_age),
        "grace": None if grace is None else parsed("--grace", parse_duration, grace),
        "max_nights": max_nights,
        "max_deletions": max_deletions,
    }
    context = Context(recipes, store)
    changes = {name: value for name, value in flags.items() if value is not None}
    settings = (context.site.retention or RetentionSettings()).replace(**changes)
    if config := context.config_if_sound:
        require_same_site(context.store, config)
    pruned = prune(context.store, settings, today=today, dry_run=dry_run)
    for archive in compiler_cache.trim(context.store, context.site.compiler_cache, dry_run=dry_run):
        pruned.cleared.append(archive.key)
        pruned.freed_bytes += archive.size
    if not dry_run:
        Coordinator(store=context.store, site=context.site).reporter.refresh_for(pruned.gone)
    if as_json:
        print_json({"date": today, "dry_run": dry_run, **asdict(pruned)})
    else:
        typer.echo("\n".join(_lines(pruned, settings, dry_run)))


def _lines(pruned: Pruned, settings: RetentionSettings, dry_run: bool) -> Iterator[str]:
    unlisted, deleted, cleared = (
        ("would unlist", "would delete", "would clear")
        if dry_run
        else ("unlisted", "deleted", "cleared")
    )
    yield from (f"kept {name}: {reason}" for name, reason in pruned.kept.items())
    yield from (f"{unlisted} {name}" for name in pruned.unlisted)
    yield from (f"{deleted} {name}" for name in pruned.deleted)
    yield (
        f"{unlisted.capitalize()} {counted(len(pruned.unlisted), 'wheel')}, "
        f"{deleted} {len(pruned.deleted)}, "
        f"{cleared} {counted(len(pruned.cleared), 'working file')} "
        f"({size(pruned.freed_bytes)} in all)."
    )
    if pruned.waiting:
        waiting = counted(len(pruned.waiting), "wheel")
        stay = "Would stay" if dry_run else "Unlisted, and kept"
        yield f"{stay} for the grace of {format_duration(settings.grace)}: {waiting}."
    if pruned.postponed:
        yield (
            f"Left for the next prune by max-deletions = {settings.max_deletions}: "
            f"{counted(pruned.postponed, 'wheel')}."
        )
