"""Read requirements as pip takes them, from arguments and from files."""

import io
import os
import re
import shlex
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from urllib.parse import unquote, urljoin, urlsplit

from packaging.utils import canonicalize_name
from packaging.version import Version

from orchestrator.check.indexes.releases import as_version, version_in
from orchestrator.check.inputs.demands import (
    Demand,
    Demands,
    Selection,
    as_text,
    parse_cutoff,
    parse_requirement,
    read_text,
)
from orchestrator.check.question import Question, split_commas
from orchestrator.errors import UsageError, parsed, suggestion
from orchestrator.model.credentials import without_credentials
from orchestrator.network.fetch import Fetcher
from orchestrator.network.index_settings import install_options, load_settings, uv_tables
from orchestrator.network.urls import as_url, local_path

_SHORT = {"-r": "--requirement", "-c": "--constraint", "-e": "--editable"} | {
    "-i": "--index-url",
    "-f": "--find-links",
}
_FLAGS = ("--pre", "--no-index", "--prefer-binary", "--require-hashes", "--no-require-hashes")
_LOCKS = ("uv.lock", "poetry.lock", "pdm.lock", "pixi.lock", "Pipfile.lock", "Pipfile")
_MOST_FILES = 1000
_OPTION = re.compile(r"(--[\w-]+|-\w)[\s=]*(.*)")
_OWN_OPTIONS = re.compile(r"\s+(--hash|--config-settings|--global-option|-C)\b.*")
_HASH = re.compile(r"""\s--hash[\s=]*["']?(\w*):?(\w*)""")
_NAMED_URL = re.compile(r"[\w.-]+\s*(\[[^\]]*\])?\s*@")
_LOCATION = re.compile(r"(.*?)(\[[\w\s,.-]*\])?(\s*;\s.*|\s+;.*)?")
_MEANT_AS_FILE = re.compile(
    r"(?=.*(requirements|constraints|pyproject|pylock))[^=<>@]+\.(txt|toml|in)"
    r"|(.*/)?(uv\.lock|poetry\.lock|setup\.cfg)"
)
_ARCHIVE = re.compile(r"([\w.-]+?)-\d[^/]*\.(whl|tar\.gz|zip)")

#: A file on this machine, or a URL.
Place = Path | str


def read_demands(question: Question, *, with_settings: bool = False) -> Demands:
    """Read all that a question's arguments and files ask for. Raises UsageError.

    The user's settings of pip and uv do not count for a lock.
    """
    reader = _RequirementsReader(question)
    files = list(map(_place, question.files))
    for text in question.requirements:
        is_named_as_file = _is_structured(Path(text)) or text.endswith((".txt", ".in"))
        if is_named_as_file and Path(text).is_file():
            files.append(Path(text))
        elif _MEANT_AS_FILE.fullmatch(text):
            raise UsageError(f"there is no file {without_credentials(text)}")
        elif re.fullmatch(r"3\.\d+(\.\d+)?t?,?", text):
            raise UsageError(f"'{text}' is no requirement; give each Python its own --python")
        else:
            reader.requirement(text.strip(), "", Path(), reader.demands.wanted)
    if not files and not question.requirements:
        files.append(found := _file_of_project(Path()))
        reader.demands.found.append(str(found))
    if with_settings and not any(_is_lock(Path(path)) for path in files):
        reader.settings()
    for path in files:
        reader.file(path, reader.demands.wanted)
    for path in map(_place, question.constraints):
        reader.file(path, reader.demands.constraints)
    chosen, demands = reader.chosen, reader.demands
    if demands.unknown_extras and (chosen.all_extras or set(chosen.extras) - demands.extras):
        raise UsageError(
            f"{demands.unknown_extras[0]}: its extras are dynamic, and check runs no code; "
            "give them in a requirements file"
        )
    _require_defined("extra", chosen.extras, demands.extras)
    _require_defined("group", chosen.groups, demands.groups)
    _require_something(files, demands)
    return demands


def locked_versions(path: Path) -> list[tuple[str, Version]]:
    """Every project and version that a lock or a file of pins names, whatever its marker."""
    demands = read_demands(Question(files=[path]))
    found: list[tuple[str, Version | None]] = [
        (project, version_in(entry["filename"], project))
        for project, entries in demands.locked.items()
        for entry in entries
    ]
    found += [
        (canonicalize_name(demand.requirement.name), as_version(bound.version))
        for demand in (*demands.wanted, *demands.constraints)
        for bound in demand.requirement.specifier
        if bound.operator in ("==", "===")
    ]
    return sorted({(project, version) for project, version in found if version})


