"""The pip command that installs exactly what was found."""

import re
import shlex
from collections.abc import Iterator, Sequence

from orchestrator.availability.finder import PackageFinder
from orchestrator.availability.needs import Dependency, Pick
from orchestrator.model.credentials import without_credentials


def install_command(picks: Sequence[Pick], finder: PackageFinder) -> str:
    """The pip command that installs the picks, quoted for the target's shell.

    It pins every package, since pip would merge the indexes.
    """
    from_source = [pick.project for pick in picks if pick.file and not pick.file.is_wheel]
    words = ["python", "-m", "pip", "install", "--only-binary", ":all:"]
    words += ["--no-binary", ",".join(from_source)] if from_source else []
    # pip would go by the packages' own metadata, which overrides and locks set aside.
    is_plain = finder.question.deps and not (finder.demands.overrides or finder.demands.stated)
    words += [] if is_plain else ["--no-deps"]
    words += [*_index_flags(picks, finder), *(_pin(pick, finder) for pick in picks)]
    quote = {"sh": shlex.quote, "cmd": _quote_for_windows}[finder.machine.target.platform.row.shell]
    return " ".join(map(quote, words))


def _index_flags(picks: Sequence[Pick], finder: PackageFinder) -> Iterator[str]:
    sources = finder.repository.sources.of(finder.machine.target.variant)
    own = [index for pick in picks for index in finder.own_indexes.get(pick.project, ())]
    usual = () if sources.known_to_pip else (*sources.indexes, *sources.flat)
    has_main = sources.known_to_pip
    asked = [index for index in (*usual, *own) if not (has_main and index in sources.indexes)]
    if not has_main and all(index.flat for index in asked):
        yield "--no-index"
    for index in dict.fromkeys(asked):
        flag = "--find-links" if index.flat else "--extra-index-url" if has_main else "--index-url"
        has_main |= not index.flat
        yield from (flag, index.url)


def _pin(pick: Pick, finder: PackageFinder) -> str:
    assert pick.release
    assert pick.file
    listing = finder.listing([Dependency(pick.project)]) if not pick.release.is_direct else None
    if not listing or pick.file.url in listing.unlisted:
        return f"{pick.project} @ {without_credentials(pick.file.url)}"
    version = pick.release.version
    # `==1.0` would also match 1.0+cu130, and pip prefers that.
    return f"{pick.project}{'===' if version in listing.labelled else '=='}{version}"


def _quote_for_windows(word: str) -> str:
    """A word quoted for both cmd and PowerShell.

    Only a URL can hold the characters that are percent-encoded.
    """
    if re.fullmatch(r"[\w.:/=+-]+", word):
        return word
    return '"' + re.sub(r'["$`]', lambda match: f"%{ord(match[0]):02X}", word) + '"'
