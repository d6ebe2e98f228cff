"""Builds findings, and applies the recipe's `verify.waive` and `verify.errors` to them."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterable
from dataclasses import replace
from fnmatch import fnmatchcase
from functools import partial
from typing import TYPE_CHECKING

from orchestrator.model.finding import RULES, Finding, Rule, Setting, Severity
from orchestrator.text.terminal import spelt_out
from orchestrator.text.words import some
from orchestrator.verify import limits

if TYPE_CHECKING:
    from orchestrator.model.settings import VerifySettings


def finding(
    severity: Severity,
    rule: Rule,
    path: str,
    problem: str,
    *,
    found: str,
    expected: str,
    fix: str,
    setting: Setting | None = None,
    value: str = "",
) -> Finding:
    """A finding whose message says what is wrong, what was found and what to do."""
    found, expected = found or "nothing", expected or "nothing"
    message = f"{path or 'the wheel'} {problem}: found {found}, expected {expected}. {fix}"
    return Finding(
        rule=rule,
        severity=severity,
        path=path,
        message=spelt_out(message),
        found=spelt_out(found),
        expected=spelt_out(expected),
        fix=fix,
        problem=spelt_out(problem),
        setting=setting,
        value=value,
    )


error = partial(finding, "error")
warning = partial(finding, "warning")


def listed(values: Iterable[object], most: int = 12) -> str:
    """Values for a message, each once and at most `most` of them; `none` if there are none."""
    return some(list(dict.fromkeys(map(str, values))), most) or "none"


def settle(findings: Iterable[Finding], settings: VerifySettings | None) -> tuple[Finding, ...]:
    """The findings as the recipe's settings grade them, without repeats.

    Errors come first, in the order of the rules.
    """
    judged = (_judged(each, settings) if settings else each for each in dict.fromkeys(findings))
    kept: list[Finding] = []
    counts: Counter[tuple[Severity, Rule]] = Counter()
    for each in judged:
        counts[each.severity, each.rule] += 1
        if counts[each.severity, each.rule] <= limits.FINDINGS:
            kept.append(each)
    kept += (_unlisted(*kind, count) for kind, count in counts.items() if count > limits.FINDINGS)
    return tuple(sorted(kept, key=lambda each: (each.severity, RULES.index(each.rule))))


def _judged(each: Finding, settings: VerifySettings) -> Finding:
    if each.severity == "warning" and each.rule not in settings.errors:
        return each
    for waiver in settings.waive:
        if waiver.rule == each.rule and fnmatchcase(each.path, waiver.path):
            return replace(each, severity="warning", waived=waiver.reason)
    return replace(each, severity="error")


def _unlisted(severity: Severity, rule: Rule, count: int) -> Finding:
    counted = finding(
        severity,
        rule,
        "",
        "has more findings of this rule than are listed",
        found=str(count),
        expected="none",
        fix="Mend those above and verify again.",
    )
    return replace(counted, total=count)
