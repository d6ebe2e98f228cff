"""Replace a project's own bounds on its needs with the versions that it was built against."""

from collections.abc import Iterable, Mapping

from packaging.specifiers import SpecifierSet
from packaging.utils import canonicalize_name
from packaging.version import Version

from orchestrator.model.requirements import as_requirement


def renamed(requirements: Iterable[str], names: Mapping[str, str]) -> list[str]:
    """The requirements, with each project of `names` under the name that it is published as."""
    found = []
    for text in requirements:
        requirement = as_requirement(text)
        if requirement and (name := names.get(canonicalize_name(requirement.name))):
            requirement.name = name
            found.append(str(requirement))
        else:
            found.append(text)
    return found


def pin_requirements(
    requirements: Iterable[str], pins: Mapping[str, str]
) -> tuple[list[str], list[str]]:
    """Replace the bounds on pinned projects with their exact versions.

    The requirements in their order, then the pins that none of them names; and warnings.

    Extras and markers are kept. A requirement that cannot be read is left for its reader to refuse.
    """
    versions = {canonicalize_name(name): Version(version).public for name, version in pins.items()}
    unnamed = dict(versions)
    pinned, warnings = [], []
    for text in requirements:
        requirement = as_requirement(text)
        if not requirement or (name := canonicalize_name(requirement.name)) not in versions:
            pinned.append(text)
            continue
        unnamed.pop(name, None)
        if requirement.url or not requirement.specifier.contains(versions[name], prereleases=True):
            warnings.append(f"the pin {name}=={versions[name]} overrides the project's '{text}'")
        requirement.url, requirement.specifier = None, SpecifierSet(f"=={versions[name]}")
        pinned.append(str(requirement))
    return pinned + [f"{name}=={unnamed[name]}" for name in sorted(unnamed)], warnings
