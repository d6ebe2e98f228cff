"""The command that installs a run's wheels. The terminal, the summary and the picker all show it.

It names by URL our files, their upstreams', and the dependencies that only an upstream's index has.
A version would not do: pip merges its indexes, so a namesake can meet `==`. All else comes as in a
plain install, so there is no `--pre`.
"""

import re
from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from functools import cache
from typing import Literal, NamedTuple
from urllib.parse import quote

from orchestrator.index.catalog import File
from orchestrator.model.accelerator import Variant
from orchestrator.model.attempt import Wheel
from orchestrator.model.channels import RELEASE
from orchestrator.model.job import Upstream
from orchestrator.model.target import Platform, Python
from orchestrator.report.overview import Overview
from orchestrator.report.rows import Row, variant_order
from orchestrator.report.settings import ReportSettings
from orchestrator.store import layout

#: Stands for the store's address in a command that a page completes with its own.
OWN_ADDRESS = "{root}"
#: Once a list of commands names so many files, the other variants are left to the picker.
_MOST_FILES = 20


class _Wanted(NamedTuple):
    """What installs one wheel: requirements by project, and the indexes of its upstreams."""

    requirements: dict[str, str]
    indexes: list[str]
    #: Whether the requirements name every file that comes from those indexes, so none is needed.
    is_whole: bool = False


class InstallCommands:
    """The install commands of one run. `root` is the store's address, if the site gives none."""

    def __init__(self, overview: Overview, settings: ReportSettings, root: str) -> None:
        self._overview, self._has_third_party = overview, settings.third_party
        self._root = f"{settings.public_url.rstrip('/')}/" if settings.public_url else root
        self._wanted = cache(self._find)

    def of(self, rows: Sequence[Row], installer: Literal["pip", "uv"], between: str = " ") -> str:
        """The command for the last good wheels of jobs that differ only in recipe and Python.

        It is empty if they have none. `between` separates its arguments.
        """
        pythons_of: defaultdict[str, set[Python]] = defaultdict(set)
        indexes: list[str] = []
        for row in rows:
            wanted = self._wanted(row.id)
            indexes += (*(() if wanted.is_whole else wanted.indexes), self._own_index(row))
            for requirement in wanted.requirements.values():
                pythons_of[requirement].add(row.job.target.python)
        flags = [f'--extra-index-url "{_escaped(url)}"' for url in dict.fromkeys(indexes) if url]
        if flags and installer == "uv":
            # As in pip and in the night's test: such an index often has old copies of dependencies.
            flags.append("--index-strategy unsafe-best-match")
        pythons = set().union(*pythons_of.values())
        words = [f'"{text}{_marker(own, pythons)}"' for text, own in pythons_of.items()]
        program = "uv pip install" if installer == "uv" else "pip install"
        return between.join([program, *flags, *words]) if words else ""

    def by_variant(self, platform: Platform) -> Iterator[tuple[str, str]]:
        """Titled pip commands for all that is listed for this platform, or else for another.

        No marker tells a free-threaded Python from its twin, so other files need another command.
        """
        listed = [row for row in self._overview.wheel_rows if row.listed]
        platforms = {row.job.target.platform for row in listed}
        platform = platform if platform in platforms else min(platforms, default=platform)
        groups = defaultdict(list)
        for row in (row for row in listed if row.job.target.platform == platform):
            python, variant = row.job.target.python, row.job.target.variant
            groups[python.free_threaded, python.implementation, variant].append(row)
        between = " \\\n    " if platform.row.shell == "sh" else " "
        served: defaultdict[tuple[Variant, str], list[Row]] = defaultdict(list)
        for key in sorted(groups, key=lambda key: (key[:2], variant_order(key[2]))):
            for rows in self._together(groups[key]):
                served[key[2], self.of(rows, "pip", between)] += rows
            if sum(command.count(" @ ") for _, command in served) >= _MOST_FILES:
                break
        for (variant, command), rows in served.items():
            yield f"{variant}, {platform}, {_which_pythons(rows)}", command

    def _together(self, rows: Sequence[Row]) -> list[list[Row]]:
        """The rows in sets that one command can install: none has two files of one project."""
        sets: list[tuple[list[Row], dict[tuple[Python, str], str]]] = []
        for row in rows:
            requirements = self._wanted(row.id).requirements
            own = {(row.job.target.python, name): text for name, text in requirements.items()}
            fitting = (s for s in sets if all(s[1].get(key, own[key]) == own[key] for key in own))
            if not (found := next(fitting, None)):
                sets.append(found := ([], {}))
            found[0].append(row)
            found[1].update(own)
        return [members for members, _ in sets]

    def _own_index(self, row: Row) -> str:
        """The site's index, for a promoted release, third-party pages or what an extra pins."""
        has_others = self._has_third_party and self._overview.night.purpose.is_rolling
        channel = RELEASE if row.promoted else self._overview.plan.channel
        url = f"{self._root}{layout.HTML}{channel}/{row.job.index_target.variant}/"
        return url if row.promoted or has_others or row.job.pins or row.job.further_projects else ""

    def _find(self, job_id: str, pin: str | None = None) -> _Wanted:
        """A wheel and all that it was built against.

        The wheel is the job's last good one, or else the one that meets `pin`.
        """
        row = self._overview.rows[job_id]
        job, good = row.job, row.last_good
        version = good and good.mark.version
        if pin:
            version = pin + "".join(job.version.partition("+")[1:])
            good = next((p for p in row.history.trail(job_id) if p.mark.version == version), None)
        file = row.files.live(job, version) if row.files and version else None
        if not (wheel := file or (row.condition.wheel if row.listed else None)):
            return _Wanted({}, [])
        own, named = row.condition.wheel, {}
        also: Mapping[str, File | Wheel] = {each.project: each for each in own.also} if own else {}
        if row.files and file:  # another night may have rebuilt it
            also = row.files.made_with(job, file)
        for name, each in {job.project: wheel, **also}.items():
            url = self._root + quote(layout.file(each.sha256, each.filename))
            named[name] = f"{name} @ {_escaped(url)}"
        upstreams = good.inputs.upstreams if good else ()
        further = good.inputs.from_upstreams if good else None
        named |= {upstream.project: _requirement(upstream) for upstream in upstreams}
        named |= {n: f"{n} @ {_escaped(url)}" if url else n for n, url in (further or {}).items()}
        indexes = [upstream.public_index for upstream in (*upstreams, *job.upstreams)]
        for need in filter(None, map(self._overview.rows.get, job.needs)):
            theirs = self._wanted(need.id, wheel.pins.get(need.job.project))
            named |= {name: text for name, text in theirs.requirements.items() if name not in named}
            indexes += theirs.indexes
        return _Wanted(named, list(dict.fromkeys(indexes)), is_whole=further is not None)


