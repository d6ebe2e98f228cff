"""The commands that a reader can copy to deal with a failure group."""

import re
import shlex
from collections.abc import Collection, Iterable, Sequence
from itertools import product
from typing import NamedTuple

from orchestrator.model.selector import Selector
from orchestrator.report.groups import Group
from orchestrator.report.rows import Row

_SAFE_IN_DOUBLE_QUOTES = re.compile(r"[\w./*{},\[\] :=+-]+")


class Command(NamedTuple):
    purpose: str
    line: str


def commands_for(
    group: Group, job_ids: Collection[str], flags: Sequence[str] = ()
) -> list[Command]:
    """The most useful first. `flags` name the recipes folder and the store, if they need naming."""
    row = group.example
    builder = _literal(row.job.served_by or row.id)

    def line(name: str, *words: str) -> str:
        night = ("--date", str(row.record.night))
        return " ".join(map(quoted, ("nightwheel", name, *words, *night, *flags)))

    if row.look == "failed" and row.job.blocked:
        return [Command("Try again", line("run"))]
    rebuild = line("rebuild", *selectors(group.rows, job_ids))
    found = [Command("Build again", rebuild)]
    if group.verdict.commits and group.verdict.label in ("new", "ongoing"):
        found = [Command("Find the commit", line("bisect", builder)), *found]
    if group.verdict.label in ("new", "ongoing") and row.source.ref and row.look != "blocked":
        respin = line("rebuild", f"{_literal(row.job.recipe)}/*", "--ref", row.source.ref)
        found.insert(len(found) - 1, Command("Once a fix is pushed", respin))
    if row.record.attempts:
        found.append(Command("Read the log", line("logs", builder)))
    return found


def selectors(rows: Iterable[Row], job_ids: Collection[str]) -> list[str]:
    """Short selectors that choose exactly these jobs."""
    by_recipe: dict[str, list[Row]] = {}
    for row in rows:
        by_recipe.setdefault(row.job.recipe, []).append(row)
    return [_selector(name, found, job_ids) for name, found in by_recipe.items()]


def quoted(word: str) -> str:
    """Double quotes where they are safe, because they also work on Windows."""
    if shlex.quote(word) != word and _SAFE_IN_DOUBLE_QUOTES.fullmatch(word):
        return f'"{word}"'
    return shlex.quote(word)


def _selector(recipe: str, rows: list[Row], job_ids: Collection[str]) -> str:
    prefix = f"{_literal(recipe)}/"
    targets = [str(row.job.target) for row in rows]
    if len(targets) == 1:
        return prefix + targets[0]
    wanted = {row.id for row in rows}
    siblings = [job_id for job_id in job_ids if job_id.startswith(f"{recipe}/")]
    axes = zip(*(target.split("-") for target in targets), strict=True)
    globs = ("-".join(parts) for parts in product(*(("*", _any_of(axis)) for axis in axes)))
    for pattern in sorted((each.replace("*-*-*", "*") for each in globs), key=len):
        if set(filter(Selector(prefix + pattern).matches, siblings)) == wanted:
            return prefix + pattern
    return prefix + _any_of(targets)


def _any_of(words: Iterable[str]) -> str:
    distinct = list(dict.fromkeys(words))
    return distinct[0] if len(distinct) == 1 else "{" + ",".join(distinct) + "}"


def _literal(name: str) -> str:
    """`name` as a selector that is not taken for a flag."""
    return re.sub(r"^-", "[-]", name)
