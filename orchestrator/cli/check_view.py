"""The answer of `check` for people: plain text for a terminal, Markdown for a pull request."""

import re
from collections import defaultdict
from collections.abc import Iterator, Sequence

import typer

from orchestrator.availability.api import Answer, PackageAnswer, TargetAnswer
from orchestrator.text.terminal import blanked

_SECTIONS = {
    "blocked": "Blockers",
    "suspect": "Possible blockers",
    "inherited": "Blocked on the baseline too",
    "note": "Notes",
}
_COLOURS = {"yes": "green", "no": "red", "unknown": "yellow"}
_MOST_COMMANDS = 4


def as_text(answer: Answer) -> str:
    """The answer for a terminal: a grid of targets, the findings and the verdict."""
    grid = _grid(answer)
    widths = [max(map(len, column)) for column in zip(*grid, strict=True)]
    lines = ["  ".join(map(_cell, row, widths)).rstrip() for row in grid]
    for title, entries in _findings(answer).items():
        lines += ["", f"{title}:"]
        for first, *rest in entries:
            lines += [f"  {blanked(first)}", *(f"    {blanked(line)}" for line in rest)]
    commands = _commands(answer)
    if len(commands) > _MOST_COMMANDS:
        lines += ["", "--json and --markdown give each target's install command."]
    for where, install in commands[: _MOST_COMMANDS * (len(commands) <= _MOST_COMMANDS)]:
        lines += ["", f"Install{where}:", f"  {blanked(install)}"]
    return "\n".join([*lines, "", *map(blanked, _assumptions(answer)), _verdict(answer)])


def as_markdown(answer: Answer) -> str:
    """The answer as Markdown, for a pull request or a job's summary."""
    head, *rows = (f"| {' | '.join(map(_escaped, row))} |" for row in _grid(answer))
    lines = [f"### {_escaped(_verdict(answer))}", "", head, "|" + " --- |" * (head.count("|") - 1)]
    lines += rows
    for title, entries in _findings(answer).items():
        lines += ["", f"**{title}**", ""]
        for first, *rest in entries:
            lines += [f"- {_escaped(first)}", *(f"  - {_escaped(line)}" for line in rest)]
    if commands := _commands(answer):
        lines += ["", "<details><summary>Install commands</summary>"]
        for where, install in commands:
            lines += ["", f"Install{_escaped(where)}:", "", f"    {blanked(install)}"]
        lines += ["", "</details>"]
    return "\n".join([*lines, "", " ".join(map(_escaped, _assumptions(answer)))])


def _verdict(answer: Answer) -> str:
    if answer.available is None:
        return "Could not tell."
    if not answer.available:
        return f"No: waiting on {', '.join(answer.blockers)}."
    states = {package.state for target in answer.targets for package in target.packages}
    if "inherited" in states:
        return f"Yes: nothing blocks that does not block Python {answer.baseline} too."
    older = dict.fromkeys(name for target in answer.targets for name in _older(target))
    return f"Yes, but only with an older {', '.join(older)}." if older else "Yes."


def _older(target: TargetAnswer) -> list[str]:
    return [p.name for p in target.packages if p.state == "older" and not p.chain]


def _grid(answer: Answer) -> list[list[str]]:
    """A row for each platform and accelerator, and a column for each Python."""
    pythons = list(dict.fromkeys(target.python for target in answer.targets))
    rows: dict[str, dict[str, str]] = defaultdict(dict)
    for target in answer.targets:
        if target.available:
            word = "yes (older)" if _older(target) else "yes"
        else:
            word = "unknown" if target.undecided else f"no ({len(target.blockers)})"
        rows[_row(target, answer)][target.python] = word
    return [
        ["", *pythons],
        *([row, *map(cells.__getitem__, pythons)] for row, cells in rows.items()),
    ]


