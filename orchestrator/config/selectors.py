"""A selector in a file may match nothing today, but one that never can is a mistake."""

import re
from collections.abc import Iterable, Iterator
from fnmatch import filter as matching
from functools import cache

from orchestrator.model.selector import Selector
from orchestrator.model.target import PLATFORMS

#: Wider than what is built, since lists of exclusions outlive their Pythons and precede others.
_PYTHONS = [f"cp3{minor}{threads}" for minor in range(6, 26) for threads in ("", "t")]
_IDENTIFIERS = [f"{python}-{platform}" for python in _PYTHONS for platform in PLATFORMS]
_BEFORE_A_VARIANT = [f"{identifier}-" for identifier in _IDENTIFIERS]


def selector_mistakes(selectors: Iterable[Selector]) -> Iterator[str]:
    for selector in selectors:
        if glob := next((glob for glob in selector.globs if not _can_match(glob)), None):
            yield f"'{glob}' can match no job{_hint(glob)}"


@cache
def _can_match(glob: str) -> bool:
    target = glob.rpartition("/")[2].lower()
    if not target.endswith("*") and matching(_IDENTIFIERS, target):
        return False  # cibuildwheel's spelling, which ends where the variant should begin
    # Any word may be a variant, so it is enough that what stands before one fits.
    last_word = len(target) - len(re.split("[-_]", target)[-1])
    heads = (target[:end] for end in range(last_word, len(target) + 1))
    return not target.endswith("-") and any(matching(_BEFORE_A_VARIANT, head) for head in heads)


def _hint(glob: str) -> str:
    for wider in (f"{glob}-*", f"*-{glob}-*"):
        if _can_match(wider):
            return f"; did you mean '{wider}'?"
    return "; write it like 'cp313-*', '*-macosx_*', '*-cu130' or 'torch/*'"
