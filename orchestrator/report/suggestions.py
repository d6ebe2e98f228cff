"""The commands that a reader can copy to deal with a failure group."""

import re
import shlex
from collections.abc import Iterable, Sequence
from functools import partial
from itertools import product
from typing import NamedTuple

from orchestrator.model.graph import reachable
from orchestrator.model.target import SDIST
from orchestrator.report.groups import Group
from orchestrator.report.overview import Overview
from orchestrator.report.rows import Row

_SAFE_IN_DOUBLE_QUOTES = re.compile(r"[\w./*{}, :=+-]+(\\[\w. -]+)*")


class Suggestion(NamedTuple):
    """A command line to try, and what it is for."""

    purpose: str
    line: str


def commands_for(group: Group, overview: Overview, flags: Sequence[str] = ()) -> list[Suggestion]:
    """The commands that may mend a group of failures, the likeliest first.

    `flags` name the recipes folder and the store, where needed.
    """
    row, verdict = group.example, group.verdict
    job_id = row.job.serving_job
    anywhere = partial(_suggestion, flags)
    command = partial(_suggestion, ("--date", str(overview.night), *flags))
    if row.unread_source:
        return [command("After a fix" if row.misplanned else "Try again", "run")]
    if row.condition.stranded:
        return [anywhere("Withdraw what no longer installs", "fsck", "--quick", "--repair")]
    if row.record.damaged:
        return [anywhere("Repair the store", "fsck", "--repair")]
    undo = [command("Take the yank back", "yank", "--undo", *w) for w in _undo(group, overview)]
    if overview.plan.borrows(row.job.recipe):
        lender = str(overview.plan.recipes[row.job.recipe].reused_from)
        return [anywhere("Mend the run that it is taken from", "status", "--date", lender), *undo]
    selected = _selectors(group.rows, overview)
    if row.look == "yanked":
        rebuilds = _after_a_yank(row, selected) if undo else [("Build again", "rebuild", *selected)]
        return [*(command(*words) for words in rebuilds), *undo]
    ours = verdict.label in ("new", "ongoing") and row.look != "blocked"
    again = "After a fix in the recipe" if ours or verdict.changes else "Build again"
    found = [command(again, "rebuild", *selected)]
    for words in _respin(row) if ours else ():
        found.insert(0 if verdict.commits else 1, command(*words))
    if row.condition.refusal and not row.condition.refusal.needs_new_version:
        ref = ("--ref", row.source.ref) if row.source.ref else ()
        found.insert(0, anywhere("Try a further fix", "build", job_id, *ref))
    if ours and sum(recipe == row.job.recipe for recipe, _ in verdict.commits) > 1:
        found.append(command("Find the commit", "bisect", job_id))
    if row.record.attempts and row.look != "unroutable":
        found.append(command("Read the log", "logs", job_id))
    return found


def _suggestion(flags: Sequence[str], purpose: str, *words: str) -> Suggestion:
    return Suggestion(purpose, " ".join(map(quoted, ("nightwheel", *words, *flags))))


def _after_a_yank(row: Row, selected: list[str]) -> list[tuple[str, ...]]:
    same = [] if row.job.is_sdist else [("Build the same source again", "rebuild", *selected)]
    return [] if row.condition.state == "blocked" else [*_respin(row), *same]


def _undo(group: Group, overview: Overview) -> list[list[str]]:
    """What `yank --undo` must name to bring the group's wheels back; nothing if it cannot.

    A wheel needs those that it pins back too. One that was yanked only because of another wheel
    returns with that one, so the other is named.
    """

    def pinned(job_id: str) -> list[str]:
        row = overview.rows[job_id]
        pins = row.condition.wheel.pins if row.condition.wheel else {}
        needs = filter(None, map(overview.rows.get, row.job.needs))
        return [need.id for need in needs if need.condition.yank and need.job.project in pins]

    if group.example.look != "yanked":
        return []
    wanted = reachable((row.id for row in group.rows), pinned)
    asked, elsewhere = [], set()
    for row in (row for row in overview.rows.values() if row.id in wanted):
        if not (yank := row.condition.yank) or row.unlisted or yank.kind == "unmet":
            return []
        if yank.because_of:
            elsewhere.add(yank.because_of)
        else:
            asked.append(row)
    return [[*_selectors(asked, overview), *sorted(elsewhere)]]


def _respin(row: Row) -> list[tuple[str, ...]]:
    """The words of a `rebuild` from a fixed source; nothing if that cannot help."""
    source = row.source
    purpose, files = row.record.night.purpose, row.files.by_name.values() if row.files else ()
    is_listed = purpose.is_final and any(file.night == row.record.night for file in files)
    is_fixed = source.kind == "sdist" or not purpose.may_change_source
    if is_fixed or is_listed or row.condition.refusal:
        return []
    rebuild = ("rebuild", f"{row.job.recipe}/*")
    if purpose.is_final and source.commit:
        return [(f"After tagging a fix as {row.job.public_version}", *rebuild, "--fresh-source")]
    if source.ref and (source.commit or "").startswith(source.ref):
        return []
    anew = ("--ref", source.ref) if source.ref else ("--fresh-source",)
    return [("After a fix in the source", *rebuild, *anew)]


def _selectors(rows: Iterable[Row], overview: Overview) -> list[str]:
    """Short selectors that choose exactly these jobs."""
    by_recipe: dict[str, list[str]] = {}
    sdists = []
    for row in rows:
        if row.job.is_sdist:
            sdists.append(row.id)
        else:
            by_recipe.setdefault(row.job.recipe, []).append(str(row.job.target))
    return [*sdists, *(f"{name}/{_glob(name, own, overview)}" for name, own in by_recipe.items())]


def quoted(word: str) -> str:
    """A word quoted for a shell. Double quotes are used where safe, as they work on Windows too."""
    if shlex.quote(word) != word and _SAFE_IN_DOUBLE_QUOTES.fullmatch(word):
        return f'"{word}"'
    return shlex.quote(word)


def _glob(recipe: str, targets: list[str], overview: Overview) -> str:
    """The shortest selector that matches these targets of a recipe and no others."""
    if len(targets) == 1:
        return targets[0]
    columns = list(zip(*(target.split("-") for target in targets), strict=True))
    wheels = {row.job.target_name for row in overview.recipes[recipe] if not row.job.is_sdist}
    others = [name.split("-") for name in wheels.difference(targets)]
    choices = product(*(("*", _any_of(column)) for column in columns))
    for parts in sorted(choices, key=lambda parts: len("".join(parts))):
        named = [at for at, part in enumerate(parts) if part != "*"]
        if not any(all(other[at] in columns[at] for at in named) for other in others):
            glob = "-".join(parts).replace("*-*-*", "*").replace("*-*", "*")
            return "*-*" if glob == "*" and f"{recipe}/{SDIST}" in overview.rows else glob
    return _any_of(targets)


def _any_of(words: Iterable[str]) -> str:
    distinct = list(dict.fromkeys(words))
    return distinct[0] if len(distinct) == 1 else "{" + ",".join(distinct) + "}"
