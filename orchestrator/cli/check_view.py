"""The answer of `check` for people: plain text for a terminal, Markdown for a pull request."""

import re
from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

import typer

from orchestrator.check.api import Answer, PackageAnswer, TargetAnswer
from orchestrator.text.terminal import blanked
from orchestrator.text.words import some

#: In the order of the page. The first six are the plan, by action.
_SECTIONS = {
    "raise-pin": "Raise these pins",
    "wait": "Wait for these projects",
    "not-built": "Ask the index's keepers to build these",
    "allow-sdist": "Allow these sdists",
    "conflict": "Settle these conflicts",
    "lock-again": "Lock these again",
    "undecided": "Undecided, and may block",
    "inherited": "Blocked on the baseline too",
    "note": "Notes",
}
_COLOURS = {True: "green", False: "red", None: "yellow"}
_MOST_COMMANDS = 4


class _Cell(NamedTuple):
    """A cell of the grid of targets, with its colour in a terminal."""

    text: str
    colour: str | None = None

    def padded(self, width: int) -> str:
        styled = typer.style(self.text, fg=self.colour) if self.colour else self.text
        return styled + " " * (width - len(self.text))


def as_text(answer: Answer, verbose: bool = False) -> str:
    """The answer for a terminal: a grid of targets, what to do next and the verdict."""
    grid = _grid(answer)
    widths = [max(len(cell.text) for cell in column) for column in zip(*grid, strict=True)]
    lines = ["  ".join(map(_Cell.padded, row, widths)).rstrip() for row in grid]
    for title, entries in _findings(answer, verbose).items():
        lines += ["", f"{title}:"]
        for first, *rest in entries:
            lines += [f"  {blanked(first)}", *(f"    {blanked(line)}" for line in rest)]
    commands = _commands(answer)
    if len(commands) > _MOST_COMMANDS:
        lines += ["", "--json and --markdown give each target's install command."]
    else:
        for where, install in commands:
            lines += ["", f"Install{where}:", f"  {blanked(install)}"]
    return "\n".join([*lines, "", *map(blanked, _assumptions(answer)), _verdict(answer)])


def as_markdown(answer: Answer, verbose: bool = False) -> str:
    """The answer as Markdown, for a pull request or a job's summary."""
    head, *rows = (f"| {' | '.join(_escaped(c.text) for c in row)} |" for row in _grid(answer))
    lines = [f"### {_escaped(_verdict(answer))}", "", head, "|" + " --- |" * (head.count("|") - 1)]
    lines += rows
    for title, entries in _findings(answer, verbose).items():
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
        never = ", ".join(answer.not_built)
        verdict = f"No: waiting on {some(answer.blockers, 8)}." if answer.blockers else "No."
        return verdict + (f" The index does not build {never} for every target." if never else "")
    states = {package.state for target in answer.targets for package in target.packages}
    if "inherited" in states:
        return f"Yes: nothing blocks that does not block Python {answer.baseline} too."
    older = dict.fromkeys(name for target in answer.targets for name in _older(target))
    return f"Yes, but only with an older {', '.join(older)}." if older else "Yes."


def _older(target: TargetAnswer) -> list[str]:
    return [p.name for p in target.packages if p.state == "older" and not p.chain]


def _grid(answer: Answer) -> list[list[_Cell]]:
    """A row for each platform and accelerator, and a column for each Python."""
    pythons = list(dict.fromkeys(target.python for target in answer.targets))
    rows: dict[str, dict[str, _Cell]] = defaultdict(dict)
    for target in answer.targets:
        if target.available:
            word = "yes (older)" if _older(target) else "yes"
        else:
            word = "unknown" if target.undecided else f"no ({len(target.blockers) or '?'})"
        rows[_row(target, answer)][target.python] = _Cell(word, _COLOURS[target.available])
    return [
        list(map(_Cell, ["", *pythons])),
        *([_Cell(row), *map(cells.__getitem__, pythons)] for row, cells in rows.items()),
    ]


def _row(target: TargetAnswer, answer: Answer) -> str:
    platform, variant = target.target.platform, str(target.target.variant)
    systems = {other.system for other in answer.targets if other.target.platform == platform}
    accelerated = any(str(other.target.variant) != "cpu" for other in answer.targets)
    return f"{platform}" + f" {variant}" * accelerated + f" ({target.system})" * (len(systems) > 1)


@dataclass
class _Item:
    """What is said of one package in one section: each sentence, and the targets that it is for."""

    said: dict[str, list[TargetAnswer]] = field(default_factory=lambda: defaultdict(list))
    needed_by: dict[str, None] = field(default_factory=dict)
    #: The blockers that are needed only through this one.
    folded: dict[str, None] = field(default_factory=dict)

    def lines(self, name: str, answer: Answer, verbose: bool) -> list[str]:
        sentences = [text + _in_brackets(targets, answer) for text, targets in self.said.items()]
        if not name:
            return sentences
        head = f"{name}:" if len(sentences) > 1 else f"{name}: {sentences.pop()}"
        if self.needed_by:
            sentences.append(f"needed by {some([*self.needed_by], 99 if verbose else 2)}")
        if self.folded:
            sentences.append(f"with its dependencies {some([*self.folded], 3)}")
        return [head, *sentences]


