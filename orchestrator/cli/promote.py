"""`nightwheel promote`."""

import typer

from orchestrator.cli import working
from orchestrator.cli.context import Context
from orchestrator.cli.options import (
    DEFAULT_RECIPES,
    DryRunOption,
    JsonOption,
    RecipesOption,
    StoreOption,
    VersionsArgument,
)
from orchestrator.cli.output import print_json
from orchestrator.index.catalog.document import File
from orchestrator.index.catalog.lookup import index_url
from orchestrator.model.accelerator import CPU
from orchestrator.model.channels import RELEASE
from orchestrator.night.upkeep.promotion import promote


def command(
    versions: VersionsArgument,
    reason: working.ReasonOption = "",
    dry_run: DryRunOption = False,
    recipes: RecipesOption = DEFAULT_RECIPES,
    store: StoreOption = None,
    as_json: JsonOption = False,
) -> None:
    """List in `release` the very files that `test` has of these versions; run `after-promote`.

    It is safe to repeat. Exits 1 if a required target is not in `test`.
    """
    context = Context(recipes, store)
    files = promote(working.coordinator_of(context), versions, reason, dry_run=dry_run)
    wheels = (file for file in files if not file.is_sdist)
    variants = sorted({variant for file in wheels for variant in file.variants or [str(CPU)]})
    urls = [index_url(context.store, context.site.public_url, RELEASE, v) for v in variants]
    if as_json:
        print_json({"dry_run": dry_run, "files": [*map(_json, files)], "indexes": urls})
        return
    for file in files:
        typer.echo(f"{'would promote' if dry_run else 'promoted'} {file.filename}")
    for url in urls:
        typer.echo(f"Index: {url}")


def _json(file: File) -> dict[str, object]:
    note = file.promoted.model_dump(mode="json") if file.promoted else None
    return {"file": file.filename, "sha256": file.sha256, "promoted": note}
