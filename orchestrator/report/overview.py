"""What reports say about a whole run: its rows, its health and its stale targets."""

from collections import Counter
from collections.abc import Iterable
from dataclasses import dataclass
from datetime import datetime
from functools import cached_property
from typing import Literal

from orchestrator.index.conditions import Listings, conditions_of, read_listings
from orchestrator.model.credentials import without_credentials
from orchestrator.model.job import Upstream
from orchestrator.model.plan import Run
from orchestrator.model.record import Action
from orchestrator.model.run_id import RunId
from orchestrator.report.groups import Group, groups_of
from orchestrator.report.history import History, HistoryStore, Sheet, as_of, sheet_of
from orchestrator.report.rows import SYMBOLS, IsHeld, Look, Row, has_live_lease, rows_of
from orchestrator.report.verdict import fixed_at
from orchestrator.store.base import Store
from orchestrator.system.environment import credentials
from orchestrator.system.process import Masker
from orchestrator.text.terminal import printable, without_escapes
from orchestrator.text.words import counted, some

Health = Literal["complete", "building", "unfinished", "pruned", "broken"]


class Cleaner:
    """Takes out credentials, and characters that would steer a terminal or reorder a line.

    The runner has masked the recipe's secrets; this covers text that was written elsewhere.
    """

    def __init__(self) -> None:
        self._masker = Masker(credentials())

    def __call__(self, text: str) -> str:
        return text and self._masker.mask_text(
            without_credentials(printable(without_escapes(text)))
        )


class Overview:
    """A run and its history, worked out once for every report.

    Text from a build or a person goes through `clean` on its way into any report.
    """

    def __init__(
        self,
        run: Run,
        sheets: Iterable[Sheet] = (),
        listings: Listings | None = None,
        is_held: IsHeld = has_live_lease,
        tonight: Sheet | None = None,
    ) -> None:
        """Without `sheets` every failure counts as new. Without `listings` no yank is seen."""
        self.run, self.plan, self.listings = run, run.plan, listings or {}
        #: In a public copy that leaves something out, the sentence that says so.
        self.withheld: str | None = None
        self.night: RunId = run.plan.night
        conditions = conditions_of(run, self.listings)
        self.history = History(tonight or sheet_of(run, conditions), sheets)
        self.rows = rows_of(run, conditions, self.listings, self.history, is_held)
        self.clean = Cleaner()

    @property
    def notes(self) -> list[str]:
        """The warnings that concern the whole night."""
        future = (night.future_warning for night in self.history.future)
        late = (
            f"upstream {each.project} is late: {each.public_version} is "
            f"{counted(each.late_days, 'day')} old"
            for each in self._late
        )
        return [*future, *dict.fromkeys([*self.plan.notes, *late])]

    @cached_property
    def _late(self) -> list[Upstream]:
        return [each for job in self.plan.jobs for each in job.upstreams if each.late_days]

    def upstreams_of(self, recipe: str) -> str:
        """The upstream versions that a recipe's jobs are built against, in words."""
        used = (each for row in self.recipes[recipe] for each in row.job.upstreams)
        return ", ".join(dict.fromkeys(f"{u.project} {u.public_version}" for u in used))

    @cached_property
    def decisions(self) -> list[tuple[str, Action]]:
        """For a release run: who asked for it, and who promoted each version, and why."""
        if not (release := self.plan.release):
            return []
        asked = ", ".join(f"{name}=={version}" for name, version in release.versions.items())
        found: dict[str, Action] = {f"release of {asked}": release.request}
        for row in self.own_rows:
            if row.files and (file := row.file) and file.promoted:
                what = f"promotion of {row.job.project}=={row.job.public_version}"
                found.setdefault(what, row.files.action(file.promoted))
        return list(found.items())

    @cached_property
    def groups(self) -> list[Group]:
        """The jobs that want attention, grouped by cause."""
        return groups_of(self.rows)

    @cached_property
    def group_of(self) -> dict[str, Group]:
        """The group of each broken job that is not blocked by another."""
        return {row.id: group for group in self.groups for row in group.rows}

    @cached_property
    def recipes(self) -> dict[str, list[Row]]:
        """The rows by recipe."""
        found: dict[str, list[Row]] = {}
        for row in self.rows.values():
            found.setdefault(row.job.recipe, []).append(row)
        return found

    @cached_property
    def own_rows(self) -> list[Row]:
        """The rows without those that are taken from another run."""
        return [row for row in self.rows.values() if not self.plan.borrows(row.job.recipe)]

    @cached_property
    def wheel_rows(self) -> list[Row]:
        """The rows without the sdists."""
        return [row for row in self.rows.values() if not row.job.is_sdist]

    @cached_property
    def fixed(self) -> list[Row]:
        """The jobs that have a wheel, and were broken earlier tonight or when they last ended."""
        before = self.history.before()
        listed = (row for row in self.rows.values() if row.listed)
        return [
            row for row in listed if row.condition.mended or (before and before.failures(row.id))
        ]

    @cached_property
    def fixes(self) -> dict[str, list[Row]]:
        """The fixed jobs, by the commits that they now have; under "" if those have not changed."""
        found: dict[str, list[Row]] = {}
        for row in self.fixed:
            found.setdefault(fixed_at(row, self.plan), []).append(row)
        return found

    @cached_property
    def warnings(self) -> dict[str, list[Row]]:
        """Each warning, with the jobs that have it."""
        found: dict[str, list[Row]] = {}
        for row in self.rows.values():
            for warning in dict.fromkeys(row.warnings) if not row.job.served_by else ():
                found.setdefault(warning, []).append(row)
        for row in self.untested:
            found.setdefault(f"untested: {row.condition.why_untested}", []).append(row)
        return found

    @cached_property
    def counts(self) -> dict[Look, int]:
        """How many jobs are in each state, for the states that occur."""
        counts = Counter(row.look for row in self.rows.values())
        return {look: counts[look] for look in SYMBOLS if counts[look]}

    @cached_property
    def untested(self) -> list[Row]:
        """The jobs whose wheel is listed although it, or some of its tests, never ran."""
        return [row for row in self.rows.values() if row.condition.untested]

    @cached_property
    def health(self) -> Health:
        """The night's condition in one word."""
        return health_of(list(self.rows.values()))

    @cached_property
    def updated(self) -> datetime:
        """When anything last happened in this night."""
        return last_change(list(self.rows.values()), self.plan.frozen_at)

    @cached_property
    def headline(self) -> str:
        """The night's condition in one sentence."""
        required = [row for row in self.rows.values() if row.job.required]
        total = counted(len(required), "required target")
        untested = f"; {len(self.untested):,} untested" * bool(self.untested)
        late = some(list(dict.fromkeys(each.project for each in self._late)), 3)
        caveats = untested + f"; late upstream: {late}" * bool(late)
        if self.health == "broken":
            broken = sum(row.broken for row in required)
            labels = [group.verdict.label for group in self.groups if group.required]
            word = "yanked" if set(labels) == {"yanked"} else "broken"
            causes = counted(len(labels), "cause")
            running = sum(row.look == "running" for row in required)
            waiting = sum(row.look in ("pending", "staged", "lost") for row in required)
            left = {"running": running, "waiting": waiting}
            still = ", ".join(f"{count:,} {state}" for state, count in left.items() if count)
            return f"{broken:,} of {total} {word}, {causes}{still and f'; {still}'}{caveats}"
        listed = sum(row.listed for row in required)
        return f"{self.health.capitalize()}: {listed:,} of {total} listed{caveats}"