def _findings(answer: Answer, verbose: bool) -> dict[str, list[list[str]]]:
    """The lines to print, by section and package. What several targets share is said once."""
    items: dict[str, dict[str, _Item]] = {kind: defaultdict(_Item) for kind in _SECTIONS}
    for target in answer.targets:
        _add_blockers(target, items, verbose)
        for package in target.packages:
            if remark := _remark(package, target, verbose):
                items["note"][package.name].said[remark].append(target)
        for note in filter(None, (target.undecided, *target.notes)):
            items["note"][""].said[note].append(target)
        if after := some(target.blockers_after_pins, 6):
            items["raise-pin"][""].said[f"once they are raised, {after} will block"].append(target)
    sections: dict[str, list[list[str]]] = defaultdict(list)
    for kind, named in items.items():
        for name in sorted(named, key=lambda n: (not n, bool(named[n].needed_by), n)):
            lines = named[name].lines(name, answer, verbose)
            sections[_SECTIONS[kind]] += [lines] if name else [[line] for line in lines]
    return sections


def _add_blockers(target: TargetAnswer, items: dict[str, dict[str, _Item]], verbose: bool) -> None:
    pins = {pin.name: pin for pin in target.pins}
    blockers = {package.name: package for package in target.packages if package.cause}
    for pin in pins.values():
        blocker = blockers.get(pin.name)
        why = f": {blocker.reason}" if blocker and verbose else ""
        text = f"from {pin.specifier} to {pin.version}{why}"
        items["raise-pin"][pin.name].said[text].append(target)
    for package in blockers.values():
        kind = _section_of(package)
        above = map(blockers.get, package.through)
        parent = next((each for each in above if each and _section_of(each) == kind), None)
        if kind == "raise-pin" and (package.name in pins or not verbose):
            continue
        if parent and not verbose and kind not in ("allow-sdist", "conflict", "lock-again"):
            items[kind][parent.name].folded[package.name] = None
            continue
        if kind == "undecided" and package.chain and not verbose:
            item = items[kind][package.through[-1]]
            said = item.said["the search through its older versions reached its limits"]
            said += [] if said and said[-1] is target else [target]
            item.folded[package.name] = None
            continue
        item = items[kind][package.name]
        item.said[package.reason if verbose else _short(package)].append(target)
        if package.chain and kind != "conflict":
            item.needed_by[" -> ".join(package.chain)] = None


def _section_of(blocker: PackageAnswer) -> str:
    if not blocker.action or blocker.state != "blocked":
        return blocker.state
    return "not-built" if blocker.not_built and blocker.action == "wait" else blocker.action


def _short(blocker: PackageAnswer) -> str:
    """A blocker's cause and, if the advice is to wait, the ways to avoid that."""
    return "; ".join([blocker.cause, *(blocker.ways_out if blocker.action == "wait" else ())])


def _remark(package: PackageAnswer, target: TargetAnswer, verbose: bool) -> str:
    if package.cause:
        return ""
    is_named = package.state in ("older", "sdist") and not package.chain
    return package.reason if verbose or (is_named and target.available) else package.warning


def _in_brackets(targets: Sequence[TargetAnswer], answer: Answer) -> str:
    where = _where(targets, answer)
    return f" [{where}]" if where else ""


def _where(targets: Sequence[TargetAnswer], answer: Answer) -> str:
    """Name some of the targets, by Python and row of the grid; empty if they are all of them."""
    if len(targets) == len(answer.targets):
        return ""
    pythons: dict[str, list[str]] = defaultdict(list)
    for target in targets:
        pythons[_row(target, answer)].append(target.python)
    rows: dict[str, list[str]] = defaultdict(list)
    for row, listed in pythons.items():
        rows[", ".join(listed)].append(row)
    every = len({_row(target, answer) for target in answer.targets})
    all_pythons = ", ".join(dict.fromkeys(target.python for target in answer.targets))
    places = (
        p if len(r) == every else ", ".join(r) if p == all_pythons else f"{p} on {', '.join(r)}"
        for p, r in rows.items()
    )
    return "; ".join(places)


def _commands(answer: Answer) -> list[tuple[str, str]]:
    same: dict[str, list[TargetAnswer]] = defaultdict(list)
    for target in answer.targets:
        if target.install:
            same[target.install].append(target)
    places = ((_where(targets, answer), install) for install, targets in same.items())
    return [(where and f" for {where}", install) for where, install in places]


def _assumptions(answer: Answer) -> Iterator[str]:
    when = f", as of {answer.as_of:%Y-%m-%d %H:%M %Z}" if answer.as_of else ""
    yield from (f"Read {name}." for name in answer.found)
    yield f"Asked {', '.join(answer.indexes) or 'no index'}{when}."
    systems = {f"{t.system} on {t.target.platform}": None for t in answer.targets if t.system}
    if systems:
        yield f"Assumed {', '.join(systems)}."


def _escaped(text: str) -> str:
    """An index's words, such as a yank's reason, must not mark up, link or mention anybody."""
    text = re.sub(r"[\\`*\[\]|~$]|(?<![^\W_])_|_(?![^\W_])", r"\\\g<0>", blanked(text))
    entities = {"&": "&amp;", "<": "&lt;", ">": "&gt;", "@": "@&#8203;", "#": "#&#8203;"}
    return text.translate(str.maketrans(entities))
