"""The pip command that installs exactly what was found."""

import re
import shlex
from collections.abc import Iterator, Sequence

from orchestrator.availability.finder import PackageFinder
from orchestrator.availability.needs import Pick
from orchestrator.network.urls import masked


def install_command(picks: Sequence[Pick], finder: PackageFinder) -> str:
    """The pip command that installs the picks.

    For the target's own shell. It pins every package, since pip would merge the indexes.
    """
    from_source = [pick.project for pick in picks if pick.file and not pick.file.is_wheel]
    words = ["python", "-m", "pip", "install", "--only-binary", ":all:"]
    words += ["--no-binary", ",".join(from_source)] if from_source else []
    words += [] if finder.question.deps else ["--no-deps"]
    words += [*_index_flags(finder), *(_pin(pick, finder) for pick in picks)]
    quote = {"sh": shlex.quote, "cmd": _quote_for_windows}[finder.machine.target.platform.row.shell]
    return " ".join(map(quote, words))


def _index_flags(finder: PackageFinder) -> Iterator[str]:
    sources = finder.repository.sources.of(finder.machine.target.variant)
    if sources.known_to_pip:
        return
    if not sources.indexes:
        yield "--no-index"
    for place, index in enumerate(sources.indexes):
        yield from ("--extra-index-url" if place else "--index-url", index.url)
    for index in sources.flat:
        yield from ("--find-links", index.url)


def _pin(pick: Pick, finder: PackageFinder) -> str:
    assert pick.release
    assert pick.file
    if pick.release.is_direct:
        return f"{pick.project} @ {masked(pick.file.url)}"
    version = pick.release.version
    listing = finder.repository.listing(pick.project, finder.machine.target.variant)
    # `==1.0` would also match 1.0+cu130, and pip prefers that.
    rivals = (r.public == version and r.version.local for r in listing.releases)
    return f"{pick.project}{'===' if any(rivals) else '=='}{version}"


def _quote_for_windows(word: str) -> str:
    """Safe in cmd and PowerShell. Only a URL can hold the characters that are encoded."""
    if re.fullmatch(r"[\w.:/=+-]+", word):
        return word
    return '"' + re.sub(r'["$`]', lambda match: f"%{ord(match[0]):02X}", word) + '"'