def read_overview(
    store: Store, run: Run, listings: Listings | None = None, is_held: IsHeld = has_live_lease
) -> Overview:
    """The night with the store's history and catalogs. Writes nothing."""
    listings = read_listings(store, run) if listings is None else listings
    sheets = HistoryStore(store).sheets().values() if run.plan.night.purpose.makes_history else ()
    return Overview(run, sheets, listings, is_held)


def health_of(rows: list[Row]) -> Health:
    """The condition of these jobs in one word.

    `unfinished` is neither broken nor complete, with nobody at work on it. A `pruned` night
    has lost wheels to retention.
    """
    required = [row for row in rows if row.job.required]
    if any(row.broken for row in required):
        return "broken"
    if all(row.listed for row in required):
        return "complete"
    if any(row.look == "pruned" for row in required):
        return "pruned"
    return "building" if any(row.under_way for row in rows) else "unfinished"


def last_change(rows: list[Row], frozen_at: datetime) -> datetime:
    """When any of these jobs last changed, or else when the night was frozen."""
    return max([frozen_at, *(row.record.updated for row in rows if row.record.updated)])


@dataclass(frozen=True, kw_only=True)
class Staleness:
    """The required targets whose wheels are too old, and whether nights still run.

    `limit` and `silence`, the time since a night last ran, are seconds.
    """

    at: datetime
    limit: float
    silence: float
    rows: list[Row]

    @property
    def silent(self) -> bool:
        """Whether no night has run within the limit."""
        return self.silence > self.limit

    @property
    def fresh(self) -> bool:
        """Whether nights run and no required target is stale."""
        return not self.silent and not self.rows


def staleness(overview: Overview, limit: float, moment: datetime) -> Staleness:
    """Find the required targets that have had no good wheel within the limit.

    A target that never had a wheel is stale too, except while its first night is building.
    """
    building = any(row.under_way for row in overview.rows.values())

    def is_stale(row: Row) -> bool:
        hopeless = not row.last_good and (bool(row.failures) or not building)
        return hopeless or row.condition.stranded or waited(row, moment) > limit

    return Staleness(
        at=moment,
        limit=limit,
        silence=(moment - as_of(overview.night, overview.updated)).total_seconds(),
        rows=[row for row in overview.rows.values() if row.job.required and is_stale(row)],
    )


def waited(row: Row, moment: datetime) -> float:
    """Seconds since the last good wheel or, if there never was one, since it was first planned."""
    if row.last_good:
        return (moment - row.last_good.moment).total_seconds()
    first = list(row.history.trail(row.id))[-1]
    return (moment - as_of(first.night, first.sheet.frozen_at)).total_seconds()
