"""`nightwheel fsck`: compare catalog, files and pages."""

from dataclasses import asdict
from typing import Annotated

import typer

from orchestrator.cli.context import Context
from orchestrator.cli.options import DEFAULT_RECIPES, JsonOption, RecipesOption, StoreOption
from orchestrator.cli.output import print_json
from orchestrator.config.site import public_address
from orchestrator.errors import UsageError
from orchestrator.index.fsck.check import Checked, fsck
from orchestrator.night.coordinator import Coordinator
from orchestrator.night.publishing.site_keys import trusted_keys
from orchestrator.night.upkeep.damage import NIGHT_KINDS
from orchestrator.store import layout, nights
from orchestrator.text.words import counted


def command(
    recipes: RecipesOption = DEFAULT_RECIPES,
    store: StoreOption = None,
    repair: Annotated[
        bool, typer.Option("--repair", help="Mend what is damaged, lost or out of date.")
    ] = False,
    quick: Annotated[
        bool, typer.Option("--quick", help="Compare the sizes of files; do not read them.")
    ] = False,
    public_url: Annotated[
        str | None, typer.Option(metavar="URL", help="Read here as a user. Default: the site's.")
    ] = None,
    as_json: JsonOption = False,
) -> None:
    """Compare catalog, files and pages, also as users see them, and read every document.

    Exits 1 if an error remains.
    """
    try:
        public_url = public_url and public_address(public_url)
    except ValueError as error:
        raise UsageError(f"--public-url: {error}") from None
    context = Context(recipes, store)
    public_url = public_url or context.site.public_url
    checked = fsck(
        context.store,
        repair=repair,
        quick=quick,
        public_url=public_url,
        others=NIGHT_KINDS,
        keys=trusted_keys(context.site.provenance) if context.site.provenance else (),
    )
    if any(problem.repaired for problem in checked.problems) or (
        repair and not context.store.stat(f"{layout.STATUS}index.html")
    ):
        coordinator = Coordinator(store=context.store, site=context.site)
        coordinator.reporter.refresh(nights.run_ids(context.store, None))
    if as_json:
        print_json({"ok": checked.ok, **asdict(checked)})
    else:
        for problem in checked.problems:
            label = "repaired" if problem.repaired else problem.severity
            typer.echo(f"{label} [{problem.kind}] {problem.key}: {problem.message}")
        typer.echo(_summary(checked, context.store.location, repair))
    if not checked.ok:
        raise typer.Exit(1)


def _summary(checked: Checked, location: str, repaired: bool) -> str:
    scope = f"{counted(checked.files, 'file')} of {counted(checked.projects, 'project')}"
    if checked.ok and not checked.projects:
        return f"Nothing is published in {location}. Is that the store that you mean?"
    if checked.ok:
        return f"Sound: {scope} in {location}."
    mendable = not repaired and any(error.kind != "public" for error in checked.errors)
    hint = " `nightwheel fsck --repair` mends what it can." * mendable
    return f"{counted(len(checked.errors), 'error')} among {scope} in {location}.{hint}"
