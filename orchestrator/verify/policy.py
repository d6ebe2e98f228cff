"""What a Linux or Android of a given tag is sure to have, from auditwheel's policy files."""

import json
import re
from collections.abc import Mapping
from dataclasses import dataclass
from functools import cache
from importlib.util import find_spec
from pathlib import Path
from typing import Any

from orchestrator.errors import NightwheelError
from orchestrator.model.families import MANYLINUX
from orchestrator.verify.platforms import Promise

_GLIBC_LOADER = re.compile(r"ld-linux[\w-]*\.so\.\d|ld64\.so\.[12]")
_MUSL = re.compile(r"(libc\.|ld-)musl-\w+\.so\.1")


@dataclass(frozen=True)
class Policy:
    """The libraries and symbol versions that a Linux is sure to have.

    `versions` are by prefix, such as GLIBCXX; empty for a tag newer than auditwheel knows.
    """

    libraries: frozenset[str]
    versions: Mapping[str, list[str]]


def is_glibc(library: str) -> bool:
    """Whether a library is glibc or its loader."""
    return library == "libc.so.6" or bool(_GLIBC_LOADER.fullmatch(library))


def is_musl(library: str) -> bool:
    """Whether a library is musl or its loader."""
    return library == "libc.so" or bool(_MUSL.fullmatch(library))


@cache
def policy(promise: Promise) -> Policy:
    """The newest policy that is not above the promise, else the oldest."""
    known = _policies(promise.family if promise.row.libc else MANYLINUX.name)
    floors = [floor for floor in known if promise.arch in known[floor]["symbol_versions"]]
    if not floors or not promise.row.libc or promise.floor > max(floors):
        return Policy(frozenset(known[max(known)]["lib_whitelist"]), {})
    chosen = known[max((floor for floor in floors if floor <= promise.floor), default=min(floors))]
    return Policy(frozenset(chosen["lib_whitelist"]), chosen["symbol_versions"][promise.arch])


@cache
def _policies(family: str) -> dict[tuple[int, ...], Any]:
    # Importing auditwheel would take longer than most wheels do.
    spec = find_spec("auditwheel")
    if not spec or not spec.origin:
        raise NightwheelError("auditwheel's policy files are missing; install Nightwheel again")
    policies = json.loads(
        (Path(spec.origin).parent / "policy" / f"{family}-policy.json").read_bytes()
    )
    return {tuple(map(int, p["name"].split("_")[1:])): p for p in policies if p["name"] != "linux"}
