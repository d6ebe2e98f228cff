"""Compare two wheels: what a user would notice, and which members differ."""

import re
import sys
from collections.abc import Callable, Iterator
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Any, Literal

from packaging.version import Version

from orchestrator.errors import UsageError
from orchestrator.model.finding import Finding
from orchestrator.model.outline import Change, Outline
from orchestrator.text.terminal import spelt_out
from orchestrator.text.words import size
from orchestrator.verify.archive import Archive, ZipEntry, ZipError
from orchestrator.verify.expectations import Expectations
from orchestrator.verify.modules import is_compiled
from orchestrator.verify.outline import (
    changes_between,
    modules_of,
    outline_of,
    size_change,
    without_repair_hash,
)
from orchestrator.verify.wheel import read_wheel

if TYPE_CHECKING:
    from orchestrator.model.plan import Commit

Difference = Literal["removed", "added", "content", "mode", "time", "compression"]

_OWN_FOLDER = re.compile(r"^[^/]+-[^/-]+(?=\.(dist-info|data)/)")
#: What only describes the other members.
_DERIVED = re.compile(r"[^/]+\.dist-info/(RECORD(\.\w+)?|sboms/.*)")
_STAMPED = rb"(?m:^(?:Build|Nightwheel-\w+): .*\n)|(?<===)[\w.!]+\.dev\d+[\w.+]*"
#: A file in which a build notes its version and commit, and how it writes them.
_VERSION_FILE = re.compile(r"(?i)(^|/)_*(version|about|build_?info)_*(\.\w+)?$")
_COMMIT_OR_TUPLE = rb"\bg?[0-9a-f]{7,40}\b|= \(\d+, [^)\n]*\)"
_NAMES_VERSION = re.compile(rb"(?im)^.{0,200}(version|commit|revision).*")
_LARGEST_STAMPED = 1 << 20


@dataclass(frozen=True, kw_only=True)
class Side:
    """One of the two wheels. `commit` and `run` are known of a wheel that Nightwheel built."""

    file: str
    version: str
    size: int
    commit: str | None
    run: str | None


@dataclass(frozen=True)
class MemberChange:
    """A member that differs, and the first way in which it does. A size is None if it is absent."""

    path: str
    difference: Difference
    old_size: int | None
    new_size: int | None

    @property
    def growth(self) -> int:
        """By how many bytes it grew."""
        return (self.new_size or 0) - (self.old_size or 0)

    def __str__(self) -> str:
        verb = {"content": "changed", "compression": "packing"}.get(self.difference)
        growth = f" ({'-+'[self.growth > 0]}{size(abs(self.growth))})" if self.growth else ""
        return f"{verb or self.difference:8} {self.path}{growth}"


@dataclass(frozen=True, kw_only=True)
class Comparison:
    """How two wheels differ. `reordered` says that their archives list members in another order.

    `commits` are the known ones between them, oldest first. With `all_commits` none is missing.
    """

    old: Side
    new: Side
    changes: tuple[Change, ...]
    members: tuple[MemberChange, ...]
    reordered: bool = False
    commits: "tuple[Commit, ...]" = ()
    all_commits: bool = False

    @property
    def differs(self) -> bool:
        """Whether anything was found."""
        return bool(self.changes or self.members or self.reordered)

    def to_json(self) -> dict[str, Any]:
        """The comparison as `--json` prints it."""
        changes = [{"topic": c.topic, "removed": c.removed, "added": c.added} for c in self.changes]
        commits = [commit.model_dump() for commit in self.commits]
        return asdict(self) | {"changes": changes, "commits": commits, "differs": self.differs}

    def summary(self, *, whole: bool = False) -> list[str]:
        """A line for each change, and one for the size."""
        changes = self.changes + size_change(self.old.size, self.new.size)
        return [spelt_out(c.sentence(sys.maxsize) if whole else c.sentence()) for c in changes]

    def member_lines(self, *, whole: bool = False) -> list[str]:
        """A line for each member, or else for those whose sizes differ most."""
        shown = sorted(self.members, key=lambda m: -abs(m.growth))[: None if whole else 20]
        lines = [spelt_out(str(member)) for member in sorted(shown, key=lambda each: each.path)]
        rest = len(self.members) - len(shown)
        return lines + [f"and {rest:,} more"] * bool(rest)


@dataclass(frozen=True, kw_only=True)
class _Contents:
    """What a comparison keeps of a wheel, so that only one wheel's symbols are ever in memory."""

    path: Path
    side: Side
    outline: Outline
    modules: set[str]
    extensions: set[str]
    #: By path, each member's entry and, for an exact comparison, its hash.
    members: dict[str, tuple[ZipEntry, str]]


