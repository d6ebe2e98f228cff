"""Choose the wheels of upstream projects that a run builds against."""

import re
from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from datetime import date
from functools import cached_property

from packaging.requirements import Requirement
from packaging.specifiers import SpecifierSet
from packaging.utils import canonicalize_name
from packaging.version import Version

from orchestrator.config.load import Config
from orchestrator.config.recipe import UpstreamTable
from orchestrator.errors import UnreachableError
from orchestrator.model.accelerator import Variant
from orchestrator.model.credentials import without_credentials
from orchestrator.model.graph import reachable
from orchestrator.model.job import Cell, Job, Obstacle, Upstream
from orchestrator.model.requirements import is_exact
from orchestrator.model.target import Target

Tables = Mapping[str, UpstreamTable]


def tables_of(config: Config, cell: Cell) -> dict[str, UpstreamTable]:
    """A cell's `[upstream]` tables, by project."""
    resolved = config.recipes[cell.recipe].resolve(cell.target, cell.axes, cell.is_sdist)
    return {canonicalize_name(name): table for name, table in resolved.upstreams.items()}


@dataclass
class Upstreams:
    """Chooses upstream wheels, so that all recipes get the same versions for a variant.

    `cells` are those of the whole run, and `day` is its date.
    """

    config: Config
    cells: Iterable[Cell]
    day: date
    _chosen: dict[tuple[str, str, Variant], str] = field(default_factory=dict)

    def remember(self, jobs: Iterable[Job]) -> None:
        """Prefer the versions that these jobs, planned earlier, already have."""
        for job in jobs:
            for upstream in job.upstreams:
                self._keep(upstream, job.target.variant)

    def resolve(self, jobs: Sequence[Job], planned: Mapping[str, Job]) -> list[Job]:
        """One recipe's jobs, each with its upstream wheels or blocked for lack of one.

        An index that is down blocks its own targets. If all are down, that is an error.
        """
        found = {job.id: job for job in jobs}
        groups, outages = self._alike(jobs), []
        for (_, tables), cells in groups.items():
            alike = [found[cell.id] for cell in cells]
            try:
                alike = self._choose(dict(tables), alike, _pinned_already(alike, planned))
            except UnreachableError as error:
                outages.append(error)
                why = Obstacle(kind="upstream", name=", ".join(dict(tables)), detail=str(error))
                alike = [job.replace(blocked=why) for job in alike]
            found |= {job.id: job for job in alike}
        if outages and len(outages) == len(groups):
            raise outages[0]
        return list(found.values())

    def _alike(
        self, cells: Iterable[Cell]
    ) -> dict[tuple[Variant, tuple[tuple[str, UpstreamTable], ...]], list[Cell]]:
        """The cells that have upstreams, by their variant and their tables."""
        groups = defaultdict(list)
        for cell in cells:
            if cell.recipe in self.config.recipes and (tables := tables_of(self.config, cell)):
                groups[cell.target.variant, tuple(tables.items())].append(cell)
        return groups

    @cached_property
    def _all_tables(self) -> list[tuple[Variant, Tables]]:
        return [(variant, dict(tables)) for variant, tables in self._alike(self.cells)]

    def _choose(
        self, tables: Tables, jobs: Sequence[Job], pinned: Mapping[str, Upstream]
    ) -> list[Job]:
        from orchestrator.check.lookup import newest_wheels

        targets = list(dict.fromkeys(job.target for job in jobs))
        variant, versions = targets[0].variant, self._versions(tables, targets, pinned)
        apart = f"no versions of upstream {', '.join({**tables, **pinned})} install together"
        blocked = dict.fromkeys(
            () if versions else targets, Obstacle(kind="upstream", detail=apart)
        )
        wheels: dict[Target, list[Upstream]] = defaultdict(list)
        for project, (bounds, index) in _wanted(tables, variant, _public(pinned)).items():
            requirement = Requirement(project + bounds)
            requirement.specifier &= f"=={versions[project]}" if versions else ""
            for target, file in newest_wheels(requirement, index, targets).items():
                if isinstance(file, str):
                    blocked[target] = Obstacle(kind="upstream", name=project, detail=file)
                elif versions:
                    upstream = Upstream(
                        project=project,
                        version=str(file.version),
                        filename=file.filename,
                        url=file.url,
                        index=without_credentials(index),
                        index_is_named=bool(tables[project].index),
                        sha256=file.sha256,
                        pin=tables[project].pin,
                        late_days=self._late_days(tables[project], file.version),
                    )
                    wheels[target].append(upstream)
                    self._keep(upstream, variant)
        return [
            job.replace(upstreams=tuple(wheels[job.target]), blocked=blocked.get(job.target))
            for job in jobs
        ]

    def _versions(
        self, tables: Tables, targets: Sequence[Target], pinned: Mapping[str, Upstream]
    ) -> Mapping[str, Version] | None:
        """The newest versions that install together, by project.

        Older ones are taken if the upstreams of recipes that are still to be planned need that, so
        that all of the night's wheels install together. None is taken that would count as late.
        """
        from orchestrator.check.upstreams import newest_set

        variant, held = targets[0].variant, _public(pinned)
        fixed = {p: (f"=={held[p]}", u.index) for p, u in pinned.items() if p not in tables}

        def solve(tables: Tables, kept: Mapping[str, str]) -> Mapping[str, Version] | None:
            return newest_set(_wanted(tables, variant, kept), fixed, targets)

        kept = self._kept(tables, variant) | held
        if not (versions := solve(tables, kept)):
            return None if kept == held else solve(tables, held)
        together = tables
        for other, theirs in () if tables.keys() <= kept.keys() else self._all_tables:
            shared = ((theirs[p].version, versions[p]) for p in theirs if p in together)
            suits = all(SpecifierSet(bounds).contains(v, prereleases=True) for bounds, v in shared)
            if other != variant or not suits or theirs.keys() <= together.keys():
                continue
            with suppress(UnreachableError):
                more = {**together, **theirs, **together}
                joint = solve(more, self._kept(more, variant) | held)
                moved = (p for p in tables if joint and joint[p] != versions[p])
                if joint and not any(self._late_days(tables[p], joint[p]) for p in moved):
                    together, versions = more, joint
        return versions

    def _kept(self, tables: Tables, variant: Variant) -> dict[str, str]:
        keys = ((p, without_credentials(_index(t, variant)), variant) for p, t in tables.items())
        return {key[0]: self._chosen[key] for key in keys if key in self._chosen}

    def _keep(self, upstream: Upstream, variant: Variant) -> None:
        key = (upstream.project, upstream.index, variant)
        self._chosen.setdefault(key, upstream.public_version)

    def _late_days(self, table: UpstreamTable, version: Version) -> int:
        """A dated nightly's age if it is above `max-age`. One that the recipe pins is not late."""
        stamp = re.search(r"(?<=[a-z.])20\d{6}", str(version))
        with suppress(ValueError):
            if stamp and not is_exact(SpecifierSet(table.version)):
                age = self.day - date.fromisoformat(stamp[0])
                return age.days if age.total_seconds() > table.max_age else 0
        return 0


