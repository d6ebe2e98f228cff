"""What probably broke a job: its source, its dependencies, chance or the machines."""

from dataclasses import dataclass
from typing import Literal

from orchestrator.model.plan import Commit, Plan
from orchestrator.model.record import BROKEN
from orchestrator.model.run_id import RunId
from orchestrator.report.history import Inputs
from orchestrator.report.rows import Row
from orchestrator.text.words import counted, some

#: In the order in which they want attention.
Label = Literal["new", "upstream", "flaky", "infrastructure", "ongoing", "yanked", "cancelled"]

_MACHINES = ("network", "runner", "disk-full")


@dataclass(frozen=True)
class Change:
    """Something that differs from a job's last good night.

    A build dependency, a compiler or the `image`. `before` is None for one that was added.
    """

    name: str
    before: str | None
    after: str

    def __str__(self) -> str:
        return f"{self.name} {self.before or '(none)'} -> {self.after}"


@dataclass(frozen=True, kw_only=True)
class Verdict:
    """What probably broke a job.

    `commits` (each with its recipe) and `changes` came after the last good night.
    """

    label: Label
    text: str
    since: RunId
    last_good: RunId | None = None
    commits: tuple[tuple[str, Commit], ...] = ()
    changes: tuple[Change, ...] = ()

    @property
    def title(self) -> str:
        """The verdict as reports word it."""
        is_night = self.since.purpose.makes_history
        return "new tonight" if self.label == "new" and is_night else self.label


def judge(row: Row) -> Verdict:
    """Compare a broken job's inputs with those of its last good night."""
    good, now = row.last_passed, row.failures[0].inputs
    edited = _edited(good.inputs, now) if good else []
    changes = _changes(good.inputs, now) if good else ()
    since = ((name, row.history.commits_after(good.night, name)) for name in edited if good)
    commits = tuple((name, commit) for name, own in since for commit in own)
    label, text = _by_failure(row) or _by_inputs(row, edited, len(commits), changes)
    return Verdict(
        label=label,
        text=text,
        since=row.failures[-1].night,
        last_good=good.night if good else None,
        commits=commits,
        changes=changes,
    )


def fixed_at(row: Row, plan: Plan) -> str:
    """The new commits from which a mended job was built, in words; empty if none is new."""
    now = next(row.history.trail(row.id)).inputs
    if row.condition.mended:
        taken = (each for each in plan.revisions if each.sources and not plan.refusal_of(each.id))
        changed = [name for respin in taken for name in respin.sources if name in now.sources]
    else:
        broken = (past for past in row.history.trail(row.id) if past.mark.state in BROKEN)
        changed = _edited(next(broken).inputs, now)
    found = []
    for name in dict.fromkeys(changed):
        recipe = plan.recipes[name]
        if sha := recipe.source.followed.commit:
            subject = next((commit.subject for commit in recipe.commits if commit.sha == sha), "")
            found.append(f"{name} {sha[:10]} {subject}".strip())
    return ", ".join(found)


def _by_failure(row: Row) -> tuple[Label, str] | None:
    """The verdict for a failure that needs no comparison of inputs; None for any other."""
    tonight, *earlier = row.failures
    since = f" It has had no wheel since {earlier[-1].night}." if earlier else ""
    diagnosis = row.outcome.diagnosis if row.outcome else None
    if row.look == "cancelled":
        return "cancelled", f"Somebody stopped it.{since}"
    if row.look == "yanked":
        return "yanked", _after_a_yank(row) + since
    if row.look == "unroutable":
        return "infrastructure", f"Not your change: no machine could take the build.{since}"
    if row.unread_source and row.misplanned:
        text = f"Nothing was built: the project or its recipe has a fault.{since}"
        return "ongoing" if earlier else "new", text
    if row.unread_source:
        return "infrastructure", f"Nothing was built: the source could not be read.{since}"
    if diagnosis and diagnosis.kind in _MACHINES:
        return "infrastructure", f"Not your change: the machine or the network failed.{since}"
    before, now = earlier[0].mark if earlier else None, tonight.mark
    if before and (before.state, before.signature) == (now.state, now.signature):
        days = counted(tonight.night.days_after(earlier[-1].night), "day")
        return "ongoing", f"Broken since {earlier[-1].night}, for {days} now."
    if row.look == "blocked":
        return "upstream", f"Not your change: a wheel that it needs is missing.{since}"
    return None


def _after_a_yank(row: Row) -> str:
    if row.job.is_sdist:
        return "It stays withdrawn until the version changes, or the yank is taken back."
    if not row.record.night.purpose.follows_last_run:
        return "It stays withdrawn until somebody rebuilds it."
    if row.unlisted:
        return "Its wheel has left the index. The next night builds it again."
    until = "until its source, its needs or its settings change, or somebody rebuilds it"
    return f"It stays withdrawn {until}."


def _by_inputs(
    row: Row, edited: list[str], commits: int, changes: tuple[Change, ...]
) -> tuple[Label, str]:
    good = row.last_passed
    if not row.record.night.purpose.makes_history:
        return "new", f"It failed in this {row.record.night.purpose.name} run."
    if good is None:
        return "new", "It has had no good night yet."
    then = f"it last passed, on {good.night}"
    if edited:
        whose = "the source" if row.job.recipe in edited else f"{some(edited, 3)}, which it needs"
        how = counted(commits, "commit") if commits else "it differs"
        return "new", f"Probably a change in {whose}: {how} since {then}."
    if good.inputs.settings not in ("", row.failures[0].inputs.settings):
        return "new", f"The source is the same, but the recipe's settings changed since {then}."
    if changes:
        return "upstream", f"Not your change: the source is the same as when {then}."
    return "flaky", f"It passed on the same source and dependencies on {good.night}."


def _edited(before: Inputs, after: Inputs) -> list[str]:
    return [name for name, digest in after.sources.items() if before.sources.get(name) != digest]


def _changes(before: Inputs, after: Inputs) -> tuple[Change, ...]:
    """The changed and added tools. A failed build lists only some, so none counts as removed."""
    found = [
        Change(name, old.get(name), version)
        for old, new in ((before.packages, after.packages), (before.toolchain, after.toolchain))
        for name, version in new.items()
        if old and old.get(name) != version
    ]
    if after.image and before.image != after.image:
        found.append(Change("image", before.image, after.image))
    return tuple(found)
