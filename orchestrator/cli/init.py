"""`nightwheel init`."""

from typing import Annotated

import typer

from orchestrator.cli import working
from orchestrator.cli.options import DEFAULT_RECIPES, JsonOption, RecipesOption, StoreOption
from orchestrator.cli.output import print_json
from orchestrator.plan.starter import InitRequest, write_recipes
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
    packages: Annotated[
        list[str] | None,
        typer.Option(
            "--package", metavar="NAME", help="One of several packages, with those that it needs."
        ),
    ] = None,
    everything: Annotated[
        bool, typer.Option("--all", help="Every package that the source holds.")
    ] = False,
    recipes: RecipesOption = DEFAULT_RECIPES,
    store: StoreOption = None,
    as_json: JsonOption = False,
) -> None:
    """Write a working recipe for a project. An existing recipe is never overwritten."""
    request = InitRequest(
        source=source,
        folder=recipes,
        name=name,
        ref=ref,
        subdirectory=subdirectory,
        packages=packages or (),
        everything=everything,
        confirm=working.ask if working.has_terminal() and not as_json else None,
    )
    starters = write_recipes(request)
    if as_json:
        written = [{"recipe": s.path, "project": s.project, "kind": s.kind} for s in starters]
        print_json({**written[0], "recipes": written})
        return
    flags = f" --recipes {process.quote(recipes)}" * (recipes != DEFAULT_RECIPES)
    for starter in starters:
        typer.echo(f"Wrote {starter.path} for {starter.project} ({starter.kind}).")
    typer.echo(f"Build tonight's wheels with: nightwheel run{flags}")
