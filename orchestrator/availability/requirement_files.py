"""Read requirements as pip takes them, from arguments and from files."""

import io
import os
import re
import shlex
from collections.abc import Iterator
from pathlib import Path
from urllib.parse import unquote

from packaging.utils import canonicalize_name

from orchestrator.availability.demands import Demand, Demands, parse_requirement, read_text
from orchestrator.availability.question import Question, split_commas
from orchestrator.errors import UsageError, suggestion
from orchestrator.network.urls import as_url, local_path, masked

_SHORT = {"-r": "--requirement", "-c": "--constraint", "-e": "--editable"} | {
    "-i": "--index-url",
    "-f": "--find-links",
}
_IGNORED = (
    *("--no-binary", "--only-binary", "--prefer-binary", "--require-hashes", "--use-feature"),
    *("--all-releases", "--only-final", "--no-require-hashes"),
)
_OTHER_LOCKS = ("uv.lock", "poetry.lock", "pdm.lock", "Pipfile.lock")
_OPTION = re.compile(r"(--[\w-]+|-\w)[\s=]*(.*)")
_OWN_OPTIONS = re.compile(r"\s+(--hash|--config-settings|--global-option|-C)\b.*")
_NAMED_URL = re.compile(r"[\w.-]+\s*(\[[^\]]*\])?\s*@")
_LOCATION = re.compile(r"(.*?)(\[[\w\s,.-]*\])?(\s*;\s.*|\s+;.*)?")
_MEANT_AS_FILE = re.compile(
    r"(?=.*(requirements|constraints|pyproject|pylock))[^=<>@]+\.(txt|toml|in)"
)
_ARCHIVE = re.compile(r"([\w.-]+?)-\d[^/]*\.(whl|tar\.gz|zip)")


def read_demands(question: Question) -> Demands:
    """Read all that a question's arguments and files ask for. Raises UsageError."""
    reader = _RequirementsReader(question)
    files = list(map(Path, question.files))
    for text in question.requirements:
        if text.endswith((".txt", ".in", ".toml")) and Path(text).is_file():
            files.append(Path(text))
        elif _MEANT_AS_FILE.fullmatch(text):
            raise UsageError(f"there is no file {masked(text)}")
        elif re.fullmatch(r"3\.\d+(\.\d+)?t?,?", text):
            raise UsageError(f"'{text}' is no requirement; give each Python its own --python")
        else:
            reader.requirement(text.strip(), "", Path(), reader.demands.wanted)
    if not files and not question.requirements:
        if not (reader.extras or reader.groups):
            raise UsageError("name a requirement, or a file of them with -r")
        files.append(Path("pyproject.toml"))
    for path in files:
        reader.file(path, reader.demands.wanted)
    for path in map(Path, question.constraints):
        reader.file(path, reader.demands.constraints)
    _require_defined("extra", reader.extras, reader.demands.extras)
    _require_defined("group", reader.groups, reader.demands.groups)
    return reader.demands


def _require_defined(kind: str, asked: list[str], defined: set[str]) -> None:
    for name in asked:
        if name not in defined:
            raise UsageError(
                f"no pyproject.toml or pylock.toml given defines the {kind} '{name}'"
                + suggestion(name, defined)
            )


def _names(values: list[str]) -> list[str]:
    return [canonicalize_name(name) for name in split_commas(values)]


