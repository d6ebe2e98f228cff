"""`nightwheel init`."""

from typing import Annotated

import typer

from orchestrator.cli.options import DEFAULT_RECIPES, JsonOption, RecipesOption, StoreOption
from orchestrator.cli.output import print_json
from orchestrator.plan.starter import write_recipe
from orchestrator.system import process


def command(
    source: Annotated[
        str, typer.Argument(metavar="SOURCE", help="A folder, git URL, sdist or package name.")
    ],
    name: Annotated[str | None, typer.Option(help="The recipe's. Default: the project's.")] = None,
    ref: Annotated[str | None, typer.Option(help="The branch, tag or commit to follow.")] = None,
    subdirectory: Annotated[
        str | None, typer.Option(metavar="DIR", help="The package's folder inside the source.")
    ] = None,
    recipes: RecipesOption = DEFAULT_RECIPES,
    store: StoreOption = None,
    as_json: JsonOption = False,
) -> None:
    """Write a working recipe for a project. An existing recipe is never overwritten."""
    starter = write_recipe(source, recipes, name=name, ref=ref, subdirectory=subdirectory)
    if as_json:
        print_json({"recipe": starter.path, "project": starter.project, "kind": starter.kind})
        return
    flags = f" --recipes {process.quote(recipes)}" * (recipes != DEFAULT_RECIPES)
    typer.echo(f"Wrote {starter.path} for {starter.project} ({starter.kind}).")
    typer.echo(f"Build tonight's wheels with: nightwheel run{flags}")
