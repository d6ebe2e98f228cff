"""`nightwheel publish`."""

from collections.abc import Callable, Iterator
from contextlib import suppress
from dataclasses import asdict
from functools import cache
from pathlib import Path
from typing import Literal

import typer
from packaging.utils import canonicalize_name

from orchestrator.cli import options
from orchestrator.cli.context import Context, with_context
from orchestrator.cli.options import argument, option, repeated
from orchestrator.cli.output import print_result
from orchestrator.cli.wheels import ALLOW_LIBRARY, WAIVE, finding_lines, waivers, wheels_at
from orchestrator.errors import RefusedError, UsageError
from orchestrator.index import tags
from orchestrator.index.imports import ImportOptions, import_wheels, variants_in
from orchestrator.index.lookup import index_url
from orchestrator.index.publish import Listing
from orchestrator.model.accelerator import CPU, Variant
from orchestrator.model.settings import VerifySettings
from orchestrator.model.target import SDIST_SUFFIX, Target
from orchestrator.store import runs
from orchestrator.text.words import counted
from orchestrator.verify.expectations import Expectations
from orchestrator.verify.wheel import Report


@with_context
def command(
    context: Context,
    wheels: list[Path] | None = argument("WHEEL...", "Wheels, sdists, or folders of them.", None),
    from_index: str | None = option("--from-index URL", "Copy all that this simple index lists."),
    project: list[str] = repeated("--project NAME", "Copy only this project of that index."),
    channel: Literal["nightly", "test", "release"] = option(
        "--channel", "Where to list versions without `.dev`.", "nightly"
    ),
    variant: list[Variant] = repeated(
        "--variant V", "List them in this variant, whatever their label.", parse=Variant.parse
    ),
    external: list[str] = repeated("--external NAME", "A pinned project on another index."),
    allow_library: list[str] = ALLOW_LIBRARY,
    waive: list[str] = WAIVE,
    reason: str = options.reason("Shown on files that a higher build number replaces."),
    as_json: bool = options.JSON,
) -> None:
    """Verifies each first. Exits 1 if one is refused."""
    if bool(wheels) == bool(from_index) or (project and not from_index):
        raise UsageError("give either wheels, or --from-index with any --project")
    settings = VerifySettings(allow_libraries=tuple(allow_library), waive=waivers(waive))
    options = ImportOptions(
        variants=variant,
        external={canonicalize_name(name.strip()) for name in external},
        reason=reason,
        channel=channel,
        expectations=_expectations(context, settings),
    )
    if from_index:
        _take_in(context, from_index, project, options, as_json)
        return
    paths, public_url = wheels_at(wheels or [], at_any_depth=True), context.site.public_url
    results = import_wheels(context.store, paths, options)
    listed = {
        path: report
        for path, (report, listing) in zip(paths, results, strict=True)
        if not listing.refusal and not report.file.endswith(SDIST_SUFFIX)
    }
    variants = sorted({v for report in listed.values() for v in _variants(report, options)})
    urls = [index_url(context.store, public_url, channel, each) for each in variants]
    lines = [line for result in results for line in _lines(*result)]
    lines += [f"Index: {url}" for url in urls]
    document = {"wheels": [_json(*result) for result in results], "indexes": urls}
    print_result(as_json, document, lines)
    if new := [report.file for report, listing in results if listing.new]:
        context.coordinator.reporter.refresh_for(new)
    if after_publish := context.site.after_publish:
        from orchestrator.runs.publishing.after_publish import Hook, hand_over

        hand_over(Hook(after_publish), list({path.name: path for path in listed}.values()))
    if any(listing.refusal for _, listing in results):
        raise typer.Exit(RefusedError.exit_code)


def _expectations(context: Context, flags: VerifySettings) -> Callable[[str], Expectations]:
    """The flags' exceptions, and those of the wheel's recipe or else of the site's defaults."""
    config, defaults = context.config_if_sound, context.site.defaults.verify or VerifySettings()
    recipes = dict(config.recipes) if config else {}
    by_project = {str(canonicalize_name(name)): recipe for name, recipe in recipes.items()}
    # Only a plan knows the project of a recipe that is named otherwise.
    for run_id in runs.run_ids(context.store)[-1:] if recipes else ():
        plan = runs.unless_damaged(runs.read_plan, context.store, run_id)
        jobs = (job for job in (plan.jobs if plan else ()) if job.recipe in recipes)
        by_project |= {job.project: recipes[job.recipe] for job in jobs}

    @cache
    def settings(
        project: str, places: frozenset[tags.PythonPlatform], variant: Variant
    ) -> VerifySettings:
        for place in sorted(places, reverse=True) if project in by_project else ():
            with suppress(ValueError):
                target = Target.parse("-".join((*place, str(variant))))
                return by_project[project].resolve(target).settings.verify
        return defaults

    def expected(filename: str) -> Expectations:
        own = defaults
        with suppress(ValueError):
            name = tags.parse(filename)
            [variant] = variants_in(name.version) or [CPU]
            own = settings(name.project, tags.places(name.tags), variant)
        allowed, waived = own.allow_libraries + flags.allow_libraries, own.waive + flags.waive
        return Expectations(settings=flags.replace(allow_libraries=allowed, waive=waived))

    return expected


def _take_in(
    context: Context, url: str, projects: list[str], options: ImportOptions, as_json: bool
) -> None:
    from orchestrator.runs.adoption import take_in_index

    taken = take_in_index(context.store, url, projects, options)
    root = context.site.public_url
    urls = [index_url(context.store, root, options.channel, each) for each in taken.variants]
    lines = [
        *(f"{name}: listed, and marked as rejected: {why}" for name, why in taken.rejected.items()),
        *(f"{name}: refused: {why}" for name, why in taken.refused.items()),
        *(f"{key} stays as it is, since it lists more; take that in too" for key in taken.foreign),
        f"Took in {counted(taken.new, 'file')} of {counted(taken.projects, 'project')}; "
        f"{taken.known} were here already, and {len(taken.refused)} were refused.",
        *(f"Index: {url}" for url in urls),
    ]
    print_result(as_json, {**asdict(taken), "indexes": urls}, lines)
    if taken.refused:
        raise typer.Exit(RefusedError.exit_code)


def _variants(report: Report, options: ImportOptions) -> list[Variant]:
    return list(options.variants or variants_in(tags.parse(report.file).version) or [CPU])


def _state(listing: Listing) -> str:
    return "refused" if listing.refusal else "published" if listing.new else "already published"


def _json(report: Report, listing: Listing) -> dict[str, object]:
    return {
        "file": report.file,
        "ok": not listing.refusal,
        "state": _state(listing),
        "reason": listing.refusal or "",
        "sha256": report.sha256,
        "findings": list(map(asdict, listing.findings)),
    }


def _lines(report: Report, listing: Listing) -> Iterator[str]:
    yield ": ".join(filter(None, [report.file, _state(listing), listing.refusal]))
    yield from finding_lines(listing.findings)
    if report.file.endswith(SDIST_SUFFIX) and not listing.refusal:
        yield "  An sdist is shown in `complete`, while a night has made its version complete."
    if listing.unmet:
        yield "  If that nightly comes from another index, name its project with --external."
