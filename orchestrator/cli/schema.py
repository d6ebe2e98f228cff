"""`nightwheel schema`."""

from typing import Literal

from orchestrator.cli.options import argument
from orchestrator.cli.output import print_json
from orchestrator.config.schema import json_schema


def command(
    file: Literal["recipe", "site"] = argument("[recipe|site]", "Which file.", "recipe"),
) -> None:
    print_json(json_schema(file))
