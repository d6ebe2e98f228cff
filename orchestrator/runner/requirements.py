"""Make installers take the exact files of needs and upstreams, never a public release."""

from collections.abc import Iterable, Sequence

from orchestrator.runner.inputs import Input
from orchestrator.runner.pins import pin_requirements, renamed
from orchestrator.runner.place import Place, ThisMachine
from orchestrator.runner.workbench import Workbench

_CONSTRAINTS = ("PIP_CONSTRAINT", "PIP_BUILD_CONSTRAINT", "UV_CONSTRAINT", "UV_BUILD_CONSTRAINT")


def pinned(bench: Workbench, requirements: Iterable[str], inputs: Sequence[Input]) -> list[str]:
    """`requirements`, with the bounds on needs and upstreams replaced, and the rest pinned too."""
    requirements = renamed(requirements, bench.job.names)
    result, warnings = pin_requirements(requirements, {i.project: i.version for i in inputs})
    bench.warn(*warnings)
    return result


def exact_files(place: Place, inputs: Sequence[Input]) -> list[str]:
    """Requirements that name the very files of needs and upstreams."""
    return [f"{item.project} @ {place.url_of(item.file)}" for item in inputs]


def installer_variables(place: Place, inputs: Sequence[Input]) -> dict[str, str]:
    """The variables that make pip and uv take the files of `inputs`.

    They also reach the installers that a project's scripts start, and their isolated builds.
    """
    return _constraints(place, inputs) | _upstream_indexes(place)


def _constraints(place: Place, inputs: Sequence[Input]) -> dict[str, str]:
    if not inputs:
        return {}
    file = place.bench.workspace.folder("inputs") / "constraints.txt"
    file.write_text("".join(f"{line}\n" for line in exact_files(place, inputs)), encoding="utf-8")
    # Both installers split the value at spaces, which a URL does not have.
    return {name: f"${name} {place.url_of(file)}" for name in _CONSTRAINTS}


def _upstream_indexes(place: Place) -> dict[str, str]:
    """The variables that add the upstreams' indexes, where their own dependencies may be."""
    upstreams = (*place.bench.job.upstreams, *place.bench.assignment.inherited_upstreams)
    urls = [
        u.index for u in upstreams if isinstance(place, ThisMachine) or u.index.startswith("http")
    ]
    if not (indexes := " ".join(dict.fromkeys(urls))):
        return {}
    return {
        **{name: f"${name} {indexes}" for name in ("PIP_EXTRA_INDEX_URL", "UV_EXTRA_INDEX_URL")},
        # Such an index often holds a few old copies of common packages.
        "UV_INDEX_STRATEGY": "unsafe-best-match",
    }