def _which_pythons(rows: Sequence[Row]) -> str:
    """The Pythons that a command serves, and the projects that it installs only on some."""
    pythons_of = defaultdict(set)
    for row in rows:
        pythons_of[row.job.project].add(row.job.target.python)
    every = {row.job.target.python for row in rows}

    def listed(pythons: set[Python]) -> str:
        return ", ".join(map(str, sorted(pythons)))

    partly = (f"{name} only on {listed(own)}" for name, own in pythons_of.items() if own != every)
    return "; ".join([f"Python {listed(every)}", *partly])


def _requirement(upstream: Upstream) -> str:
    if not upstream.public_index:  # its URL is not public; `==` would admit any local label
        return f"{upstream.project}==={upstream.version}"
    digest = f"#sha256={upstream.sha256}" * bool(upstream.sha256)
    return f"{upstream.project} @ {_escaped(upstream.url + digest)}"


def _marker(own: set[Python], pythons: set[Python]) -> str:
    """The marker that keeps a requirement to its own Pythons.

    A Python that was not built gets the newest one's files, so that pip says what is wrong.
    """
    if max(pythons) in own:
        tests = " and ".join(f"python_version!='{p.version}'" for p in sorted(pythons - own))
    else:
        tests = " or ".join(f"python_version=='{p.version}'" for p in sorted(own))
    return tests and f" ; {tests}"


def _escaped(url: str) -> str:
    """A URL that means the same between double quotes in sh, cmd and PowerShell."""
    return re.sub(r'[^\x21-\x7e]|["$`\\!]', lambda found: quote(found[0]), url)
