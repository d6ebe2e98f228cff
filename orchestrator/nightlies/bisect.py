"""Find the first version on an index with which a command fails."""

import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any, Literal

from packaging.version import Version

from orchestrator.check.indexes.releases import RemoteFile, as_version
from orchestrator.errors import UsageError
from orchestrator.model.plan import Commit
from orchestrator.nightlies.environments import Command, Environments, Tried, moved
from orchestrator.nightlies.indexes import Indexes, Listed
from orchestrator.nightlies.search import Search, Verdict
from orchestrator.text.logs import log
from orchestrator.verify.comparison import Comparison


@dataclass(frozen=True)
class Step:
    """One version of each project, to be tried together."""

    listed: Mapping[str, Listed]

    @property
    def miss(self) -> str:
        """Why they cannot be tried; empty if they can."""
        return next((f"{n} {e.version} {e.miss}" for n, e in self.listed.items() if e.miss), "")

    @property
    def first(self) -> Listed:
        """The version of the project that was named first."""
        return next(iter(self.listed.values()))

    @property
    def wheels(self) -> dict[str, RemoteFile]:
        """The wheels, by project."""
        return {name: each.wheel for name, each in self.listed.items() if each.wheel}

    def __str__(self) -> str:
        return " ".join(f"{name}=={each.version}" for name, each in self.listed.items())


@dataclass(frozen=True, kw_only=True)
class Bisection:
    """What the search found.

    Under `passes` the bad end did not fail, under `fails` no good end was found, and under
    `skipped` an end could not be tried. `decisive` is the trial that shows it. The steps in
    `skipped` lie between the last good and the first bad, and `moved` is what else differs there.
    `culprit` is the commit to blame, if only one can be.
    """

    verdict: Literal["found", "passes", "fails", "skipped"]
    trials: Sequence[tuple[Step, Tried]]
    decisive: tuple[Step, Tried]
    last_good: Step | None = None
    first_bad: Step | None = None
    skipped: Sequence[tuple[Step, str]] = ()
    moved: Mapping[str, tuple[str | None, str | None]] = field(default_factory=dict)
    diffs: Sequence[Comparison] = ()
    culprit: Commit | None = None


def bisect(
    indexes: Indexes,
    projects: Sequence[str],
    command: Command,
    python: Path,
    ends: tuple[str | None, str | None],
) -> Bisection:
    """Search the projects' versions. `ends` may name a good and a bad one, by version or date."""
    every = _steps({project: indexes.versions(project) for project in projects})
    if not (steps := [step for step in every if not step.miss]):
        raise UsageError(
            f"no version can be tried on {indexes.machine.target}: {every[-1].miss}; "
            "choose other wheels with --python or --accelerator"
        )
    good = _position(steps, "--good", ends[0]) if ends[0] else None
    named_bad = _position(steps, "--bad", ends[1]) if ends[1] else None
    last = len(steps) - 1 if named_bad is None else named_bad
    if good is not None and good >= last:
        raise UsageError(f"the good {steps[good]} does not come before the bad {steps[last]}")
    log.info("searching", versions=last - (good or 0) + 1, target=str(indexes.machine.target))
    trials = _Trials(indexes, Environments(command, python, indexes.scratch))
    search = Search(lambda at: trials.judge(steps[at]))

    def without_answer(verdict: Literal["passes", "fails", "skipped"], at: int) -> Bisection:
        decisive = steps[at], trials.result(steps[at])
        verdict = "skipped" if decisive[1].verdict == "skip" else verdict
        return Bisection(verdict=verdict, trials=trials.done, decisive=decisive)

    bad = search.newest(last) if named_bad is None else last
    if bad is None or search.verdict(bad) != "bad":
        return without_answer("passes", last if bad is None else bad)
    if good is None and (good := search.good_before(bad)) is None:
        return without_answer("fails", min(at for at, v in search.verdicts.items() if v == "bad"))
    if good >= bad or search.verdict(good) != "good":
        return without_answer("fails", good)
    old, new = (steps[at] for at in search.narrow(good, bad))
    between = every[every.index(old) + 1 : every.index(new)]
    changed = [name for name in projects if old.wheels[name] != new.wheels[name]]
    diffs = [indexes.compare(*(indexes.download(s.wheels[n]) for s in (old, new))) for n in changed]
    culprit = None
    if len(changed) == 1:
        diffs[0], culprit = _in_commit_runs(trials, changed[0], diffs[0], old, new)
    return Bisection(
        verdict="found",
        trials=trials.done,
        decisive=(new, trials.result(new)),
        last_good=old,
        first_bad=new,
        skipped=[(step, step.miss or trials.result(step).reason) for step in between],
        moved=moved(trials.result(old), trials.result(new)),
        diffs=diffs,
        culprit=culprit,
    )