def compare_wheels(old: Path, new: Path, *, exact: bool = False) -> Comparison:
    """How the wheel `new` differs from `old`. Raises UsageError if either cannot be read.

    What every nightly changes is left out: the version, the commit, pinned nightlies and RECORD.
    An `exact` comparison has every member that differs, if only in its mode, time or packing.
    """
    was, now = _contents(old, exact), _contents(new, exact)
    names = {"modules": (was.modules, now.modules), "extensions": (was.extensions, now.extensions)}
    shared = [
        [path for path in a.members if path in b.members] for a, b in ((was, now), (now, was))
    ]
    return Comparison(
        old=was.side,
        new=now.side,
        changes=changes_between(was.outline, now.outline, names),
        members=tuple(_member_changes(was, now, exact)),
        reordered=exact and shared[0] != shared[1],
    )


def _contents(path: Path, exact: bool) -> _Contents:
    wheel = read_wheel(path, Expectations(), hashed=exact)
    if isinstance(wheel, Finding):
        raise UsageError(f"cannot compare {path.name}: {wheel.message}")
    members = {}
    for member in wheel.members if exact else wheel.files:
        if member.unreadable:
            raise _unreadable(path, member.entry, member.unreadable)
        name = member.name
        if "-" in name:
            name = without_repair_hash(_OWN_FOLDER.sub(wheel.project.replace("-", "_"), name))
        if exact or not _DERIVED.fullmatch(name):
            members[member.name if exact or name in members else name] = member.entry, member.hash
    modules = modules_of(wheel)
    return _Contents(
        path=path,
        side=Side(
            file=path.name,
            version=str(wheel.version),
            size=wheel.size,
            commit=wheel.about.get("Nightwheel-Commit"),
            run=wheel.about.get("Nightwheel-Run"),
        ),
        outline=outline_of(wheel),
        modules=set(modules),
        extensions={name for name, member in modules.items() if is_compiled(member)},
        members=members,
    )


def _unreadable(wheel: Path, entry: ZipEntry, problem: ZipError) -> UsageError:
    return UsageError(spelt_out(f"cannot compare {wheel.name}: {entry.name} {problem}"))


def _member_changes(old: _Contents, new: _Contents, exact: bool) -> Iterator[MemberChange]:
    masked = _masker(old, new)

    def difference(path: str) -> Difference | None:
        if path not in old.members or path not in new.members:
            return "added" if path in new.members else "removed"
        (was, old_hash), (now, new_hash) = old.members[path], new.members[path]
        # RECORD chooses the algorithm, so two hashes of the same bytes may differ.
        comparable = old_hash.partition("=")[0] == new_hash.partition("=")[0]
        if (was.crc, was.size) != (now.crc, now.size) or (comparable and old_hash != new_hash):
            is_near = was.size <= _LARGEST_STAMPED and abs(was.size - now.size) < 4096
            if exact or not is_near or masked(old, path) != masked(new, path):
                return "content"
        if (was.attributes ^ now.attributes) & (-1 if exact else 0o100 << 16):
            return "mode"
        if exact and was.modified != now.modified:
            return "time"
        packing = [(e.method, e.compressed_size, e.flags, e.made_by) for e in (was, now)]
        return "compression" if exact and packing[0] != packing[1] else None

    for path in sorted(old.members.keys() | new.members.keys()):
        if found := difference(path):
            before, after = (
                w.members[path][0].size if path in w.members else None for w in (old, new)
            )
            yield MemberChange(path, found, before, after)


def _masker(old: _Contents, new: _Contents) -> Callable[[_Contents, str], bytes]:
    """A function that gives a member's content, less the two wheels' versions and commits."""
    sides = (old.side, new.side)
    words = {w for s in sides for w in (s.version, Version(s.version).public, s.commit) if w}
    own = "|".join(map(re.escape, sorted(words, key=len, reverse=True))).encode()

    def masked(wheel: _Contents, path: str) -> bytes:
        entry = wheel.members[path][0]
        with wheel.path.open("rb") as file:
            try:
                content = Archive(file, only=entry).read(entry)
            except ZipError as problem:
                raise _unreadable(wheel.path, entry, problem) from None
        if b"\0" in content:
            return content
        if ".dist-info/" in path:
            return re.sub(_STAMPED + b"|" + own, b"", content)
        if _VERSION_FILE.search(path):
            return re.sub(own + b"|" + _COMMIT_OR_TUPLE, b"", content)
        return _NAMES_VERSION.sub(lambda line: re.sub(own, b"", line[0]), content)

    return masked
