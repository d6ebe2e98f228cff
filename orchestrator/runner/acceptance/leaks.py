"""Search a wheel or sdist for the secrets that its job knows."""

import os
import re
import tarfile
from collections.abc import Iterator, Mapping
from functools import partial
from pathlib import Path

from orchestrator.model.finding import Finding
from orchestrator.runner.places import variables
from orchestrator.runner.workbench import Workbench
from orchestrator.system import environment
from orchestrator.verify.archive import Archive
from orchestrator.verify.findings import error, listed, settle

#: A shorter secret would be found by chance.
_SHORTEST = 8
#: Passed values are mostly flags, names and paths, which a wheel may hold. These are the others.
_RANDOM = re.compile(r"(?<![^\W_])(?![\da-f]{40}\b)[^\W_]{20}")
_PIECE = 1 << 20


def found_in(bench: Workbench, file: Path) -> tuple[Finding, ...]:
    """A finding for each member that holds a secret, as the recipe's waivers grade it."""
    settings, pool, installer = bench.settings, bench.pool, bench.user_variables
    passed = environment.passed((*pool.pass_env, *settings.build.pass_env))
    tokens = {
        n: v for n, v in passed.items() if environment.SECRET_NAME.search(n) or _RANDOM.search(v)
    }
    known = variables.known_secrets(settings, pool, installer) | environment.masked(tokens)
    spellings = {
        secret.encode(encoding, "replace"): secret
        for secret in environment.long_enough(known, _SHORTEST)
        for encoding in ("utf-8", "utf-16-le")
    }
    holders = {**os.environ, **installer, **variables.given(settings, pool)}
    findings = (
        error(
            "secrets",
            name,
            "holds a secret",
            found=_whose(held, holders),
            expected="none",
            fix="Keep the build from recording it. Nothing was published.",
        )
        for name, content in (_members(file) if spellings else ())
        if (held := _held(os.fsencode(name), content, spellings))
    )
    return settle(findings, settings.verify)


def _members(file: Path) -> Iterator[tuple[str, Iterator[bytes]]]:
    """The name of each member, and its content in pieces."""
    if file.suffix == ".whl":
        with file.open("rb") as stream:
            wheel = Archive(stream)
            yield from ((entry.name, wheel.chunks(entry)) for entry in wheel.entries)
        return
    with tarfile.open(file, "r|gz") as sdist:
        for member in sdist:
            if member.isfile() and (content := sdist.extractfile(member)):
                yield member.name.partition("/")[2], iter(partial(content.read, _PIECE), b"")


def _held(name: bytes, pieces: Iterator[bytes], spellings: Mapping[bytes, str]) -> set[str]:
    held = {secret for form, secret in spellings.items() if form in name}
    overlap, window = max(map(len, spellings)), b""
    for piece in pieces:
        window = window[-overlap:] + piece
        held.update(secret for form, secret in spellings.items() if form in window)
    return held


def _whose(secrets: set[str], holders: Mapping[str, str]) -> str:
    names = sorted(name for name, value in holders.items() if any(s in value for s in secrets))
    return f"that in {listed(names, 4)}" if names else "a password or key of the site"
