"""`nightwheel promote`."""

from pathlib import Path

from orchestrator.cli import options
from orchestrator.cli.context import Context, with_context
from orchestrator.cli.options import option, switch
from orchestrator.cli.output import print_result
from orchestrator.config.load import Config
from orchestrator.errors import ConfigError, UsageError
from orchestrator.index.catalog import File
from orchestrator.index.draft import read_action
from orchestrator.index.lookup import index_url
from orchestrator.model.accelerator import CPU
from orchestrator.model.channels import RELEASE
from orchestrator.runs.promotion import PromoteRequest, promote
from orchestrator.store.base import Store


@with_context
def command(
    context: Context,
    versions: list[str] = options.VERSIONS,
    reason: str = options.REASON,
    force: bool = switch("--force", "Accept untested wheels, a moved tag, or a lone sdist."),
    out: Path | None = option("--out DIR", "Also write the files for the public index here."),
    dry_run: bool = options.DRY_RUN,
    as_json: bool = options.JSON,
) -> None:
    """Then runs `after-promote`. It builds nothing, and is safe to repeat.

    Exits 1 if a required target is untested or not in `test`, a tag names another commit, or the
    public index would refuse a file that is meant for it.
    """
    request = PromoteRequest(
        versions=versions, reason=reason, out=out, force=force, dry_run=dry_run
    )
    files, before, public = promote(context.coordinator, _recipes(context, force), request)
    wheels = (file for file in files if not file.is_sdist)
    variants = sorted({variant for file in wheels for variant in file.variants or [str(CPU)]})
    urls = [index_url(context.store, context.site.public_url, RELEASE, v) for v in variants]
    promoted = [_json(context.store, file) for file in files] if as_json else []
    verb = "would promote" if dry_run else "promoted"
    lines = [f"{'already promoted' if f.filename in before else verb} {f.filename}" for f in files]
    lines += [f"Index: {url}" for url in urls]
    lines += [f"{'would write' if dry_run else 'wrote'} {out / name}" for name in public if out]
    document = {"dry_run": dry_run, "files": promoted, "indexes": urls, "public": public}
    print_result(as_json, document, lines)


def _recipes(context: Context, force: bool) -> Config | None:
    """They lead to the tags, and a promotion cannot be undone, so only `force` does without."""
    try:
        return context.config
    except UsageError as error:
        if force:
            return None
        if isinstance(error, ConfigError):
            raise
        raise UsageError(
            "promote needs the recipes, to check that no tag has moved; "
            "name their folder with --recipes, or give --force"
        ) from None


def _json(store: Store, file: File) -> dict[str, object]:
    note = file.promoted and read_action(store, file.promoted).model_dump(mode="json")
    return {"file": file.filename, "sha256": file.sha256, "promoted": note}
