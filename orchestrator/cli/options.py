"""Flags that several commands share, and the parsing of their values."""

from collections.abc import Callable
from pathlib import Path
from typing import Annotated, TypeVar

import typer

from orchestrator.errors import UsageError
from orchestrator.model.run_id import RunId

T = TypeVar("T")

DEFAULT_RECIPES = Path("recipes")

RecipesOption = Annotated[
    Path,
    typer.Option(
        "--recipes", metavar="DIR", envvar="NIGHTWHEEL_RECIPES", help="The recipes folder."
    ),
]
StoreOption = Annotated[
    str | None,
    typer.Option(
        "--store",
        metavar="FOLDER|s3://…",
        envvar="NIGHTWHEEL_STORE",
        help="The store. Default: the site file's, else the folder .nightwheel.",
    ),
]
JsonOption = Annotated[bool, typer.Option("--json", help="Print the result as JSON.")]
DateOption = Annotated[
    str | None,
    typer.Option("--date", metavar="YYYY-MM-DD", help="The night in UTC, or a run's id."),
]
DryRunOption = Annotated[
    bool, typer.Option("--dry-run", help="Show what would be done and change nothing.")
]
OnlyOption = Annotated[
    list[str] | None,
    typer.Option("--only", metavar="SEL", help="Only the jobs that match; may be repeated."),
]
ProfileOption = Annotated[
    str | None, typer.Option("--profile", metavar="NAME", help="Lay this profile over the recipes.")
]
SelectorsArgument = Annotated[
    list[str] | None,
    typer.Argument(metavar="[SEL]...", help="Globs over jobs, such as 'torch/cp313-*'."),
]
VersionsArgument = Annotated[
    list[str],
    typer.Argument(metavar="NAME==VERSION...", help="A project or recipe, and a version."),
]
JobArgument = Annotated[str, typer.Argument(metavar="JOB", help="A selector that matches one job.")]


def parsed(flag: str, parse: Callable[[str], T], text: str) -> T:
    """`parse(text)`, with its ValueError as a usage error that names the flag."""
    try:
        return parse(text)
    except ValueError as error:
        raise UsageError(f"{flag}: {error}") from None


def parse_run_id(text: str | None) -> RunId | None:
    """The value of `--date`."""
    return None if text is None else parsed("--date", RunId.parse, text)
