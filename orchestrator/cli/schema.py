"""`nightwheel schema`."""

from typing import Annotated, Literal

import typer

from orchestrator.cli.output import print_json
from orchestrator.config.schema import json_schema


def command(
    file: Annotated[Literal["recipe", "site"], typer.Argument(help="Which file.")] = "recipe",
) -> None:
    """Print the JSON schema of recipes or of the site file, for editors and linters."""
    print_json(json_schema(file))
