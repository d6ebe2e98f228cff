"""`nightwheel hold`: keep versions from being pruned."""

from typing import Annotated

import typer

from orchestrator.cli.context import Context
from orchestrator.cli.options import DEFAULT_RECIPES, JsonOption, RecipesOption, StoreOption
from orchestrator.cli.output import print_json
from orchestrator.errors import UsageError
from orchestrator.index.retention import hold
from orchestrator.text.words import counted


def command(
    requirement: Annotated[
        str | None,
        typer.Argument(metavar="[REQ]", help="Like 'torch==2.15.0.dev20261225'. None: list all."),
    ] = None,
    recipes: RecipesOption = DEFAULT_RECIPES,
    store: StoreOption = None,
    reason: Annotated[str, typer.Option(metavar="TEXT", help="Why it is held.")] = "",
    release: Annotated[bool, typer.Option("--release", help="End this hold.")] = False,
    as_json: JsonOption = False,
) -> None:
    """Keep versions, and the nightlies that they pin, from being pruned."""
    opened = Context(recipes, store).store
    if requirement is None:
        if release or reason:
            raise UsageError("name the versions, like 'torch==2.15.0.dev20261225'")
        found = hold.holds(opened)
    elif release:
        found = [hold.release(opened, requirement)]
    else:
        found = [hold.hold(opened, requirement, reason)]
    if as_json:
        print_json({"released" if release else "holds": list(map(_json, found))})
    elif release:
        typer.echo(f"{found[0].requirement}: released")
    else:
        typer.echo("\n".join(map(_line, found)) or "Nothing is held.")


def _json(held: hold.Held) -> dict[str, object]:
    who_and_why = held.hold.model_dump(mode="json", exclude={"specifier"})
    return {"requirement": held.requirement, **who_and_why, "files": held.files}


def _line(held: hold.Held) -> str:
    files = counted(len(held.files), "file") if held.files else "no listed file yet"
    line = f"{held.requirement} holds {files} ({held.hold.by}, {held.hold.at:%Y-%m-%d})"
    return ": ".join(filter(None, [line, held.hold.reason]))
