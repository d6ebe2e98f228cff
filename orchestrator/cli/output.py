"""Print a result, and put questions to the person at the terminal."""

import json
import sys
from collections.abc import Iterable
from contextlib import suppress

import typer

from orchestrator.errors import RefusedError, UsageError


def print_json(document: object) -> None:
    """Print a document. Dates, versions and targets are written as strings."""
    typer.echo(json.dumps(document, indent=2, default=str))


def print_result(as_json: bool, document: object, lines: Iterable[str]) -> None:
    """Print a command's result: the document with `--json`, and otherwise the lines."""
    if as_json:
        print_json(document)
    elif text := "\n".join(lines):
        typer.echo(text)


def require_one_format(as_json: bool, markdown: bool) -> None:
    """Refuse `--json` together with `--markdown`."""
    if as_json and markdown:
        raise UsageError("choose one of --json and --markdown")


def has_terminal() -> bool:
    """Whether a person is there to answer a question."""
    return bool(sys.stdin) and sys.stdin.isatty() and sys.stderr.isatty()


def ask(question: str) -> bool:
    """Put a question to that person. Anything but yes is no."""
    with suppress(typer.Abort):
        return typer.confirm(question, err=True)
    return False


def insist(danger: str, question: str) -> None:
    """Go on despite a danger only if a person at the terminal says yes. `--force` skips this."""
    if not has_terminal():
        raise RefusedError(f"{danger}; if you mean it, add --force")
    if not ask(f"{danger[0].upper()}{danger[1:]}. {question}"):
        raise RefusedError("nothing was changed; --force goes on without this question")
