"""What `bisect` prints: a report to paste into a bug report, or JSON."""

import shlex
from collections.abc import Iterator
from typing import Any

from packaging.utils import canonicalize_name

from orchestrator.cli import diff_view
from orchestrator.cli.diff_view import Block
from orchestrator.model.plan import Commit
from orchestrator.nightlies.bisect import Bisection, Step
from orchestrator.nightlies.environments import Tried
from orchestrator.runs.bisect import CommitBisection

_IS_GOOD = {"good": True, "bad": False}
_WITHOUT_ANSWER = {
    "passes": "There is nothing to find: the command passes with",
    "fails": "No good version was found. The command also fails with",
    "skipped": "An end of the search cannot be tried:",
}


def of_index(found: Bisection, command: str, target: str) -> Iterator[Block]:
    """The report on a search of an index."""
    step, tried = found.decisive
    if found.verdict == "found":
        yield "The first bad version is", [str(found.first_bad)]
        yield "The last good one is", [str(found.last_good)]
    else:
        yield _WITHOUT_ANSWER[found.verdict], [str(step)]
    if found.skipped:
        yield (
            "Skipped between them, and so also suspect:",
            [step.miss or f"{step}: {reason}" for step, reason in found.skipped],
        )
    if found.culprit:
        yield _culprit(found.culprit)
    if tried.verdict != "good":
        yield f"On {target} {tried.reason}:", [f"$ {command}", *tried.output.splitlines()]
    if moved := [f"{n} {a or '(none)'} -> {b or '(none)'}" for n, (a, b) in found.moved.items()]:
        yield "Their requirements also moved these, which may be the cause:", moved
    for comparison in found.diffs:
        yield from diff_view.blocks(comparison)
    if len(found.diffs) == 1 and not found.culprit:
        old, new = found.diffs[0].old, found.diffs[0].new
        if old.commit and new.commit and old.commit != new.commit:
            job = f"{canonicalize_name(new.file.partition('-')[0])}/{target}"
            words = ["bisect", job, "--good", old.commit, "--bad", new.commit, "--run", command]
            yield "The index's owner can find the commit with", [f"nightwheel {shlex.join(words)}"]


def index_json(found: Bisection, target: str) -> dict[str, Any]:
    """A search of an index as JSON. A lone version is that of the project named first."""

    def versions(step: Step | None) -> dict[str, str] | None:
        return {name: str(each.version) for name, each in step.listed.items()} if step else None

    def entry(step: Step, tried: Tried) -> dict[str, Any]:
        said = {"verdict": tried.verdict, "reason": tried.reason}
        return {"version": str(step.first.version), "versions": versions(step), **said}

    return {
        "verdict": found.verdict,
        "target": target,
        "last_good": str(found.last_good.first.version) if found.last_good else None,
        "first_bad": str(found.first_bad.first.version) if found.first_bad else None,
        "good_versions": versions(found.last_good),
        "bad_versions": versions(found.first_bad),
        "culprit": found.culprit and found.culprit.model_dump(),
        "output": found.decisive[1].output,
        "trials": [entry(*trial) for trial in found.trials],
        "skipped": [entry(step, Tried("skip", reason)) for step, reason in found.skipped],
        "moved": [{"project": n, "good": a, "bad": b} for n, (a, b) in found.moved.items()],
        "diffs": [comparison.to_json() for comparison in found.diffs],
    }


def of_job(found: CommitBisection) -> Iterator[Block]:
    """The report on a search of a job's commits."""
    said = found.decisive.reason.splitlines() + found.decisive.output.splitlines()
    if found.culprit:
        yield _culprit(found.culprit, *said)
    elif found.verdict == "skipped":
        yield "Commits were skipped, so the first bad one is any of the commits below.", said
    elif found.verdict == "world":
        yield f"No commit is to blame: the last good one, {found.good[:10]}, now fails too.", said
        yield "Look at the job's settings, its needs, its build dependencies and its image.", []
    elif found.verdict == "passes":
        yield f"There is nothing to find: the command passes with {found.bad[:10]}.", []
    else:
        yield f"No commit is to blame: {found.bad[:10]} builds now, so the failure is flaky.", []
    if found.comparison:
        yield from diff_view.blocks(found.comparison)


def job_json(found: CommitBisection) -> dict[str, Any]:
    """A search of a job's commits as JSON."""
    return {
        **{name: getattr(found, name) for name in ("job", "verdict", "good", "bad")},
        "output": found.decisive.output,
        "culprit": found.culprit and found.culprit.model_dump(),
        "suspects": [commit.model_dump() for commit in found.suspects],
        "steps": [
            {"commit": commit, "good": _IS_GOOD.get(tried.verdict), "reason": tried.reason}
            for commit, tried in found.steps
        ],
        "diff": found.comparison and found.comparison.to_json(),
    }


def _culprit(commit: Commit, *said: str) -> Block:
    sha = "".join(filter(str.isalnum, commit.sha))
    return f"The first bad commit is {sha}", [*commit.subject.splitlines(), *said]
