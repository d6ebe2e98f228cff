"""Combinations of Python, platform and accelerator that do not exist."""

import tomllib
from functools import cache
from importlib.resources import files

from orchestrator.model.accelerator import CPU, TOOLKIT_NAMES
from orchestrator.model.settings import Builder
from orchestrator.model.target import Python, Target

_TOOLKIT_PLATFORMS = {
    "cuda": {"manylinux_x86_64", "manylinux_aarch64", "win_amd64"},
    "rocm": {"manylinux_x86_64"},
}
_FIRST_PYTHON = {"win_arm64": Python(11)}


def impossible(target: Target) -> str | None:
    """Why no recipe can have this target."""
    if target.platform.family != "macosx" or target.variant == CPU:
        return None
    if target.variant.toolkit:
        return f"{TOOLKIT_NAMES[target.variant.toolkit]} does not exist on macOS"
    return "macOS wheels carry no variant label, so only cpu is built there"


def unknown(target: Target, builder: Builder) -> str | None:
    """Why this target is taken not to exist; `matrix.include` overrules it."""
    platform = str(target.platform)
    if (toolkit := target.variant.toolkit) and platform not in _TOOLKIT_PLATFORMS[toolkit]:
        return f"{TOOLKIT_NAMES[toolkit]} does not exist on {platform}"
    if target.python < (first := _FIRST_PYTHON.get(platform, target.python)):
        return f"{platform} has no Python {target.python}; its first is {first}"
    if builder == "cibuildwheel" and target.identifier not in _cibuildwheel_identifiers():
        return f"cibuildwheel has no Python {target.python} for {platform}"
    return None


@cache
def _cibuildwheel_identifiers() -> frozenset[str]:
    table = files("cibuildwheel") / "resources" / "build-platforms.toml"
    systems = tomllib.loads(table.read_text(encoding="utf-8")).values()
    return frozenset(
        python["identifier"] for system in systems for python in system["python_configurations"]
    )
