"""`nightwheel yank`: yank a file, or undo that."""

from typing import Annotated
from urllib.parse import unquote

import typer

from orchestrator.cli.context import Context
from orchestrator.cli.options import DEFAULT_RECIPES, JsonOption, RecipesOption, StoreOption
from orchestrator.cli.output import print_json
from orchestrator.index.publishing.yank import undo_yank, yank


def command(
    file: Annotated[str, typer.Argument(metavar="FILE", help="A wheel's name, path or URL.")],
    recipes: RecipesOption = DEFAULT_RECIPES,
    store: StoreOption = None,
    reason: Annotated[
        str, typer.Option(metavar="TEXT", help="Why. Installers show a yank's reason.")
    ] = "",
    undo: Annotated[
        bool, typer.Option("--undo", help="Restore it, and the wheels that were yanked with it.")
    ] = False,
    as_json: JsonOption = False,
) -> None:
    """Yank a file, after the wheels that cannot do without it. Its URL stays valid."""
    filename = unquote(file.strip().partition("#")[0]).replace("\\", "/").rpartition("/")[2]
    change, done = (undo_yank, "restored") if undo else (yank, "yanked")
    files = change(Context(recipes, store).store, filename, reason)
    if as_json:
        print_json({done: files, "reason": reason})
    else:
        typer.echo("\n".join(f"{name}: {done}" for name in files))
