"""Requirements and specifiers that somebody else wrote."""

from collections.abc import Iterable, Iterator

from packaging.requirements import Requirement
from packaging.specifiers import SpecifierSet

_MOST_PATCH_RELEASES = 40


def as_requirement(text: str) -> Requirement | None:
    """The requirement that a text spells; None if it cannot be read."""
    try:
        return Requirement(text)
    except (ValueError, RecursionError):
        return None


def readable_requirements(texts: Iterable[str]) -> Iterator[Requirement]:
    """The requirements that texts spell, without those that cannot be read."""
    return filter(None, map(as_requirement, texts))


def is_exact(specifier: SpecifierSet) -> bool:
    """Whether it pins one version, for which installers also take a yanked file."""
    return any(each.operator in ("==", "===") and "*" not in each.version for each in specifier)


def admits_python(requires_python: SpecifierSet, minor: int) -> bool:
    """Whether any release of that minor version will do: `>=3.9.2` admits 3.9."""
    patches = range(_MOST_PATCH_RELEASES)
    return any(requires_python.contains(f"3.{minor}.{patch}") for patch in patches)
