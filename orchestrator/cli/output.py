"""Results, on standard output."""

import json
import re

import typer


def print_json(document: object) -> None:
    """Dates, versions and targets are written as strings."""
    typer.echo(json.dumps(document, indent=2, default=str))


def printable(text: str) -> str:
    """Without the control characters by which somebody's text could steer a terminal."""
    return re.sub(r"[\x00-\x08\x0b-\x1f\x7f-\x9f]", "", text)