def _row(target: TargetAnswer, answer: Answer) -> str:
    platform, variant = target.target.platform, str(target.target.variant)
    systems = {other.system for other in answer.targets if other.target.platform == platform}
    accelerated = any(str(other.target.variant) != "cpu" for other in answer.targets)
    return f"{platform}" + f" {variant}" * accelerated + f" ({target.system})" * (len(systems) > 1)


def _cell(text: str, width: int) -> str:
    colour = _COLOURS.get(text.partition(" ")[0])
    return (typer.style(text, fg=colour) if colour else text) + " " * (width - len(text))


def _findings(answer: Answer) -> dict[str, list[list[str]]]:
    """By section. What several targets share is said once."""
    found: dict[tuple[str, ...], list[TargetAnswer]] = defaultdict(list)
    for target in answer.targets:
        for finding in _findings_of(target):
            found[finding].append(target)
    sections = {
        title: [
            [first, *rest, *filter(None, [_where(targets, answer).strip()])]
            for (kind, first, *rest), targets in found.items()
            if kind == section
        ]
        for section, title in _SECTIONS.items()
    }
    return {title: sorted(entries, key=_subject) for title, entries in sections.items() if entries}


def _subject(entry: list[str]) -> tuple[bool, str]:
    return any(line.startswith("needed by") for line in entry), entry[0].partition(":")[0]


def _findings_of(target: TargetAnswer) -> Iterator[tuple[str, ...]]:
    yield from (("note", text) for text in filter(None, (target.undecided, *target.notes)))
    behind: list[PackageAnswer] = []
    for package in target.packages:
        chain = [f"needed by {' -> '.join(package.chain)}"] if package.chain else []
        if package.state in ("blocked", "inherited"):
            kind = "suspect" if target.undecided else package.state
            yield kind, f"{package.name}: {package.reason}", *chain
        elif package.state == "older" and package.chain and not package.nightly_state:
            behind.append(package)
        elif package.reason:
            yield "note", f"{package.name}: {package.reason}", *chain
    if behind:
        versions = ", ".join(f"{p.name} {p.version} (newest {p.newest})" for p in behind)
        yield "note", f"older dependencies: {versions}"


def _where(targets: Sequence[TargetAnswer], answer: Answer) -> str:
    """Nothing if they are all the targets; else Pythons by row, rows that are alike together."""
    if len(targets) == len(answer.targets):
        return ""
    pythons: dict[str, list[str]] = defaultdict(list)
    for target in targets:
        pythons[_row(target, answer)].append(target.python)
    rows: dict[str, list[str]] = defaultdict(list)
    for row, listed in pythons.items():
        rows[", ".join(listed)].append(row)
    every = len({_row(target, answer) for target in answer.targets})
    places = (p if len(r) == every else f"{p} on {', '.join(r)}" for p, r in rows.items())
    return f" for {'; '.join(places)}"


def _commands(answer: Answer) -> list[tuple[str, str]]:
    same: dict[str, list[TargetAnswer]] = defaultdict(list)
    for target in answer.targets:
        if target.install:
            same[target.install].append(target)
    return [(_where(targets, answer), install) for install, targets in same.items()]


def _assumptions(answer: Answer) -> Iterator[str]:
    when = f", as of {answer.as_of:%Y-%m-%d %H:%M %Z}" if answer.as_of else ""
    yield f"Asked {', '.join(answer.indexes) or 'no index'}{when}."
    systems = {f"{t.system} on {t.target.platform}": None for t in answer.targets if t.system}
    if systems:
        yield f"Assumed {', '.join(systems)}."


def _escaped(text: str) -> str:
    """An index's words, such as a yank's reason, must not mark up, link or mention anybody."""
    text = re.sub(r"[\\`*\[\]|~$]|(?<![^\W_])_|_(?![^\W_])", r"\\\g<0>", blanked(text))
    entities = {"&": "&amp;", "<": "&lt;", ">": "&gt;", "@": "@&#8203;", "#": "#&#8203;"}
    return text.translate(str.maketrans(entities))
