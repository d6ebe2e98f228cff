"""The `numpy-abi` rule: a module that NumPy 2 refuses is not installed beside NumPy 2."""

import re
from collections.abc import Iterator

from packaging.markers import UndefinedComparison, UndefinedEnvironmentName
from packaging.requirements import Requirement
from packaging.utils import canonicalize_name

from orchestrator.model.finding import Finding
from orchestrator.verify.findings import finding, listed
from orchestrator.verify.platforms import Promise, spelt
from orchestrator.verify.subject import Subject

#: NumPy 2.0 is for Python 3.9 and later.
_FIRST_MINOR, _LAST_MINOR = 9, 20
_NUMPY_2 = [f"2.{minor}.{patch}" for minor in range(10) for patch in range(7)]


def check(wheel: Subject) -> Iterator[Finding]:
    """Find modules built for NumPy 1 alone, in a wheel that does not keep NumPy 2 away."""
    modules = [(name, promise) for name, binary, promise in wheel.loaded if binary.for_numpy_1]
    if not modules or wheel.project == "numpy":
        return
    requirements = [r for r in wheel.requirements if canonicalize_name(r.name) == "numpy"]
    for name, promise in modules:
        cases = ([r for r in requirements if _holds(r, promise, minor)] for minor in _minors(wheel))
        if admitting := [case for case in cases if _admit_numpy_2(case)]:
            # Without a requirement NumPy may be optional, or bounded by another dependency.
            required = [each for case in admitting for each in case]
            yield finding(
                "error" if required else "warning",
                "numpy-abi",
                name,
                "was built for NumPy 1 and cannot be imported under NumPy 2",
                found=listed(required) if required else "no requirement on numpy",
                expected="numpy<2",
                fix="Build against numpy>=2, which also serves NumPy 1, or require numpy<2.",
            )


def _minors(wheel: Subject) -> set[int]:
    """The Pythons that take the wheel and have a NumPy 2."""
    minors: set[int] = set()
    for tag in wheel.tags:
        if match := re.fullmatch(r"([a-z]+)3(\d{0,2})", tag.interpreter):
            first = int(match[2] or 0)
            open_ended = match[1] == "py" or tag.abi.startswith("abi3")
            minors.update(range(first, (_LAST_MINOR if open_ended else first) + 1))
    return {minor for minor in minors if minor >= _FIRST_MINOR}


def _holds(requirement: Requirement, promise: Promise, minor: int) -> bool:
    markers = promise.row.markers_on(spelt(promise.format, promise.arch))
    markers |= {"python_version": f"3.{minor}", "python_full_version": f"3.{minor}.0", "extra": ""}
    try:
        return not requirement.marker or requirement.marker.evaluate(markers)
    except (UndefinedComparison, UndefinedEnvironmentName):
        return True


def _admit_numpy_2(requirements: list[Requirement]) -> bool:
    return any(all(version in each.specifier for each in requirements) for version in _NUMPY_2)
