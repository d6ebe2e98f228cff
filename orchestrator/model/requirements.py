"""Requirements, specifiers and environment markers that somebody else wrote."""

from collections.abc import Iterable, Iterator, Mapping

from packaging.markers import Marker, UndefinedComparison, UndefinedEnvironmentName
from packaging.requirements import Requirement
from packaging.specifiers import SpecifierSet

from orchestrator.model.target import Python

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


def marker_environment(
    system: Mapping[str, str], python: Python | None, patch: int = 0
) -> dict[str, str]:
    """The values of the environment markers for a Python on a system, with no extra chosen.

    `system` is as `Family.markers_on` gives it. Without `python`, this interpreter's values count.
    """
    if python is None:
        return {"extra": "", **system}
    full_version = f"3.{python.minor}.{patch}"
    return {
        "extra": "",
        **system,
        **python.row.markers,
        "implementation_version": full_version,
        "python_full_version": full_version,
        "python_version": f"3.{python.minor}",
    }


def may_hold(marker: Marker | None, environment: Mapping[str, str]) -> bool:
    """Whether a marker holds in an environment. One that cannot be evaluated may."""
    try:
        return marker is None or marker.evaluate(environment)
    except (UndefinedComparison, UndefinedEnvironmentName):
        return True