def _place(location: Path | str, base: Place = Path()) -> Place:
    """The file or URL that a location names.

    As for pip, what a file from a URL names is relative to that URL.
    """
    text = str(location)
    if isinstance(base, str):
        url = as_url(urljoin(base, text))
        if local_path(url):
            raise UsageError(f"{without_credentials(base)} names a file on this machine")
        return url
    if "://" not in text:
        return base / Path(text).expanduser()
    return local_path(url := as_url(text)) or url


def _is_structured(path: Path) -> bool:
    """Whether a file's name is that of a project, a script or a lock."""
    return _is_lock(path) or path.suffix.lower() in (".toml", ".cfg", ".py", ".yml", ".yaml")


def _is_lock(path: Path) -> bool:
    """A requirements file may be called requirements.lock, so only some names count."""
    return path.name in _LOCKS or path.match("*.py.lock") or path.match("pylock*.toml")


def _file_of_project(folder: Path) -> Path:
    from orchestrator.check.inputs.formats import file_of_project

    if not (found := file_of_project(folder)):
        raise UsageError(
            f"there is no project in {folder.resolve()}; "
            "name a requirement, or a file of them with -r"
        )
    return found


def _downloaded(url: str) -> str:
    with Fetcher(load_settings(), cache=False) as fetcher:
        fetcher.admit_own_indexes()
        body = fetcher.get(bare := fetcher.admit(url))
    if body is None:
        raise UsageError(f"there is no file at {bare}")
    return as_text(body.data, bare)


def _require_defined(kind: str, asked: Sequence[str], defined: set[str]) -> None:
    for name in asked:
        if name not in defined:
            raise UsageError(
                f"no project or lock given defines the {kind} '{name}'" + suggestion(name, defined)
            )


def _require_something(files: Sequence[Place], demands: Demands) -> None:
    """A project may need nothing. An empty list is more likely the output of a failed command."""
    is_project = demands.local or any(_is_structured(Path(path)) for path in files)
    if files and not (demands.wanted or is_project):
        named = ", ".join(without_credentials(str(path)) for path in files)
        raise UsageError(f"there is no requirement in {named}")


def _names(values: Sequence[str]) -> tuple[str, ...]:
    return tuple(canonicalize_name(name) for name in split_commas(values))


