"""`nightwheel explain`"""

import dataclasses
import io
import sys
import textwrap
from pathlib import Path
from typing import Annotated, cast

import typer

from orchestrator.cli.options import DEFAULT_RECIPES, JsonOption, RecipesOption
from orchestrator.cli.output import print_json
from orchestrator.errors import ConfigError, UsageError
from orchestrator.model.diagnosis import Diagnosis
from orchestrator.triage.diagnose import diagnose_stream
from orchestrator.triage.rules import mistakes

_ITEMS_SHOWN = 20


def command(
    log: Annotated[str, typer.Argument(metavar="LOG", help="Any build log, or - for stdin.")],
    rules: Annotated[
        list[Path] | None,
        typer.Option("--rules", metavar="FILE", help="More rules, besides the site's. Repeatable."),
    ] = None,
    recipes: RecipesOption = DEFAULT_RECIPES,
    as_json: JsonOption = False,
) -> None:
    """Find the cause in a build log: ours or another CI's, plain or gzip."""
    texts = [*map(_read_rules, rules or ()), *_site_rules(recipes)]
    with _open(log) as stream:
        diagnosis = diagnose_stream(stream, rules=texts)
    if as_json:
        print_json(dataclasses.asdict(diagnosis))
    else:
        typer.echo("\n\n".join(filter(None, _paragraphs(diagnosis))))


def _open(log: str) -> io.BufferedReader:
    if log == "-":
        return cast(io.BufferedReader, sys.stdin.buffer)
    try:
        return Path(log).open("rb")
    except OSError as error:
        raise UsageError(f"cannot read the log '{log}': {error.strerror}") from None


def _read_rules(path: Path) -> str:
    try:
        text = path.read_text(encoding="utf-8")
    except OSError as error:
        raise UsageError(f"--rules: cannot read '{path}': {error.strerror}") from None
    except UnicodeDecodeError:
        raise UsageError(f"--rules: '{path}' is not UTF-8 text; save it as UTF-8") from None
    if found := mistakes(text):
        raise ConfigError(f"{path}: {mistake}" for mistake in found)
    return text


def _site_rules(recipes: Path) -> tuple[str, ...]:
    if recipes == DEFAULT_RECIPES and not recipes.exists():
        return ()
    from orchestrator.cli.context import Context

    return Context(recipes, None).site.triage_rules


def _paragraphs(diagnosis: Diagnosis) -> list[str]:
    kind = f"{diagnosis.kind} (transient)" if diagnosis.transient else diagnosis.kind
    found = f"line {diagnosis.line}: {diagnosis.cause}" if diagnosis.line else "no cause was found"
    items = [f"  - {item}" for item in diagnosis.items[:_ITEMS_SHOWN]]
    if len(diagnosis.items) > _ITEMS_SHOWN:
        items.append("  and more; --json lists them")
    return [
        f"{kind}, {found}",
        textwrap.indent(diagnosis.excerpt, "    "),
        "\n".join(items),
        f"hint: {diagnosis.hint}\nsignature: {diagnosis.signature}",
    ]
