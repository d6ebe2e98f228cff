"""Selectors: globs with braces that pick jobs by their ids.

One without a slash is matched against the target, and a plain name also against the recipe.
"""

import re
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from fnmatch import translate
from functools import cache
from typing import Self

import bracex

from orchestrator.errors import UsageError, suggestion
from orchestrator.model.text import TextValue
from orchestrator.text.words import some

_MOST_ALTERNATIVES = 10_000


@dataclass(frozen=True)
class Selector(TextValue):
    """A pattern that picks jobs by their ids, such as `torch/cp31{3,4}-*`."""

    text: str

    @classmethod
    def parse(cls, text: str) -> Self:
        if not text.strip():
            raise ValueError("a selector cannot be empty; '*' selects every job")
        _pattern(text.strip())
        return cls(text.strip())

    @property
    def globs(self) -> list[str]:
        """Its alternatives, without braces."""
        return _globs(self.text)

    def matches(self, job_id: str) -> bool:
        """Whether it picks the job. Case is ignored."""
        return bool(_pattern(self.text).match(job_id))

    def __str__(self) -> str:
        return self.text


def _globs(text: str) -> list[str]:
    try:
        return bracex.expand(re.sub(r",\s+", ",", text), limit=_MOST_ALTERNATIVES)
    except bracex.ExpansionLimitException:
        raise ValueError(f"'{text}' has more than {_MOST_ALTERNATIVES} alternatives") from None


@cache
def _pattern(text: str) -> re.Pattern[str]:
    globs = _globs(text)
    whole = [glob if "/" in glob else f"*/{glob}" for glob in globs]
    whole += (f"{glob}/*" for glob in globs if re.fullmatch(r"[\w.-]+", glob))
    return re.compile("|".join(map(translate, whole)), re.IGNORECASE)


def any_matches(selectors: Iterable[Selector], *names: str) -> bool:
    """Whether any of the selectors picks the job, by one of its names."""
    return any(selector.matches(name) for selector in selectors for name in names)


def select(texts: Sequence[str], job_ids: Iterable[str]) -> list[str]:
    """The jobs that selectors from a command line choose; all of them when there is no selector."""
    job_ids = list(job_ids)
    if not texts:
        return job_ids
    chosen: set[str] = set()
    for text in texts:
        try:
            found = set(filter(Selector.parse(text).matches, job_ids))
        except ValueError as error:
            raise UsageError(str(error)) from None
        if not found:
            raise UsageError(f"the selector '{text}' matches no job{_hint(text, job_ids)}")
        chosen |= found
    return [job_id for job_id in job_ids if job_id in chosen]


def select_one(text: str, job_ids: Iterable[str]) -> str:
    """The one job that a selector from a command line picks. Raises UsageError otherwise."""
    found = select([text], job_ids)
    if len(found) > 1:
        raise UsageError(f"'{text}' matches {len(found)} jobs ({some(found, 3)}); name one")
    return found[0]


def _hint(text: str, job_ids: list[str]) -> str:
    for wider in (f"{text}-*", f"{text}.*"):
        if any(map(Selector(wider).matches, job_ids)):
            return f"; did you mean '{wider}'?"
    return suggestion(text, job_ids) or "; `nightwheel matrix` lists the jobs"