def _pinned_already(cells: Sequence[Cell], planned: Mapping[str, Job]) -> dict[str, Upstream]:
    """The upstreams that the cells' needs pin, or their siblings, whose METADATA must be equal."""
    own = cells[0].recipe, cells[0].target.variant
    siblings = (job for job in planned.values() if (job.recipe, job.target.variant) == own)
    direct = (need for cell in cells for need in cell.needs)
    needs = reachable(direct, lambda need: planned[need].needs if need in planned else ())
    jobs = (*(planned[need] for need in sorted(needs & planned.keys())), *siblings)
    return {u.project: u for job in jobs for u in job.upstreams if u.pin}


def _public(upstreams: Mapping[str, Upstream]) -> dict[str, str]:
    return {project: each.public_version for project, each in upstreams.items()}


def _wanted(
    tables: Tables, variant: Variant, kept: Mapping[str, str]
) -> dict[str, tuple[str, str]]:
    """Each project's specifier and index. A `kept` version holds if its table allows it."""
    wanted = {}
    for project, table in tables.items():
        bounds, version = SpecifierSet(table.version), kept.get(project)
        stays = version and bounds.contains(version, prereleases=True)
        wanted[project] = f"=={version}" if stays else str(bounds), _index(table, variant)
    return wanted


def _index(table: UpstreamTable, variant: Variant) -> str:
    from orchestrator.network.index_settings import default_index

    return (table.index or default_index()).replace("{variant}", str(variant))
