"""Placeholders such as `{version}` in commands and values. Other braces are left alone."""

import difflib
import re
import shlex
from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import Literal

from packaging.utils import canonicalize_name

from orchestrator.errors import suggestion
from orchestrator.model.job import AxisValue, without
from orchestrator.model.tags import identifier
from orchestrator.model.target import Target

Shell = Literal["sh", "cmd"]

NAMES = (
    *("version", "public_version", "base_version", "build_number", "date"),
    *("python", "python_tag", "platform", "variant", "identifier", "target", "archs", "cores"),
    *("source", "package", "out", "wheel", "accelerator"),
)
_NEEDED = ("needs", "upstream")
_OF_CIBUILDWHEEL = {"project": "source", "dest_dir": "out"}

_BRACES = re.compile(
    r"(?<!\$)(?P<escape>\{)?\{(?P<name>[A-Za-z][\w.-]*)(?::(?P<separator>[ ,;:|]))?\}(?(escape)\})"
)


def needed(project: str) -> str:
    """The name under which `expand` looks for the version of a need or an upstream."""
    return f"needs.{canonicalize_name(project)}"


def of_target(target: Target, axes: Sequence[AxisValue]) -> dict[str, str]:
    """The values that are known before any source is read."""
    return {
        "python": str(target.python),
        "python_tag": target.python.tag,
        "platform": str(target.platform),
        "variant": str(target.variant),
        "accelerator": str(without(target, axes).variant),
        "identifier": identifier(target),
        "target": str(target),
        **{_key(f"axis.{axis.name}"): axis.value for axis in axes},
    }


def expand(text: str, values: Mapping[str, str], shell: Shell | None = None) -> str:
    """Put in the values, quoted for their place if `text` is a command for `shell`.

    `{archs:,}` changes the list's separator, and `{{version}}` gives a literal `{version}`.
    """

    def replace(match: re.Match[str]) -> str:
        key = _key(match["name"])
        if match["escape"]:
            return match[0][1:-1] if key in values or _meant(key) else match[0]
        if key not in values:
            return match[0]
        value = values[key].replace(";", match["separator"] or ";")
        return _quoted(value, text[: match.start()], shell) if shell else value

    return _BRACES.sub(replace, text)


def fill(command: str, values: Mapping[str, str | Sequence[str]], shell: Shell) -> str:
    """Put values, and lists of words, into a command of the site file, quoted for their place.

    A list stays several words where it is alone in quotes. In a longer quotation, as in
    `sh -c 'ls {files}'`, its words are quoted for the shell that will read that.
    """
    for name in (name for name, value in values.items() if not isinstance(value, str)):
        command = re.sub(rf"""(?<!\S)(["'])(\{{{name}\}})\1(?!\S)""", r"\2", command)

    def replace(match: re.Match[str]) -> str:
        before = command[: match.start()]
        if (value := values.get(match["name"])) is None or match["escape"]:
            return match[0]
        if isinstance(value, str):
            return _quoted(value, before, shell)
        words = " ".join(_quoted(word, "", shell) for word in value)
        return _quoted(words, before, shell) if shell == "sh" and _open_quote(before) else words

    return _BRACES.sub(replace, command)


def mistakes(text: str, projects: Iterable[str], axes: Iterable[str] = ()) -> list[str]:
    """A message for each misspelt placeholder. `projects` are the recipe's needs and upstreams."""
    known = {needed(project) for project in projects} | {_key(f"axis.{n}") for n in axes}
    found = []
    for match in _BRACES.finditer(text):
        key = _key(match["name"])
        if match["escape"] or key in NAMES or key in known:
            continue
        if key.startswith("needs."):
            hint = suggestion(key, known) or "; add it to `needs` or `[upstream]`"
            found.append(f"{match[0]} names no need or upstream of this recipe{hint}")
        elif key.startswith("axis."):
            found.append(f"{match[0]} names no axis of this recipe{suggestion(key, known)}")
        elif meant := _meant(key):
            found.append(
                f"{match[0]} is not a placeholder; did you mean '{{{meant}}}'? "
                f"For the text itself write {{{match[0]}}}"
            )
    return found


def texts_in(value: object) -> Iterator[str]:
    """Every string in a dumped table."""
    if isinstance(value, str):
        yield value
    elif isinstance(value, dict | tuple):
        for item in value.values() if isinstance(value, dict) else value:
            yield from texts_in(item)


def _key(name: str) -> str:
    table, _, project = name.partition(".")
    if table in _NEEDED and project:
        return needed(project.removesuffix(".version"))
    return name.replace("-", "_")


def _meant(key: str) -> str | None:
    table, dot, project = key.partition(".")
    if dot:
        return needed(project) if difflib.get_close_matches(table, _NEEDED, cutoff=0.8) else None
    close = difflib.get_close_matches(key.lower(), NAMES, n=1, cutoff=0.82)
    return _OF_CIBUILDWHEEL.get(key) or next(iter(close), None)


def _quoted(value: str, before: str, shell: Shell) -> str:
    """The value, quoted to follow `before`, in which the user may have opened a quotation."""
    if shell == "cmd":
        # To cmd, a quote that is left open ends with its line.
        plain = before.rpartition("\n")[2].count('"') % 2 or re.fullmatch(r"[\w.+:\\/-]+", value)
        return value if plain else f'"{value}"'
    match _open_quote(before):
        case "'":
            return value.replace("'", "'\\''")
        case '"':
            return re.sub(r'([\\"$`])', r"\\\1", value)
    return shlex.quote(value)


def _open_quote(command: str) -> str:
    # Not possessive: before Python 3.11.5, `*+` matches this wrongly.
    closed = r"""(?:\\.|'[^']*'|"(?:\\.|[^"\\])*"|(?<!\S)\#[^\n]*\n|[^'"\\])*"""
    match = re.match(closed, command, re.DOTALL)
    assert match
    return command[match.end() : match.end() + 1]
