"""`nightwheel prune`."""

from collections.abc import Iterator
from dataclasses import asdict
from datetime import timedelta

from orchestrator.cli import options
from orchestrator.cli.context import Context, with_context
from orchestrator.cli.options import date, duration, option, switch
from orchestrator.cli.output import insist, print_result
from orchestrator.index.retention.housekeeping import trim_compiler_cache
from orchestrator.index.retention.prune import Pruned, prune
from orchestrator.model.base import format_duration, now
from orchestrator.model.run_id import RunId
from orchestrator.model.site import RetentionSettings, parse_age
from orchestrator.plan.sites import require_same_site
from orchestrator.text.words import counted, size


@with_context
def command(
    context: Context,
    given: RunId | None = date("Count ages as if this were today."),
    dry_run: bool = options.DRY_RUN,
    max_age: float | None = option("--max-age TIME", "Expire older wheels.", parse=parse_age),
    max_nights: int | None = option("--max-nights N", "Nights to keep of each project.", min=1),
    grace: float | None = duration("--grace", "The time between unlisting and deleting."),
    max_deletions: int | None = option(
        "--max-deletions N", "The most wheels to unlist, and to delete.", min=0
    ),
    force: bool = switch("--force", "Accept a date after tomorrow."),
    taken_in: bool = switch("--taken-in", "Also expire nightlies from `publish --from-index`."),
    as_json: bool = options.JSON,
) -> None:
    """An expired wheel is unlisted first, and deleted later. Flags override `[retention]`."""
    today = given.day if given else now().date()
    if today > now().date() + timedelta(days=1) and not (force or dry_run):
        why = f"--date {today} is after tomorrow, so wheels would expire early"
        insist(why, f"Prune as on {today}?")
    flags = {
        "max_age": max_age,
        "grace": grace,
        "max_nights": max_nights,
        "max_deletions": max_deletions,
    }
    changes = {name: value for name, value in flags.items() if value is not None}
    settings = context.retention.replace(**changes)
    if config := context.config_if_sound:
        require_same_site(context.store, config)
    withdraw = context.coordinator.reporter.refresh_for
    pruned = prune(
        context.store, settings, today=today, dry_run=dry_run, taken_in=taken_in, withdraw=withdraw
    )
    for archive in trim_compiler_cache(context.store, context.site.compiler_cache, dry_run=dry_run):
        pruned.cleared.append(archive.key)
        pruned.freed_bytes += archive.size
    if not dry_run:
        withdraw(pruned.gone)
    document = {"date": today, "dry_run": dry_run, **asdict(pruned)}
    print_result(as_json, document, _lines(pruned, settings, dry_run))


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