def _steps(versions: Mapping[str, list[Listed]]) -> list[Step]:
    """The steps: for one project each version, and for several their newest on each day."""
    if len(versions) == 1:
        return [Step({name: each}) for name, listed in versions.items() for each in listed]
    dated = {name: {e.day: e for e in listed if e.day} for name, listed in versions.items()}
    if undated := [name for name, by_day in dated.items() if not by_day]:
        raise UsageError(
            f"several projects move together by date, and {undated[0]} has neither dates in "
            "its versions nor upload times; bisect one project, and give the others as --with"
        )
    steps: list[Step] = []
    newest: dict[str, Listed] = {}
    for day in sorted({day for by_day in dated.values() for day in by_day}):
        newest |= {name: by_day[day] for name, by_day in dated.items() if day in by_day}
        if len(newest) == len(dated):
            steps.append(Step({name: newest[name] for name in dated}))
    return steps


def _position(steps: list[Step], flag: str, text: str) -> int:
    """The index of the step that a version or a date names.

    If there is no such step, `--good` takes the nearest older one and `--bad` the nearest newer.
    """
    wanted: Any
    keys: list[Any]
    if re.fullmatch("....-..-..", text):
        wanted, keys = text, [max(str(e.day or "") for e in s.listed.values()) for s in steps]
    elif wanted := as_version(text.rpartition("==")[2]):
        keys = [s.first.version if wanted.local else Version(s.first.version.public) for s in steps]
    else:
        raise UsageError(f"{flag}: '{text}' is neither a version nor a date like 2026-12-25")
    same = [at for at, key in enumerate(keys) if key == wanted]
    older = [at for at, key in enumerate(keys) if key and key < wanted]
    newer = [at for at, key in enumerate(keys) if key and key > wanted]
    if found := (same[:1] or older[-1:]) if flag == "--good" else (same[-1:] or newer[:1]):
        return found[0]
    raise UsageError(
        f"{flag}: no version at or {'before' if flag == '--good' else 'after'} {text} can be "
        f"tried; those that can run from {steps[0].first.version} to {steps[-1].first.version}"
    )


@dataclass
class _Trials:
    """Tries steps, and keeps only the wheels that the final comparison may need."""

    indexes: Indexes
    environments: Environments
    done: list[tuple[Step, Tried]] = field(default_factory=list)

    def judge(self, step: Step, commit: str | None = None) -> Verdict:
        latest = {tried.verdict: each for each, tried in self.done if tried.verdict != "skip"}
        self.indexes.keep_only([w for s in (step, *latest.values()) for w in s.wheels.values()])
        log.info("trying", trial=len(self.done) + 1, versions=str(step))
        wheels = {name: self.indexes.download(file).as_uri() for name, file in step.wheels.items()}
        tried = self.environments.try_out(wheels, self.indexes.urls(commit))
        self.done.append((step, tried))
        return tried.logged(versions=str(step))

    def result(self, step: Step) -> Tried:
        return next(tried for each, tried in self.done if each == step)


def _in_commit_runs(
    trials: _Trials, project: str, diff: Comparison, old: Step, new: Step
) -> tuple[Comparison, Commit | None]:
    """Narrow the diff's commits by trying the wheels of commit runs, and name the one to blame.

    A commit is blamed only if nothing else differs between its trial and the one before it.
    """
    commits = diff.commits
    steps = {len(commits) - 1: new, -1: old}

    def judge(at: int) -> Verdict:
        if not (wheel := trials.indexes.wheel_of_commit(project, commits[at].sha)):
            return "skip"
        steps[at] = Step({**new.listed, project: Listed(version=wheel.version, wheel=wheel)})
        return trials.judge(steps[at], commits[at].sha)

    good, bad = Search(judge).narrow(-1, len(commits) - 1)
    left = commits[good + 1 : bad + 1]
    is_alone = not moved(trials.result(steps[good]), trials.result(steps[bad]))
    is_certain = is_alone and diff.all_commits and len(left) == 1
    return replace(diff, commits=left), left[0] if is_certain else None
