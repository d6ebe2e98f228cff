"""`nightwheel explain`."""

import dataclasses
import io
import sys
import textwrap
from pathlib import Path
from typing import cast

from orchestrator.cli import options
from orchestrator.cli.options import (
    DEFAULT_RECIPES,
    argument,
    repeated,
)
from orchestrator.cli.output import print_result
from orchestrator.errors import ConfigError, UsageError
from orchestrator.model.finding import Diagnosis
from orchestrator.triage.diagnose import diagnose_stream
from orchestrator.triage.rules import mistakes

_ITEMS_SHOWN = 20


def command(
    log: str = argument("LOG", "A log from any CI, plain or gzip; `-` is standard input."),
    rules: list[Path] = repeated("--rules FILE", "Diagnosis rules, besides the site's."),
    recipes: Path = options.RECIPES,
    as_json: bool = options.JSON,
) -> None:
    texts = [*map(_read_rules, rules), *_site_rules(recipes)]
    with _open(log) as stream:
        diagnosis = diagnose_stream(stream, rules=texts)
    print_result(as_json, dataclasses.asdict(diagnosis), [_in_words(diagnosis)])


def _open(log: str) -> io.BufferedReader:
    if log == "-":
        return cast(io.BufferedReader, sys.stdin.buffer)
    try:
        return Path(log).open("rb")
    except OSError as error:
        raise UsageError(f"cannot read the log '{log}': {error.strerror}") from None


def _read_rules(path: Path) -> str:
    from orchestrator.config.reading import read_text

    try:
        text = read_text(path)
    except OSError as error:
        raise UsageError(f"--rules: cannot read '{path}': {error.strerror}") from None
    except ValueError as error:
        raise UsageError(f"--rules: '{path}': {error}") from None
    if found := mistakes(text):
        raise ConfigError(f"{path}: {mistake}" for mistake in found)
    return text


def _site_rules(recipes: Path) -> tuple[str, ...]:
    if recipes == DEFAULT_RECIPES and not recipes.exists():
        return ()
    from orchestrator.cli.context import Context

    return Context(recipes, None).site.triage_rules


def _in_words(diagnosis: Diagnosis) -> str:
    kind = f"{diagnosis.kind} (transient)" if diagnosis.transient else diagnosis.kind
    found = f"line {diagnosis.line}: {diagnosis.cause}" if diagnosis.line else "no cause was found"
    items = [f"  - {item}" for item in diagnosis.items[:_ITEMS_SHOWN]]
    if len(diagnosis.items) > _ITEMS_SHOWN:
        items.append("  and more; --json lists them")
    paragraphs = [
        f"{kind}, {found}",
        textwrap.indent(diagnosis.excerpt, "    "),
        "\n".join(items),
        f"hint: {diagnosis.hint}\nsignature: {diagnosis.signature}",
    ]
    return "\n\n".join(filter(None, paragraphs))
