"""`nightwheel init`."""

from typing import Annotated

import typer

from orchestrator.cli.context import Context, with_context
from orchestrator.cli.options import DEFAULT_RECIPES, JsonOption
from orchestrator.cli.output import ask, has_terminal, print_result
from orchestrator.plan.init.recipes import InitRequest, write_recipes
from orchestrator.system import process


@with_context
def command(
    context: Context,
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
    as_json: JsonOption = False,
) -> None:
    """Write a working recipe for a project. An existing recipe is never overwritten."""
    request = InitRequest(
        source=source,
        folder=context.folder,
        name=name,
        ref=ref,
        subdirectory=subdirectory,
        packages=packages or (),
        everything=everything,
        confirm=ask if has_terminal() and not as_json else None,
    )
    starters = write_recipes(request)
    written = [{"recipe": s.path, "project": s.project, "kind": s.kind} for s in starters]
    flags = f" --recipes {process.quote(context.folder)}" * (context.folder != DEFAULT_RECIPES)
    lines = [f"Wrote {s.path} for {s.project} ({s.kind})." for s in starters]
    lines.append(f"Build tonight's wheels with: nightwheel run{flags}")
    print_result(as_json, {**written[0], "recipes": written}, lines)
