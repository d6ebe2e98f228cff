"""What the pinned cibuildwheel calls each target, from its own table of builds."""

import tomllib
from collections.abc import Mapping
from functools import cache
from importlib import metadata
from importlib.resources import files

from orchestrator.model.target import Target


def identifier(target: Target) -> str:
    """cibuildwheel's name for a target. For GraalPy it adds the release: `gp312_250-win_amd64`."""
    return _builds().get(target.identifier, {}).get("identifier", target.identifier)


def python_in_image(target: Target) -> str:
    """Where a manylinux or musllinux image has the target's Python."""
    usual = f"/opt/python/{target.python.interpreter}-{target.python.abi}"
    return _builds().get(target.identifier, {}).get("path_str", usual) + "/bin/python"


def unknown_to_cibuildwheel(target: Target) -> str | None:
    """Why cibuildwheel cannot build a target; None if it can."""
    if target.identifier in _builds():
        return None
    python, platform = target.python, target.platform
    reason = f"cibuildwheel has no Python {python} for {platform}"
    alike = [
        other
        for other in (Target.parse(name).python for name in _builds())
        if (other.implementation, other.free_threaded)
        == (python.implementation, python.free_threaded)
    ]
    if not alike or python <= max(alike):
        return reason
    return (
        f"{reason}: Nightwheel pins cibuildwheel {metadata.version('cibuildwheel')}, whose newest "
        f"is {max(alike)}; upgrade Nightwheel, or build it with builder 'host'"
    )


@cache
def _builds() -> Mapping[str, Mapping[str, str]]:
    table = files("cibuildwheel") / "resources" / "build-platforms.toml"
    systems = tomllib.loads(table.read_text(encoding="utf-8")).values()
    builds = (build for system in systems for build in system["python_configurations"])
    return {Target.parse(build["identifier"]).identifier: build for build in builds}