class _RequirementsReader:
    def __init__(self, question: Question) -> None:
        self.demands = Demands(pre=question.pre)
        self.extras, self.groups = _names([*question.extras]), _names([*question.groups])
        self._seen: set[tuple[Path, bool]] = set()

    def file(self, path: Path, into: list[Demand]) -> None:
        """A file that is included twice, or includes itself, is read once."""
        key = (path.resolve(), into is self.demands.wanted)
        if key in self._seen:
            return
        self._seen.add(key)
        if path.suffix.lower() == ".toml":
            self._project(path, [])
            return
        if path.name in _OTHER_LOCKS:
            raise UsageError(f"{path} is not read; export it as pylock.toml or requirements.txt")
        for number, line in _logical_lines(read_text(path)):
            where = f"{path}, line {number}: "
            if option := _OPTION.fullmatch(line):
                name = _SHORT.get(option[1], option[1])
                self._option(name, option[2], where, path.parent, into)
            else:
                self.requirement(_OWN_OPTIONS.sub("", line), where, path.parent, into)

    def requirement(self, text: str, where: str, base: Path, into: list[Demand]) -> None:
        place = _LOCATION.fullmatch(text)
        head = re.split(r"[;\[<>=!~]", text[1:], maxsplit=1)[0]
        is_place = text.startswith((".", "/")) or "/" in head or "\\" in head
        if not place or _NAMED_URL.match(text) or not (is_place or _ARCHIVE.fullmatch(place[1])):
            into.append(Demand(parse_requirement(text, where)))
            return
        location, extras, marker = place[1], place[2] or "", place[3] or ""
        # pip takes a path as relative to the working folder; people often mean the file's.
        start = Path() if "://" in location or Path(location).exists() else base
        url = location if re.match(r"\w+\+\w+://", location) else as_url(location, start)
        folder = local_path(url)
        if folder and not folder.exists():
            raise UsageError(f"{where}there is no file or folder {location}")
        if folder and folder.is_dir():
            self._project(folder / "pyproject.toml", _names([extras.strip("[]")]))
        else:
            named = f"{_project_at(url, where)}{extras} @ {url} {marker}"
            into.append(Demand(parse_requirement(named, where)))

    def _project(self, path: Path, extras: list[str]) -> None:
        from orchestrator.availability.project_files import read_project_file

        read_project_file(path, self.demands, [*extras, *self.extras], self.groups)
        _require_defined("extra", extras, self.demands.extras)

    def _option(self, name: str, rest: str, where: str, base: Path, into: list[Demand]) -> None:
        demands = self.demands
        value, rest = _first_word(name, rest, where)
        if name in ("--requirement", "--constraint"):
            if "://" in value:
                raise UsageError(f"{where}a file is not read from a URL; download it first")
            self.file(base / value, into if name == "--requirement" else demands.constraints)
        elif name == "--editable":
            self.requirement(value, where, base, into)
        elif name == "--index-url":
            demands.index = as_url(value, base)
        elif name in ("--extra-index-url", "--find-links"):
            listed = demands.find_links if name == "--find-links" else demands.extra_indexes
            listed.append(as_url(value, base))
        elif name == "--trusted-host":
            demands.trusted_hosts.append(value)
        elif name in ("--pre", "--no-index"):
            setattr(demands, name[2:].replace("-", "_"), True)
        elif name not in _IGNORED:
            raise UsageError(f"{where}unknown option {name}{suggestion(name, _SHORT.values())}")
        if more := _OPTION.fullmatch(rest):
            self._option(_SHORT.get(more[1], more[1]), more[2], where, base, into)


def _first_word(option: str, text: str, where: str) -> tuple[str, str]:
    """An option's value, and the options that follow it. A backslash is part of a path."""
    if option in ("--pre", "--no-index", "--prefer-binary", "--require-hashes"):
        return "", text
    words = shlex.shlex(rest := io.StringIO(text), posix=True)
    words.whitespace_split, words.escape, words.commenters = True, "", ""
    try:
        value = words.get_token()
    except ValueError:
        raise UsageError(f"{where}a quotation mark is not closed") from None
    if not value and option in (*_SHORT.values(), "--extra-index-url", "--trusted-host"):
        raise UsageError(f"{where}{option} needs a value")
    return value or "", rest.read().strip()


def _project_at(url: str, where: str) -> str:
    name = re.search(r"[#&]egg=([\w.-]+)", url) or _ARCHIVE.fullmatch(
        unquote(re.split("[#?]", url)[0]).rpartition("/")[2]
    )
    if not name:
        raise UsageError(f"{where}say which project this is: NAME @ {masked(url)}")
    return name[1]


def _logical_lines(text: str) -> Iterator[tuple[int, str]]:
    """Without comments, joined at backslashes, and with each `${NAME}` replaced."""
    held, first = "", 0
    for number, line in enumerate([*text.split("\n"), ""], 1):
        line = re.sub(r"(^|\s)#.*", "", line.replace("\xa0", " ").lstrip("\ufeff")).rstrip()
        held, first = held + line.removesuffix("\\"), first or number
        if not line.endswith("\\"):
            if held := held.strip():
                yield first, re.sub(r"\$\{(\w+)\}", lambda m: os.environ.get(m[1], m[0]), held)
            held, first = "", 0
