"""Results, on standard output."""

import json

import typer


def print_json(document: object) -> None:
    """Dates, versions and targets are written as strings."""
    typer.echo(json.dumps(document, indent=2, default=str))