class _RequirementsReader:
    """Reads requirements, and the files that they include, into `demands`."""

    def __init__(self, question: Question) -> None:
        self.demands = Demands(pre=question.pre)
        self.chosen = Selection(
            _names(question.extras), _names(question.groups), question.all_extras
        )
        self._seen: set[tuple[Place, int]] = set()

    def settings(self) -> None:
        """Take what the user's settings of pip and uv ask for, or rule out."""
        for table, path in reversed(uv_tables()):
            if table:
                from orchestrator.check.inputs.formats import read_uv_settings

                read_uv_settings(path, table, self.demands)
        for where, name, value in install_options():
            if name not in ("--override", "--exclude"):
                self.option(name, value, f"{where}: ", Path(), self.demands.wanted)
                continue
            listed: list[Demand] = []
            self.file(_place(value), listed)
            for each in listed:
                project = canonicalize_name(each.requirement.name)
                overrides = [*self.demands.overrides.get(project, ()), each]
                self.demands.overrides[project] = overrides if name == "--override" else []

    def file(self, path: Place, into: list[Demand], extras: tuple[str, ...] = ()) -> None:
        """Add to `into` what a file, or a folder's project, asks for.

        A requirements file that is included twice, or includes itself, is read once.
        """
        if isinstance(path, Path) and path.is_dir():
            path = _file_of_project(path)
        if isinstance(path, Path) and _is_structured(path):
            self._structured(path, into, extras)
            return
        _require_defined("extra", extras, set())
        key = (path.resolve() if isinstance(path, Path) else path, id(into))
        if key in self._seen:
            return
        self._seen.add(key)
        if len(self._seen) > _MOST_FILES:
            raise UsageError(f"the requirements include more than {_MOST_FILES} files")
        if isinstance(path, str) and _is_structured(Path(urlsplit(path).path)):
            raise UsageError(
                f"{without_credentials(path)}: only a requirements file is read from a URL"
            )
        is_here = isinstance(path, Path)
        text = read_text(Path(path)) if is_here else _downloaded(str(path))
        for number, line in _logical_lines(text, os.environ if is_here else {}):
            where = f"{without_credentials(str(path))}, line {number}: "
            base = path.parent if isinstance(path, Path) else path
            if not _OPTION.fullmatch(line):
                before, hashes = len(into), _hashes(line, where)
                self.requirement(_OWN_OPTIONS.sub("", line), where, base, into)
                into[before:] = [
                    replace(each, hashes=each.hashes | hashes) for each in into[before:]
                ]
                continue
            while option := _OPTION.fullmatch(line):
                name = _SHORT.get(option[1], option[1])
                value, line = _first_word(name, option[2], where)
                self.option(name, value, where, base, into)

    def requirement(self, text: str, where: str, base: Place, into: list[Demand]) -> None:
        place = _LOCATION.fullmatch(text)
        head = re.split(r"[;\[<>=!~]", text[1:], maxsplit=1)[0]
        is_place = text.startswith((".", "/")) or "/" in head or "\\" in head
        if not place or _NAMED_URL.match(text) or not (is_place or _ARCHIVE.fullmatch(place[1])):
            into.append(Demand(parse_requirement(text, where)))
            return
        location, extras, marker = place[1], place[2] or "", place[3] or ""
        # pip takes a path as relative to the working folder; people often mean the file's.
        start = base if isinstance(base, Path) and not Path(location).exists() else Path()
        url = location if re.match(r"\w+\+\w+://", location) else as_url(location, start)
        folder = local_path(url)
        if folder and not folder.exists():
            raise UsageError(f"{where}there is no file or folder {location}")
        if folder and folder.is_dir():
            self.file(folder, into, _names([extras.strip("[]")]))
        else:
            named = f"{_project_at(url, where)}{extras} @ {url} {marker}"
            into.append(Demand(parse_requirement(named, where)))

    def _structured(self, path: Path, into: list[Demand], extras: tuple[str, ...]) -> None:
        from orchestrator.check.inputs.formats import read_structured

        before = len(self.demands.wanted)
        read_structured(
            path, self.demands, replace(self.chosen, extras=self.chosen.extras + extras)
        )
        _require_defined("extra", extras, self.demands.extras)
        if into is not self.demands.wanted:
            into += self.demands.wanted[before:]
            del self.demands.wanted[before:]

    def option(self, name: str, value: str, where: str, base: Place, into: list[Demand]) -> None:
        demands = self.demands
        if name in ("--requirement", "--constraint"):
            self.file(_place(value, base), into if name == "--requirement" else demands.constraints)
        elif name == "--editable":
            self.requirement(value, where, base, into)
        elif name == "--index-url":
            demands.index = as_url(str(_place(value, base)))
        elif name in ("--extra-index-url", "--find-links"):
            listed = demands.find_links if name == "--find-links" else demands.extra_indexes
            listed.append(as_url(str(_place(value, base))))
        elif name == "--trusted-host":
            demands.trusted_hosts.append(value)
        else:
            self._narrow(name, value, where)

    def _narrow(self, name: str, value: str, where: str) -> None:
        """Take an option that decides which of an index's files count."""
        demands = self.demands
        if name in ("--pre", "--no-index"):
            setattr(demands, name[2:].replace("-", "_"), True)
        elif name in ("--only-binary", "--no-binary"):
            demands.binary.turn(name == "--only-binary", value)
        elif name in ("--only-final", "--all-releases"):
            demands.final.turn(name == "--only-final", value)
        elif name in ("--require-hashes", "--no-require-hashes"):
            demands.require_hashes = name == "--require-hashes"
        elif name in ("--uploaded-prior-to", "--exclude-newer"):
            # pip takes a date for its beginning, and uv for its end.
            is_start = name == "--uploaded-prior-to" and re.fullmatch(r"[\d-]{10}", value)
            moment = value + "T00:00" if is_start else value
            demands.latest_uploads.append(parsed(where.rstrip(": "), parse_cutoff, moment))
        elif name not in ("--prefer-binary", "--use-feature"):
            raise UsageError(f"{where}unknown option {name}{suggestion(name, _SHORT.values())}")


def _hashes(line: str, where: str) -> frozenset[tuple[str, str]]:
    found = frozenset((name, digest.lower()) for name, digest in _HASH.findall(line))
    if any(name not in ("sha256", "sha384", "sha512") or not digest for name, digest in found):
        raise UsageError(f"{where}--hash takes sha256:DIGEST, sha384:DIGEST or sha512:DIGEST")
    return found


def _first_word(option: str, text: str, where: str) -> tuple[str, str]:
    """An option's value, and the options that follow it. A backslash is part of a path."""
    if option in _FLAGS:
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
        raise UsageError(f"{where}say which project this is: NAME @ {without_credentials(url)}")
    return name[1]


def _logical_lines(text: str, variables: Mapping[str, str]) -> Iterator[tuple[int, str]]:
    """The lines of a requirements file, each with its number.

    They are without comments, joined at backslashes, and with each `${NAME}` replaced. A file from
    a URL gets no variables: it could send their values to any server.
    """
    held, first = "", 0
    for number, line in enumerate([*text.split("\n"), ""], 1):
        line = re.sub(r"(^|\s)#.*", "", line.replace("\xa0", " ").lstrip("\ufeff")).rstrip()
        held, first = held + line.removesuffix("\\"), first or number
        if not line.endswith("\\"):
            if held := held.strip():
                yield first, re.sub(r"\$\{(\w+)\}", lambda m: variables.get(m[1], m[0]), held)
            held, first = "", 0
